//! Finds the series in a folder: by the shards' names, by a manifest, and by `--series`.

use std::collections::BTreeMap;
use std::sync::Arc;

use globset::GlobMatcher;

use super::{manifest, naming};
use crate::catalog::{Catalog, Item, ObjectSet, Series, Snapshot, file_name};
use crate::error::{Error, Result};
use crate::format::{FORMATS, Format, names};
use crate::store::Object;

/// What `--series NAME=GLOB` asks for.
#[derive(Clone)]
pub(crate) struct NamedSeries {
    pub(crate) name: String,
    pub(crate) glob: GlobMatcher,
}

/// The series in `folder`, by name. Only formats that pass `accepts` are considered.
pub(crate) async fn in_folder(
    catalog: &Catalog,
    folder: &str,
    snapshot: &Snapshot,
    accepts: fn(&Format) -> bool,
) -> Result<BTreeMap<String, Arc<Series>>> {
    let pinned = catalog.pinned.in_folder(catalog.fetcher.journal(), folder);
    let mut found: BTreeMap<_, _> = (pinned.into_iter())
        .filter(|series| series.shards.iter().all(|(_, format)| accepts(format)))
        .map(|series| (series.name.clone(), series))
        .collect();
    // An incomplete listing would give an incomplete series.
    snapshot.require_complete()?;
    for named in catalog.options.series.iter().filter(|_| folder.is_empty()) {
        if !found.contains_key(&named.name) {
            let mut shards = matching(catalog, &ObjectSet::of_glob(named.glob.clone())).await?;
            if shards.is_empty() {
                let cause = format!("no shard matches {}", named.glob.glob());
                catalog
                    .fetcher
                    .stats()
                    .warn(&Error::not_found(format!("--series {}", named.name), cause));
            }
            let rejected = shards.extract_if(.., |(_, format)| !accepts(format)).last();
            let fault = rejected.map(|(shard, _)| {
                let cause = format!(
                    "is of a format that cannot be in --series {} here; narrow its glob",
                    named.name
                );
                Error::damaged(shard, cause)
            });
            if !shards.is_empty() {
                let series = Series::new(folder, named.name.clone(), shards, false);
                found.insert(named.name.clone(), Arc::new(Series { fault, ..series }));
            }
        }
    }

    let mut groups: BTreeMap<String, Vec<_>> = BTreeMap::new();
    let mut by_name = shards(catalog, snapshot, accepts);
    for &format in FORMATS
        .iter()
        .filter(|format| format.manifest.is_some() && accepts(format))
    {
        let own = by_name
            .iter()
            .filter(|(_, shard_format)| shard_format.name == format.name)
            .map(|(shard, _)| shard.clone());
        if let Some(series) =
            manifest::in_folder(catalog, folder, format, &own.collect::<Vec<_>>()).await?
        {
            by_name.retain(|(_, shard_format)| shard_format.name != format.name);
            found.entry(series.name.clone()).or_insert(Arc::new(series));
        }
    }
    by_name.retain(|(object, _)| !naming::is_hf_cache_file(file_name(&object.key)));
    for (object, format) in by_name {
        let name = naming::parse(file_name(&object.key), format).series;
        groups.entry(name).or_default().push((object, format));
    }
    if !groups.is_empty() && !is_in_versioned_table(catalog, folder).await? {
        for (name, shards) in groups {
            found
                .entry(name.clone())
                .or_insert_with(|| Arc::new(Series::new(folder, name, shards, true)));
        }
    }
    Ok(found)
}

/// Writers give markers, checksums and temporary files names that start with `_` or `.`.
fn is_hidden(item: &Item) -> bool {
    matches!(item.name(), [b'_' | b'.', ..])
}

fn shards(
    catalog: &Catalog,
    snapshot: &Snapshot,
    accepts: fn(&Format) -> bool,
) -> Vec<(Arc<Object>, &'static Format)> {
    let shard = |item| {
        let format = catalog
            .format_of(&snapshot.key_of(item))
            .filter(|format| accepts(format))?;
        Some((catalog.listings.object(snapshot, item)?, format))
    };
    snapshot
        .items()
        .iter()
        .filter(|item| !is_hidden(item))
        .filter_map(shard)
        .collect()
}

async fn matching(
    catalog: &Catalog,
    objects: &ObjectSet,
) -> Result<Vec<(Arc<Object>, &'static Format)>> {
    let found = objects.find(catalog, |_, item| is_hidden(item)).await?;
    let shard = |&number| {
        let format = catalog.format_of(&found.key(number))?;
        Some((found.object(catalog, number), format))
    };
    Ok(found.items.iter().filter_map(shard).collect())
}

/// The series of those of `objects` whose format `accepts`, if there are any.
pub(crate) async fn of_objects(
    catalog: &Catalog,
    objects: &ObjectSet,
    accepts: fn(&Format) -> bool,
) -> Result<Option<Arc<Series>>> {
    let mut shards = matching(catalog, objects).await?;
    shards.retain(|(_, format)| accepts(format));
    let name = names::encode(&objects.name);
    Ok((!shards.is_empty()).then(|| {
        Arc::new(Series {
            is_listed: false,
            ..Series::new("", name, shards, false)
        })
    }))
}

/// Whether `folder` is in a Delta or Iceberg table. These keep superseded files beside the current
/// ones, so their shards cannot be grouped by name.
async fn is_in_versioned_table(catalog: &Catalog, folder: &str) -> Result<bool> {
    let has_folder = async |parent: &str, name: &str| {
        let snapshot = catalog
            .listings
            .list_for_name(parent, name.as_bytes())
            .await?;
        Ok::<_, Error>(snapshot.find(name.as_bytes())?.is_some_and(Item::is_folder))
    };
    let ancestors = folder
        .match_indices('/')
        .map(|(slash, _)| &folder[..=slash]);
    for table in [""].into_iter().chain(ancestors) {
        if has_folder(table, "_delta_log").await? {
            return Ok(true);
        }
        if folder[table.len()..].starts_with("data/") && has_folder(table, "metadata").await? {
            let metadata = catalog
                .listings
                .list_all(&format!("{table}metadata/"))
                .await;
            metadata.require_complete()?;
            if metadata
                .items()
                .iter()
                .any(|item| item.name().ends_with(b".metadata.json"))
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

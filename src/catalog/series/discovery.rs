//! Finds the series in a folder: by the shards' names, by a manifest, and by `--series`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use globset::GlobMatcher;

use super::{manifest, naming};
use crate::catalog::{Catalog, Item, ObjectSet, Series, Snapshot, file_name};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{FORMATS, Format, names};
use crate::store::Object;

type Shards = Vec<(Arc<Object>, &'static Format)>;

/// What `--series NAME=GLOB` asks for.
#[derive(Clone)]
pub(crate) struct NamedSeries {
    pub(crate) name: String,
    pub(crate) glob: GlobMatcher,
}

/// As [`in_folder`], with a series renamed where it would collide with a subfolder.
pub(crate) async fn by_shown_name(
    catalog: &Catalog,
    folder: &str,
    snapshot: &Snapshot,
    accepts: fn(&Format) -> bool,
) -> Result<Vec<(Vec<u8>, Arc<Series>)>> {
    let found = in_folder(catalog, folder, snapshot, accepts).await?;
    let subfolders = snapshot.items().iter().filter(|item| item.is_folder());
    let names = subfolders.map(|item| item.name());
    let wanted = Vec::from_iter(names.chain(found.keys().map(String::as_bytes)));
    let granted = names::distinct(&wanted).split_off(wanted.len() - found.len());
    Ok(granted.into_iter().zip(found.into_values()).collect())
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
            let rejected = shards.extract_if(.., |(_, format)| !accepts(format));
            let rejected = rejected.filter(was_first_released).last();
            let fault = rejected.map(|(shard, _)| {
                let cause = format!(
                    "is of a format that cannot be in --series {} here; narrow its glob",
                    named.name
                );
                Error::damaged(shard, cause)
            });
            for (name, shards) in apart_from_released(catalog, &named.name, shards) {
                let series = Series::new(folder, name.clone(), shards, false);
                let series = unnested(
                    catalog,
                    Series {
                        fault: fault.clone(),
                        ..series
                    },
                )
                .await?;
                let series = found.entry(name).or_insert(Arc::new(series));
                // The glob is not matched again once the first of the two is pinned.
                if series.name != named.name {
                    series.pin(catalog, &[]);
                }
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
    // Iceberg's manifests are Avro files.
    if snapshot.items().iter().any(is_iceberg_metadata) {
        groups.retain(|_, shards| shards[0].1.name != "avro");
    }
    if !groups.is_empty() && !is_in_versioned_table(catalog, folder).await? {
        let divide = |(name, shards): (String, _)| apart_from_released(catalog, &name, shards);
        for (name, shards) in Vec::from_iter(groups.into_iter().flat_map(divide)) {
            if let Entry::Vacant(entry) = found.entry(name.clone()) {
                entry.insert(Arc::new(
                    unnested(catalog, Series::new(folder, name, shards, true)).await?,
                ));
            }
        }
    }
    Ok(found)
}

fn second_name(name: &str) -> String {
    format!("{name}~1")
}

/// The first release showed no split archive, and lacked some formats and codecs.
fn was_first_released((shard, format): &(Arc<Object>, &'static Format)) -> bool {
    shard.composition.is_none() && format.was_first_released(file_name(&shard.key))
}

/// Other shards never join a series that the first release showed, whose orders would then change.
fn apart_from_released(catalog: &Catalog, name: &str, shards: Shards) -> Vec<(String, Shards)> {
    let (released, later): (Shards, Shards) = shards.into_iter().partition(was_first_released);
    if let (Some((first, _)), false) = (later.first(), released.is_empty()) {
        let cause = format!(
            "is in the series {}, since it would change the order of {name}",
            second_name(name)
        );
        catalog.fetcher.stats().warn(&Error::usage(first, cause));
    }
    let groups = [released, later].into_iter().filter(|own| !own.is_empty());
    [name.to_owned(), second_name(name)]
        .into_iter()
        .zip(groups)
        .collect()
}

/// With `--nested`, the series of the archives within `series`, if its first shard has any.
async fn unnested(catalog: &Catalog, series: Series) -> Result<Series> {
    let mut shards = Vec::new();
    for outer in series.shards.iter().filter(|_| catalog.options.is_nested) {
        let mut inner = match catalog.inner_archives(outer).await {
            // It fails its own series, and no other in the folder.
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Refused) => {
                Vec::new()
            }
            inner => inner?.0.clone(),
        };
        inner.sort_by(|(first, _), (second, _)| naming::natural_order(&first.key, &second.key));
        match (inner.is_empty(), shards.is_empty()) {
            (true, true) => break,
            (true, false) => shards.push(outer.clone()),
            (false, _) => shards.extend(inner),
        }
    }
    if shards.is_empty() {
        return Ok(series);
    }
    let missing = series.missing_shards();
    let gap = missing.as_deref().ok().and_then(Series::gap);
    Ok(Series {
        fault: (missing.err())
            .or(gap.map(|cause| Error::damaged(series.as_object(catalog), cause))),
        is_listed: series.is_listed,
        ..Series::in_order(&series.folder, series.name.clone(), shards, false)
    })
}

/// Writers give markers, checksums and temporary files names that start with `_` or `.`.
fn is_hidden(name: &[u8]) -> bool {
    matches!(name, [b'_' | b'.', ..])
}

fn shards(catalog: &Catalog, snapshot: &Snapshot, accepts: fn(&Format) -> bool) -> Shards {
    let shard = |item| {
        let format = catalog
            .format_of(&snapshot.key_of(item))
            .filter(|format| accepts(format))?;
        Some((catalog.listings.object(snapshot, item)?, format))
    };
    snapshot
        .items()
        .iter()
        .filter(|item| !is_hidden(item.name()))
        .filter_map(shard)
        .chain(
            with_formats(catalog, catalog.split_archives(snapshot)).filter(|(_, it)| accepts(it)),
        )
        .collect()
}

fn with_formats(
    catalog: &Catalog,
    split_archives: &[Arc<Object>],
) -> impl Iterator<Item = (Arc<Object>, &'static Format)> {
    let shown = (split_archives.iter()).filter(|it| !is_hidden(file_name(&it.key).as_bytes()));
    shown.filter_map(|archive| Some((archive.clone(), catalog.format_of(&archive.key)?)))
}

async fn matching(catalog: &Catalog, objects: &ObjectSet) -> Result<Shards> {
    let found = objects
        .find(catalog, |_, item| is_hidden(item.name()))
        .await?;
    let shard = |&number| {
        let format = catalog.format_of(&found.key(number))?;
        Some((found.object(catalog, number), format))
    };
    let split_archives = objects.split_archives(catalog, &found);
    Ok((found
        .items
        .iter()
        .filter_map(shard)
        .chain(with_formats(catalog, &split_archives)))
    .collect())
}

/// The series of those of `objects` whose format `accepts`, if there are any.
pub(crate) async fn of_objects(
    catalog: &Catalog,
    objects: &ObjectSet,
    accepts: fn(&Format) -> bool,
) -> Result<Option<Arc<Series>>> {
    let mut shards = matching(catalog, objects).await?;
    shards.retain(|(_, format)| accepts(format));
    if shards.is_empty() {
        return Ok(None);
    }
    let series = Series {
        is_listed: false,
        ..Series::new("", names::encode(&objects.name), shards, false)
    };
    Ok(Some(Arc::new(unnested(catalog, series).await?)))
}

fn is_iceberg_metadata(item: &Item) -> bool {
    item.name().ends_with(b".metadata.json")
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
            if metadata.items().iter().any(is_iceberg_metadata) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

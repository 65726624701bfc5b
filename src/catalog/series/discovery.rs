//! Finds the series in a folder: by the shards' names, by a manifest, and by `--series`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::orphans::orphans;
use super::shards::{in_listing, matching};
use super::siblings::{self, Group};
use super::{Shards, manifest, named, naming, splits};
use crate::catalog::{Catalog, Item, ObjectSet, Series, Snapshot, file_name, folders_down_to};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{FORMATS, Format};
use crate::shard::names;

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

/// The series among those of [`by_shown_name`] that is called `name`, which may end in `@FINGERPRINT`.
pub(crate) async fn by_name(
    catalog: &Catalog,
    shown: Vec<(Vec<u8>, Arc<Series>)>,
    name: &[u8],
) -> Result<Option<Arc<Series>>> {
    for (own, series) in shown {
        match name.strip_prefix(&own[..]) {
            Some([]) => return series.settled(catalog).await.map(Some),
            Some([b'@', fingerprint @ ..]) => {
                let series = series.settled(catalog).await?;
                if series.fingerprint.as_bytes() == fingerprint {
                    return Ok(Some(series));
                }
            }
            _ => {}
        }
    }
    Ok(None)
}

/// The series in `folder`, by name. Only formats that pass `accepts` are considered.
pub(crate) async fn in_folder(
    catalog: &Catalog,
    folder: &str,
    snapshot: &Snapshot,
    accepts: fn(&Format) -> bool,
) -> Result<BTreeMap<String, Arc<Series>>> {
    let pinned = catalog.pinned.in_folder(catalog.journal(), folder);
    let mut found: BTreeMap<_, _> = (pinned.into_iter())
        .filter(|series| series.shards.iter().all(|(_, format)| accepts(format)))
        .map(|series| (series.name.clone(), series))
        .collect();
    // An incomplete listing would give an incomplete series.
    snapshot.require_complete()?;
    for wanted in catalog.options.series.iter().filter(|_| folder.is_empty()) {
        if !found.contains_key(&wanted.name)
            && let Some(series) = named::series(catalog, &wanted.name, accepts).await?
        {
            found.insert(
                wanted.name.clone(),
                Arc::new(unnested(catalog, series).await?),
            );
        }
    }

    let mut unlisted = in_listing(catalog, snapshot, accepts);
    for &format in FORMATS
        .iter()
        .filter(|format| format.manifest.is_some() && accepts(format))
    {
        let own = unlisted
            .iter()
            .filter(|(_, shard_format)| shard_format.name == format.name)
            .map(|(shard, _)| shard.clone());
        if let Some(series) =
            manifest::in_folder(catalog, folder, format, &own.collect::<Vec<_>>()).await?
        {
            unlisted.retain(|(_, shard_format)| shard_format.name != format.name);
            found.entry(series.name.clone()).or_insert(Arc::new(series));
        }
    }
    unlisted.retain(|(object, _)| !naming::is_hf_cache_file(file_name(&object.key)));
    for series in automatic(catalog, folder, snapshot, unlisted).await? {
        if !found.contains_key(&series.name) {
            found.insert(
                series.name.clone(),
                Arc::new(unnested(catalog, series).await?),
            );
        }
    }
    Ok(found)
}

/// The series that the names of `shards` give. One that would be only a part of its data has a fault.
async fn automatic(
    catalog: &Catalog,
    folder: &str,
    snapshot: &Snapshot,
    shards: Shards,
) -> Result<Vec<Series>> {
    let mut groups = siblings::groups(shards);
    // Iceberg's manifests are Avro files.
    if snapshot.items().iter().any(is_iceberg_metadata) {
        groups.retain(|_, group| group.shards[0].1.name != "avro");
    }
    if groups.is_empty() || is_in_versioned_table(catalog, folder).await? {
        return Ok(Vec::new());
    }
    let is_whole = !catalog.listings.is_selection();
    let has_raw_tokens = (groups.values()).any(|group| group.shards[0].1.dataset.is_none());
    if is_whole && has_raw_tokens {
        for orphan in orphans(catalog, snapshot) {
            let own = orphan
                .series_names()
                .into_iter()
                .find(|it| groups.contains_key(it));
            if let Some(group) = own.and_then(|name| groups.get_mut(&name))
                && group.doubt.is_none()
                && orphan.is_of_tokens(catalog).await?
            {
                group.doubt = Some(orphan.error());
            }
        }
    }
    let in_hudi = hudi_fault(catalog, folder).await?;
    let of_group = |(name, Group { shards, doubt })| {
        let series = Series::new(folder, name, shards, true);
        let gap = is_whole.then(|| series.gap_error(catalog)).flatten();
        Series {
            fault: in_hudi.clone().or(doubt).or(gap),
            ..series
        }
    };
    splits::kept_apart(catalog, folder, groups.into_iter().map(of_group).collect()).await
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
    Ok(Series {
        fault: series.missing_shards().err(),
        is_listed: series.is_listed,
        ..Series::in_order(&series.folder, series.name.clone(), shards, false)
    })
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
    Arc::new(unnested(catalog, series).await?)
        .settled(catalog)
        .await
        .map(Some)
}

fn is_iceberg_metadata(item: &Item) -> bool {
    item.name().ends_with(b".metadata.json")
}

async fn has_folder(catalog: &Catalog, parent: &str, name: &str) -> Result<bool> {
    let snapshot = catalog
        .listings
        .list_for_name(parent, name.as_bytes())
        .await?;
    Ok(snapshot.find(name.as_bytes())?.is_some_and(Item::is_folder))
}

/// A Hudi table keeps superseded files beside the current ones, and its log is not read.
async fn hudi_fault(catalog: &Catalog, folder: &str) -> Result<Option<Error>> {
    for table in folders_down_to(folder) {
        if has_folder(catalog, table, ".hoodie").await? {
            let cause = "is a Hudi table, whose files may hold replaced rows; name the current ones with --series";
            return Ok(Some(Error::damaged(
                catalog.listings.store().url(table),
                cause,
            )));
        }
    }
    Ok(None)
}

/// Whether `folder` is in a Delta or Iceberg table. These keep superseded files beside the current
/// ones, so their shards cannot be grouped by name.
async fn is_in_versioned_table(catalog: &Catalog, folder: &str) -> Result<bool> {
    for table in folders_down_to(folder) {
        if has_folder(catalog, table, "_delta_log").await? {
            return Ok(true);
        }
        if folder[table.len()..].starts_with("data/")
            && has_folder(catalog, table, "metadata").await?
        {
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

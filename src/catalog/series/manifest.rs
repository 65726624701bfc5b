//! Builds a series from a manifest, which lists the shards in order.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::naming;
use crate::catalog::{Catalog, Series, file_name};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Format, ShardPaths};
use crate::shard::Sidecars;
use crate::store::Object;
use crate::text::grouped;

/// The series that `folder`'s manifest for `format` describes, or `None` if there is no such
/// manifest. `by_name` holds the folder's objects that have this format.
pub(super) async fn in_folder(
    catalog: &Catalog,
    folder: &str,
    format: &'static Format,
    by_name: &[Arc<Object>],
) -> Result<Option<Series>> {
    let Some(manifest) = &format.manifest else {
        return Ok(None);
    };
    let Some(object) = catalog
        .sidecars
        .find(&format!("{folder}{}", manifest.name))
        .await?
    else {
        return Ok(None);
    };
    let mut shards = Vec::new();
    let mut fault = None;
    match (manifest.read)(catalog.shard(object.clone())).await {
        Ok(listed) if listed.is_empty() => return Ok(None),
        Ok(listed) => {
            let mut found = stream::iter(listed)
                .map(|paths| find(catalog, folder, paths, &object))
                .buffered(catalog.concurrency().small_requests);
            while let Some(shard) = found.try_next().await? {
                match shard {
                    Ok(shard) => shards.push(shard),
                    Err(error) => drop(fault.get_or_insert(error)),
                }
            }
        }
        Err(error) if error.kind() == ErrorKind::Damaged => fault = Some(error),
        Err(error) => return Err(error),
    }
    if shards.is_empty() {
        // A series needs a shard to be shown at all, and must be shown for readers to get its
        // error.
        shards = by_name.to_vec();
    }
    let Some(first) = shards.first() else {
        return Ok(None);
    };
    let name = naming::parse(file_name(&first.key), format).series;
    let shards = shards.into_iter().map(|shard| (shard, format)).collect();
    Ok(Some(Series {
        fault,
        ..Series::in_order(folder, name, shards, false)
    }))
}

/// Finds a shard under the first of its alternative paths that exists. The inner error (missing, or
/// the wrong size) becomes the series' `fault`; the outer error is a failed listing.
async fn find(
    catalog: &Catalog,
    folder: &str,
    paths: ShardPaths,
    manifest: &Object,
) -> Result<Result<Arc<Object>>> {
    for (path, size) in &paths {
        if let Some(shard) = catalog
            .sidecars
            .find(&format!("{folder}{}", path.trim_start_matches("./")))
            .await?
        {
            let [found, listed] = [shard.size(), *size].map(grouped);
            let cause = format!(
                "has {found} bytes where {} lists {listed}; upload both again",
                manifest.key
            );
            return Ok(if shard.size() == *size {
                Ok(shard)
            } else {
                Err(Error::damaged(shard, cause))
            });
        }
    }
    let path = paths.last().map_or("", |(path, _)| path);
    Ok(Err(Error::damaged(
        manifest,
        format!("lists {path}, which is missing; upload it"),
    )))
}

//! A series whose shards and their order a manifest gives.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::naming;
use crate::catalog::{Catalog, Series, file_name};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Format, ShardPaths, Sidecars};
use crate::store::Object;
use crate::text::grouped;

/// Each may be in a folder of its own, which has to be listed.
const SHARDS_AT_ONCE: usize = 32;

/// `by_name` is the folder's own shards of `format`. `None` if it has no manifest for them.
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
    let (mut shards, mut fault) = (Vec::new(), None);
    match (manifest.read)(catalog.shard(object.clone())).await {
        Ok(listed) if listed.is_empty() => return Ok(None),
        Ok(listed) => {
            let mut found = stream::iter(listed)
                .map(|forms| find(catalog, folder, forms, &object))
                .buffered(SHARDS_AT_ONCE);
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
        // These only give the fault a folder to be met in.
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

/// The inner error is the series' fault.
async fn find(
    catalog: &Catalog,
    folder: &str,
    forms: ShardPaths,
    manifest: &Object,
) -> Result<Result<Arc<Object>>> {
    for (path, size) in &forms {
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
    let path = forms.last().map_or("", |(path, _)| path);
    Ok(Err(Error::damaged(
        manifest,
        format!("lists {path}, which is missing; upload it"),
    )))
}

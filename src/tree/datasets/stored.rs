//! What `shardfs index` stores for whole series: their counts, and an index of their keys.

use super::DATASETS;
use super::dataset::{COUNTS_TOPIC, Dataset};
use crate::error::Result;
use crate::format::IndexStore;
use crate::tree::Node;
use crate::tree::survey::{all_folders, series_in};

pub(crate) enum SeriesIndexed {
    Now,
    Already,
    /// Some of its shards are another task's, and the last task to finish will do it.
    NotYet,
}

/// `is_own` picks by their position this task's among the series that wait for no scan.
pub(crate) async fn index_series(
    root: &Node,
    index_store: &IndexStore,
    is_own: impl Fn(usize) -> bool,
) -> Result<Vec<Result<SeriesIndexed>>> {
    let (catalog, mut outcomes) = (root.catalog(), Vec::new());
    let all = series_in(catalog, &all_folders(catalog).await?, DATASETS.accepts).await?;
    for (position, series) in all.into_iter().enumerate() {
        let dataset = Dataset::new(catalog.clone(), series);
        if dataset.needs_scans() || is_own(position) {
            outcomes.push(index(&dataset, index_store).await);
        }
    }
    Ok(outcomes)
}

async fn index(dataset: &Dataset, index_store: &IndexStore) -> Result<SeriesIndexed> {
    let keys_topic = dataset.keys_topic().await?;
    let needs_counts = index_store
        .find(&dataset.object, COUNTS_TOPIC)
        .await?
        .is_none();
    let needs_keys = dataset.has_keys().await?
        && index_store
            .find(&dataset.object, &keys_topic)
            .await?
            .is_none();
    if !needs_counts && !needs_keys {
        return Ok(SeriesIndexed::Already);
    }
    if dataset.bytes_to_scan().await? > 0 {
        return Ok(SeriesIndexed::NotYet);
    }
    if needs_counts {
        let bounds = dataset.starts().await?.windows(2);
        let counts: Vec<_> = bounds
            .flat_map(|bounds| (bounds[1] - bounds[0]).to_le_bytes())
            .collect();
        index_store
            .put(&dataset.object, COUNTS_TOPIC, &counts)
            .await?;
    }
    if needs_keys {
        dataset.store_keys(index_store, &keys_topic).await?;
    }
    Ok(SeriesIndexed::Now)
}

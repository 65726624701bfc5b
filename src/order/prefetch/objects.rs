//! Prefetches the small objects that follow, in a folder's listing, those being read.
//!
//! Only reads count, so `ls -l` and `find` prefetch nothing. Each read asks for a bounded number of
//! objects beyond itself, so prefetching stops when the readers do.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::MAX_AHEAD;
use super::stride::{HISTORY_LEN, StridePredictor};
use crate::catalog::{Catalog, Item, Snapshot, file_name, folder_of};
use crate::error::Result;
use crate::fetch::{BLOCK, WHOLE_OBJECT_LIMIT, Weigh};
use crate::id::ContentId;
use crate::store::Object;

/// What an object takes in the cache beyond its size: its checksums, and the rest of a block.
const CACHE_OVERHEAD: u64 = 3 * BLOCK;
/// The memory for one position in the predictor's history.
const POSITION_WEIGHT: u64 = 64;

/// The read history of one folder.
struct FolderReads {
    strides: Mutex<StridePredictor>,
    /// Bounds the queue, since readers outrun it while other work holds the background slots.
    queued: Arc<Semaphore>,
    /// The most cache space that one of the folder's small objects takes.
    largest: u64,
    entries: usize,
}

impl Weigh for FolderReads {
    fn weight(&self) -> u64 {
        self.entries.min(HISTORY_LEN) as u64 * POSITION_WEIGHT
    }
}

impl FolderReads {
    fn new(listing: &Snapshot) -> Self {
        let sizes = listing.items().iter().filter_map(Item::size);
        Self {
            strides: Mutex::default(),
            queued: Arc::new(Semaphore::new(MAX_AHEAD as usize)),
            largest: sizes.filter(|&size| is_small(size)).max().unwrap_or(0) + CACHE_OVERHEAD,
            entries: listing.items().len(),
        }
    }
}

/// Whether any read of such an object would fetch all of it anyway.
fn is_small(size: u64) -> bool {
    size <= WHOLE_OBJECT_LIMIT
}

/// Records a read of `object`, and starts fetching the objects predicted to follow. Waits for no
/// request, and does nothing until the folder has been listed in full.
pub(crate) async fn prefetch_after(catalog: &Catalog, object: &Object) -> Result<()> {
    let fetcher = &catalog.fetcher;
    let folder = folder_of(&object.key);
    let Some(listing) = catalog.listings.cached(folder) else {
        return Ok(());
    };
    let Some(position) = listing.position(file_name(&object.key).as_bytes()) else {
        return Ok(());
    };
    // Positions shift when entries come or go, so the history then starts again.
    let count = listing.items().len() as u64;
    let id = ContentId::of("folder reads").child(folder).nth(count);
    let reads = fetcher
        .memoize(id, || async { Ok(FolderReads::new(&listing)) })
        .await?;
    let room = (catalog.scheduler().allowance(id) / reads.largest).min(MAX_AHEAD);
    let due = (reads.strides.lock()).step_unless_shuffled(position as u64, room, count);
    let objects: Vec<_> = due
        .into_iter()
        .filter_map(|next| listing.items().get(next as usize))
        .filter(|item| item.size().is_some_and(is_small))
        .filter_map(|item| catalog.listings.object(&listing, item))
        .collect();
    if !objects.is_empty()
        && let Ok(queued) = (reads.queued.clone()).try_acquire_many_owned(objects.len() as u32)
    {
        catalog.scheduler().lease(id, room * reads.largest);
        let fetcher = fetcher.clone();
        tokio::spawn(async move {
            let _queued = queued;
            // Ignore errors: the reader that reaches the object will hit them and report them.
            let _ = fetcher.read_ahead_objects(objects).await;
        });
    }
    Ok(())
}

//! Tracks the progress of a fetch, and lets readers wait for it to reach an offset.

use std::sync::Arc;

use tokio::sync::{Notify, watch};

use crate::error::Result;
use crate::range::ObjectRange;

/// A download or derivation that is writing `range` to the cache.
pub(super) struct InFlight {
    pub(super) range: ObjectRange,
    /// Tells a fetch that was started ahead that a reader now waits for it.
    pub(super) wanted: Notify,
    /// The offset up to which the bytes are in the cache.
    pub(super) progress: watch::Sender<Result<u64>>,
}

impl InFlight {
    pub(super) fn advance(&self, offset: u64) {
        self.progress.send_modify(|progress| *progress = Ok(offset));
    }

    /// The part of the range that is not yet cached. Empty if the fetch failed.
    pub(super) fn pending(&self) -> ObjectRange {
        let progress = self.progress.borrow();
        ObjectRange::new(
            *progress.as_ref().unwrap_or(&self.range.end),
            self.range.end,
        )
    }
}

/// A handle for waiting until `fetch` has cached everything before `offset`.
pub(super) struct Completion {
    pub(super) fetch: Arc<InFlight>,
    pub(super) offset: u64,
}

impl Completion {
    pub(super) async fn wait(self) -> Result<()> {
        let mut progress = self.fetch.progress.subscribe();
        let has_ended = |progress: &Result<u64>| !matches!(progress, Ok(at) if *at < self.offset);
        let ended = progress.wait_for(has_ended).await;
        let ended = ended.expect("the completion holds the sender");
        ended.clone().map(drop)
    }
}

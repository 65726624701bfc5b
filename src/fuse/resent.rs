//! Counts the crashes that a request has been in flight at, so that a request that kills every
//! serving process fails instead of keeping the mount down.
//!
//! The kernel marks a request that it sends again, so other requests cost nothing here.

use std::time::{Duration, Instant};

use fuser::{INodeNo, RequestId};
use parking_lot::Mutex;

use super::abi::RESENT;
use crate::id::ContentId;
use crate::journal::{Journal, Topic};
use crate::range::FileRange;

/// After this many crashes in a row, a request that has waited through them gets EIO.
pub(crate) const MAX_CRASHES: u64 = 10;
/// The kernel repeats a failed read at once, as new requests. Those fail too, for this long.
const REPEAT_WINDOW: Duration = Duration::from_secs(1);

/// A request that an earlier process left unanswered.
pub(super) struct Resent(ContentId);

impl Resent {
    pub(super) fn of(request: RequestId) -> Option<Self> {
        (request.0 & RESENT != 0).then(|| Self(ContentId::of(request.0.to_le_bytes())))
    }

    /// Counts one more crash, and returns whether that is one too many.
    pub(super) fn count_crash(&self, journal: &Journal) -> bool {
        let crashes = journal.number(Topic::ResentRequest, self.0).unwrap_or(0) + 1;
        journal.set_number(Topic::ResentRequest, self.0, crashes);
        crashes >= MAX_CRASHES
    }

    pub(super) fn note_answered(self, journal: &Journal) {
        journal.remove(Topic::ResentRequest, self.0);
    }
}

/// The reads that this process has just given up.
#[derive(Default)]
pub(super) struct FailedReads(Mutex<Vec<(Instant, INodeNo, FileRange)>>);

impl FailedReads {
    pub(super) fn add(&self, inode: INodeNo, range: FileRange) {
        self.0.lock().push((Instant::now(), inode, range));
    }

    pub(super) fn is_repeated_by(&self, inode: INodeNo, range: FileRange) -> bool {
        let mut failed = self.0.lock();
        failed.retain(|(at, ..)| at.elapsed() < REPEAT_WINDOW);
        (failed.iter())
            .any(|&(_, file, failed)| file == inode && !failed.intersection(range).is_empty())
    }
}

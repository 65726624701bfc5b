//! The ranges that their readers have finished with. They stay cached until room is needed, and
//! then go before anything else.
//!
//! The list belongs to this process. Other mounts evict the same bytes by age, as usual.

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

use super::segment::SEGMENT;
use crate::id::ContentId;
use crate::range::ObjectRange;

/// Covers a cache of 512 GiB. A segment that drops off the list is evicted by age.
const MAX_SEGMENTS: NonZeroUsize = NonZeroUsize::new(128 * 1024).unwrap();

/// The released ranges of each segment, which is named by its content and its number.
pub(super) struct Released(Mutex<LruCache<(ContentId, u64), Vec<ObjectRange>>>);

impl Default for Released {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_SEGMENTS)))
    }
}

impl Released {
    pub(super) fn add(&self, id: ContentId, range: ObjectRange) {
        let mut segments = self.0.lock();
        for part in range.split_at_multiples(SEGMENT) {
            let ranges = segments.get_or_insert_mut((id, part.start / SEGMENT), Vec::new);
            ranges.push(part);
            *ranges = ObjectRange::merged(std::mem::take(ranges), 0);
        }
    }

    pub(super) fn remove(&self, id: ContentId, range: ObjectRange) {
        let mut segments = self.0.lock();
        if segments.is_empty() {
            return;
        }
        for part in range.split_at_multiples(SEGMENT) {
            let segment = (id, part.start / SEGMENT);
            if let Some(ranges) = segments.peek_mut(&segment) {
                *ranges = ranges
                    .iter()
                    .flat_map(|released| released.without(part))
                    .collect();
                if ranges.is_empty() {
                    segments.pop(&segment);
                }
            }
        }
    }

    /// The ranges of the segment that was released longest ago.
    pub(super) fn pop(&self) -> Option<(ContentId, Vec<ObjectRange>)> {
        let ((id, _), ranges) = self.0.lock().pop_lru()?;
        Some((id, ranges))
    }
}

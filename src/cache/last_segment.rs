//! Keeps the segment that was read last open. The files of a sample are neighbours, and opening a
//! segment costs more than reading a small file from it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::segment::{SEGMENT, Segment};
use super::waiting::may_block;
use crate::id::ContentId;

/// Only one is kept, since an evicted segment takes disk for as long as it is open.
#[derive(Default)]
pub(super) struct LastSegment(Mutex<Option<(ContentId, u64, Arc<Segment>)>>);

impl LastSegment {
    /// The segment that holds `offset`, if that is the last one and has not been evicted.
    pub(super) fn get(&self, id: ContentId, offset: u64) -> Option<Arc<Segment>> {
        let segment = match &*self.0.try_lock()? {
            Some((own, number, segment)) if (*own, *number) == (id, offset / SEGMENT) => {
                segment.clone()
            }
            _ => return None,
        };
        segment.is_linked().then_some(segment)
    }

    pub(super) fn set(&self, id: ContentId, offset: u64, segment: Segment) {
        let new = (id, offset / SEGMENT, Arc::new(segment));
        let earlier = self.0.lock().replace(new);
        // Closing an evicted segment frees its disk, which may take a while.
        if let Some((_, _, evicted)) = earlier.filter(|(_, _, segment)| !segment.is_linked()) {
            may_block(|| drop(evicted));
        }
    }
}

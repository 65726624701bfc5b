//! Fetching by a plan: the caller knows which bytes will be read, and when they are done with.

use std::sync::Arc;

use super::readahead::LARGEST_REQUEST;
use super::{BLOCK, Fetcher, Priority, Source};
use crate::error::Result;
use crate::id::ContentId;
use crate::range::ObjectRange;

impl Fetcher {
    /// Returns once all of `ranges` has reached the cache. The stored bytes that they were decoded
    /// from are released.
    pub(crate) async fn fetch_planned(
        self: &Arc<Self>,
        ranges: &[(Source, ObjectRange)],
    ) -> Result<()> {
        self.prefetch_ranges(ranges, LARGEST_REQUEST, Priority::Planned)
            .await?;
        for (source, range) in ranges {
            // Waits for the parts that someone else was already fetching.
            self.ensure(source, *range).await?;
            if let Source::Derived { derivation, .. } = source
                && let Some(input) = derivation.input(*range)
            {
                let object = derivation.object();
                self.release_blocks(object.id, object.size(), input);
            }
        }
        Ok(())
    }

    /// Lets the cache drop `range` before anything else, unless it is asked for again first.
    ///
    /// A block that `range` shares with its neighbours stays, since they may still be needed.
    pub(crate) fn release(&self, source: &Source, range: ObjectRange) {
        self.release_blocks(source.id(), source.len(), range);
    }

    fn release_blocks(&self, id: ContentId, len: u64, range: ObjectRange) {
        let end = match range.end {
            end if end == len => end,
            end => end / BLOCK * BLOCK,
        };
        let blocks = ObjectRange::new(range.start.next_multiple_of(BLOCK), end);
        self.cache.release(id, blocks);
    }
}

//! Fetching by a plan: the caller knows which bytes will be read, and when they are done with.

use std::sync::Arc;

use super::{BLOCK, Fetcher, Source};
use crate::error::Result;
use crate::range::ObjectRange;
use crate::scheduler::LARGEST_REQUEST;
use crate::scheduler::Priority;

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
        }
        for (source, range) in ranges {
            if let Source::Derived { derivation, .. } = source {
                let object = derivation.object();
                for input in derivation.input(*range) {
                    (self.cache).release(object.id, input.aligned(BLOCK, object.size()));
                }
            }
        }
        Ok(())
    }

    /// Starts fetching all of a range that decoders will read.
    pub(crate) fn request_planned(self: &Arc<Self>, source: &Source, range: ObjectRange) {
        self.start_fetches(source, range, LARGEST_REQUEST / 2);
    }

    /// Lets the cache drop `range` before anything else, unless it is asked for again first.
    ///
    /// The blocks that `range` shares with its neighbours go too if they are cheap to get again.
    /// Otherwise every released range would leave a small file in the cache.
    pub(crate) fn release(&self, source: &Source, range: ObjectRange) {
        let outer = range.aligned(BLOCK, source.len());
        match source.expand_blocks(outer) {
            Some(_) => self.cache.release(source.id(), outer),
            None => self.release_within(source, range),
        }
    }

    /// Like [`Self::release`], but keeps the blocks that `range` shares with its neighbours.
    pub(crate) fn release_within(&self, source: &Source, range: ObjectRange) {
        let end = match range.end {
            end if end == source.len() => end,
            end => end / BLOCK * BLOCK,
        };
        let blocks = ObjectRange::new(range.start.next_multiple_of(BLOCK), end);
        self.cache.release(source.id(), blocks);
    }

    /// Takes back a release of `range`.
    pub(crate) fn keep(&self, source: &Source, range: ObjectRange) {
        (self.cache).keep(source.id(), range.aligned(BLOCK, source.len()));
    }
}

//! Keeps requests ahead of a parser that goes through a stretch from its start.

use std::sync::Arc;

use super::{Fetcher, Source};
use crate::range::{MIB, ObjectRange};

const LONGEST: u64 = 32 * MIB;

/// What has yet to be requested.
pub(crate) struct ScanReadAhead(ObjectRange);

impl ScanReadAhead {
    /// From this distance between headers on, a round trip for each beats fetching what lies between.
    pub(crate) const HOP_STRIDE: u64 = 8 * MIB;

    pub(crate) fn over(span: ObjectRange) -> Self {
        Self(span)
    }

    /// Leaves room in the cache for other parsers and for their output.
    pub(super) fn len(fetcher: &Fetcher) -> u64 {
        LONGEST.min(fetcher.cache.capacity() / 16)
    }

    pub(crate) fn advance_to(&mut self, fetcher: &Arc<Fetcher>, source: &Source, position: u64) {
        let len = Self::len(fetcher);
        if self.0.start < position + len / 2 {
            let ahead = ObjectRange::at(position, len).intersection(self.0);
            if !ahead.is_empty() {
                fetcher.request(source, ahead);
                self.0.start = ahead.end;
            }
        }
    }
}

//! Fixed-window read-ahead for a parser that scans a span from its start.

use std::sync::Arc;

use super::{Fetcher, Source};
use crate::range::{MIB, ObjectRange};

/// The largest read-ahead window.
const MAX_WINDOW: u64 = 32 * MIB;

/// Holds the part of the span that has not been requested yet.
pub(crate) struct ScanReadAhead(ObjectRange);

impl ScanReadAhead {
    /// When headers are at least this far apart, one request per header is faster than downloading
    /// the data between them.
    pub(crate) const MIN_SEEK_DISTANCE: u64 = 8 * MIB;

    pub(crate) fn over(span: ObjectRange) -> Self {
        Self(span)
    }

    /// The window size. A small part of the cache, to leave room for other parsers and their
    /// output.
    pub(super) fn len(fetcher: &Fetcher) -> u64 {
        MAX_WINDOW.min(fetcher.cache.capacity() / 16)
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

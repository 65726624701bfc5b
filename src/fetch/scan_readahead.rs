//! Read-ahead for a parser that scans a span from its start.

use std::sync::Arc;

use super::{Fetcher, Source};
use crate::range::{MIB, ObjectRange};

pub(crate) struct ScanReadAhead {
    unrequested: ObjectRange,
    /// Held from the first request to the last.
    scan: Option<Arc<()>>,
}

impl ScanReadAhead {
    /// When headers are at least this far apart, one request per header is faster than downloading
    /// the data between them.
    pub(crate) const MIN_SEEK_DISTANCE: u64 = 8 * MIB;

    pub(crate) fn over(span: ObjectRange) -> Self {
        Self {
            unrequested: span,
            scan: None,
        }
    }

    pub(crate) fn advance_to(&mut self, fetcher: &Arc<Fetcher>, source: &Source, position: u64) {
        if self.unrequested.is_empty() {
            self.scan = None;
            return;
        }
        self.scan
            .get_or_insert_with(|| fetcher.scheduler.start_scan());
        let len = fetcher.scheduler.scan_window();
        if self.unrequested.start < position + len / 2 {
            let ahead = ObjectRange::at(position, len).intersection(self.unrequested);
            if !ahead.is_empty() {
                fetcher.request(source, ahead);
                self.unrequested.start = ahead.end;
            }
        }
    }
}

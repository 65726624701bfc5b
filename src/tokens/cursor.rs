//! Reads an array of integers from start to end.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::error::Result;
use crate::fetch::{Fetcher, ScanReadAhead, Source};
use crate::range::{KIB, ObjectRange};

/// The width in bytes of a document's end offset, a `u64`.
pub(crate) const WORD: u64 = 8;
/// The bytes read per refill: under a millisecond of work, after which the task yields.
const BUFFER: u64 = 256 * KIB;

pub(crate) struct TokenCursor<'a> {
    fetcher: &'a Arc<Fetcher>,
    source: &'a Source,
    width: usize,
    buffer: Bytes,
    unread: ObjectRange,
    read_ahead: ScanReadAhead,
}

impl<'a> TokenCursor<'a> {
    /// `range` holds unsigned little-endian numbers of `width` bytes.
    pub(crate) fn new(
        fetcher: &'a Arc<Fetcher>,
        source: &'a Source,
        range: ObjectRange,
        width: u64,
    ) -> Self {
        Self {
            fetcher,
            source,
            width: width as usize,
            buffer: Bytes::new(),
            unread: range,
            read_ahead: ScanReadAhead::over(range),
        }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<u64>> {
        if self.buffer.is_empty() && !self.unread.is_empty() {
            Box::pin(self.refill()).await?;
        }
        Ok(self.buffer.try_get_uint_le(self.width).ok())
    }

    async fn refill(&mut self) -> Result<()> {
        self.read_ahead
            .advance_to(self.fetcher, self.source, self.unread.start);
        let next = ObjectRange::at(self.unread.start, BUFFER).intersection(self.unread);
        self.buffer = self.fetcher.bytes(self.source, next).await?;
        self.unread.start = next.end;
        tokio::task::yield_now().await;
        Ok(())
    }
}

//! Reads a stretch of an object from a decoder's thread, fetching ahead of it.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;

use super::{Fetcher, Source};
use crate::error::Result;
use crate::range::{KIB, MIB, ObjectRange};

const LONGEST_LEAD: u64 = 32 * MIB;
/// Small reads are taken from the cache several at a time.
const BUFFER: u64 = 64 * KIB;

/// As a stream, its errors wrap ours.
pub(crate) struct BlockingReader {
    fetcher: Arc<Fetcher>,
    runtime: Handle,
    source: Source,
    stretch: ObjectRange,
    buffer: Bytes,
    buffered: ObjectRange,
    requested_to: u64,
    position: u64,
}

impl BlockingReader {
    /// Starts on `stretch`, and returns once enough has come to be worth a decoder's thread.
    pub(crate) async fn open(
        fetcher: &Arc<Fetcher>,
        source: Source,
        stretch: ObjectRange,
    ) -> Result<Self> {
        let first = |len| ObjectRange::at(stretch.start, len).intersection(stretch);
        let ahead = first(lead(fetcher));
        fetcher.request(&source, ahead);
        fetcher.ensure(&source, first(lead(fetcher) / 8)).await?;
        Ok(Self {
            fetcher: fetcher.clone(),
            runtime: Handle::current(),
            source,
            stretch,
            buffer: Bytes::new(),
            buffered: ObjectRange::at(0, 0),
            requested_to: ahead.end,
            position: stretch.start,
        })
    }

    /// `range`, which may lie outside the stretch, and whatever follows it in the buffer.
    pub(crate) fn at_least(&mut self, range: ObjectRange) -> Result<Bytes> {
        if !self.buffered.contains(range) {
            let mut wanted = range;
            if self.stretch.contains(range) {
                wanted =
                    range.hull(ObjectRange::at(range.start, BUFFER).intersection(self.stretch));
                self.request_beyond(range.end);
            }
            // Dropped first, so that two large pages are not held at once.
            (self.buffer, self.buffered) = (Bytes::new(), ObjectRange::at(0, 0));
            self.buffer = self
                .runtime
                .block_on(self.fetcher.bytes(&self.source, wanted))?;
            self.buffered = wanted;
        }
        Ok(self
            .buffer
            .slice((range.start - self.buffered.start) as usize..))
    }

    fn request_beyond(&mut self, offset: u64) {
        let lead = lead(&self.fetcher);
        if self.requested_to < offset + lead / 2 {
            let ahead =
                ObjectRange::new(self.requested_to, offset + lead).intersection(self.stretch);
            self.fetcher.request(&self.source, ahead);
            self.requested_to = ahead.end;
        }
    }
}

/// How far ahead to request, leaving room in the cache for other decoders and for their output.
fn lead(fetcher: &Fetcher) -> u64 {
    LONGEST_LEAD.min(fetcher.cache.capacity() / 16)
}

impl io::Read for BlockingReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.position == self.stretch.end {
            return Ok(0);
        }
        let bytes = self
            .at_least(ObjectRange::at(self.position, 1))
            .map_err(io::Error::other)?;
        let len = bytes.reader().read(out)?;
        self.position += len as u64;
        Ok(len)
    }
}

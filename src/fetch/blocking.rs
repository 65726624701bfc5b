//! Reads a stretch of an object from a decoder's thread, fetching ahead of it.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;

use super::{Fetcher, Priority, ScanReadAhead, Source};
use crate::error::Result;
use crate::range::{KIB, MIB, ObjectRange};

/// Small reads are taken from the cache several at a time.
const BUFFER: u64 = 64 * KIB;

/// As a stream, its errors wrap ours.
pub(crate) struct BlockingReader {
    fetcher: Arc<Fetcher>,
    runtime: Handle,
    source: Source,
    span: ObjectRange,
    buffer: Bytes,
    buffered: ObjectRange,
    read_ahead: ScanReadAhead,
    position: u64,
}

impl BlockingReader {
    /// Starts on `span`, and returns once enough has come to be worth a decoder's thread.
    pub(crate) async fn open(
        fetcher: &Arc<Fetcher>,
        source: Source,
        span: ObjectRange,
    ) -> Result<Self> {
        let mut read_ahead = ScanReadAhead::over(span);
        read_ahead.advance_to(fetcher, &source, span.start);
        let first = ObjectRange::at(span.start, ScanReadAhead::len(fetcher) / 8);
        fetcher.ensure(&source, first.intersection(span)).await?;
        Ok(Self {
            fetcher: fetcher.clone(),
            runtime: Handle::current(),
            source,
            span,
            buffer: Bytes::new(),
            buffered: ObjectRange::at(0, 0),
            read_ahead,
            position: span.start,
        })
    }

    /// Goes on with another stretch of the same source.
    pub(crate) fn move_to(&mut self, span: ObjectRange) {
        (self.span, self.read_ahead, self.position) = (span, ScanReadAhead::over(span), span.start);
    }

    /// `range`, which may lie outside the stretch, and whatever follows it in the buffer.
    pub(crate) fn at_least(&mut self, range: ObjectRange) -> Result<Bytes> {
        if !self.buffered.contains(range) {
            let mut wanted = range;
            if self.span.contains(range) {
                wanted = range.hull(ObjectRange::at(range.start, BUFFER).intersection(self.span));
                self.read_ahead
                    .advance_to(&self.fetcher, &self.source, range.start);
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
}

impl io::Read for BlockingReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.position == self.span.end {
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

impl Fetcher {
    /// Gives all of `source` to `take`, in order and on a decoder's thread.
    pub(crate) async fn fold<S: Send + 'static>(
        self: &Arc<Self>,
        source: Source,
        mut state: S,
        take: impl Fn(&mut S, &[u8]) + Send + 'static,
    ) -> Result<S> {
        let whole = source.whole();
        let mut input = BlockingReader::open(self, source.clone(), whole).await?;
        let work = move || {
            for piece in whole.pieces(BUFFER) {
                take(&mut state, &input.at_least(piece)?[..piece.len() as usize]);
            }
            Ok(state)
        };
        self.decode(source, Priority::Foreground, MIB, work).await
    }
}

//! A blocking reader with read-ahead over a span of a source, for use on decoder threads.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;

use super::{Fetcher, Priority, ScanReadAhead, Source};
use crate::error::Result;
use crate::range::{KIB, MIB, ObjectRange};

/// The buffer size, so that one cache read serves several small reads.
const BUFFER: u64 = 64 * KIB;

/// Implements [`io::Read`], where each `io::Error` wraps this crate's error.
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
    /// Starts fetching `span` and waits for its first part, so that a decoder thread is not taken
    /// only to sit idle.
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

    /// Continues with another span of the same source.
    pub(crate) fn move_to(&mut self, span: ObjectRange) {
        (self.span, self.read_ahead, self.position) = (span, ScanReadAhead::over(span), span.start);
    }

    /// Returns `range` plus any buffered bytes after it. `range` may lie outside the span.
    pub(crate) fn at_least(&mut self, range: ObjectRange) -> Result<Bytes> {
        if !self.buffered.contains(range) {
            let mut wanted = range;
            if self.span.contains(range) {
                wanted = range.hull(ObjectRange::at(range.start, BUFFER).intersection(self.span));
                self.read_ahead
                    .advance_to(&self.fetcher, &self.source, range.start);
            }
            // Drop the old buffer first, so that two large pages are never held at once.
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
    /// Passes all of `source` to `take` in order, on a decoder thread.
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

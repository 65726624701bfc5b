//! A blocking reader with read-ahead over a span of a source, for use on decoder threads.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;

use super::{BLOCK, Fetcher, ScanReadAhead, Source};
use crate::error::Result;
use crate::range::{KIB, MIB, ObjectRange};
use crate::scheduler::Priority;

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
    /// What has been read and is not yet released, for a reader that releases.
    consumed: Option<ObjectRange>,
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
        let first = ObjectRange::at(span.start, fetcher.scheduler.scan_window() / 8);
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
            consumed: None,
        })
    }

    /// Has the cache drop the span's bytes first once they have been read. For bytes that are read
    /// only once.
    pub(crate) fn releasing(mut self, releases: bool) -> Self {
        self.consumed = releases.then_some(ObjectRange::at(self.span.start, 0));
        self
    }

    fn consume(&mut self, range: ObjectRange) {
        let Some(consumed) = self.consumed.as_mut().filter(|_| self.span.contains(range)) else {
            return;
        };
        // What a decoder skips, such as a dictionary, it may come back for.
        let is_next = (consumed.start..=consumed.end + BUFFER).contains(&range.start);
        *consumed = if is_next { consumed.hull(range) } else { range };
        self.fetcher.release_within(&self.source, *consumed);
        consumed.start = consumed.start.max(consumed.end / BLOCK * BLOCK);
    }

    /// Where [`io::Read`] goes on.
    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Continues with another span of the same source.
    pub(crate) fn move_to(&mut self, span: ObjectRange) {
        self.span = span;
        self.read_ahead = ScanReadAhead::over(span);
        self.position = span.start;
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
            self.buffer = Bytes::new();
            self.buffered = ObjectRange::at(0, 0);
            self.buffer = self
                .runtime
                .block_on(self.fetcher.bytes(&self.source, wanted))?;
            self.buffered = wanted;
            // The rest of the buffer may be read from the cache again, as part of a longer range.
            self.consume(range);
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
        self.scheduler
            .decode(source, Priority::Foreground, MIB, work)
            .await
    }
}

impl Drop for BlockingReader {
    fn drop(&mut self) {
        self.consume(self.buffered);
    }
}

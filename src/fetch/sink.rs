//! Takes bytes as they are downloaded or computed, and puts them in the cache in whole blocks.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::Fetcher;
use super::progress::InFlight;
use crate::cache::BLOCK;
use crate::id::ContentId;
use crate::range::{KIB, ObjectRange};
use crate::scheduler::Priority;

/// Bytes buffered per cache write: enough to make the system calls negligible, yet only 3 ms of one
/// connection's transfer.
const WRITE_SIZE: usize = 256 * KIB as usize;
/// The same where no reader is waiting yet. Each write of a download costs a switch of threads.
const BACKGROUND_WRITE_SIZE: usize = 512 * KIB as usize;

pub(crate) struct Sink {
    target: SinkTarget,
    priority: Priority,
    /// The offset of the next byte to be pushed.
    position: u64,
    /// The offset at which the output is expected to end.
    end: u64,
    /// The unwritten bytes just before `position`, or the captured bytes.
    buffer: Vec<u8>,
}

enum SinkTarget {
    Cache {
        fetcher: Arc<Fetcher>,
        id: ContentId,
        fetch: Option<Arc<InFlight>>,
    },
    Capture(ObjectRange),
}

impl Fetcher {
    /// A sink for the first run of a derivation, whose output length is not yet known.
    pub(crate) fn sink(self: &Arc<Self>, id: ContentId, priority: Priority) -> Sink {
        let target = SinkTarget::Cache {
            fetcher: self.clone(),
            id,
            fetch: None,
        };
        Sink::new(target, ObjectRange::new(0, u64::MAX), priority)
    }
}

impl Sink {
    /// Output of up to this size stays buffered, so none of it is readable until the derivation has
    /// succeeded.
    pub(crate) const BUFFERED_BYTES: u64 = WRITE_SIZE as u64;

    fn new(target: SinkTarget, range: ObjectRange, priority: Priority) -> Self {
        Self {
            target,
            priority,
            position: range.start,
            end: range.end,
            buffer: Vec::new(),
        }
    }

    pub(super) fn for_fetch(
        fetcher: Arc<Fetcher>,
        id: ContentId,
        range: ObjectRange,
        fetch: Arc<InFlight>,
        priority: Priority,
    ) -> Self {
        let fetch = Some(fetch);
        Self::new(SinkTarget::Cache { fetcher, id, fetch }, range, priority)
    }

    /// A sink that bypasses the cache. It receives `produced`, and keeps only `wanted` for
    /// [`Self::finish`] to return.
    pub(super) fn capturing(produced: ObjectRange, wanted: ObjectRange) -> Self {
        Self::new(SinkTarget::Capture(wanted), produced, Priority::Foreground)
    }

    /// A sink that counts bytes and discards them.
    pub(crate) fn counting() -> Self {
        Self::capturing(ObjectRange::new(0, u64::MAX), ObjectRange::at(0, 0))
    }

    pub(crate) fn priority(&self) -> Priority {
        self.priority
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// The range that has yet to be pushed.
    pub(crate) fn remaining(&self) -> ObjectRange {
        ObjectRange::new(self.position, self.end)
    }

    fn write_size(&self) -> usize {
        match self.priority {
            Priority::Foreground => WRITE_SIZE,
            Priority::Planned | Priority::ReadAhead | Priority::Fill => BACKGROUND_WRITE_SIZE,
        }
    }

    /// Whether pushing `len` bytes may write to the cache.
    pub(super) fn is_filled_by(&self, len: usize) -> bool {
        matches!(self.target, SinkTarget::Cache { .. })
            && self.buffer.len() + len >= self.write_size()
    }

    pub(crate) fn push(&mut self, mut bytes: &[u8]) {
        let pushed = ObjectRange::at(self.position, bytes.len() as u64);
        if let SinkTarget::Capture(wanted) = self.target {
            let part = wanted.intersection(pushed);
            if !part.is_empty() {
                self.buffer.extend_from_slice(&bytes[part.within(pushed)]);
            }
        } else if pushed.end <= self.end {
            // Growing by doubling would copy the buffer, and could make it twice the size.
            let needed =
                (self.end - self.position).min((self.write_size() - self.buffer.len()) as u64);
            self.buffer.reserve_exact(needed as usize);
            while !bytes.is_empty() {
                let (part, rest) =
                    bytes.split_at(bytes.len().min(self.write_size() - self.buffer.len()));
                self.buffer.extend_from_slice(part);
                self.position += part.len() as u64;
                bytes = rest;
                // Leave the last bytes for `finish`, so that a derivation that writes too much
                // never looks complete.
                if self.buffer.len() == self.write_size() && self.position < self.end {
                    self.write_out();
                }
            }
        }
        self.position = pushed.end;
    }

    fn write_out(&mut self) {
        let SinkTarget::Cache { fetcher, id, fetch } = &self.target else {
            return;
        };
        let offset = self.position - self.buffer.len() as u64;
        debug_assert!(offset.is_multiple_of(BLOCK));
        fetcher.cache.write(*id, offset, &self.buffer);
        self.buffer.clear();
        if let Some(fetch) = fetch {
            fetch.advance(self.position);
        }
    }

    /// Flushes the buffer to the cache. A capturing sink returns its bytes instead.
    pub(crate) fn finish(mut self) -> Bytes {
        self.write_out();
        self.buffer.into()
    }
}

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

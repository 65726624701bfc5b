//! Reads an archive's headers. Small members are streamed through. Large members are skipped
//! ("hopped"), with one request per header.

use std::sync::Arc;

use bytes::Bytes;

use super::fields::{Stop, TAR_BLOCK};
use super::header::{self, Member, is_header};
use super::pax::Overrides;
use crate::error::Result;
use crate::fetch::{BLOCK, Fetcher, Source};
use crate::range::{KIB, MIB, ObjectRange};
use crate::text::{grouped, printable};

/// Enough for the small label file that follows a large member, and for the header after that.
pub(super) const SCAN_BUFFER: u64 = 64 * KIB;

/// The average member size from which members are skipped. A skip costs a round trip, in which a
/// connection could have transferred a few times this much.
pub(super) const MIN_SEEK_DISTANCE: u64 = MIB;
const STREAM_REQUEST: u64 = 4 * MIB;
/// The request size while searching for a header. It is smaller than `STREAM_REQUEST` because bytes
/// in flight are wasted if the members turn out to be large.
pub(super) const SEEK_REQUEST: u64 = 2 * MIB;

pub(super) struct Walker {
    fetcher: Arc<Fetcher>,
    source: Source,
    buffer: Bytes,
    buffered: ObjectRange,
    buffer_size: u64,
    /// The range still available for read-ahead. Its start advances as requests are issued.
    unrequested: ObjectRange,
    /// A moving average of the members' sizes.
    stride: u64,
    pub(super) globals: Overrides,
}

impl Walker {
    /// A walker with no read-ahead, for reading one or two headers.
    pub(super) fn new(fetcher: &Arc<Fetcher>, source: &Source) -> Self {
        Self {
            fetcher: fetcher.clone(),
            source: source.clone(),
            buffer: Bytes::new(),
            buffered: ObjectRange::at(0, 0),
            buffer_size: TAR_BLOCK,
            unrequested: ObjectRange::at(0, 0),
            stride: 0,
            globals: Overrides::default(),
        }
    }

    /// A walker that reads ahead through `span`, where headers are expected `stride` bytes apart.
    pub(super) fn through(
        fetcher: &Arc<Fetcher>,
        source: &Source,
        span: ObjectRange,
        stride: u64,
    ) -> Self {
        Self {
            buffer_size: SCAN_BUFFER,
            unrequested: span,
            stride,
            ..Self::new(fetcher, source)
        }
    }

    /// At least `len` bytes from `offset`, unless the archive ends first.
    pub(super) async fn bytes_at(&mut self, offset: u64, len: u64) -> Result<Bytes> {
        let whole = self.source.whole();
        let needed = ObjectRange::at(offset, len).intersection(whole);
        if needed.is_empty() {
            return Ok(Bytes::new());
        }
        if !self.buffered.contains(needed) {
            self.stream_from(offset);
            // Round up to a cache block, since whole blocks are fetched anyway.
            let wanted =
                ObjectRange::at(offset, len.max(self.buffer_size)).aligned(BLOCK, whole.end);
            self.buffer = self.fetcher.bytes(&self.source, wanted).await?;
            self.buffered = wanted;
        }
        Ok(self.buffer.slice((offset - self.buffered.start) as usize..))
    }

    pub(super) fn is_hopping(&self) -> bool {
        self.stride >= MIN_SEEK_DISTANCE
    }

    fn stream_from(&mut self, offset: u64) {
        let (request, read_ahead) = match self.stride {
            0 => (SEEK_REQUEST, SEEK_REQUEST),
            _ => (STREAM_REQUEST, STREAM_REQUEST * 3 / 4),
        };
        if !self.is_hopping() && offset + read_ahead >= self.unrequested.start {
            let next = ObjectRange::at(self.unrequested.start.max(offset), request);
            let next = next.intersection(self.unrequested);
            self.fetcher.request_whole(&self.source, next);
            self.unrequested = ObjectRange::new(next.end, self.unrequested.end);
        }
    }

    /// Parses the member at `offset`, and checks that its data ends within the archive. Never
    /// returns `Stop::Needs`.
    pub(super) async fn member_at(&mut self, offset: u64) -> Result<Result<Member, Stop>> {
        let size = self.source.len();
        let mut len = TAR_BLOCK;
        let member = loop {
            let bytes = self.bytes_at(offset, len).await?;
            match header::parse(&bytes, offset, &self.globals) {
                Ok(member) => break member,
                // The margin keeps a long sparse map from being parsed again for each block.
                Err(Stop::Needs(needed)) if offset + needed <= size => {
                    len = needed + needed / BLOCK * BLOCK
                }
                Err(Stop::Needs(_)) if bytes.iter().all(|&byte| byte == 0) => {
                    return Ok(Err(Stop::Padding));
                }
                Err(Stop::Needs(_)) => return Ok(Err("it ends inside a header".into())),
                Err(stop) => return Ok(Err(stop)),
            }
        };
        if member.data.end > size {
            return Ok(Err(Stop::Flaw(format!(
                "it ends inside member {} (needs {} bytes, has {})",
                printable(&member.path),
                grouped(member.data.len()),
                grouped(size - member.data.start)
            ))));
        }
        self.stride = (3 * self.stride + (member.end() - offset).min(64 * MIN_SEEK_DISTANCE)) / 4;
        Ok(Ok(member))
    }

    /// Searches one buffer from `offset` for a block that looks like a header. Returns `Ok` with
    /// that block's offset, or `Err` with the offset at which to resume.
    pub(super) async fn seek_header(&mut self, offset: u64) -> Result<Result<u64, u64>> {
        self.stride = 0;
        let bytes = self.bytes_at(offset, TAR_BLOCK).await?;
        let (blocks, _) = bytes.as_chunks();
        let position = |index: usize| offset + index as u64 * TAR_BLOCK;
        let found = blocks.iter().position(is_header).map(position);
        Ok(found.ok_or(position(blocks.len().max(1))))
    }
}

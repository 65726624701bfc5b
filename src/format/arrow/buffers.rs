//! Reads byte ranges of a record batch's buffers, decompressing if needed. Does no I/O of its own.

use std::collections::hash_map::{Entry, HashMap};
use std::io::Read;
use std::ops::Range;

use arrow_ipc::CompressionType;
use arrow_schema::ArrowError;
use bytes::{Buf, Bytes};

use crate::range::{GIB, ObjectRange};
use crate::text::size;

/// The limit on a buffer's decompressed size, since it is decompressed whole in memory.
const LARGEST_UNPACKED: u64 = 2 * GIB;
/// The size of a compressed buffer's prefix, which holds the decompressed length, or -1 if the
/// buffer was left uncompressed.
pub(super) const PREFIX: u64 = 8;

/// Takes a buffer's range and a range within it, and returns the stored bytes of the latter.
pub(super) type Fetch = Box<dyn FnMut(ObjectRange, ObjectRange) -> Result<Bytes, ArrowError>>;

pub(super) struct Buffers {
    fetch: Fetch,
    /// Whole decompressed buffers, keyed by their stored range.
    loaded: HashMap<(u64, u64), Bytes>,
}

pub(super) fn invalid(cause: impl Into<String>) -> ArrowError {
    ArrowError::InvalidArgumentError(cause.into())
}

impl Buffers {
    pub(super) fn new(fetch: Fetch) -> Self {
        Self {
            fetch,
            loaded: HashMap::new(),
        }
    }

    /// Reads `part` of the decompressed bytes of `buffer`. A buffer that is compressed, or whose
    /// reads are scattered, is loaded whole and kept.
    pub(super) fn read(
        &mut self,
        buffer: ObjectRange,
        codec: Option<CompressionType>,
        part: Range<u64>,
        is_scattered: bool,
    ) -> Result<Bytes, ArrowError> {
        let too_short = || invalid("a buffer is shorter than its array needs");
        if part.is_empty() {
            return Ok(Bytes::new());
        }
        if codec.is_none() && !is_scattered {
            (part.end <= buffer.len())
                .then_some(())
                .ok_or_else(too_short)?;
            return (self.fetch)(
                buffer,
                ObjectRange::new(buffer.start + part.start, buffer.start + part.end),
            );
        }
        let plain = match self.loaded.entry((buffer.start, buffer.end)) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(place) => {
                let stored = (self.fetch)(buffer, buffer)?;
                place.insert(match codec {
                    Some(codec) => unpack(stored, codec)?,
                    None => stored,
                })
            }
        };
        (part.end <= plain.len() as u64)
            .then(|| plain.slice(part.start as usize..part.end as usize))
            .ok_or_else(too_short)
    }
}

/// The decompressed length that a buffer's prefix declares.
pub(super) fn plain_len(mut prefix: &[u8]) -> Option<u64> {
    prefix.try_get_i64_le().ok()?.try_into().ok()
}

fn unpack(stored: Bytes, codec: CompressionType) -> Result<Bytes, ArrowError> {
    let rest = stored.slice(stored.len().min(PREFIX as usize)..);
    let len = match plain_len(&stored) {
        None => return Ok(rest),
        Some(len @ ..=LARGEST_UNPACKED) => len,
        Some(_) => {
            return Err(invalid(format!(
                "a buffer unpacks to over the limit of {}",
                size(LARGEST_UNPACKED)
            )));
        }
    };
    let decoder: Box<dyn Read> = match codec {
        CompressionType::LZ4_FRAME => Box::new(lz4_flex::frame::FrameDecoder::new(&rest[..])),
        CompressionType::ZSTD => Box::new(zstd::Decoder::with_buffer(&rest[..])?),
        _ => return Err(invalid("its codec is not known")),
    };
    let mut plain = Vec::new();
    match decoder.take(len + 1).read_to_end(&mut plain) {
        Ok(found) if found as u64 == len => Ok(plain.into()),
        Ok(_) => Err(invalid("a buffer unpacks to another length than it claims")),
        Err(error) => Err(invalid(format!("a buffer cannot be unpacked ({error})"))),
    }
}

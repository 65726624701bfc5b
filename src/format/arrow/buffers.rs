//! Parts of a batch's buffers, which may be compressed. Does no I/O of its own.

use std::collections::hash_map::{Entry, HashMap};
use std::io::Read;
use std::ops::Range;

use arrow_ipc::CompressionType;
use arrow_schema::ArrowError;
use bytes::{Buf, Bytes};

use crate::range::{GIB, ObjectRange};
use crate::text::size;

/// A compressed buffer is unpacked whole.
const LARGEST_UNPACKED: u64 = 2 * GIB;
/// A compressed buffer starts with its plain length, or with -1 if it is plain after all.
pub(super) const PREFIX: u64 = 8;

/// Given a buffer and a part of it, gives that part as it is stored.
pub(super) type Fetch = Box<dyn FnMut(ObjectRange, ObjectRange) -> Result<Bytes, ArrowError>>;

pub(super) struct Buffers {
    fetch: Fetch,
    /// The plain bytes of whole buffers, by where they are stored.
    held: HashMap<(u64, u64), Bytes>,
}

pub(super) fn invalid(cause: impl Into<String>) -> ArrowError {
    ArrowError::InvalidArgumentError(cause.into())
}

impl Buffers {
    pub(super) fn new(fetch: Fetch) -> Self {
        Self {
            fetch,
            held: HashMap::new(),
        }
    }

    /// `part` of the plain bytes of `buffer`. One that is compressed, or read all over, is held whole.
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
        let plain = match self.held.entry((buffer.start, buffer.end)) {
            Entry::Occupied(held) => held.into_mut(),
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

/// The length that a compressed buffer claims.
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

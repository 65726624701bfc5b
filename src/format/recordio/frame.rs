//! A record's frames: a magic number, a length and the data, padded to 4 bytes. Data that holds the
//! magic number is cut there into several frames. Does no I/O.

use bytes::Bytes;

use crate::range::ObjectRange;
use crate::records::{LARGEST_RECORD, Piece};
use crate::text::{grouped, size};

pub(super) const HEADER: usize = 8;
const MAGIC: [u8; 4] = 0xCED7_230A_u32.to_le_bytes();

struct RecordHeader {
    is_first: bool,
    is_last: bool,
    data_len: usize,
}

impl RecordHeader {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let word = u32::from_le_bytes(*bytes.strip_prefix(&MAGIC)?.first_chunk()?);
        (word >> 29 < 4).then_some(Self {
            is_first: matches!(word >> 29, 0 | 1),
            is_last: matches!(word >> 29, 0 | 3),
            data_len: (word << 3 >> 3) as usize,
        })
    }

    fn frame_len(&self) -> usize {
        HEADER + self.data_len.next_multiple_of(4)
    }
}

/// Whether a record of `len` bytes can start with `header`.
pub(super) fn fits(header: &[u8], len: u64) -> bool {
    RecordHeader::parse(header).is_some_and(|header| {
        let first = header.frame_len() as u64;
        header.is_first
            && if header.is_last {
                first == len
            } else {
                first < len
            }
    })
}

/// The record's data, in parts. `None` unless `frames` are those of exactly one record.
pub(super) fn parts(frames: &Bytes) -> Option<Vec<Bytes>> {
    let mut parts = Vec::new();
    let mut rest = frames.clone();
    loop {
        let header =
            RecordHeader::parse(&rest).filter(|parsed| parsed.is_first == parts.is_empty())?;
        let frame =
            (header.frame_len() <= rest.len()).then(|| rest.split_to(header.frame_len()))?;
        // The magic number that was cut out is the one that starts the next frame.
        parts.extend((!header.is_first).then(|| frame.slice(..MAGIC.len())));
        parts.push(frame.slice(HEADER..HEADER + header.data_len));
        if header.is_last {
            return rest.is_empty().then_some(parts);
        }
    }
}

pub(super) fn split(piece: &Piece<'_>, emit: &mut dyn FnMut(ObjectRange)) -> Result<u64, String> {
    let mut start = piece.offset;
    let mut offset = piece.offset;
    let cut_short = |start| {
        Err(format!(
            "at offset {} is cut short; upload it again",
            grouped(start)
        ))
    };
    while let Some(rest @ [_, ..]) = piece.bytes.get((offset - piece.offset) as usize..) {
        let header =
            match RecordHeader::parse(rest).filter(|parsed| parsed.is_first == (offset == start)) {
                Some(header) => header,
                None if rest.len() < HEADER && !piece.is_last() => break,
                None if offset == 0 => {
                    return Err("has no magic number, so this is not RecordIO".into());
                }
                None if rest.len() < HEADER => return cut_short(start),
                None => {
                    return Err(format!(
                        "at offset {} is damaged; upload it again",
                        grouped(offset)
                    ));
                }
            };
        offset += header.frame_len() as u64;
        if offset > piece.end || (offset == piece.end && !header.is_last) {
            return cut_short(start);
        } else if offset - start > LARGEST_RECORD {
            return Err(format!("is over the limit of {}", size(LARGEST_RECORD)));
        } else if header.is_last {
            emit(ObjectRange::new(start, offset));
            start = offset;
        }
    }
    Ok(start)
}

//! A record's frame: its length and its data, each with a checksum. Does no I/O.

use crate::format::shared::records::{LARGEST_RECORD, Piece};
use crate::range::ObjectRange;
use crate::text::{grouped, size};

/// The length and its checksum.
pub(super) const HEADER: usize = 12;
/// The data's checksum.
const TRAILER: usize = 4;
pub(super) const OVERHEAD: u64 = (HEADER + TRAILER) as u64;

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(bytes)
        .rotate_right(15)
        .wrapping_add(0xA282_EAD8)
        .to_le_bytes()
}

/// The length of the frame at the start of `bytes`, if the length's checksum matches.
pub(super) fn length(bytes: &[u8]) -> Option<u64> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.starts_with(&checksum(len))
        .then(|| u64::from_le_bytes(*len).saturating_add(OVERHEAD))
}

/// The data of `frame`, which must be exactly one frame, if the data's checksum matches.
pub(super) fn data(frame: &[u8]) -> Option<&[u8]> {
    let (data, stated) = frame.get(HEADER..)?.split_last_chunk()?;
    (checksum(data) == *stated).then_some(data)
}

pub(super) fn split(piece: &Piece<'_>, emit: &mut dyn FnMut(ObjectRange)) -> Result<u64, String> {
    let mut offset = piece.offset;
    while let Some(rest @ [_, ..]) = piece.bytes.get((offset - piece.offset) as usize..) {
        let (place, left) = (|| grouped(offset), piece.end - offset);
        let len =
            match length(rest) {
                None if rest.len() < HEADER && !piece.is_last() => break,
                None if offset == 0 => return Err(
                    "has no length with a right checksum, so this is not TFRecord, plain or gzip"
                        .to_owned(),
                ),
                None if rest.len() >= HEADER => {
                    return Err(format!(
                        "at offset {} has a length that fails its checksum; upload it again",
                        place()
                    ));
                }
                Some(len) if len > LARGEST_RECORD => {
                    return Err(format!("is over the limit of {}", size(LARGEST_RECORD)));
                }
                Some(len) if len <= left => len,
                _ => {
                    return Err(format!(
                        "at offset {} is cut short; upload it again",
                        place()
                    ));
                }
            };
        emit(ObjectRange::at(offset, len));
        offset += len;
    }
    Ok(offset)
}

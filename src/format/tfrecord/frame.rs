//! A record's frame: its length and its data, each with a checksum. Does no I/O.

use crate::range::ObjectRange;
use crate::records::{LARGEST_RECORD, Piece};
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
        let place = || grouped(offset);
        let left = piece.end - offset;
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The record `abc`, with checksums from Python's `tfrecord` package.
    const FRAME: &[u8] = b"\x03\0\0\0\0\0\0\0\xB0\x99\x49\x0Eabc\x6E\x57\xF1\x21";

    /// The starts of the frames in `piece` of `shard`, and where to go on.
    fn starts(shard: &[u8], piece: std::ops::Range<usize>) -> Result<(Vec<u64>, u64), String> {
        let piece = Piece {
            offset: piece.start as u64,
            bytes: &shard[piece],
            end: shard.len() as u64,
            is_truncated: false,
        };
        let mut starts = Vec::new();
        let next = split(&piece, &mut |span| starts.push(span.start))?;
        Ok((starts, next))
    }

    #[test]
    fn the_length_and_the_data_each_have_a_checksum() {
        assert_eq!((length(FRAME), data(FRAME)), (Some(19), Some(&b"abc"[..])));
        let mut frame = FRAME.to_vec();
        frame[0] = 4;
        frame[12] = b'x';
        assert_eq!((length(&frame), data(&frame)), (None, None));
    }

    #[test]
    fn a_frame_is_found_once_its_header_is_in_the_piece() {
        let shard = FRAME.repeat(3);
        assert_eq!(starts(&shard, 0..30), Ok((vec![0], 19)));
        assert_eq!(starts(&shard, 19..50), Ok((vec![19, 38], 57)));
    }

    #[test]
    fn each_fault_is_named() {
        let header = |len: u64| [&len.to_le_bytes()[..], &checksum(&len.to_le_bytes())].concat();
        for (shard, fault) in [
            (vec![1; 19], "is not TFRecord"),
            (
                [FRAME, &[1; 12]].concat(),
                "at offset 19 has a length that fails",
            ),
            ([FRAME, &FRAME[..11]].concat(), "at offset 19 is cut short"),
            ([FRAME, &FRAME[..18]].concat(), "at offset 19 is cut short"),
            (header(LARGEST_RECORD - 16), "at offset 0 is cut short"),
            (header(LARGEST_RECORD - 15), "is over the limit"),
        ] {
            assert!(
                starts(&shard, 0..shard.len()).unwrap_err().contains(fault),
                "{fault}"
            );
        }
        assert!(starts(&[1; 19], 0..12).is_err());
    }
}

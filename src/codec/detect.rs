//! The codecs that a whole shard may be in, and how to tell them. Does no I/O.

use std::io::{self, BufReader, Read};

use lzma_rust2::XzReader;

use super::members;
use crate::range::{GIB, KIB, MIB};

/// The largest history that a decoder may keep, which `zstd --long=31` uses.
pub(crate) const LARGEST_WINDOW: u64 = 2 * GIB;

/// The discriminants are stored in the cache, where 3 stands for seekable zstd.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Codec {
    Gzip = 1,
    Zstd = 2,
    Bzip2 = 4,
    Xz = 5,
}

impl Codec {
    pub(super) fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1F, 0x8B, 8, ..] => Some(Self::Gzip),
            // The second is a skippable frame, with which `pzstd` begins.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            // A tar's first name could start with `BZh`, so the first block's magic counts too.
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..] => (rest.starts_with(b"1AY&SY")
                || rest.starts_with(b"\x17rE8P\x90"))
            .then_some(Self::Bzip2),
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            _ => None,
        }
    }

    pub(super) fn numbered(number: u64) -> Option<Self> {
        let mut all = [Self::Gzip, Self::Zstd, Self::Bzip2, Self::Xz].into_iter();
        all.find(|&codec| codec as u64 == number)
    }

    /// Estimates the decoder's memory, from the window size in the first header.
    pub(super) fn memory(self, head: &[u8]) -> u64 {
        const IS_ONE_SEGMENT: u8 = 0x20;
        let window = match (self, head) {
            (Self::Gzip, _) => 0,
            (Self::Bzip2, _) => 4 * MIB,
            (Self::Xz, _) => xz_window(head).unwrap_or(8 * MIB),
            (_, [0x28, _, _, _, flags, window, ..]) if flags & IS_ONE_SEGMENT == 0 => {
                KIB << (window >> 3)
            }
            // The header has no window size. Use the content size, but at least level 19's window.
            _ => zstd::zstd_safe::get_frame_content_size(head)
                .ok()
                .flatten()
                .unwrap_or(0)
                .max(8 * MIB),
        };
        MIB + window.min(LARGEST_WINDOW)
    }

    /// A decoder that reads all concatenated members, frames or streams.
    pub(crate) fn decoder(self, input: impl Read + 'static) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::Gzip => Box::new(members::gzip(input)),
            Self::Bzip2 => Box::new(members::bzip2(input)),
            Self::Xz => {
                let limit = (LARGEST_WINDOW / KIB) as u32;
                Box::new(XzReader::new_mem_limit(BufReader::new(input), true, limit))
            }
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(input)?;
                decoder.window_log_max(LARGEST_WINDOW.ilog2())?;
                Box::new(decoder)
            }
        })
    }
}

/// The first block's header has the LZMA2 filter's id, a length of 1, and the size in one byte.
fn xz_window(head: &[u8]) -> Option<u64> {
    const BLOCK_FILTERS: usize = 14;
    let mut fields = head.get(BLOCK_FILTERS..)?.windows(3).take(32);
    let size = fields.find(|field| matches!(field, [0x21, 1, ..=40]))?[2];
    Some(u64::from(2 | size & 1) << (size / 2 + 11))
}

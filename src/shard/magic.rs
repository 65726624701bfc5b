//! Chooses a file extension for an unnamed blob from its magic bytes.

use infer::MatcherType;

use crate::encoding::npy;

/// The bit rates and sample rates of MPEG-1 Layer III, indexed by the fields of a frame header.
const MP3_KILOBITS: [usize; 15] = [
    0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320,
];
const MP3_HERTZ: [usize; 3] = [44_100, 48_000, 32_000];

pub(crate) fn extension(bytes: &[u8]) -> &'static str {
    extension_by_head(bytes, bytes.len() as u64)
}

/// For a blob of `len` bytes that starts with `bytes`.
pub(crate) fn extension_by_head(bytes: &[u8], len: u64) -> &'static str {
    match infer::get(bytes).map(|found| (found.matcher_type(), found.extension())) {
        // The other kinds have magic numbers so short that hashes and noise would match them.
        Some(
            (MatcherType::Image | MatcherType::Audio | MatcherType::Video, extension)
            | (_, extension @ "pdf"),
        ) if is_confirmed(bytes, len).unwrap_or(false) => extension,
        _ if bytes.starts_with(npy::MAGIC) => "npy",
        _ => "bin",
    }
}

/// Checks more of the header where the magic number is so short that text, tokens or hashes could
/// match it by chance. `None` counts as unconfirmed.
fn is_confirmed(bytes: &[u8], len: u64) -> Option<bool> {
    let has_frame_at = |offset: usize| Some(bytes.get(offset..)?.starts_with(&bytes[..2]));
    match *bytes {
        [b'B', b'M', ref size @ ..] => {
            Some(u64::from(u32::from_le_bytes(*size.first_chunk()?)) == len)
        }
        [b'G', b'I', b'F', ref version @ ..] => {
            Some(matches!(version, [b'8', b'7' | b'9', b'a', ..]))
        }
        [b'I', b'D', b'3', ref version @ ..] => Some(matches!(version, [2..=4, 0, ..])),
        [0xFF, 0xFB, rates, ..] => {
            let rates = usize::from(rates);
            let len = 144_000 * MP3_KILOBITS.get(rates >> 4)? / MP3_HERTZ.get(rates >> 2 & 3)?;
            has_frame_at((len + (rates >> 1 & 1)).max(2))
        }
        // AAC's header has the frame's length in 13 bits.
        [0xFF, 0xF1 | 0xF9, _, high, middle, low, ..] => {
            has_frame_at((u32::from_be_bytes([0, high & 3, middle, low]) as usize >> 5).max(2))
        }
        [0xFF, 0xD8, ..] => Some(true),
        // Other formats with these short prefixes, such as bare JPEG XL and icons, are rejected.
        [0xFF, ..] | [0, 0, 1, 0, ..] => None,
        _ => Some(true),
    }
}

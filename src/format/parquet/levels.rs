//! Reads a page's repetition levels as runs, without expanding them. Does no I/O.

use crate::encoding::varint;

/// Calls `each` with a level and how often it repeats, for up to `count` levels of `width` bits in
/// the hybrid RLE encoding. Stops where `bytes` end, and leaves that error to the decoder.
pub(super) fn hybrid_runs(
    mut bytes: &[u8],
    width: u32,
    mut count: u64,
    each: &mut impl FnMut(u16, u64),
) {
    while count > 0
        && let Some(header) = varint::take(&mut bytes)
    {
        let is_packed = header & 1 == 1;
        let len = header >> 1;
        let stored_len = match is_packed {
            true => len.saturating_mul(width.into()),
            false => width.div_ceil(8).into(),
        };
        let stored;
        (stored, bytes) = bytes.split_at(bytes.len().min(stored_len as usize));
        let len = count.min(len.saturating_mul(if is_packed { 8 } else { 1 }));
        count -= len;
        if is_packed {
            packed_runs(stored, width, len, each);
        } else if len > 0 && stored.len() as u64 == stored_len {
            each(little_endian(stored) as u16, len);
        }
    }
}

/// As [`hybrid_runs`], for levels that are all bit-packed.
pub(super) fn packed_runs(bytes: &[u8], width: u32, count: u64, each: &mut impl FnMut(u16, u64)) {
    let mut left = count.min(8 * bytes.len() as u64 / u64::from(width));
    // Eight levels take `width` bytes.
    for group in bytes.chunks(width as usize) {
        let mut bits = little_endian(group);
        let len = left.min(8);
        for _ in 0..len {
            each((bits & ((1 << width) - 1)) as u16, 1);
            bits >>= width;
        }
        left -= len;
    }
}

fn little_endian(bytes: &[u8]) -> u128 {
    (bytes.iter().rev()).fold(0, |number, &byte| number << 8 | u128::from(byte))
}

#[cfg(test)]
mod tests {
    fn runs(bytes: &[u8], width: u32, count: u64) -> Vec<(u16, u64)> {
        let mut runs = Vec::new();
        super::hybrid_runs(bytes, width, count, &mut |level, len| {
            runs.push((level, len))
        });
        runs
    }

    /// The packed bytes are the example in Parquet's specification: 0 to 7 in three bits each.
    #[test]
    fn packed_and_repeated_levels_are_read_up_to_the_count() {
        let bytes = [3, 0b1000_1000, 0b1100_0110, 0b1111_1010, 0x80, 0x04, 5];
        let packed: Vec<_> = (0..8).map(|level| (level, 1)).collect();
        assert_eq!(runs(&bytes, 3, 999), [&packed[..], &[(5, 256)]].concat());
        assert_eq!(runs(&bytes, 3, 10), [&packed[..], &[(5, 2)]].concat());
        assert_eq!(runs(&bytes, 3, 3), packed[..3]);
        assert_eq!(runs(&bytes[..3], 3, 999), packed[..5]);
        assert_eq!(runs(&bytes[..6], 3, 999), packed);
    }
}

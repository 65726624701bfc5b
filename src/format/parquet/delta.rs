//! Reads the value counts that `DELTA_BINARY_PACKED` streams declare, without decoding the values.
//! Does no I/O.

use crate::encoding::varint;

/// The declared value count of each consecutive stream at the start of `bytes`.
pub(super) fn claims(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let starts = std::iter::successors(Some(bytes), |&start| after_stream(start));
    starts.map_while(|mut start| Some(header(&mut start)?[2]))
}

/// A stream's header: values per block, miniblocks per block, and total values.
fn header(bytes: &mut &[u8]) -> Option<[u64; 3]> {
    Some([
        varint::take(bytes)?,
        varint::take(bytes)?,
        varint::take(bytes)?,
    ])
}

fn after_stream(mut bytes: &[u8]) -> Option<&[u8]> {
    let [block, miniblocks, count] = header(&mut bytes)?;
    // The first value is in the header, and each block starts with its minimum delta.
    varint::take(&mut bytes)?;
    let miniblock = block.checked_div(miniblocks)?;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        varint::take(&mut bytes)?;
        for &bits in bytes.split_off(..miniblocks as usize)? {
            if left > 0 {
                bytes.split_off(..(miniblock.checked_mul(bits.into())? / 8) as usize)?;
                left = left.saturating_sub(miniblock);
            }
        }
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_second_stream_is_found_after_the_used_miniblocks_of_the_first() {
        let first = [&[0x80, 1, 4, 34, 0][..], &[0, 1, 2, 9, 9], &[0xFF; 4 + 8]].concat();
        let bytes = [&first[..], &[0x80, 1, 4, 0x80, 0x80, 4, 0]].concat();
        assert_eq!(super::claims(&bytes).collect::<Vec<_>>(), [34, 1 << 16]);
    }
}

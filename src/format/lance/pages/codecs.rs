//! The codecs that work on bytes alone.

use bytes::Bytes;

use super::input::{
    Decoded, Input, OrShort, PageFault, malformed, number, take_number, unknown_encoding,
};

/// The values in one block of bit-packed ones.
pub(super) const PACKED_BLOCK: usize = 1024;
pub(super) const LZ4: i32 = 1;
pub(super) const ZSTD: i32 = 2;

pub(super) fn decompress(input: &mut Input, scheme: i32, mut bytes: Bytes) -> Decoded<Bytes> {
    const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
    let len = match scheme {
        _ if bytes.is_empty() => return Ok(bytes),
        LZ4 => take_number(&mut bytes, 4)?,
        // Early writers put no length before the frame.
        ZSTD if bytes.starts_with(&ZSTD_MAGIC) => {
            let len = zstd::zstd_safe::get_frame_content_size(&bytes);
            len.ok().flatten().or_short()?
        }
        ZSTD => take_number(&mut bytes, 8)?,
        _ => return unknown_encoding(),
    };
    let len = input.reserve(len, 1)?;
    let plain = match scheme {
        LZ4 => lz4_flex::block::decompress(&bytes, len).map_err(|error| error.to_string()),
        _ => zstd::bulk::decompress(&bytes, len).map_err(|error| error.to_string()),
    };
    match plain {
        Ok(plain) if plain.len() == len => Ok(plain.into()),
        Ok(_) => malformed("less than it says"),
        Err(error) => Err(PageFault::Malformed(format!(
            "a page cannot be unpacked ({error})"
        ))),
    }
}

/// Appends a block of values of `WIDTH` bytes that FastLanes has packed to `bits` each. It deals them
/// to lanes in a fixed order, and packs each lane into every nth word.
fn unpack_lanes<const WIDTH: usize>(packed: &[u8], bits: usize, out: &mut Vec<u8>) {
    const ORDER: [usize; 8] = [0, 4, 2, 6, 1, 5, 3, 7];
    let word_bits = 8 * WIDTH;
    let start = out.len();
    out.resize(start + PACKED_BLOCK * WIDTH, 0);
    let lanes = PACKED_BLOCK / word_bits;
    let words = packed.as_chunks::<WIDTH>().0;
    let out = out[start..].as_chunks_mut::<WIDTH>().0;
    let widened = |word: &[u8; WIDTH]| {
        let mut wide = [0; 8];
        wide[..WIDTH].copy_from_slice(word);
        u64::from_le_bytes(wide)
    };
    for row in (0..word_bits).filter(|_| bits > 0) {
        let word = row * bits / word_bits;
        let shift = row * bits % word_bits;
        let last_word = word + usize::from(shift + bits > word_bits);
        let [lows, highs] = [word, last_word].map(|word| &words[word * lanes..][..lanes]);
        let values = &mut out[ORDER[row / 8] * 16 + row % 8 * 128..][..lanes];
        for ((value, low), high) in values.iter_mut().zip(lows).zip(highs) {
            let high = widened(high).unbounded_shl((word_bits - shift) as u32);
            let both = (widened(low) >> shift | high) & u64::MAX >> (64 - bits);
            value.copy_from_slice(&both.to_le_bytes()[..WIDTH]);
        }
    }
}

/// Takes one block from `packed`, and appends its values.
pub(super) fn unpack_block(
    packed: &mut Bytes,
    value_bits: u64,
    packed_bits: u64,
    out: &mut Vec<u8>,
) -> Decoded<()> {
    let unpack = match value_bits {
        _ if packed_bits > value_bits => return malformed("values packed wider than they are"),
        8 => unpack_lanes::<1>,
        16 => unpack_lanes::<2>,
        32 => unpack_lanes::<4>,
        64 => unpack_lanes::<8>,
        _ => return unknown_encoding(),
    };
    let block = super::input::take(packed, packed_bits * PACKED_BLOCK as u64 / 8)?;
    unpack(&block, packed_bits as usize, out);
    Ok(())
}

/// Expands values in which each byte stands for a symbol of up to 8 bytes.
pub(super) fn expand_symbols(input: &mut Input, table: &[u8], values: &mut [Bytes]) -> Decoded<()> {
    const ESCAPE: u8 = 255;
    let (&[count, _, _, is_on, ..], table) = table.split_first_chunk::<8>().or_short()?;
    if is_on & 1 == 0 {
        return Ok(());
    }
    let (symbols, lengths) = table.split_at_checked(8 * usize::from(count)).or_short()?;
    let symbols = symbols.as_chunks::<8>().0;
    let mut plain = Vec::new();
    let mut ends = vec![0];
    for value in values.iter() {
        // A symbol is rarely longer than this, and never over twice as long.
        input.reserve(value.len() as u64, 4)?;
        let mut codes = value.iter();
        while let Some(&code) = codes.next() {
            if code == ESCAPE {
                plain.push(*codes.next().or_short()?);
                continue;
            }
            let symbol = symbols
                .get(usize::from(code))
                .zip(lengths.get(usize::from(code)));
            let (symbol, &len) = symbol.or_short()?;
            let end = plain.len() + usize::from(len.min(8));
            plain.extend_from_slice(symbol);
            plain.truncate(end);
        }
        ends.push(plain.len());
    }
    let plain = Bytes::from(plain);
    for (value, bounds) in values.iter_mut().zip(ends.windows(2)) {
        *value = plain.slice(bounds[0]..bounds[1]);
    }
    Ok(())
}

/// Cuts `data` at `len + 1` offsets of `width` bytes.
pub(super) fn split_at_offsets(
    offsets: &[u8],
    width: usize,
    len: usize,
    data: &Bytes,
) -> Decoded<Vec<Bytes>> {
    let size = len
        .checked_add(1)
        .and_then(|count| count.checked_mul(width));
    let offsets = size.and_then(|size| offsets.get(..size)).or_short()?;
    let offsets = || offsets.chunks(width).map(|offset| number(offset) as usize);
    let value = |(start, end)| {
        data.get(start..end)
            .map(|_| data.slice(start..end))
            .or_short()
    };
    offsets().zip(offsets().skip(1)).map(value).collect()
}

#[path = "../../../src/format/array_record/riegeli.rs"]
mod riegeli;

use self::riegeli::{BLOCK, RiegeliChunk};

/// Takes `bytes` for a chunk. A fuzzer finds no checksum, so also for a count, a size and a chunk's data.
pub fn riegeli_chunk(bytes: &[u8]) {
    let mut chunks = vec![
        RiegeliChunk::unpack(bytes, 64).ok(),
        RiegeliChunk::unpack(bytes, BLOCK - 9).ok(),
    ];
    if let &[count, low, high, ref data @ ..] = bytes {
        chunks.push(RiegeliChunk::simple(
            data,
            count.into(),
            u16::from_le_bytes([low, high]).into(),
        ));
    }
    for chunk in chunks.into_iter().flatten() {
        assert_eq!(chunk.records().collect::<Vec<_>>().concat(), chunk.values);
    }
}

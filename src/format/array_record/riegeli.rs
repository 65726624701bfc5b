//! One chunk of a Riegeli file, unpacked into its records. Does no I/O.

use std::io::Read;

use bytes::Buf;
use highway::{HighwayHash, HighwayHasher, Key};

use crate::encoding::varint;
use crate::range::{GIB, KIB};

/// Riegeli's block size. A block header interrupts the data at each multiple of this.
pub(super) const BLOCK: u64 = 64 * KIB;
const BLOCK_HEADER: usize = 24;
const CHUNK_HEADER: usize = 40;
/// The limit on a chunk's size, stored or decompressed. A chunk is verified whole before any of it
/// is served.
pub(super) const LARGEST_CHUNK: u64 = GIB;
const SIMPLE: u8 = b'r';
const TRANSPOSED: u8 = b't';
const LONGEST_VARINT: u64 = 10;

pub(super) struct RiegeliChunk {
    /// Where each record ends in `values`.
    pub(super) ends: Vec<u64>,
    pub(super) values: Vec<u8>,
}

impl RiegeliChunk {
    /// Decodes the chunk at the start of `stored`. `offset` is the position of `stored` in the
    /// file.
    pub(super) fn unpack(stored: &[u8], offset: u64) -> Result<Self, String> {
        let bytes = without_block_headers(stored, offset);
        let (mut header, rest) = bytes
            .split_at_checked(CHUNK_HEADER)
            .ok_or("it is cut short")?;
        if header.get_u64_le() != hash(header) {
            return Err("its header fails its checksum".into());
        }
        let len = header.get_u64_le();
        let checksum = header.get_u64_le();
        let kind = header.get_u8();
        let count = header.get_uint_le(7);
        let size = header.get_u64_le();
        let data = rest.get(..len as usize).ok_or("it is cut short")?;
        match kind {
            _ if hash(data) != checksum => Err("it fails its checksum".into()),
            _ if size.max(count * LONGEST_VARINT) > LARGEST_CHUNK => Err(format!(
                "it is over the limit of {}",
                crate::text::size(LARGEST_CHUNK)
            )),
            SIMPLE => Self::simple(data, count, size).ok_or_else(|| "it is malformed".into()),
            TRANSPOSED => Err("it is transposed, which shardfs does not read".into()),
            _ => Err("it holds no records".into()),
        }
    }

    /// Decodes a simple chunk: a codec byte, then the records' sizes and their bytes, compressed
    /// separately.
    pub(super) fn simple(mut data: &[u8], count: u64, size: u64) -> Option<Self> {
        let codec = data.try_get_u8().ok()?;
        let sizes_len = varint::take(&mut data)?;
        let (sizes, values) = data.split_at_checked(sizes_len as usize)?;
        let sizes = decompress(codec, sizes, count * LONGEST_VARINT)?;
        let values = decompress(codec, values, size)?;
        let mut sizes = &sizes[..];
        let mut end = 0_u64;
        let next_end = |_| {
            end = end.checked_add(varint::take(&mut sizes)?)?;
            Some(end)
        };
        let ends = (0..count).map(next_end).collect::<Option<_>>()?;
        (end == size && values.len() as u64 == size).then_some(Self { ends, values })
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [&0].into_iter().chain(&self.ends);
        starts
            .zip(&self.ends)
            .map(|(&start, &end)| &self.values[start as usize..end as usize])
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let [first, second] = [b"Riegeli/", b"records\n"].map(|word| u64::from_le_bytes(*word));
    HighwayHasher::new(Key([first, second, first, second])).hash64(bytes)
}

fn without_block_headers(stored: &[u8], offset: u64) -> Vec<u8> {
    let before_first = ((BLOCK - offset % BLOCK) % BLOCK) as usize;
    let (first, blocks) = stored.split_at(before_first.min(stored.len()));
    let blocks = blocks
        .chunks(BLOCK as usize)
        .filter_map(|block| block.get(BLOCK_HEADER..));
    [first]
        .into_iter()
        .chain(blocks)
        .collect::<Vec<_>>()
        .concat()
}

/// Decompresses `bytes`, which start with their decompressed length. That must not exceed
/// `max_len`.
fn decompress(codec: u8, mut bytes: &[u8], max_len: u64) -> Option<Vec<u8>> {
    if codec == 0 {
        return Some(bytes.to_vec());
    }
    let len = varint::take(&mut bytes).filter(|&len| len <= max_len)?;
    let mut plain = Vec::new();
    match codec {
        b'b' => drop(
            brotli::Decompressor::new(bytes, BLOCK as usize)
                .take(len)
                .read_to_end(&mut plain)
                .ok()?,
        ),
        b'z' => plain = zstd::bulk::decompress(bytes, len as usize).ok()?,
        b's' if snap::raw::decompress_len(bytes) == Ok(len as usize) => {
            plain = snap::raw::Decoder::new().decompress_vec(bytes).ok()?
        }
        _ => return None,
    }
    (plain.len() as u64 == len).then_some(plain)
}

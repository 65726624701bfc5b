//! Seekable zstd: independent frames, and at the end a table of their sizes.

use std::sync::Arc;

use bytes::Buf;
use twox_hash::XxHash64;

use super::frames::Frames;
use super::{implausible, plausible_size, unpacked_id};
use crate::error::Result;
use crate::fetch::Source;
use crate::range::{KIB, MIB, ObjectRange};
use crate::shard::Shard;

/// The footer's length: a `u32` frame count, a descriptor byte and [`FOOTER_MAGIC`].
const FOOTER: u64 = 9;
const FOOTER_MAGIC: u32 = 0x8F92_EAB1;
/// The seek table is a skippable frame, which begins with this magic number and a length.
const TABLE_MAGIC: u32 = 0x184D_2A5E;
const TABLE_HEADER: u64 = 8;
const HAS_CHECKSUMS: u8 = 0x80;
/// The size of the first read from the end, which covers the table of a few thousand frames.
const TAIL_READ: u64 = 32 * KIB;
/// Limits on memory, since a whole frame is verified before any of it is served. A shard with a
/// larger frame or table is decompressed as a stream. It is then one block of the block shuffle, so
/// orders depend on these limits.
const LARGEST_FRAME: u64 = 128 * MIB;
const LARGEST_TABLE: u64 = 64 * MIB;

/// A frame and its checksum, if the table has checksums.
type SeekableFrame = super::Frame<Option<u32>>;

/// The shard's frames. There are none unless it ends in a seek table that covers all of it.
pub(super) async fn frames(shard: &Shard) -> Result<Arc<Frames<Option<u32>>>> {
    let object = &shard.object;
    let id = unpacked_id(&shard.object);
    let read = || async {
        Ok(Frames {
            object: object.clone(),
            frames: read_table(shard).await?.unwrap_or_default().into(),
            noun: "frame",
            unpack,
        })
    };
    shard.fetcher.memoize(id.child("frames"), read).await
}

/// The shard's uncompressed bytes, if it has [`frames`].
pub(crate) async fn open(shard: &Shard) -> Result<Option<Source>> {
    let object = &shard.object;
    let id = unpacked_id(&shard.object);
    let derivation = frames(shard).await?;
    match derivation.frames.last().map(|last| last.plain.end) {
        Some(len) if len > plausible_size(object) => Err(implausible(object)),
        len => Ok(len.map(|len| Source::Derived {
            id,
            len,
            derivation,
        })),
    }
}

async fn read_table(shard: &Shard) -> Result<Option<Vec<SeekableFrame>>> {
    let source = shard.source();
    let size = shard.object.size();
    let last = |len| ObjectRange::new(size.saturating_sub(len), size);
    let tail = shard.fetcher.bytes(&source, last(TAIL_READ)).await?;
    let Some(footer) = tail.last_chunk::<{ FOOTER as usize }>() else {
        return Ok(None);
    };
    let mut footer = &footer[..];
    let count = footer.get_u32_le();
    let has_checksums = footer.get_u8() & HAS_CHECKSUMS != 0;
    let len = TABLE_HEADER + u64::from(count) * if has_checksums { 12 } else { 8 } + FOOTER;
    if footer.get_u32_le() != FOOTER_MAGIC || len > size.min(LARGEST_TABLE) {
        return Ok(None);
    }
    let mut table = shard.fetcher.bytes(&source, last(len)).await?;
    if (table.get_u32_le(), u64::from(table.get_u32_le())) != (TABLE_MAGIC, len - TABLE_HEADER) {
        return Ok(None);
    }
    let mut stored = ObjectRange::at(0, 0);
    let mut plain = ObjectRange::at(0, 0);
    let frame = |_| {
        stored = ObjectRange::at(stored.end, table.get_u32_le().into());
        plain = ObjectRange::at(plain.end, table.get_u32_le().into());
        let detail = has_checksums.then(|| table.get_u32_le());
        (stored.len().max(plain.len()) <= LARGEST_FRAME).then_some(SeekableFrame {
            stored,
            plain,
            detail,
        })
    };
    let frames: Option<_> = (0..count).map(frame).collect();
    // After `cat a.zst b.zst`, the table covers only the second file.
    Ok(frames.filter(|_| stored.end == size - len))
}

fn unpack(frame: &SeekableFrame, stored: &[u8]) -> Result<Vec<u8>, String> {
    let plain = zstd::bulk::decompress(stored, frame.plain.len() as usize)
        .map_err(|error| error.to_string())?;
    if plain.len() as u64 != frame.plain.len() {
        return Err("it is shorter than the seek table says".into());
    }
    match frame.detail {
        Some(checksum) if checksum != XxHash64::oneshot(0, &plain) as u32 => {
            Err("its checksum is wrong".into())
        }
        _ => Ok(plain),
    }
}

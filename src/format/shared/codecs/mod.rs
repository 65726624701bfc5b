//! Shards that are compressed as a whole. Such a shard is decompressed once into the cache, and
//! again after eviction. Seekable zstd is instead decompressed one frame at a time, on demand.

mod frames;
mod gzip;
mod seekable;

use std::io::{self, Read};
use std::sync::Arc;

use async_trait::async_trait;

pub(in crate::format) use self::frames::{Frame, Frames};
pub(in crate::format) use self::gzip::Members as GzipMembers;
pub(in crate::format) use self::seekable::open as open_seekable;
use crate::error::{Error, Result};
use crate::fetch::{
    BLOCK, BlockingReader, Derivation, Fetcher, Priority, Sink, Source, usable_capacity,
};
use crate::format::Shard;
use crate::format::shared::shard::blocks::{BLOCK_TARGET, BlockGroup};
use crate::id::ContentId;
use crate::range::{GIB, KIB, MIB, ObjectRange};
use crate::store::Object;
use crate::text::size;

/// The bytes read to detect the codec before a scan, which reads this much first anyway.
const HEAD: u64 = 64 * KIB;
/// The largest compression ratio allowed. Text compresses about tenfold and media not at all; only
/// filler data comes near this ratio.
const LARGEST_EXPANSION: u64 = 1000;
/// Any shard may decompress to this size, whatever its compression ratio.
const ALWAYS_ALLOWED: u64 = GIB;
/// The base-2 logarithm of the largest zstd window, which `zstd --long=31` uses.
const ZSTD_WINDOW_BITS: u32 = 31;
/// A truncated stream that ends in this many zeros is taken for an unfinished download. No
/// compressor writes so many zeros in a row, except in an uncompressed block.
const ZERO_TAIL: u64 = 32;

/// A frame at the edge of a block is also fetched with the next block. With this many frames in a
/// block, that adds at most a sixteenth.
const FRAMES_PER_BLOCK: u64 = 16;

/// The discriminants are stored in the cache.
#[derive(Clone, Copy)]
enum Codec {
    Gzip = 1,
    Zstd = 2,
}

/// Stored in place of a [`Codec`] discriminant for seekable zstd.
const SEEKABLE: u64 = 3;

impl Codec {
    fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1F, 0x8B, 8, ..] => Some(Self::Gzip),
            // The second is a skippable frame, with which `pzstd` begins.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Estimates the decoder's memory. For zstd, the first frame's header gives the window size.
    fn memory(self, head: &[u8]) -> u64 {
        const IS_ONE_SEGMENT: u8 = 0x20;
        let window = match (self, head) {
            (Self::Gzip, _) => 0,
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
        MIB + window.min(1 << ZSTD_WINDOW_BITS)
    }

    /// A decoder that reads all concatenated gzip members or zstd frames.
    fn decoder(self, input: BlockingReader) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::Gzip => Box::new(gzip::Members::new(input)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(input)?;
                decoder.window_log_max(ZSTD_WINDOW_BITS)?;
                Box::new(decoder)
            }
        })
    }
}

/// A shard's uncompressed bytes.
pub(in crate::format) struct Unpacked {
    pub(in crate::format) source: Source,
    /// Whether the compressed stream is truncated, so that `source` is only a prefix of the data.
    pub(in crate::format) is_truncated: bool,
}

impl Unpacked {
    pub(in crate::format) const TRUNCATED: &str =
        "its compressed stream is cut short; upload it again";
}

/// Estimates how many of the `count` samples in `source` are decompressed to read one.
pub(in crate::format) fn samples_per_frame(source: &Source, count: u64) -> u64 {
    let Source::Derived {
        derivation, len, ..
    } = source
    else {
        return 1;
    };
    let together = derivation
        .expand_range(ObjectRange::at(0, 1))
        .map_or(*len, ObjectRange::len);
    count / (len / together.max(1)).max(1)
}

/// How a shard is compressed, as far as its first bytes and its seek table tell.
pub(in crate::format) enum Compression {
    None,
    Seekable { len: u64, largest_frame: u64 },
    Whole,
}

impl Compression {
    /// Decompresses nothing. `is_plain` is as for [`unpacked_unless`].
    pub(in crate::format) async fn of(shard: &Shard, is_plain: fn(&[u8]) -> bool) -> Result<Self> {
        let head = shard.head(BLOCK).await?;
        Ok(match Codec::of(&head).filter(|_| !is_plain(&head)) {
            None => Self::None,
            Some(Codec::Gzip) => Self::Whole,
            Some(Codec::Zstd) => {
                let table = seekable::frames(shard).await?;
                let plain = table.frames.iter().map(|frame| frame.plain.len());
                plain
                    .clone()
                    .max()
                    .map_or(Self::Whole, |largest_frame| Self::Seekable {
                        len: plain.sum(),
                        largest_frame,
                    })
            }
        })
    }

    /// The blocks of a shard with `samples` samples. `content_bytes` gives their size, and is awaited
    /// only for a shard that is compressed as a whole.
    pub(in crate::format) async fn blocks(
        self,
        shard: &Shard,
        samples: u64,
        content_bytes: impl Future<Output = Result<u64>>,
    ) -> Result<Vec<BlockGroup>> {
        Ok(vec![match self {
            Self::None => BlockGroup::divided(samples, shard.object.size(), BLOCK_TARGET),
            Self::Seekable { len, largest_frame } => BlockGroup::divided(
                samples,
                len,
                BLOCK_TARGET.max(FRAMES_PER_BLOCK * largest_frame),
            ),
            Self::Whole => BlockGroup::undivided(samples, content_bytes.await?),
        }])
    }
}

fn head(object: &Object) -> ObjectRange {
    ObjectRange::at(0, HEAD).intersection(object.whole())
}

fn unpacked_id(object: &Object) -> ContentId {
    object.id.child("unpacked 1")
}

/// The largest size to which `object` may decompress.
pub(in crate::format) fn plausible_size(object: &Object) -> u64 {
    ALWAYS_ALLOWED.max(object.size().saturating_mul(LARGEST_EXPANSION))
}

fn implausible(object: &Object) -> Error {
    let cause = format!(
        "unpacks to over the limit of {}, or {LARGEST_EXPANSION} times its size",
        size(ALWAYS_ALLOWED)
    );
    Error::damaged(object, cause)
}

/// Prefetches the shard's first block, which saves [`unpacked_for_seeking`] a round trip.
pub(in crate::format) fn request_first_block(shard: &Shard) {
    let block = ObjectRange::at(0, BLOCK).intersection(shard.object.whole());
    shard.fetcher.request(&shard.source(), block);
}

/// The shard's uncompressed bytes. The codec is detected from the content, because compressed
/// shards are often named as uncompressed ones, and the other way round.
pub(in crate::format) async fn unpacked(shard: &Shard) -> Result<Unpacked> {
    unpacked_unless(shard, |_| false).await
}

/// As [`unpacked`], for a caller that has an index and so no use for the shard's start. Reads only
/// the first block of an uncompressed shard.
pub(in crate::format) async fn unpacked_for_seeking(shard: &Shard) -> Result<Unpacked> {
    unpacked_by_head(shard, BLOCK, |_| false).await
}

/// As [`unpacked`], but skips decompression if `is_plain` accepts the first bytes. A format with no
/// magic number can start with a codec's magic number by chance.
pub(in crate::format) async fn unpacked_unless(
    shard: &Shard,
    is_plain: fn(&[u8]) -> bool,
) -> Result<Unpacked> {
    unpacked_by_head(shard, HEAD, is_plain).await
}

async fn unpacked_by_head(
    shard: &Shard,
    head_len: u64,
    is_plain: fn(&[u8]) -> bool,
) -> Result<Unpacked> {
    let Shard {
        fetcher, object, ..
    } = shard;
    let id = unpacked_id(object);
    let derivation = |codec| Unpacking {
        object: object.clone(),
        codec,
    };
    let detect_and_unpack = || async {
        let head = shard.head(head_len).await?;
        let Some(codec) = Codec::of(&head).filter(|_| !is_plain(&head)) else {
            return Ok([0; 3]);
        };
        if matches!(codec, Codec::Zstd) && open_seekable(shard).await?.is_some() {
            return Ok([SEEKABLE, 0, 0]);
        }
        let (sink, is_truncated) = derivation(codec)
            .run(fetcher, fetcher.sink(id, Priority::Foreground))
            .await?;
        let len = sink.position();
        sink.finish();
        Ok([codec as u64, len, is_truncated.into()])
    };
    let [codec, len, is_truncated] = *fetcher
        .memoize_on_disk(id.child("facts"), detect_and_unpack)
        .await?;
    let source = match [Codec::Gzip, Codec::Zstd]
        .into_iter()
        .find(|&known| known as u64 == codec)
    {
        Some(codec) => Source::Derived {
            id,
            len,
            derivation: Arc::new(derivation(codec)),
        },
        None if codec == SEEKABLE => open_seekable(shard).await?.unwrap_or(shard.source()),
        None => shard.source(),
    };
    let is_truncated = is_truncated != 0;
    Ok(Unpacked {
        source,
        is_truncated,
    })
}

struct Unpacking {
    object: Arc<Object>,
    codec: Codec,
}

impl Unpacking {
    /// Decompresses the object into `sink`. Also returns whether the stream was truncated.
    async fn run(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<(Sink, bool)> {
        let (object, codec, priority) = (self.object.clone(), self.codec, sink.priority());
        // The output must fit in the cache. Otherwise it would evict its own start, and the shard
        // would be decompressed again for every member.
        let cache_room = usable_capacity(fetcher.cache().capacity()).saturating_sub(object.size());
        let too_large = Error::refused(
            &object,
            "is too large to unpack into the cache; raise --cache-size",
        );
        let (overflowed, marker) = (
            unpacked_id(&object).child("larger than").nth(cache_room),
            fetcher.clone(),
        );
        if fetcher.has_record(overflowed) {
            return Err(too_large);
        }
        let stored = Source::Object(object.clone());
        let input = BlockingReader::open(fetcher, stored.clone(), object.whole()).await?;
        // The output takes the place of the compressed bytes, and not of other cached data.
        let input = input.releasing(true);
        let memory = codec.memory(&fetcher.bytes(&stored, head(&object)).await?);
        let unpack = move || {
            let limit = plausible_size(&object).min(cache_room);
            let copied = codec
                .decoder(input)
                .and_then(|plain| io::copy(&mut plain.take(limit + 1), &mut sink));
            let cause = match copied.map_err(io::Error::downcast::<Error>) {
                Ok(len) if len <= limit => return Ok((sink, false)),
                Ok(_) if limit == cache_room => {
                    marker.mark(overflowed);
                    return Err(too_large);
                }
                Ok(_) => return Err(implausible(&object)),
                Err(Ok(fetch_error)) => return Err(fetch_error),
                Err(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Ok((sink, true));
                }
                // A failed checksum does not say which bytes are wrong, so none is served.
                Err(Err(error)) => format!("cannot be unpacked ({error}); upload it again"),
            };
            Err(Error::damaged(object, cause))
        };
        let (sink, is_truncated) = fetcher
            .decode(&self.object, priority, memory, unpack)
            .await?;
        // Zeros decompress to garbage, and a truncated stream has no checksum to detect that.
        let tail = ObjectRange::new(stored.len().saturating_sub(ZERO_TAIL), stored.len());
        if is_truncated
            && fetcher
                .bytes(&stored, tail)
                .await?
                .iter()
                .all(|&byte| byte == 0)
        {
            let cause = "its compressed stream ends in zeros, as an unfinished download does; upload it again";
            return Err(Error::damaged(&self.object, cause));
        }
        Ok((sink, is_truncated))
    }
}

#[async_trait]
impl Derivation for Unpacking {
    fn object(&self) -> &Object {
        &self.object
    }

    fn input(&self, _: ObjectRange) -> Vec<ObjectRange> {
        vec![self.object.whole()]
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<Sink> {
        Ok(self.run(fetcher, sink).await?.0)
    }
}

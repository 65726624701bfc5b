//! Reads one member. A stored member is a range of the archive, and a compressed one is unpacked
//! into the cache.

use std::io::{self, Read};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Buf;
use flate2::CrcReader;
use rawzip::CompressionMethod;

use super::method::Method;
use crate::archive::fetched_with;
use crate::error::{Error, Result};
use crate::fetch::{
    BlockingReader, Content, Derivation, Extent, Fetcher, Sink, Source, WHOLE_READ_LIMIT,
};
use crate::id::ContentId;
use crate::range::ObjectRange;
use crate::shard::{Kind, Shard, coalesced, split_key};
use crate::store::Object;
use crate::text::printable;

const LOCAL_MAGIC: &[u8] = b"PK\x03\x04";
/// The size of a local header's fixed part, which ends with the lengths of the name and extra
/// fields.
const LOCAL_HEADER: u64 = 30;
/// How many members are searched on each side for the rest of a sample.
const MAX_NEIGHBOURS: usize = 64;

/// A member as the central directory describes it.
pub(super) struct ZipMember {
    pub(super) path: Box<[u8]>,
    pub(super) kind: Kind,
    /// From this member's local header to the next member's.
    pub(super) region: ObjectRange,
    pub(super) stored_size: u64,
    pub(super) size: u64,
    pub(super) crc: u32,
    pub(super) method: CompressionMethod,
    pub(super) is_encrypted: bool,
}

impl ZipMember {
    pub(super) fn is_file(&self) -> bool {
        self.kind == Kind::File
    }
}

/// A member's content. Its CRC is verified before any byte is served, unless the member is
/// uncompressed and too large to fetch whole.
pub(super) async fn content(
    shard: &Shard,
    members: &[ZipMember],
    number: usize,
) -> Result<Content> {
    let fetch_and_open = || async {
        fetch(shard, members, number).await?;
        open(shard, members, number).await
    };
    let content = shard.fetcher.memoize(id_of(shard, number), fetch_and_open);
    Ok(Content::clone(&*content.await?))
}

/// As [`content`] for many neighbouring members, which are fetched together and with no read-ahead.
pub(super) async fn contents(
    shard: &Shard,
    members: &[ZipMember],
    numbers: &[usize],
) -> Result<Vec<Result<Content>>> {
    let source = shard.source();
    let regions = numbers
        .iter()
        .map(|&number| (&source, members[number].region));
    shard.fetcher.fetch_planned(&coalesced(regions)).await?;
    let mut contents = Vec::new();
    for &number in numbers {
        contents.push(open(shard, members, number).await);
    }
    Ok(contents)
}

fn id_of(shard: &Shard, number: usize) -> ContentId {
    shard.object.id.child("zip member 1").nth(number as u64)
}

async fn open(shard: &Shard, members: &[ZipMember], number: usize) -> Result<Content> {
    let fetcher = &shard.fetcher;
    let member = &members[number];
    let id = id_of(shard, number);
    let unpacking = locate(shard, member).await?;
    if member.method == CompressionMethod::STORE {
        if member.size <= WHOLE_READ_LIMIT {
            unpacking.make(fetcher, Sink::counting()).await?;
        }
        let sample = sample_around(members, number);
        let together = fetched_with(member.region, sample);
        return Ok(Content::member(
            shard.source(),
            unpacking.data,
            sample,
            together,
        ));
    }
    let len = member.size;
    let derivation = Arc::new(unpacking);
    let source = match len {
        ..=Sink::BUFFERED_BYTES => Source::Derived {
            id,
            len,
            derivation,
        },
        _ if fetcher.scheduler.cache_holds(len) => fetcher.derive_unsized(id, derivation).await?,
        _ => {
            let cause = "is too large to unpack into the cache; raise --cache-size";
            return Err(Error::refused(&shard.object, about(&member.path, cause)));
        }
    };
    Ok(Content::joined(id, [Extent::all_of(source)]))
}

/// Fetches a member as a user's read would, unless it cannot be read anyway.
async fn fetch(shard: &Shard, members: &[ZipMember], number: usize) -> Result<()> {
    require_readable(shard, &members[number])?;
    let together = fetched_with(members[number].region, sample_around(members, number));
    shard.fetcher.fetch_sample(&shard.source(), together).await
}

fn require_readable(shard: &Shard, member: &ZipMember) -> Result<Method> {
    let cause = match Method::of(member.method) {
        _ if member.is_encrypted => "is encrypted".to_owned(),
        Some(method) => return Ok(method),
        None => format!(
            "is compressed with method {}; write it stored or deflated",
            member.method
        ),
    };
    Err(shard.damaged(about(&member.path, &cause)))
}

/// Like [`content`], but verifies the CRC whatever the member's size.
pub(super) async fn verified_content(
    shard: &Shard,
    members: &[ZipMember],
    number: usize,
) -> Result<Content> {
    fetch(shard, members, number).await?;
    locate(shard, &members[number])
        .await?
        .make(&shard.fetcher, Sink::counting())
        .await?;
    content(shard, members, number).await
}

fn about(path: &[u8], cause: &str) -> String {
    format!("member {} {cause}", printable(path))
}

/// The range that covers a member and the adjacent members with the same sample key.
fn sample_around(members: &[ZipMember], number: usize) -> ObjectRange {
    let key = split_key(&members[number].path).map(|(key, _)| key);
    let has_key =
        |member: &&ZipMember| key.is_some() && split_key(&member.path).map(|(key, _)| key) == key;
    let before = members[..number]
        .iter()
        .rev()
        .take_while(has_key)
        .take(MAX_NEIGHBOURS);
    let after = members[number..]
        .iter()
        .take_while(has_key)
        .take(MAX_NEIGHBOURS);
    before
        .chain(after)
        .fold(members[number].region, |sample, member| {
            sample.hull(member.region)
        })
}

/// Finds a member's data by reading its local header, since the central directory lacks that
/// offset.
async fn locate(shard: &Shard, member: &ZipMember) -> Result<Unpacking> {
    let method = require_readable(shard, member)?;
    let fetcher = &shard.fetcher;
    let source = shard.source();
    let start = ObjectRange::at(member.region.start, LOCAL_HEADER + member.path.len() as u64);
    let header = fetcher
        .bytes(&source, start.intersection(member.region))
        .await?;
    let data = header
        .split_at_checked(LOCAL_HEADER as usize)
        .and_then(|(fixed, name)| {
            let mut lengths = &fixed
                .strip_prefix(LOCAL_MAGIC)
                .and(fixed.last_chunk::<4>())?[..];
            let name_len = lengths.get_u16_le();
            let extra_len = lengths.get_u16_le();
            let is_same =
                |(local, listed): (&u8, &u8)| local == listed || (*local, *listed) == (b'\\', b'/');
            (usize::from(name_len) == member.path.len()
                && name.iter().zip(&member.path).all(is_same))
            .then(|| ObjectRange::at(start.end + u64::from(extra_len), member.stored_size))
        });
    let is_compressed = method != Method::Stored;
    match data.filter(|&data| {
        member.region.contains(data) && (is_compressed || data.len() == member.size)
    }) {
        Some(data) => Ok(Unpacking {
            object: shard.object.clone(),
            path: member.path[..].into(),
            region: member.region,
            data,
            method,
            size: member.size,
            crc: member.crc,
        }),
        None => {
            let cause = "is not where the central directory says; upload it again";
            Err(shard.damaged(about(&member.path, cause)))
        }
    }
}

#[derive(Clone)]
struct Unpacking {
    object: Arc<Object>,
    path: Arc<[u8]>,
    region: ObjectRange,
    data: ObjectRange,
    method: Method,
    size: u64,
    crc: u32,
}

#[async_trait]
impl Derivation for Unpacking {
    fn object(&self) -> &Object {
        &self.object
    }

    fn input(&self, _: ObjectRange) -> Vec<ObjectRange> {
        vec![self.region]
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        let Self {
            object,
            path,
            data,
            method,
            size,
            crc,
            ..
        } = self.clone();
        let input = BlockingReader::open(fetcher, Source::Object(object.clone()), data).await?;
        let priority = sink.priority();
        let unpack = move || {
            let copied = method.decoder(input, size).and_then(|plain| {
                let mut plain = CrcReader::new(plain.take(size.saturating_add(1)));
                io::copy(&mut plain, &mut sink).map(|len| (len, plain.crc().sum()))
            });
            let cause = match copied.map_err(io::Error::downcast::<Error>) {
                Ok(found) if found == (size, crc) => return Ok(sink),
                Ok(_) => "fails its checksum".to_owned(),
                Err(Ok(fetch_error)) => return Err(fetch_error),
                Err(Err(error)) => format!("cannot be inflated ({error})"),
            };
            Err(Error::damaged(
                object,
                about(&path, &format!("{cause}; upload it again")),
            ))
        };
        fetcher
            .scheduler
            .decode(&self.object, priority, method.memory(size), unpack)
            .await
    }
}

//! Reads the central directory, with `rawzip`, into a tree of members.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rawzip::{
    CreatorSystem, MAX_CENTRAL_DIRECTORY_RECORD_SIZE, ReaderAt, ZipFileHeaderRecord, ZipLocator,
};

use super::member::{self, ZipMember};
use super::wrapped::{is_wrapped, unwrapped};
use crate::archive::{self, ArchiveItem, Index, LONGEST_TARGET, MAX_MEMBERS};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{BlockingReader, Weigh};
use crate::range::{FileRange, KIB, MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::{Kind, Shard};
use crate::store::Composition;
use crate::text::grouped;

/// Bytes read from the end: enough for the end-of-central-directory record and the longest comment.
const TAIL: u64 = 65 * KIB;

pub(super) struct Directory {
    /// In this index, a file's data offset is not a byte offset but a position in `members`.
    pub(super) index: Arc<Index>,
    /// Sorted by offset in the archive.
    pub(super) members: Vec<ZipMember>,
}

impl Weigh for Directory {
    fn weight(&self) -> u64 {
        2 * self.index.weight() + size_of_val(&self.members[..]) as u64
    }
}

impl Directory {
    pub(super) async fn open(shard: &Shard) -> Result<Arc<Self>> {
        let read = || async {
            let members = list(shard).await?;
            let items = stream::iter(0..members.len()).map(|number| item(shard, &members, number));
            let items: Vec<_> = items
                .buffered(shard.concurrency().small_requests)
                .try_collect()
                .await?;
            let index =
                archive::extracted(&shard.fetcher, &shard.source(), items.into_iter(), None)
                    .await?;
            Ok(Self {
                index: Arc::new(index),
                members,
            })
        };
        shard
            .fetcher
            .memoize(shard.object.id.child("zip directory"), read)
            .await
    }
}

async fn item(
    shard: &Shard,
    members: &[ZipMember],
    number: usize,
) -> Result<(Vec<u8>, ArchiveItem)> {
    let member = &members[number];
    let data = ObjectRange::at(number as u64, members[number].size);
    let item = match member.kind {
        Kind::Folder => ArchiveItem::Folder,
        Kind::File => ArchiveItem::File { region: data, data },
        Kind::Symlink if member.size > LONGEST_TARGET as u64 => ArchiveItem::Symlink(Vec::new()),
        Kind::Symlink => {
            let read = async {
                let target = member::content(shard, members, number).await?;
                shard
                    .fetcher
                    .read(&target, FileRange::at(0, member.size))
                    .await
            };
            // A link with an empty target is later left out, with a warning.
            ArchiveItem::Symlink(match read.await {
                Err(error) if error.kind() == ErrorKind::Damaged => Vec::new(),
                target => target?.into(),
            })
        }
    };
    Ok((member.path.to_vec(), item))
}

async fn list(shard: &Shard) -> Result<Vec<ZipMember>> {
    let size = shard.object.size();
    let tail = ObjectRange::new(size.saturating_sub(TAIL), size);
    let input = ArchiveReader(
        Mutex::new(BlockingReader::open(&shard.fetcher, shard.source(), tail).await?),
        size,
    );
    let subject = shard.clone();
    let read = move || {
        let failed = |error: rawzip::Error| match error.into_kind() {
            rawzip::ErrorKind::IO(error) => error
                .downcast()
                .unwrap_or_else(|error| malformed(&subject, error)),
            other => malformed(&subject, other),
        };
        let mut buffer = vec![0; TAIL as usize];
        let archive = match ZipLocator::new().max_search_space(TAIL).locate_in_reader(
            &input,
            &mut buffer,
            size,
        ) {
            Ok(archive) => archive,
            Err((_, error))
                if matches!(
                    error.kind(),
                    rawzip::ErrorKind::MissingEndOfCentralDirectory
                ) =>
            {
                return Ok(None);
            }
            Err((_, error)) => return Err(failed(error)),
        };
        let end = archive.directory_offset().min(size);
        input.0.lock().move_to(ObjectRange::new(end, size));
        buffer.resize(MAX_CENTRAL_DIRECTORY_RECORD_SIZE, 0);
        let mut entries = archive.entries(&mut buffer);
        let mut members = Vec::new();
        let mut offsets = Vec::new();
        while let Some(entry) = entries.next_entry().map_err(failed)? {
            if members.len() == MAX_MEMBERS {
                return Err(subject.damaged(format!(
                    "is over the limit of {} members",
                    grouped(MAX_MEMBERS as u64)
                )));
            }
            offsets.push(entry.local_header_offset());
            members.push(member_of(&entry, end));
        }
        // Writers without zip64 let the count wrap around.
        if members.len() as u16 != archive.entries_hint() as u16
            && archive.entries_hint() != u64::from(u16::MAX)
        {
            return Err(malformed(&subject, "it has other entries than it counts"));
        }
        if offsets.first().copied().is_some_and(is_wrapped) && !offsets.contains(&0) {
            let cause = "has a member over 4 GiB and no zip64 records, as macOS's Archive Utility \
                         writes; zip it again with `zip` or 7-Zip";
            let offsets = unwrapped(&offsets, end).ok_or_else(|| subject.damaged(cause))?;
            (members.iter_mut().zip(offsets))
                .for_each(|(member, offset)| member.region.start = offset);
        }
        // The directory at the end is only the last part's.
        if let Some(Composition::Parts(parts)) = subject.object.composition.as_deref()
            && members
                .iter()
                .all(|member| member.region.start >= parts[0].size())
            && !members.is_empty()
        {
            return Err(subject.damaged("has parts that are whole zips; name each of them *.zip"));
        }
        members.sort_by_key(|member| member.region.start);
        for next in 1..members.len() {
            members[next - 1].region.end = members[next].region.start;
        }
        Ok(Some(members))
    };
    match shard
        .fetcher
        .scheduler
        .decode(&shard.object, Priority::Foreground, MIB, read)
        .await?
    {
        Some(members) => Ok(members),
        None if shard.head(2).await? == b"PK"[..] => {
            Err(shard.damaged("ends before its central directory; upload it again"))
        }
        None => Err(shard.wrong_format_error("a zip archive").await),
    }
}

fn malformed(shard: &Shard, why: impl std::fmt::Display) -> Error {
    let remedy = match shard.object.composition.as_deref() {
        Some(Composition::Parts(_)) => "if its parts are whole zips, name each of them *.zip",
        _ => "upload it again",
    };
    shard.damaged(format!(
        "its central directory is malformed ({why}); {remedy}"
    ))
}

/// Converts a central directory entry. `end` is the offset of the central directory.
fn member_of(entry: &ZipFileHeaderRecord<'_>, end: u64) -> ZipMember {
    let mut path: Box<[u8]> = entry.file_path().as_bytes().into();
    // Some Windows tools use backslashes as path separators.
    if entry.version_made_by().creator_system() != CreatorSystem::UNIX && !path.contains(&b'/') {
        path.iter_mut()
            .filter(|byte| **byte == b'\\')
            .for_each(|byte| *byte = b'/');
    }
    ZipMember {
        kind: match path.last() {
            Some(b'/') => Kind::Folder,
            _ if entry.mode().is_symlink() => Kind::Symlink,
            _ => Kind::File,
        },
        path,
        region: ObjectRange::new(entry.local_header_offset().min(end), end),
        stored_size: entry.compressed_size_hint(),
        size: entry.uncompressed_size_hint(),
        crc: entry.crc32(),
        method: entry.compression_method(),
        is_encrypted: entry.flags().is_encrypted(),
    }
}

/// Adapts a `BlockingReader` to `rawzip`. The second field is the object's size.
struct ArchiveReader(Mutex<BlockingReader>, u64);

impl ReaderAt for ArchiveReader {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        let range = ObjectRange::new(offset, offset.saturating_add(out.len() as u64).min(self.1));
        let len = range.len() as usize;
        if len > 0 {
            out[..len]
                .copy_from_slice(&self.0.lock().at_least(range).map_err(io::Error::other)?[..len]);
        }
        Ok(len)
    }
}

//! Builds a shard's index from another tool's sidecar index, and validates it against the shard.
//!
//! Each listed file is assigned a region of the shard, from the end of the previous file to the end
//! of its own data. The regions tile the shard, so a member that the sidecar omits must lie in a
//! region or after the last one. Unusually large regions and the shard's tail are checked before
//! the index is used. Every other region is checked when its file is read, in the same request.
//!
//! An error whose subject is the sidecar means that the sidecar is wrong. The exception is
//! `NotFound`, which means that the sidecar is valid but names no members.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::FORMAT;
use super::fields::{Stop, TAR_BLOCK, padded};
use super::header::{Member, MemberKind};
use super::sidecar::{self, Listed};
use super::walker::{MIN_SEEK_DISTANCE, Walker};
use crate::archive::{self, ArchiveItem, Index, MAX_MEMBERS, components};
use crate::codec::open_seekable;
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Source};
use crate::range::{GIB, KIB, MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::names::shorten;
use crate::shard::names::without_shard_number;
use crate::shard::{Shard, split_key};
use crate::store::Object;
use crate::text::{grouped, printable};

/// Allows 100 bytes for each of `MAX_MEMBERS` members.
const LARGEST_SIDECAR: u64 = GIB;
/// Bytes prefetched at each end of the shard: enough for the first file's headers, and for the
/// end-of-archive marker with GNU tar's padding.
const END_PREFETCH: u64 = 12 * KIB;
/// With more unusual regions than this to check, scanning the shard is no slower.
const MAX_UNUSUAL_REGIONS: usize = 64;
/// The most padding accepted before a file or after the last. No tar writer adds more.
const LARGEST_GAP: u64 = MIB;
/// The longest name that fits in a ustar header, with no extension header.
const USTAR_NAME: usize = 100;

/// Another tool's sidecar index, and the uncompressed tar that its offsets refer to.
pub(super) struct Hint {
    pub(super) sidecar: Arc<Object>,
    pub(super) source: Source,
}

/// A file that the sidecar lists, with the region of the shard that should contain it.
pub(super) struct ExpectedFile {
    /// The normalised path, as the mount shows it.
    pub(super) path: Vec<u8>,
    pub(super) size: u64,
    pub(super) region: ObjectRange,
}

/// How much is checked before a sidecar is used.
#[derive(Clone, Copy)]
pub(super) enum Checks {
    /// A mistake that is found later only costs a scan.
    ForBrowsing,
    /// A mistake that is found later fails a series.
    ForNumbering,
}

/// What the offsets of a sidecar point at.
#[derive(Clone, Copy)]
enum Convention {
    /// This many bytes before the file's data.
    BeforeData(u64),
    FirstHeader,
}

fn shown_path(path: &[u8]) -> Vec<u8> {
    components(path)
        .map(shorten)
        .collect::<Vec<_>>()
        .join(&b'/')
}

pub(super) async fn find_sidecar(shard: &Shard) -> Result<Option<Arc<Object>>> {
    let key = &shard.object.key;
    let stem = FORMAT.stem(key).unwrap_or(key);
    let keys = [
        format!("{key}.idx"),
        format!("{stem}.tar.idx"),
        format!("{stem}.idx"),
        format!("{stem}.json"),
    ];
    let found = try_join_all(keys.iter().map(|key| shard.sidecars.find(key))).await?;
    Ok(found.into_iter().flatten().next())
}

impl Hint {
    /// Finds the sidecar beside `shard`. `None` if there is none, or if the shard is not seekable.
    pub(super) async fn find(shard: &Shard) -> Result<Option<Self>> {
        match find_sidecar(shard).await? {
            Some(sidecar) => Self::open(shard, sidecar).await,
            None => Ok(None),
        }
    }

    /// `None` if the shard is not seekable.
    pub(super) async fn open(shard: &Shard, sidecar: Arc<Object>) -> Result<Option<Self>> {
        let key = &shard.object.key;
        let stem = FORMAT.stem(key).unwrap_or(key);
        let suffix = without_shard_number(key)
            .get(stem.len()..)
            .unwrap_or_default()
            .to_ascii_lowercase();
        let source = match &*suffix {
            "" | ".tar" => Some(shard.source()),
            _ if suffix.contains("zst") => open_seekable(shard).await?,
            // A compressed stream must be decompressed from its start, so offsets save nothing.
            _ => None,
        };
        Ok(source.map(|source| Self { sidecar, source }))
    }

    async fn read(&self, fetcher: &Arc<Fetcher>) -> Result<Bytes> {
        if self.sidecar.size() > LARGEST_SIDECAR {
            let cause = format!("is over the limit of {} bytes", grouped(LARGEST_SIDECAR));
            return Err(Error::damaged(&self.sidecar, cause));
        }
        fetcher
            .bytes(&Source::Object(self.sidecar.clone()), self.sidecar.whole())
            .await
    }

    /// The header offsets in a sidecar that names no members. Empty if the sidecar cannot be read,
    /// since a scan works without them.
    pub(super) async fn header_offsets(&self, fetcher: &Arc<Fetcher>) -> Vec<u64> {
        let bytes = self.read(fetcher).await.unwrap_or_default();
        sidecar::header_offsets(&bytes).unwrap_or_default()
    }
}

pub(super) async fn index(fetcher: &Arc<Fetcher>, hint: &Hint, checks: Checks) -> Result<Index> {
    let Hint { sidecar, source } = hint;
    let wrong = |cause: &str| Error::damaged(sidecar, cause);
    // Prefetch both ends of the shard while the sidecar loads, to save round trips.
    for start in [0, source.len().saturating_sub(END_PREFETCH)] {
        fetcher.request(
            source,
            ObjectRange::at(start, END_PREFETCH).intersection(source.whole()),
        );
    }
    let text = hint.read(fetcher).await?;
    let subject = sidecar.clone();
    let parse = move || match sidecar::parse(&text) {
        Ok(Some(listed)) => Ok(files_and_folders(listed)),
        Ok(None) => Err(Error::not_found(subject, "names no members")),
        Err(cause) => Err(Error::damaged(subject, cause)),
    };
    let (listed, folders) = fetcher
        .scheduler
        .decode(sidecar, Priority::Foreground, 0, parse)
        .await?;
    if listed.len() > MAX_MEMBERS {
        return Err(wrong("lists more members than a shard may have"));
    }

    let mut walker = Walker::new(fetcher, source);
    let (Some(first_listed), Some(last_listed)) = (listed.first(), listed.last()) else {
        return Err(wrong("lists no files"));
    };
    let first = next_file(
        &mut walker,
        ObjectRange::at(0, LARGEST_GAP).intersection(source.whole()),
    )
    .await?;
    let first = first.ok_or_else(|| wrong("does not start as the shard does"))?;
    let (convention, end) = match first_listed.offset {
        offset if offset == first.start => {
            let last = walker.member_at(last_listed.offset).await?;
            (
                Convention::FirstHeader,
                last.map_err(|_| wrong("does not end as the shard does"))?
                    .end(),
            )
        }
        offset if offset == first.data.start => (Convention::BeforeData(0), 0),
        offset if offset + TAR_BLOCK == first.data.start => (Convention::BeforeData(TAR_BLOCK), 0),
        _ => return Err(wrong("does not start as the shard does")),
    };
    let files = tile(&listed, convention, end)
        .ok_or_else(|| wrong("has offsets that do not fit its sizes"))?;
    let tail = files
        .last()
        .map_or(0, |expected| padded(expected.region.end));
    if tail > padded(source.len()) || source.len() > tail + LARGEST_GAP {
        return Err(wrong("does not end as the shard does"));
    }

    let doubtful = match checks {
        Checks::ForBrowsing => Some(unusual(&files))
            .filter(|unusual| unusual.len() <= MAX_UNUSUAL_REGIONS)
            .ok_or_else(|| wrong("leaves gaps that may hold other members"))?,
        // A scan reports such a shard as cut short.
        Checks::ForNumbering if !source.len().is_multiple_of(TAR_BLOCK) => {
            return Err(wrong("does not end as the shard does"));
        }
        Checks::ForNumbering => {
            let limit = MAX_UNUSUAL_REGIONS.max((source.len() / MIN_SEEK_DISTANCE) as usize);
            Some(unproven(&files, &folders))
                .filter(|unproven| unproven.len() <= limit)
                .ok_or_else(|| wrong("has too many gaps or empty entries to number samples by"))?
        }
    };
    let nothing = ObjectRange::at(0, 0);
    let confirmations = [&files[0]].into_iter().chain(doubtful);
    let confirmations: Vec<_> = confirmations
        .map(|expected| confirm(fetcher, hint, expected, nothing))
        .collect();
    stream::iter(confirmations)
        .buffered(MAX_UNUSUAL_REGIONS + 1)
        .try_collect::<Vec<_>>()
        .await?;
    let tail = ObjectRange::new(tail, source.len());
    fetcher.request(source, tail);
    if !holds_no_file(&mut walker, tail).await? {
        return Err(wrong("leaves out the shard's last members"));
    }

    let item = |ExpectedFile { path, size, region }| {
        let data = ObjectRange::new(region.end - size, region.end);
        (path, ArchiveItem::File { region, data })
    };
    archive::extracted(fetcher, source, files.into_iter().map(item), None).await
}

/// Sorts the entries by offset, and separates the folders, which some tools list as empty files.
fn files_and_folders(mut listed: Vec<Listed>) -> (Vec<Listed>, Vec<Listed>) {
    // Sorted, so that a search finds the paths below a folder. A set of all their folders would
    // take the square of a path's length.
    let nested = listed.iter().filter(|member| member.path.contains(&b'/'));
    let mut nested: Vec<_> = nested.map(|member| shown_path(&member.path)).collect();
    nested.sort_unstable();
    let is_folder = |path: Vec<u8>| {
        let prefix = [&path[..], b"/"].concat();
        let next = nested.get(nested.partition_point(|other| *other < prefix));
        path.is_empty() || next.is_some_and(|other| other.starts_with(&prefix))
    };
    listed.sort_by_key(|member| member.offset);
    listed.into_iter().partition(|member| {
        member.size > 0 || !(member.path.ends_with(b"/") || is_folder(shown_path(&member.path)))
    })
}

/// Assigns each file its region, or returns `None` if offsets and sizes are inconsistent. `end` is
/// the end of the last member, and is used only with `Convention::FirstHeader`.
fn tile(listed: &[Listed], convention: Convention, end: u64) -> Option<Vec<ExpectedFile>> {
    let mut start = 0;
    let expected = |(index, file): (usize, &Listed)| {
        let data_start = match convention {
            Convention::BeforeData(distance) => file.offset + distance,
            // An upper bound, since a folder's entry may lie between this file and the next.
            Convention::FirstHeader => listed
                .get(index + 1)
                .map_or(end, |next| next.offset)
                .checked_sub(padded(file.size))?,
        };
        let has_room = (start + TAR_BLOCK..=start + LARGEST_GAP).contains(&data_start);
        let region = ObjectRange::new(start, data_start + file.size);
        start = padded(region.end);
        (has_room && data_start.is_multiple_of(TAR_BLOCK)).then(|| ExpectedFile {
            path: shown_path(&file.path),
            size: file.size,
            region,
        })
    };
    listed.iter().enumerate().map(expected).collect()
}

/// The size of the extension header that `path` may need.
fn name_header_len(path: &[u8]) -> u64 {
    match path.len() > USTAR_NAME || !path.is_ascii() {
        true => TAR_BLOCK + padded(path.len() as u64 + 1),
        false => 0,
    }
}

/// The files whose headers must be read to know that a scan would find the same samples.
///
/// Sidecars do not say how long headers are, which depends on the writer. So regions are grouped by
/// the entries that the sidecar lists in them, and the one with the least room for headers is read
/// from each group. Any more room than that is a gap, which may hide a member.
fn unproven<'a>(files: &'a [ExpectedFile], folders: &[Listed]) -> Vec<&'a ExpectedFile> {
    let room = |file: &ExpectedFile| file.region.len() - file.size;
    let group = |file: &ExpectedFile| {
        let [start, end] = [file.region.start, padded(file.region.end)]
            .map(|offset| folders.partition_point(|folder| folder.offset < offset));
        let paths = folders[start..end].iter().map(|folder| &folder.path[..]);
        let long_names: u64 = paths.chain([&file.path[..]]).map(name_header_len).sum();
        (end - start, long_names)
    };
    let mut tightest = HashMap::new();
    let mut paths = HashMap::new();
    for file in files {
        let best = tightest.entry(group(file)).or_insert(file);
        if room(file) < room(best) {
            *best = file;
        }
        *paths.entry(&file.path[..]).or_insert(0_u32) += 1;
    }
    let is_unproven = |file: &&ExpectedFile| {
        let best = tightest[&group(file)];
        let has_gap = room(file) > room(best);
        // Links, devices and empty folders are all listed as empty files.
        let may_be_no_file = file.size == 0;
        // No later read would check these.
        let is_in_no_sample = split_key(&file.path).is_none() || paths[&file.path[..]] > 1;
        file.region == best.region || has_gap || may_be_no_file || is_in_no_sample
    };
    files.iter().filter(is_unproven).collect()
}

/// The files whose regions are larger than their headers and data need, and so may hide a member.
fn unusual(files: &[ExpectedFile]) -> Vec<&ExpectedFile> {
    let room = |expected: &ExpectedFile| expected.region.len() - expected.size;
    let long_name = |expected: &ExpectedFile| name_header_len(&expected.path);
    // Some writers give every member a PAX header.
    let plain = files
        .iter()
        .filter(|expected| long_name(expected) == 0)
        .map(room)
        .min()
        .unwrap_or(TAR_BLOCK);
    let surplus = |expected: &ExpectedFile| {
        room(expected).saturating_sub(plain.max(TAR_BLOCK + long_name(expected)))
    };
    let oversized: Vec<_> = files
        .iter()
        .filter(|expected| surplus(expected) > 0)
        .collect();
    if oversized.len() <= MAX_UNUSUAL_REGIONS {
        return oversized;
    }
    // If each sample has its own folder, the extra space holds the folders' entries.
    let folder = |expected: &ExpectedFile| {
        expected
            .path
            .iter()
            .rposition(|&byte| byte == b'/')
            .map(|slash| expected.path[..slash].to_vec())
    };
    let is_unusual = |&index: &usize| {
        let expected = &files[index];
        let neighbours = &files[index.saturating_sub(1)..files.len().min(index + 2)];
        surplus(expected) > plain
            || surplus(expected) > 0
                && neighbours
                    .iter()
                    .all(|other| folder(other) == folder(expected))
    };
    (0..files.len())
        .filter(is_unusual)
        .map(|index| &files[index])
        .collect()
}

/// Checks that the region of `expected` holds that file and no other, and returns its member.
///
/// If the region's headers are not cached, the range `together` is fetched in the same request.
pub(super) async fn confirm(
    fetcher: &Arc<Fetcher>,
    Hint { sidecar, source }: &Hint,
    expected: &ExpectedFile,
    together: ObjectRange,
) -> Result<Member> {
    let headers = ObjectRange::new(expected.region.start, expected.region.end - expected.size);
    if fetcher.cached(source, headers).is_none() {
        fetcher.request_whole(source, together);
    }
    let mut walker = Walker::new(fetcher, source);
    let found = next_file(&mut walker, expected.region)
        .await?
        .filter(|member| {
            member.data.len() == expected.size
                && expected.region.contains(member.data)
                && shown_path(&member.path) == expected.path
        });
    if let Some(member) = found
        && holds_no_file(
            &mut walker,
            ObjectRange::new(member.end(), padded(expected.region.end)),
        )
        .await?
    {
        return Ok(member);
    }
    Err(Error::damaged(
        sidecar,
        format!("is wrong about {}", printable(&expected.path)),
    ))
}

/// The first member in `span`, or the parse failure that stopped the walk. Skips folders, labels,
/// padding and global headers that override nothing.
async fn walk(walker: &mut Walker, span: ObjectRange) -> Result<Option<Result<Member, Stop>>> {
    let mut offset = span.start;
    while offset < span.end {
        offset = match walker.member_at(offset).await? {
            Err(Stop::Padding) => offset + TAR_BLOCK,
            Ok(member) => match &member.kind {
                MemberKind::Folder | MemberKind::Label => member.end(),
                MemberKind::Global(globals) if **globals == Default::default() => member.end(),
                _ => return Ok(Some(Ok(member))),
            },
            Err(stop) => return Ok(Some(Err(stop))),
        };
    }
    Ok(None)
}

async fn next_file(walker: &mut Walker, span: ObjectRange) -> Result<Option<Member>> {
    let found = walk(walker, span).await?.and_then(Result::ok);
    Ok(found.filter(|member| member.kind == MemberKind::File))
}

async fn holds_no_file(walker: &mut Walker, span: ObjectRange) -> Result<bool> {
    Ok(walk(walker, span).await?.is_none())
}

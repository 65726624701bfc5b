//! Makes an index of a sidecar, and holds it to the shard.
//!
//! Each listed file is given a region of the shard: its data, and everything between that and the
//! file before. The regions tile the shard, so a member that the sidecar omits has to be in one of
//! them or after the last. Regions of an unusual size, and the tail, are read before the index is
//! used; every other region is checked when its file is read, in the same request.
//!
//! An error whose subject is the sidecar means that the sidecar is wrong, or if it is of kind
//! `NotFound` that the file is sound but of no use here.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::FORMAT;
use super::fields::{Stop, TAR_BLOCK, padded};
use super::header::{Member, MemberKind};
use super::sidecar::{self, Listed};
use super::walker::Walker;
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Priority, Source};
use crate::format::names::shorten;
use crate::format::shared::archive::{self, Index, Item, MAX_MEMBERS, components};
use crate::format::shared::codecs::open_seekable;
use crate::format::{Shard, without_shard_number};
use crate::range::{GIB, KIB, MIB, ObjectRange};
use crate::store::Object;
use crate::text::{grouped, printable};

/// A hundred bytes for each of the most members that a shard may have.
const LARGEST_SIDECAR: u64 = GIB;
/// Holds the first file's headers, and the end marker with GNU tar's padding.
const END_PIECE: u64 = 12 * KIB;
/// With more than these to read, the scan is no slower.
const MAX_UNUSUAL_REGIONS: usize = 64;
/// No writer pads an archive, or a member, with more.
const LARGEST_GAP: u64 = MIB;
/// The longest name that needs no header of its own.
const USTAR_NAME: usize = 100;

/// Another tool's index, and the plain bytes that it speaks of.
pub(super) struct Hint {
    pub(super) sidecar: Arc<Object>,
    pub(super) source: Source,
}

/// A file, and the stretch of the shard where the sidecar has it.
pub(super) struct Claim {
    /// As the mount shows it.
    pub(super) path: Vec<u8>,
    pub(super) size: u64,
    pub(super) region: ObjectRange,
}

/// What the offsets of a sidecar point at.
#[derive(Clone, Copy)]
enum Convention {
    /// The data, less this many bytes.
    BeforeData(u64),
    FirstHeader,
}

fn shown_path(path: &[u8]) -> Vec<u8> {
    components(path)
        .map(shorten)
        .collect::<Vec<_>>()
        .join(&b'/')
}

impl Hint {
    /// The sidecar beside `shard`, if its offsets can spare any reading.
    pub(super) async fn find(shard: &Shard) -> Result<Option<Self>> {
        let key = &shard.object.key;
        let stem = FORMAT.stem(key).unwrap_or(key);
        let suffix = without_shard_number(key)
            .get(stem.len()..)
            .unwrap_or_default()
            .to_ascii_lowercase();
        let keys = [
            format!("{key}.idx"),
            format!("{stem}.tar.idx"),
            format!("{stem}.idx"),
            format!("{stem}.json"),
        ];
        let found = try_join_all(keys.iter().map(|key| shard.sidecars.find(key))).await?;
        let Some(sidecar) = found.into_iter().flatten().next() else {
            return Ok(None);
        };
        let source = match &*suffix {
            "" | ".tar" => Some(shard.source()),
            _ if suffix.contains("zst") => open_seekable(shard).await?,
            // A stream has to be unpacked from its start in any case.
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

    /// Where a sidecar that names no members has headers. A scan does without if it cannot be read.
    pub(super) async fn header_offsets(&self, fetcher: &Arc<Fetcher>) -> Vec<u64> {
        let bytes = self.read(fetcher).await.unwrap_or_default();
        sidecar::header_offsets(&bytes).unwrap_or_default()
    }
}

pub(super) async fn index(fetcher: &Arc<Fetcher>, hint: &Hint) -> Result<Index> {
    let Hint { sidecar, source } = hint;
    let wrong = |cause: &str| Error::damaged(sidecar, cause);
    // Asked for now, so that they cost no round trips of their own.
    for start in [0, source.len().saturating_sub(END_PIECE)] {
        fetcher.request(
            source,
            ObjectRange::at(start, END_PIECE).intersection(source.whole()),
        );
    }
    let text = hint.read(fetcher).await?;
    let subject = sidecar.clone();
    let parse = move || match sidecar::parse(&text) {
        Ok(Some(listed)) => Ok(files_in_order(listed)),
        Ok(None) => Err(Error::not_found(subject, "names no members")),
        Err(cause) => Err(Error::damaged(subject, cause)),
    };
    let listed = fetcher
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
    let claims = tile(&listed, convention, end)
        .ok_or_else(|| wrong("has offsets that do not fit its sizes"))?;
    let tail = claims.last().map_or(0, |claim| padded(claim.region.end));
    if tail > padded(source.len()) || source.len() > tail + LARGEST_GAP {
        return Err(wrong("does not end as the shard does"));
    }

    let unusual = unusual(&claims);
    if unusual.len() > MAX_UNUSUAL_REGIONS {
        return Err(wrong("leaves gaps that may hold other members"));
    }
    let nothing = ObjectRange::at(0, 0);
    let checks = [&claims[0]].into_iter().chain(unusual);
    try_join_all(checks.map(|claim| confirm(fetcher, hint, claim, nothing))).await?;
    let tail = ObjectRange::new(tail, source.len());
    fetcher.request(source, tail);
    if !holds_no_file(&mut walker, tail).await? {
        return Err(wrong("leaves out the shard's last members"));
    }

    let item = |Claim { path, size, region }| {
        let data = ObjectRange::new(region.end - size, region.end);
        (path, Item::File { region, data })
    };
    archive::extracted(fetcher, source, claims.into_iter().map(item), None).await
}

/// Drops the folders that some tools list, which look like empty files.
fn files_in_order(mut listed: Vec<Listed>) -> Vec<Listed> {
    let mut folders = HashSet::from([Vec::new()]);
    for member in listed.iter().filter(|member| member.path.contains(&b'/')) {
        let path = shown_path(&member.path);
        let slashes = (0..path.len()).filter(|&index| path[index] == b'/');
        folders.extend(slashes.map(|slash| path[..slash].to_vec()));
    }
    listed.retain(|member| {
        member.size > 0
            || !(member.path.ends_with(b"/") || folders.contains(&shown_path(&member.path)))
    });
    listed.sort_by_key(|member| member.offset);
    listed
}

/// Gives each file its region. `end` is where the last ends, if offsets are of first headers.
fn tile(listed: &[Listed], convention: Convention, end: u64) -> Option<Vec<Claim>> {
    let mut start = 0;
    let claim = |(index, file): (usize, &Listed)| {
        let data_start = match convention {
            Convention::BeforeData(distance) => file.offset + distance,
            // At the latest: a folder may come between this file and the next.
            Convention::FirstHeader => listed
                .get(index + 1)
                .map_or(end, |next| next.offset)
                .checked_sub(padded(file.size))?,
        };
        let has_room = (start + TAR_BLOCK..=start + LARGEST_GAP).contains(&data_start);
        let region = ObjectRange::new(start, data_start + file.size);
        start = padded(region.end);
        (has_room && data_start.is_multiple_of(TAR_BLOCK)).then(|| Claim {
            path: shown_path(&file.path),
            size: file.size,
            region,
        })
    };
    listed.iter().enumerate().map(claim).collect()
}

/// The claims with more room than their headers need, which may hide another member.
fn unusual(claims: &[Claim]) -> Vec<&Claim> {
    let room = |claim: &Claim| claim.region.len() - claim.size;
    let long_name = |claim: &Claim| match claim.path.len() > USTAR_NAME || !claim.path.is_ascii() {
        true => TAR_BLOCK + padded(claim.path.len() as u64 + 1),
        false => 0,
    };
    // Some writers give every member a PAX header.
    let plain = claims
        .iter()
        .filter(|claim| long_name(claim) == 0)
        .map(room)
        .min()
        .unwrap_or(TAR_BLOCK);
    let surplus =
        |claim: &Claim| room(claim).saturating_sub(plain.max(TAR_BLOCK + long_name(claim)));
    let roomy: Vec<_> = claims.iter().filter(|claim| surplus(claim) > 0).collect();
    if roomy.len() <= MAX_UNUSUAL_REGIONS {
        return roomy;
    }
    // With a folder for each sample, the room is for the folders' own entries.
    let folder = |claim: &Claim| {
        claim
            .path
            .iter()
            .rposition(|&byte| byte == b'/')
            .map(|slash| claim.path[..slash].to_vec())
    };
    let is_unusual = |&index: &usize| {
        let (claim, neighbours) = (
            &claims[index],
            &claims[index.saturating_sub(1)..claims.len().min(index + 2)],
        );
        surplus(claim) > plain
            || surplus(claim) > 0
                && neighbours
                    .iter()
                    .all(|other| folder(other) == folder(claim))
    };
    (0..claims.len())
        .filter(is_unusual)
        .map(|index| &claims[index])
        .collect()
}

/// The member that `claim` describes, if it is there and alone in its region.
///
/// If the region's headers have to be fetched, `together` comes in the same request.
pub(super) async fn confirm(
    fetcher: &Arc<Fetcher>,
    Hint { sidecar, source }: &Hint,
    claim: &Claim,
    together: ObjectRange,
) -> Result<Member> {
    if fetcher
        .cached(source, ObjectRange::at(claim.region.start, TAR_BLOCK))
        .is_none()
    {
        fetcher.request_whole(source, together);
    }
    let mut walker = Walker::new(fetcher, source);
    let found = next_file(&mut walker, claim.region)
        .await?
        .filter(|member| {
            member.data.len() == claim.size
                && claim.region.contains(member.data)
                && shown_path(&member.path) == claim.path
        });
    if let Some(member) = found
        && holds_no_file(
            &mut walker,
            ObjectRange::new(member.end(), padded(claim.region.end)),
        )
        .await?
    {
        return Ok(member);
    }
    Err(Error::damaged(
        sidecar,
        format!("is wrong about {}", printable(&claim.path)),
    ))
}

/// The first member in `span` that is more than a folder or padding, or else what stopped the walk.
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

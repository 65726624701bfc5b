//! Makes an index of a sidecar, and holds it to the shard.
//!
//! Each listed file is given a region of the shard: its data, and everything between that and the
//! file before. The regions tile the shard, so a member that the sidecar omits has to be in one of
//! them or after the last. Regions of an unusual size, and the tail, are read before the index is
//! used; every other region is checked when its file is read, in the same request.
//!
//! An error whose subject is the sidecar means that the sidecar is wrong.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::extract::{Extraction, components};
use super::header::{Member, MemberKind, Stop, TAR_BLOCK, padded};
use super::index::Index;
use super::scan::MOST_MEMBERS;
use super::sidecar::{self, Listed};
use super::walker::Walker;
use crate::error::{Error, Result};
use crate::fetch::{Priority, Source};
use crate::format::Shard;
use crate::format::names::shorten;
use crate::range::{GIB, KIB, MIB, ObjectRange};
use crate::store::Object;
use crate::text::{grouped, printable};

/// A hundred bytes for each of the most members that a shard may have.
const LARGEST_SIDECAR: u64 = GIB;
/// Holds the first file's headers, and the end marker with GNU tar's padding.
const END_PIECE: u64 = 12 * KIB;
/// With more than these to read, the scan is no slower.
const MOST_UNUSUAL_REGIONS: usize = 64;
/// No writer pads an archive, or a member, with more.
const LARGEST_GAP: u64 = MIB;
/// The longest name that needs no header of its own.
const USTAR_NAME: usize = 100;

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

pub(super) async fn index(shard: &Shard, sidecar: &Arc<Object>) -> Result<Index> {
    let Shard {
        fetcher, object, ..
    } = shard;
    let wrong = |cause: &str| Error::damaged(sidecar, cause);
    if sidecar.size() > LARGEST_SIDECAR {
        return Err(wrong(&format!(
            "is over the limit of {} bytes",
            grouped(LARGEST_SIDECAR)
        )));
    }
    // Asked for now, so that they cost no round trips of their own.
    let source = shard.source();
    for start in [0, object.size().saturating_sub(END_PIECE)] {
        fetcher.request(
            &source,
            ObjectRange::at(start, END_PIECE).intersection(object.whole()),
        );
    }
    let text = fetcher
        .bytes(&Source::Object(sidecar.clone()), sidecar.whole())
        .await?;
    let subject = sidecar.clone();
    let parse = move || {
        sidecar::parse(&text)
            .map(files_in_order)
            .map_err(|cause| Error::damaged(subject, cause))
    };
    let listed = fetcher
        .decode(sidecar, Priority::Foreground, 0, parse)
        .await?;
    if listed.len() > MOST_MEMBERS {
        return Err(wrong("lists more members than a shard may have"));
    }

    let mut walker = Walker::new(fetcher, &source);
    let (Some(first_listed), Some(last_listed)) = (listed.first(), listed.last()) else {
        return Err(wrong("lists no files"));
    };
    let first = next_file(
        &mut walker,
        ObjectRange::at(0, LARGEST_GAP).intersection(object.whole()),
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
    if tail > padded(object.size()) || object.size() > tail + LARGEST_GAP {
        return Err(wrong("does not end as the shard does"));
    }

    let unusual = unusual(&claims);
    if unusual.len() > MOST_UNUSUAL_REGIONS {
        return Err(wrong("leaves gaps that may hold other members"));
    }
    let nothing = ObjectRange::at(0, 0);
    let checks = [&claims[0]].into_iter().chain(unusual);
    try_join_all(checks.map(|claim| confirm(shard, sidecar, claim, nothing))).await?;
    let tail = ObjectRange::new(tail, object.size());
    fetcher.request(&source, tail);
    if !holds_no_file(&mut walker, tail).await? {
        return Err(wrong("leaves out the shard's last members"));
    }

    let build = move || {
        let mut extraction = Extraction::default();
        for Claim { path, size, region } in claims {
            extraction.add(Member {
                start: region.start,
                data: ObjectRange::new(region.end - size, region.end),
                path,
                kind: MemberKind::File,
            });
        }
        Ok(extraction.into_index(None))
    };
    let (index, left_out) = fetcher
        .decode(sidecar, Priority::Foreground, 0, build)
        .await?;
    for cause in left_out {
        fetcher.stats().warn(&Error::damaged(object, cause));
    }
    Ok(index)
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
    if roomy.len() <= MOST_UNUSUAL_REGIONS {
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
    shard: &Shard,
    sidecar: &Object,
    claim: &Claim,
    together: ObjectRange,
) -> Result<Member> {
    let source = shard.source();
    if shard
        .fetcher
        .cached(&source, ObjectRange::at(claim.region.start, TAR_BLOCK))
        .is_none()
    {
        shard.fetcher.request_whole(&source, together);
    }
    let mut walker = Walker::new(&shard.fetcher, &source);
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

/// The first member in `stretch` that is more than a folder or padding, or else what stopped the walk.
async fn walk(walker: &mut Walker, stretch: ObjectRange) -> Result<Option<Result<Member, Stop>>> {
    let mut offset = stretch.start;
    while offset < stretch.end {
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

async fn next_file(walker: &mut Walker, stretch: ObjectRange) -> Result<Option<Member>> {
    let found = walk(walker, stretch).await?.and_then(Result::ok);
    Ok(found.filter(|member| member.kind == MemberKind::File))
}

async fn holds_no_file(walker: &mut Walker, stretch: ObjectRange) -> Result<bool> {
    Ok(walk(walker, stretch).await?.is_none())
}

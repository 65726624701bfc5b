//! Finds the members of a tar that has no index.
//!
//! Headers form a chain: each gives the offset of the next, so following it costs serial round
//! trips. The shard is therefore split into segments that are scanned in parallel. Each segment's
//! task searches for the first block that looks like a header and follows the chain from there. Its
//! results are speculative, because a member may itself be a tar. The true chain is followed from
//! offset 0. It adopts a segment's members where their offsets match, and reads the headers itself
//! elsewhere.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::task::JoinHandle;

use super::fields::{Stop, TAR_BLOCK};
use super::header::{Member, MemberKind};
use super::hint::Hint;
use super::pax::Overrides;
use super::walker::{MIN_SEEK_DISTANCE, Walker};
use crate::archive::{self, ArchiveItem, Index, MAX_MEMBERS};
use crate::codec::Unpacked;
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Source};
use crate::range::{MIB, ObjectRange};
use crate::shard::wrong_file_cause;
use crate::store::Composition;
use crate::text::grouped;

/// With two requests in flight each, this many segments fill a 10 Gbit link.
const MAX_SEGMENTS: u64 = 16;
/// The limit for segments that skip from header to header. It is higher because each has only one
/// small request in flight.
const MAX_HOPPING_SEGMENTS: usize = 64;
/// Scanning a shorter segment would take little more than the round trip.
const SHORTEST_SEGMENT: u64 = 4 * MIB;
/// Several times what a segment has in flight, so that segments do not evict each other's bytes.
const CACHE_PER_SEGMENT: u64 = 32 * MIB;

pub(super) const NO_END_MARKER: &str =
    "has no end-of-archive marker, so it may have been cut between two members";

/// The result of a scan: the members up to the end of the archive, or up to the first damage.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Chain {
    pub(super) members: Vec<Member>,
    pub(super) fault: Option<String>,
    pub(super) has_end_marker: bool,
}

/// How a shard is split into segments.
pub(super) struct ScanPlan {
    spans: Vec<ObjectRange>,
    /// How far apart headers are expected to be.
    stride: u64,
}

impl ScanPlan {
    pub(super) fn even(whole: ObjectRange, segment_len: u64) -> Self {
        let spans = whole.pieces(segment_len).collect();
        Self { spans, stride: 0 }
    }

    /// Starts segments at known header offsets, so that the scan can skip all member data. `None`
    /// if the members are too small to be worth skipping.
    fn from_headers(whole: ObjectRange, headers: &[u64]) -> Option<Self> {
        let is_possible = |&&offset: &&u64| offset < whole.end && offset.is_multiple_of(TAR_BLOCK);
        let starts = headers
            .iter()
            .step_by(headers.len().div_ceil(MAX_HOPPING_SEGMENTS).max(1));
        let mut bounds: Vec<_> = starts
            .filter(is_possible)
            .copied()
            .chain([0, whole.end])
            .collect();
        bounds.sort_unstable();
        bounds.dedup();
        let spans = bounds
            .windows(2)
            .map(|pair| ObjectRange::new(pair[0], pair[1]))
            .collect();
        let stride = whole.len().checked_div(headers.len() as u64)?;
        (stride >= MIN_SEEK_DISTANCE).then_some(Self { spans, stride })
    }
}

pub(super) async fn index(
    fetcher: &Arc<Fetcher>,
    shard: &Unpacked,
    hint: Option<&Hint>,
) -> Result<Index> {
    extracted(fetcher, &shard.source, chain(fetcher, shard, hint).await?).await
}

pub(super) async fn chain(
    fetcher: &Arc<Fetcher>,
    Unpacked {
        source,
        is_truncated,
    }: &Unpacked,
    hint: Option<&Hint>,
) -> Result<Chain> {
    let headers = match hint {
        Some(hint) => hint.header_offsets(fetcher).await,
        None => Vec::new(),
    };
    let plan = ScanPlan::from_headers(source.whole(), &headers).unwrap_or_else(|| {
        let segments =
            (4 * fetcher.scheduler.working_room() / CACHE_PER_SEGMENT).clamp(1, MAX_SEGMENTS);
        let segment_len = source
            .len()
            .div_ceil(segments)
            .next_multiple_of(SHORTEST_SEGMENT);
        ScanPlan::even(source.whole(), segment_len.max(SHORTEST_SEGMENT))
    });
    let Chain {
        members,
        fault,
        has_end_marker,
    } = follow_chain(fetcher, source, plan).await?;
    if let Some(hint) = hint.filter(|_| fault.is_none())
        && let Some(&offset) = headers
            .iter()
            .find(|&&offset| !is_in_headers(&members, offset))
    {
        let cause = format!(
            "has a sample at offset {}, where the shard has none",
            grouped(offset)
        );
        fetcher.warn(&Error::damaged(&hint.sidecar, cause));
    }
    let fault = fault.or(is_truncated.then(|| Unpacked::TRUNCATED.into()));
    Ok(Chain {
        members,
        fault,
        has_end_marker,
    })
}

pub(super) async fn extracted(
    fetcher: &Fetcher,
    source: &Source,
    Chain { members, fault, .. }: Chain,
) -> Result<Index> {
    let item = |Member {
                    start,
                    data,
                    path,
                    kind,
                }| {
        let item = match kind {
            MemberKind::File => ArchiveItem::File {
                region: ObjectRange::new(start, data.end),
                data,
            },
            MemberKind::Folder => ArchiveItem::Folder,
            MemberKind::HardLink(target) => ArchiveItem::HardLink(target),
            MemberKind::Symlink(target) => ArchiveItem::Symlink(target),
            MemberKind::Sparse { size, runs } => ArchiveItem::Sparse {
                size,
                stored_at: data.start,
                runs,
            },
            MemberKind::Special => ArchiveItem::Special,
            MemberKind::Label | MemberKind::Global(_) => return None,
        };
        Some((path, item))
    };
    archive::extracted(fetcher, source, members.into_iter().filter_map(item), fault).await
}

fn is_in_headers(members: &[Member], offset: u64) -> bool {
    let next = members.partition_point(|member| member.data.start <= offset);
    members
        .get(next)
        .is_some_and(|member| member.start <= offset)
}

pub(super) async fn follow_chain(
    fetcher: &Arc<Fetcher>,
    source: &Source,
    ScanPlan { spans, stride }: ScanPlan,
) -> Result<Chain> {
    let mut walker = Walker::through(fetcher, source, ObjectRange::at(0, 0), stride);
    // Check the first header before starting the segments, so that a file that is not a tar fails
    // after one read.
    if let Err(Stop::Flaw(flaw)) = walker.member_at(0).await? {
        let cause = match wrong_file_cause(&walker.bytes_at(0, TAR_BLOCK).await?) {
            Some(cause) => cause.to_owned(),
            None => {
                format!("is not a tar archive, or is damaged at its start: {flaw}; upload it again")
            }
        };
        return Err(Error::damaged(source, cause));
    }

    let reached = Arc::new(AtomicU64::new(0));
    let start_segment = |span| {
        ScanSegment::start(
            Walker::through(fetcher, source, span, stride),
            span,
            reached.clone(),
        )
    };
    let segments: Vec<_> = spans.into_iter().map(start_segment).collect();
    let mut members = Vec::new();
    let mut offset = 0;
    let mut has_end_marker = false;
    for mut segment in segments {
        reached.store(offset, Ordering::Relaxed);
        if offset >= segment.span.end {
            continue;
        }
        let mut guesses = (&mut segment.task)
            .await
            .map_err(|error| Error::damaged(source, error))??;
        let globals = std::mem::take(&mut walker.globals);
        walker = Walker::through(fetcher, source, segment.span, stride);
        walker.globals = globals;
        while offset < segment.span.end {
            while guesses.pop_front_if(|guess| guess.start < offset).is_some() {}
            // Segments are parsed without global PAX records, so guesses hold only if none apply.
            let is_right = |guess: &mut Member| {
                guess.start == offset && walker.globals == Overrides::default()
            };
            let found = match guesses.pop_front_if(is_right) {
                Some(member) => Ok(member),
                None => walker.member_at(offset).await?,
            };
            has_end_marker = found.is_err();
            match found {
                Ok(member) => {
                    offset = member.end();
                    match member.kind {
                        MemberKind::Global(globals) => walker.globals = *globals,
                        _ => members.push(member),
                    }
                }
                Err(Stop::Flaw(flaw)) => {
                    let fault = format!(
                        "is damaged at offset {}: {flaw}; upload it again",
                        grouped(offset)
                    );
                    let fault = Some(fault);
                    return Ok(Chain {
                        members,
                        fault,
                        has_end_marker,
                    });
                }
                // Another archive may follow, as after `cat a.tar b.tar`.
                Err(_) => offset += TAR_BLOCK,
            }
            if members.len() > MAX_MEMBERS {
                let cause = format!(
                    "is over the limit of {} members; split it",
                    grouped(MAX_MEMBERS as u64)
                );
                return Err(Error::damaged(source, cause));
            }
        }
    }
    if !has_end_marker && (source.len() == 0 || !source.len().is_multiple_of(TAR_BLOCK)) {
        let fault = Some(format!(
            "is cut short at {} bytes; upload it again",
            grouped(source.len())
        ));
        return Ok(Chain {
            members,
            fault,
            has_end_marker,
        });
    }
    // Parts are cut at round sizes, so the last one that is there may well end with a member.
    let is_split = matches!(
        source.object().composition.as_deref(),
        Some(Composition::Parts(_))
    );
    if !has_end_marker && !is_split {
        fetcher.warn(&Error::damaged(source, NO_END_MARKER));
    }
    let lacks_part = "has no end-of-archive marker, so a part is missing; upload it";
    Ok(Chain {
        members,
        fault: (!has_end_marker && is_split).then(|| lacks_part.to_owned()),
        has_end_marker,
    })
}

struct ScanSegment {
    span: ObjectRange,
    task: JoinHandle<Result<VecDeque<Member>>>,
}

impl ScanSegment {
    /// Spawns the scan of `span`. `reached` is how far the true chain has been followed, so the
    /// task skips everything before it.
    fn start(mut walker: Walker, span: ObjectRange, reached: Arc<AtomicU64>) -> Self {
        let task = tokio::spawn(async move {
            let mut guesses = VecDeque::new();
            let mut offset = span.start;
            let mut is_on_a_chain = walker.is_hopping();
            loop {
                offset = offset.max(reached.load(Ordering::Relaxed));
                if offset >= span.end || guesses.len() > MAX_MEMBERS {
                    return Ok(guesses);
                }
                if !is_on_a_chain {
                    let sought = walker.seek_header(offset).await?;
                    is_on_a_chain = sought.is_ok();
                    offset = sought.unwrap_or_else(|end| end);
                } else if let Ok(member) = walker.member_at(offset).await? {
                    offset = member.end();
                    guesses.push_back(member);
                } else {
                    is_on_a_chain = false;
                    offset += TAR_BLOCK;
                }
            }
        });
        Self { span, task }
    }
}

impl Drop for ScanSegment {
    fn drop(&mut self) {
        self.task.abort();
    }
}

//! Shared code for archives: the directory tree of their members, and the members as samples.

mod check;
mod extract;
mod index;
mod path;
mod samples;

use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use self::check::{check_member, check_samples};
pub(crate) use self::extract::{ArchiveItem, LONGEST_TARGET};
use self::extract::{FOLDERS_PER_MEMBER, SPARE_FOLDERS, TreeBuilder};
pub(crate) use self::index::{Index, IndexNode, NodeNumber};
pub(crate) use self::path::components;
pub(crate) use self::samples::Members;
pub(crate) use self::samples::sample_file_names;
use crate::error::{Error, Result};
use crate::fetch::{Content, Fetcher, Source, WHOLE_READ_LIMIT};
use crate::id::ContentId;
use crate::range::{KIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::{BlockGroup, Findings, Shard};
use crate::text::grouped;

/// Bounds the memory that building an index takes, at about 250 bytes a member.
pub(crate) const MAX_MEMBERS: usize = 10_000_000;
/// The rest of a sample is fetched with a member if the rest is at most this size, which takes
/// under a millisecond to transfer.
const SMALL_NEIGHBOURS: u64 = 64 * KIB;

/// An archive shard, as the members that its samples are made of.
#[async_trait]
pub(crate) trait Archive: Send + Sync + 'static {
    /// Whether the format is written for WebDataset's rule, so that a key always ends at the first dot.
    const IS_WEBDATASET: bool;

    fn shard(&self) -> &Shard;

    /// The index of all the members, by which the samples are numbered, and its id.
    ///
    /// An index from a sidecar has exact names and sizes, and regions that contain each member. The
    /// offset of a member's data is exact only in [`Self::member`].
    async fn sample_index(&self) -> Result<(Arc<Index>, ContentId)>;

    /// The bytes of a file in that index. Makes no request if the file's region is cached.
    async fn member(&self, number: NodeNumber) -> Result<Content>;

    /// Checks a file's name against its own header, if the name came from a sidecar.
    async fn confirm_name(&self, _number: NodeNumber) -> Result<()> {
        Ok(())
    }

    /// How many of the shard's `count` samples are decompressed to read one.
    async fn samples_per_decode(&self, count: u64) -> Result<u64>;

    /// The blocks of a shard with `samples` samples, whose files have `file_bytes` in all.
    async fn blocks(&self, samples: u64, file_bytes: u64) -> Result<Vec<BlockGroup>>;

    /// The bytes of many neighbouring files. What has to be read to locate them is fetched in a few
    /// requests, and nothing is read ahead. The inner errors concern single files.
    async fn members(&self, index: &Index, numbers: &[NodeNumber]) -> Result<Vec<Result<Content>>>;

    async fn check(&self, findings: &mut Findings) -> Result<()>;
}

/// Builds the index of `members`, given as paths and items. Warns about members that are left out.
pub(crate) async fn extracted(
    fetcher: &Fetcher,
    source: &Source,
    members: impl Iterator<Item = (Vec<u8>, ArchiveItem)> + Send + 'static,
    fault: Option<String>,
) -> Result<Index> {
    let subject = source.clone();
    let extract = move || {
        let mut extraction = TreeBuilder::default();
        for (count, (path, item)) in (1..).zip(members) {
            extraction.add(&path, item);
            if extraction.has_too_many_folders(count) {
                let cause = format!(
                    "its paths make folders over the limit of {} plus {FOLDERS_PER_MEMBER} for each member",
                    grouped(SPARE_FOLDERS as u64)
                );
                return Err(Error::damaged(subject, cause));
            }
        }
        Ok(extraction.into_index(fault))
    };
    let (index, warnings) = fetcher
        .scheduler
        .decode(source, Priority::Foreground, 0, extract)
        .await?;
    for cause in warnings {
        fetcher.warn(&Error::damaged(source, cause));
    }
    Ok(index)
}

/// The range to fetch on the first read of a member stored at `member`, within the range `sample`.
pub(crate) fn fetched_with(member: ObjectRange, sample: ObjectRange) -> ObjectRange {
    match member.len() {
        len if len > WHOLE_READ_LIMIT => ObjectRange::at(member.start, 4 * SMALL_NEIGHBOURS),
        len if sample.len() - len <= SMALL_NEIGHBOURS => sample,
        _ => member,
    }
}

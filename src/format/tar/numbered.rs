//! A tar's members for `datasets/`: from the sidecar that numbers its samples, or else from a scan.
//!
//! Unlike in `samples/`, a mismatch does not fall back to a scan, which could renumber the samples.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::hint::{self, Checks, Hint};
use super::walker::MIN_SEEK_DISTANCE;
use super::{SCAN_INDEX, Tar, check};
use crate::archive::{Archive, Index, IndexNode, NodeNumber, fetched_with};
use crate::codec::{Compression, samples_per_frame, unpacked_for_seeking};
use crate::error::{Error, Result};
use crate::fetch::Content;
use crate::id::ContentId;
use crate::range::{KIB, ObjectRange};
use crate::shard::{BlockGroup, Findings, Shard, SidecarFormat, StaticTree, coalesced};
use crate::store::Object;

pub(super) const SIDECAR_FORMAT: SidecarFormat = SidecarFormat {
    find: |shard| async move { hint::find_sidecar(&shard).await }.boxed(),
    check_coverage: |shard, sidecar| {
        async move { ListedMembers::open(&shard, sidecar).await.map(drop) }.boxed()
    },
};

/// The most bytes to fetch along with a member's headers when it is opened. Opening may be only for
/// its size, and a larger member takes longer to transfer than a second request does.
const FETCHED_ON_OPEN: u64 = MIN_SEEK_DISTANCE;
/// The same when only the member's name is needed, and its data may never be read.
const FETCHED_FOR_NAME: u64 = 128 * KIB;

/// The members that a sidecar with no gap lists.
struct ListedMembers<'a> {
    shard: &'a Shard,
    hint: Hint,
    index: Arc<Index>,
    id: ContentId,
}

impl<'a> ListedMembers<'a> {
    async fn open(shard: &'a Shard, sidecar: Arc<Object>) -> Result<Self> {
        let Some(hint) = Hint::open(shard, sidecar.clone()).await? else {
            return Err(Error::not_found(sidecar, "is of a compressed stream"));
        };
        let id = SCAN_INDEX.id(shard).with(sidecar.id).child("no gap 1");
        let build = || hint::index(&shard.fetcher, &hint, Checks::ForNumbering);
        let index = shard.fetcher.memoize_on_disk(id, build).await?;
        Ok(Self {
            shard,
            hint,
            index,
            id,
        })
    }

    /// A member's data, once its headers have confirmed the sidecar. Unless they are cached, their
    /// request includes what a read of the member would fetch, if that is at most `limit` bytes.
    async fn confirmed(&self, number: NodeNumber, limit: u64) -> Result<Content> {
        let IndexNode::File { region, data } = self.index.node(number) else {
            unreachable!("a sidecar lists only files");
        };
        let sample = self.index.sample_around(number);
        let together = fetched_with(region, sample);
        let with_headers = match together.len() <= limit {
            true => together,
            false => ObjectRange::new(region.start, data.start),
        };
        let expected = hint::ExpectedFile {
            path: self.index.path(number),
            size: data.len(),
            region,
        };
        let member = hint::confirm(&self.shard.fetcher, &self.hint, &expected, with_headers)
            .await
            .map_err(|error| self.shard.note_contradiction(&self.hint.sidecar, error))?;
        let source = self.hint.source.clone();
        Ok(Content::member(source, member.data, sample, together))
    }
}

impl Tar {
    async fn listed(&self) -> Result<Option<ListedMembers<'_>>> {
        match self.shard.numbering_sidecar() {
            Some(sidecar) => ListedMembers::open(&self.shard, sidecar).await.map(Some),
            None => Ok(None),
        }
    }
}

#[async_trait]
impl Archive for Tar {
    const IS_WEBDATASET: bool = true;

    fn shard(&self) -> &Shard {
        &self.shard
    }

    async fn sample_index(&self) -> Result<(Arc<Index>, ContentId)> {
        Ok(match self.listed().await? {
            Some(listed) => (listed.index, listed.id),
            None => (self.scanned_whole().await?, self.scan_id()),
        })
    }

    async fn member(&self, number: NodeNumber) -> Result<Content> {
        match self.listed().await? {
            Some(listed) => listed.confirmed(number, FETCHED_ON_OPEN).await,
            None => self.content(number.into()).await,
        }
    }

    async fn confirm_name(&self, number: NodeNumber) -> Result<()> {
        match self.listed().await? {
            Some(listed) => listed.confirmed(number, FETCHED_FOR_NAME).await.map(drop),
            None => Ok(()),
        }
    }

    async fn samples_per_decode(&self, count: u64) -> Result<u64> {
        let source = match self.listed().await? {
            Some(listed) => listed.hint.source,
            None => unpacked_for_seeking(&self.shard).await?.source,
        };
        Ok(samples_per_frame(&source, count))
    }

    async fn blocks(&self, samples: u64, file_bytes: u64) -> Result<Vec<BlockGroup>> {
        let compression = Compression::of(&self.shard, |_| false).await?;
        compression
            .blocks(&self.shard, samples, async { Ok(file_bytes) })
            .await
    }

    async fn members(&self, index: &Index, numbers: &[NodeNumber]) -> Result<Vec<Result<Content>>> {
        // Only a sidecar's entries need the members' headers.
        if let Some(ListedMembers { hint, .. }) = self.listed().await? {
            let regions = numbers
                .iter()
                .filter_map(|&number| match index.node(number) {
                    IndexNode::File { region, .. } => Some((&hint.source, region)),
                    _ => None,
                });
            self.shard
                .fetcher
                .fetch_planned(&coalesced(regions))
                .await?;
        }
        let mut contents = Vec::new();
        for &number in numbers {
            contents.push(self.member(number).await);
            tokio::task::coop::consume_budget().await;
        }
        Ok(contents)
    }

    async fn check(&self, findings: &mut Findings) -> Result<()> {
        check::shard(self, findings).await
    }
}

//! Identifies an index that is built by scanning a whole shard. The index is kept in the cache, and
//! `shardfs index` can store it.

use bytes::Bytes;
use futures_util::FutureExt;

use super::numbering::SidecarFormat;
use super::{IndexJob, Pending, Shard};
use crate::error::Result;
use crate::id::ContentId;

pub(crate) struct ScanIndex {
    /// The topic of the stored index.
    pub(crate) topic: &'static str,
    /// The label from which the id of the cache record is derived.
    pub(crate) label: &'static str,
    /// Set if another tool's index file can spare the scan.
    pub(crate) sidecar: Option<SidecarFormat>,
}

impl ScanIndex {
    pub(crate) fn id(&self, shard: &Shard) -> ContentId {
        shard.object.id.child(self.label)
    }

    /// An upper bound on the bytes that a scan would fetch: 0 if the index is cached or stored.
    pub(crate) async fn bytes_to_scan(&self, shard: &Shard) -> Result<u64> {
        let is_known = shard.fetcher.has_record(self.id(shard))
            || shard
                .sidecars
                .stored_index(&shard.object, self.topic)
                .await?
                .is_some();
        Ok(if is_known { 0 } else { shard.object.size() })
    }

    /// The job that stores `body` as this index.
    pub(crate) fn job(
        &self,
        body: impl Future<Output = Result<Bytes>> + Send + 'static,
    ) -> Pending<Result<Option<IndexJob>>> {
        let topic = self.topic.to_owned();
        let body = body.boxed();
        async { Ok(Some(IndexJob { topic, body })) }.boxed()
    }
}

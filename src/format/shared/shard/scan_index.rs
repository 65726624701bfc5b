//! Names what only going through a shard tells, which is kept in the cache and by `shardfs index`.

use bytes::Bytes;
use futures_util::FutureExt;

use crate::error::Result;
use crate::format::{IndexJob, Pending, Shard};
use crate::id::ContentId;

pub(crate) struct ScanIndex {
    /// Of the stored index.
    pub(in crate::format) topic: &'static str,
    /// Of the record in the cache.
    pub(in crate::format) label: &'static str,
}

impl ScanIndex {
    pub(in crate::format) fn id(&self, shard: &Shard) -> ContentId {
        shard.object.id.child(self.label)
    }

    /// The most that finding it out would fetch beyond an index.
    pub(crate) async fn bytes_to_scan(&self, shard: &Shard) -> Result<u64> {
        let is_known = shard.fetcher.has_record(self.id(shard))
            || shard
                .sidecars
                .stored_index(&shard.object, self.topic)
                .await?
                .is_some();
        Ok(if is_known { 0 } else { shard.object.size() })
    }

    /// The plan to store `body`.
    pub(in crate::format) fn job(
        &self,
        body: impl Future<Output = Result<Bytes>> + Send + 'static,
    ) -> Pending<Result<Option<IndexJob>>> {
        let (topic, body) = (self.topic.to_owned(), body.boxed());
        async { Ok(Some(IndexJob { topic, body })) }.boxed()
    }
}

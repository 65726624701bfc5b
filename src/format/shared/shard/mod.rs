//! One shard as every format sees it: the object, its sidecars and indexes, and its samples.

pub(in crate::format) mod samples;
pub(in crate::format) mod scan_index;

use std::fmt::Display;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Source};
use crate::range::{KIB, ObjectRange};
use crate::store::Object;

/// An object, and the means to read it.
#[derive(Clone)]
pub(crate) struct Shard {
    pub(crate) object: Arc<Object>,
    pub(crate) fetcher: Arc<Fetcher>,
    pub(crate) sidecars: Arc<dyn Sidecars>,
}

/// Finds the sidecars and the stored index that belong to a shard.
#[async_trait]
pub(crate) trait Sidecars: Send + Sync {
    async fn find(&self, key: &str) -> Result<Option<Arc<Object>>>;
    async fn stored_index(
        &self,
        shard: &Object,
        topic: &str,
    ) -> Result<Option<Arc<dyn StoredIndex>>>;
}

pub(crate) const INDEX_REMEDY: &str = "delete it and run `shardfs index` again";

/// An index that `shardfs index` has stored.
#[async_trait]
pub(crate) trait StoredIndex: Send + Sync {
    /// The object that holds it.
    fn object(&self) -> &Object;

    /// Its body, once its checksum has been verified.
    async fn body(&self) -> Result<Bytes>;

    /// Part of its body, which the caller has to verify.
    async fn read(&self, range: ObjectRange) -> Result<Bytes>;
}

impl dyn StoredIndex {
    /// What `parse` makes of its body.
    pub(crate) async fn parse<T>(&self, parse: impl FnOnce(Bytes) -> Option<T>) -> Result<T> {
        parse(self.body().await?).ok_or_else(|| self.unusable("is malformed"))
    }

    pub(crate) fn unusable(&self, why: &str) -> Error {
        Error::damaged(self.object(), format!("{why}; {INDEX_REMEDY}"))
    }
}

impl Shard {
    pub(in crate::format) fn source(&self) -> Source {
        Source::Object(self.object.clone())
    }

    /// Up to `len` of its first bytes.
    pub(in crate::format) async fn head(&self, len: u64) -> Result<Bytes> {
        let range = ObjectRange::at(0, len).intersection(self.object.whole());
        self.fetcher.bytes(&self.source(), range).await
    }

    pub(in crate::format) fn damaged(&self, cause: impl Display) -> Error {
        Error::damaged(&self.object, cause)
    }

    /// The error for a shard that is not `what` at all.
    pub(in crate::format) async fn is_not(&self, what: &str) -> Error {
        match self.head(KIB).await {
            Ok(head) => self
                .damaged(wrong_file_cause(&head).map_or(format!("is not {what}"), str::to_owned)),
            Err(error) => error,
        }
    }

    /// What `parse` makes of its stored index on `topic`. A bad one gives a warning.
    pub(crate) async fn stored<T>(
        &self,
        topic: &str,
        parse: impl FnOnce(Bytes) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(index) = self.sidecars.stored_index(&self.object, topic).await? else {
            return Ok(None);
        };
        let loaded = index.parse(parse).await;
        Ok(loaded
            .inspect_err(|error| self.fetcher.stats().warn(error))
            .ok())
    }
}

/// Says what a file is when it is plainly not what its name claims.
pub(in crate::format) fn wrong_file_cause(head: &[u8]) -> Option<&'static str> {
    let text = head.trim_ascii_start();
    let starts_with = |tag: &str| {
        text.get(..tag.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes()))
    };
    if starts_with("version https://git-lfs") {
        Some("is a Git LFS pointer, not the data; run `git lfs pull` and upload it again")
    } else if starts_with("<!doctype html") || starts_with("<html") {
        Some("is a web page, not the data; download it again")
    } else {
        None
    }
}

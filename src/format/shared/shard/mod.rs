//! One shard as every format sees it: the object, its sidecars and indexes, and its samples.

pub(in crate::format) mod blocks;
pub(in crate::format) mod numbering;
pub(in crate::format) mod run_files;
pub(in crate::format) mod samples;
pub(in crate::format) mod scan_index;

use std::fmt::Display;
use std::sync::Arc;

use arrow_schema::Fields;
use async_trait::async_trait;
use bytes::Bytes;

use self::numbering::Numbering;
use super::files::key_rule::KeyRule;
use super::snapshot::SnapshotFile;
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Source};
use crate::id::ContentId;
use crate::range::{KIB, ObjectRange};
use crate::store::Object;

/// A shard's object, with the handles needed to read it and its sidecars.
#[derive(Clone)]
pub(crate) struct Shard {
    pub(crate) object: Arc<Object>,
    pub(crate) fetcher: Arc<Fetcher>,
    pub(crate) sidecars: Arc<dyn Sidecars>,
    /// Set for a table that is to be shown with other columns than its own.
    pub(crate) series_fields: Option<SeriesFields>,
    /// Set for a file that is to be shown as a table's snapshot has it.
    pub(crate) snapshot_file: Option<SnapshotFile>,
    /// Unset for a shard whose own names decide.
    pub(crate) key_rule: Option<KeyRule>,
}

/// The columns of a series whose shards differ in theirs.
#[derive(Clone)]
pub(crate) struct SeriesFields {
    pub(in crate::format) id: ContentId,
    pub(in crate::format) fields: Fields,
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
    fn numbering(&self) -> &Numbering;
}

pub(crate) const INDEX_REMEDY: &str = "delete it and run `shardfs index` again";

/// An index that `shardfs index` has stored.
#[async_trait]
pub(crate) trait StoredIndex: Send + Sync {
    /// The object in which the index is stored.
    fn object(&self) -> &Object;

    /// Reads the whole body and verifies its checksum.
    async fn body(&self) -> Result<Bytes>;

    /// Reads part of the body. The caller must verify these bytes.
    async fn read(&self, range: ObjectRange) -> Result<Bytes>;
}

impl dyn StoredIndex {
    /// Reads and parses the body. Fails if `parse` returns `None`.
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

    /// Reads the shard's first `len` bytes, or fewer if the shard is shorter.
    pub(in crate::format) async fn head(&self, len: u64) -> Result<Bytes> {
        let range = ObjectRange::at(0, len).intersection(self.object.whole());
        self.fetcher.bytes(&self.source(), range).await
    }

    pub(in crate::format) fn damaged(&self, cause: impl Display) -> Error {
        Error::damaged(&self.object, cause)
    }

    /// The error for a shard that is not in the expected format, which `what` names.
    pub(in crate::format) async fn wrong_format_error(&self, what: &str) -> Error {
        match self.head(KIB).await {
            Ok(head) => self
                .damaged(wrong_file_cause(&head).map_or(format!("is not {what}"), str::to_owned)),
            Err(error) => error,
        }
    }

    /// Loads and parses the shard's stored index for `topic`. An index that cannot be read or
    /// parsed gives a warning and `None`.
    pub(crate) async fn load_stored_index<T>(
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

/// Recognises a Git LFS pointer or a web page that was uploaded in place of the data.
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

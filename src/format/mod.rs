//! Turns footers and headers into names and extents. Knows nothing of FUSE or HTTP.
//!
//! Each format is a folder here and a line in [`FORMATS`]. `archive`, `records`, `table`, `tokens` and
//! `unpack` are no formats, but what those of one kind share.

mod archive;
mod array_record;
mod arrow;
mod findings;
mod interior;
mod json_text;
mod jsonl;
mod magic;
mod mds;
mod member_check;
pub(crate) mod names;
pub(crate) mod npy;
mod parquet;
mod partitions;
mod raw;
mod records;
mod samples;
mod scanned;
mod shelf;
mod table;
mod tar;
mod tfrecord;
mod tokens;
mod unpack;
mod varint;
mod zip;

use std::fmt::Display;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;

pub(crate) use self::findings::{Check, Finding, Findings, Place, Tally};
pub(crate) use self::interior::{
    Entry, Interior, Kind, Listing, ORDINAL_BITS, Ordinal, ROOT, Stat,
};
pub(crate) use self::raw::check_array;
pub(crate) use self::samples::{Dataset, FileNumber, Keys, Samples};
use self::scanned::Scanned;
pub(crate) use self::shelf::{OWN_FOLDER, REMEDY as INDEX_REMEDY, Shelf};
pub(crate) use self::tokens::{Stretch, TokenOptions, TokenShard, megatron_index, offsets_npy};
use crate::error::{Error, Result};
use crate::fetch::{Content, Fetcher, Source};
use crate::range::{KIB, ObjectRange};
use crate::store::Object;

pub(crate) static FORMATS: &[&Format] = &[
    &tar::FORMAT,
    &zip::ZIP,
    &zip::NPZ,
    &parquet::FORMAT,
    &arrow::FORMAT,
    &mds::FORMAT,
    &tfrecord::FORMAT,
    &array_record::FORMAT,
    &jsonl::FORMAT,
    &raw::BIN,
    &raw::NPY,
    &raw::DS,
];

/// How a format's shards are named, and what each tree can show of one.
pub(crate) struct Format {
    /// What `--format` calls it, and the extension of its series.
    pub(crate) name: &'static str,
    /// In lower case, and each before any that it ends with.
    pub(crate) suffixes: &'static [&'static str],
    /// The object byte for byte, for a format whose layout should guide read-ahead.
    pub(crate) whole: Option<fn(Shard) -> Pending<Content>>,
    pub(crate) samples: Option<LookInside>,
    pub(crate) columns: Option<LookInside>,
    pub(crate) tokens: Option<Tokens>,
    pub(crate) dataset: Option<Dataset>,
    pub(crate) indexes: &'static [PlanIndex],
    pub(crate) manifest: Option<Manifest>,
}

/// A file that says which shards are a series, and in what order.
pub(crate) struct Manifest {
    pub(crate) name: &'static str,
    /// Lists nothing for another kind of file of that name.
    pub(crate) read: fn(Shard) -> Pending<Result<Vec<Forms>>>,
}

/// The paths, below the manifest's folder, that one shard may have, each with its size. The best is first.
pub(crate) type Forms = Vec<(String, u64)>;

/// Reads nothing: the interior does, when it is first asked something.
pub(crate) type LookInside = fn(Shard) -> Box<dyn Interior>;

/// What `shardfs index` stores for a shard, if anything. Reads no more than a footer.
pub(crate) type PlanIndex = fn(Shard, Arc<TokenOptions>) -> Pending<Result<Option<IndexJob>>>;

pub(crate) struct IndexJob {
    /// Tells the index from others of the same shard.
    pub(crate) topic: String,
    pub(crate) body: Pending<Result<Bytes>>,
}

/// `None` for a shard that holds no tokens.
type OpenTokens = fn(Shard, Arc<TokenOptions>) -> Pending<Result<Option<TokenShard>>>;

type Pending<T> = BoxFuture<'static, T>;

pub(crate) struct Tokens {
    /// Whether shards of this format hold tokens only sometimes, so that one must be opened to tell.
    pub(crate) needs_probe: bool,
    pub(crate) open: OpenTokens,
}

/// An object, and the means to read it.
#[derive(Clone)]
pub(crate) struct Shard {
    pub(crate) object: Arc<Object>,
    pub(crate) fetcher: Arc<Fetcher>,
    pub(crate) store: Arc<dyn Objects>,
}

/// Finds the sidecars and the stored index that belong to a shard.
#[async_trait]
pub(crate) trait Objects: Send + Sync {
    async fn find(&self, key: &str) -> Result<Option<Arc<Object>>>;
    async fn stored_index(
        &self,
        shard: &Object,
        topic: &str,
    ) -> Result<Option<(Arc<Shelf>, Object)>>;
}

impl Shard {
    fn source(&self) -> Source {
        Source::Object(self.object.clone())
    }

    /// Up to `len` of its first bytes.
    async fn head(&self, len: u64) -> Result<Bytes> {
        let range = ObjectRange::at(0, len).intersection(self.object.whole());
        self.fetcher.bytes(&self.source(), range).await
    }

    fn damaged(&self, cause: impl Display) -> Error {
        Error::damaged(&self.object, cause)
    }

    /// The error for a shard that is not `what` at all.
    async fn is_not(&self, what: &str) -> Error {
        match self.head(KIB).await {
            Ok(head) => {
                self.damaged(impostor(&head).map_or(format!("is not {what}"), str::to_owned))
            }
            Err(error) => error,
        }
    }

    /// What `parse` makes of its stored index on `topic`. A bad one gives a warning.
    pub(crate) async fn stored<T>(
        &self,
        topic: &str,
        parse: impl FnOnce(Bytes) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some((shelf, index)) = self.store.stored_index(&self.object, topic).await? else {
            return Ok(None);
        };
        let loaded = shelf.load(&index, &self.object, topic, parse).await;
        Ok(loaded
            .inspect_err(|error| self.fetcher.stats().warn(error))
            .ok())
    }
}

impl Format {
    /// With a place in no tree but `files/`, for a format to fill in.
    const fn new(name: &'static str, suffixes: &'static [&'static str]) -> Self {
        Self {
            name,
            suffixes,
            whole: None,
            samples: None,
            columns: None,
            tokens: None,
            dataset: None,
            indexes: &[],
            manifest: None,
        }
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        FORMATS
            .iter()
            .copied()
            .find(|format| format.name.eq_ignore_ascii_case(name))
    }

    /// The format that an object's name suggests.
    pub(crate) fn of(file_name: &str) -> Option<&'static Self> {
        FORMATS
            .iter()
            .copied()
            .find(|format| format.stem(file_name).is_some())
    }

    /// `file_name` up to this format's suffix, which may have `-N-of-M` after it.
    pub(crate) fn stem<'a>(&self, file_name: &'a str) -> Option<&'a str> {
        let name = without_shard_number(file_name);
        (self.suffixes.iter()).find_map(|suffix| names::strip_suffix_in_any_case(name, suffix))
    }
}

/// `name` less a trailing `-N-of-M`.
pub(crate) fn without_shard_number(name: &str) -> &str {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    match name.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [count, "of", number, rest] if is_number(count) && is_number(number) => rest,
        _ => name,
    }
}

/// Says what a file is when it is plainly not what its name claims.
fn impostor(head: &[u8]) -> Option<&'static str> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_are_told_by_suffix_in_any_case_before_any_shard_number() {
        let told = |name| Format::of(name).map(|format| format.name);
        assert_eq!(told("a.TAR"), Some("tar"));
        assert_eq!(told("a.snappy.Parquet"), Some("parquet"));
        assert_eq!(told("a.parquet-00001-of-00002"), Some("parquet"));
        assert_eq!(told("猫.bin"), Some("bin"));
        assert_eq!(told("a.tar.idx"), None);
        assert_eq!(told("guitar"), None);
    }
}

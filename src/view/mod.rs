//! A dataset as a list of samples, and the features built on any such list.
//!
//! `series` implements [`SampleList`] for a series of shards. The global shuffle (`permutation`),
//! the block shuffle (`epoch`), lookup by key (`keys`) and `prefetch` depend on nothing but that
//! trait. `tokens` concatenates the shards of a token series.

mod blocks;
mod counting;
mod epoch;
mod keys;
mod permutation;
mod prefetch;
mod series;
mod tokens;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;

use self::blocks::Blocks;
pub(crate) use self::epoch::{
    EpochOrder, Resharded, SequenceOrder, Sequences, ShardKind, Streamed,
};
pub(crate) use self::keys::{KeyEntry, KeyIndex, MAX_KEYS_LISTED, Sorter};
pub(crate) use self::permutation::sample_at;
pub(crate) use self::prefetch::{Access, SamplePrefetcher, prefetch_after};
pub(crate) use self::series::{BLOCKS_TOPIC, COUNTS_TOPIC, SeriesSamples};
pub(crate) use self::tokens::{TokenSeries, may_hold_tokens};
use crate::error::{Error, Result};
use crate::fetch::Content;
use crate::format::{FileNumber, Keys, Listing, RunFiles, Shard};

/// Where the keys of a list's samples come from.
#[derive(Clone, Copy)]
pub(crate) enum KeySource<'a> {
    /// The names of an archive's members.
    Members,
    Column(&'a str),
}

/// Samples in blocks, which is all that an epoch needs. The methods are as in
/// [`crate::format::Samples`], for the whole list.
#[async_trait]
pub(crate) trait BlockList: Send + Sync {
    /// A synthetic shard that identifies the list in messages, the cache and stored indexes.
    fn as_shard(&self) -> &Shard;

    async fn blocks(&self) -> Result<Arc<Blocks>>;

    async fn file_groups(&self) -> Result<Vec<Vec<u8>>>;

    async fn load(&self, samples: Range<u64>, groups: &[&[u8]]) -> Result<Vec<RunFiles>>;

    async fn sizes(&self, samples: Range<u64>) -> Result<Option<RunFiles>>;
}

/// Samples numbered from 0, each a few files. Every `index` is below the count.
#[async_trait]
pub(crate) trait SampleList: BlockList {
    fn has_row_json(&self) -> bool;

    async fn count(&self) -> Result<u64>;

    async fn lookup(&self, index: u64, name: &[u8]) -> Result<Option<FileNumber>>;

    async fn list(&self, index: u64) -> Result<Listing<FileNumber>>;

    /// The file's name, and its bytes.
    async fn open(&self, index: u64, file: FileNumber) -> Result<(Vec<u8>, Content)>;

    /// `None` if the samples have no keys.
    async fn key_source(&self) -> Result<Option<KeySource<'_>>>;

    /// All keys in order, in runs that each come with the index of their first sample.
    async fn keys(&self) -> Result<BoxStream<'_, Result<(u64, Keys)>>>;

    /// The name of the shard that holds a sample, for messages.
    async fn shard_name(&self, index: u64) -> Result<&str>;

    /// Roughly how many samples must be decoded to read a single sample.
    async fn samples_per_decode(&self) -> Result<u64>;

    /// The content of `info.json`.
    async fn info(&self) -> Result<serde_json::Value>;
}

/// The error for a `list` that is too large to use without a stored index.
fn needs_index(list: &Shard, why: &str) -> Error {
    let source = list.fetcher.store().url("");
    Error::refused(
        &list.object,
        format!("{why}; run `shardfs index {source}` once, and mount again"),
    )
}

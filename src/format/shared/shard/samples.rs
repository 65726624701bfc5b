//! A shard as a numbered list of samples, which is what `datasets/` and `verify` work on.

use async_trait::async_trait;

use crate::error::Result;
use crate::fetch::Content;
use crate::format::{Findings, Listing, ScanIndex, Shard};

/// Tells apart the files of one sample, and is small.
pub(crate) type FileNumber = u64;

pub(crate) struct Dataset {
    /// Whether samples have keys of their own, as against a table's rows.
    pub(crate) is_archive: bool,
    /// For a format that has no footer to count them by.
    pub(crate) scanned: Option<&'static ScanIndex>,
    /// Reads nothing.
    pub(crate) open: fn(Shard) -> Box<dyn Samples>,
}

#[async_trait]
pub(crate) trait Samples: Send + Sync {
    async fn count(&self) -> Result<u64>;

    /// What the shards of a series must agree in.
    async fn schema(&self) -> Result<String>;

    /// How many samples are decoded to read one.
    async fn samples_per_decode(&self) -> Result<u64>;

    /// An archive ignores `column`, and a table needs it.
    async fn keys(&self, column: Option<&str>) -> Result<Keys>;

    async fn lookup(&self, sample: u64, name: &[u8]) -> Result<Option<FileNumber>>;

    async fn list(&self, sample: u64) -> Result<Listing<FileNumber>>;

    /// The file's name, and its bytes.
    async fn open(&self, sample: u64, file: FileNumber) -> Result<(Vec<u8>, Content)>;

    /// Reads all of the shard, trusting no index. Fails where it cannot go on.
    async fn check(&self, findings: &mut Findings) -> Result<()>;
}

/// Each sample's key in turn. One that has none has an empty one.
#[derive(Default)]
pub(crate) struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    pub(in crate::format) fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    fn all(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let starts = std::iter::once(&0).chain(&self.ends);
        (0..).zip(
            starts
                .zip(&self.ends)
                .map(|(&start, &end)| &self.bytes[start..end]),
        )
    }

    /// Those that are not empty, each with its sample's number.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.all().filter(|(_, key)| !key.is_empty())
    }

    /// The samples that have none.
    pub(crate) fn missing(&self) -> impl Iterator<Item = u64> {
        self.all()
            .filter_map(|(sample, key)| key.is_empty().then_some(sample))
    }
}

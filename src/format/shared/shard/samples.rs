//! A shard as a numbered list of samples, which is what `datasets/` and `verify` work on.

use async_trait::async_trait;

use crate::error::Result;
use crate::fetch::Content;
use crate::format::{Findings, Listing, ScanIndex, Shard};

/// A small number that identifies a file within one sample.
pub(crate) type FileNumber = u64;

pub(crate) struct Dataset {
    /// Whether samples have their own keys, as an archive's do. A table's rows do not.
    pub(crate) is_archive: bool,
    /// Set for a format with no footer, whose samples must be counted by a scan.
    pub(crate) scanned: Option<&'static ScanIndex>,
    /// Opens a shard without I/O.
    pub(crate) open: fn(Shard) -> Box<dyn Samples>,
}

#[async_trait]
pub(crate) trait Samples: Send + Sync {
    async fn count(&self) -> Result<u64>;

    /// A description of the schema, which must be equal for all shards of a series.
    async fn schema(&self) -> Result<String>;

    /// How many samples are decoded to read one.
    async fn samples_per_decode(&self) -> Result<u64>;

    /// Every sample's key. A table takes its keys from `column`; an archive ignores `column`.
    async fn keys(&self, column: Option<&str>) -> Result<Keys>;

    async fn lookup(&self, sample: u64, name: &[u8]) -> Result<Option<FileNumber>>;

    async fn list(&self, sample: u64) -> Result<Listing<FileNumber>>;

    /// The file's name, and its bytes.
    async fn open(&self, sample: u64, file: FileNumber) -> Result<(Vec<u8>, Content)>;

    /// Verifies the whole shard without trusting any index. Returns an error if damage prevents
    /// further checking.
    async fn check(&self, findings: &mut Findings) -> Result<()>;
}

/// The keys of a shard's samples, in order. A sample with no key has an empty key.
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

    /// The non-empty keys, each with its sample's number.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.all().filter(|(_, key)| !key.is_empty())
    }

    /// The numbers of the samples that have no key.
    pub(crate) fn missing(&self) -> impl Iterator<Item = u64> {
        self.all()
            .filter_map(|(sample, key)| key.is_empty().then_some(sample))
    }
}

//! JSON Lines: each line that is not blank is a row, served as it was written.

mod lines;
mod utf16;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::names::ROW_JSON;
use super::shared::codecs::unpacked;
use super::shared::records::{Framing, RecordIndex, RecordRows, Records, Row};
use super::{Dataset, Findings, Format, ScanIndex, Shard};
use crate::error::{Error, Result};
use crate::fetch::Source;

pub(super) static FORMAT: Format = Format {
    samples: Some(|shard| Box::new(RecordRows(Lines::new(shard)))),
    dataset: Some(Dataset {
        is_archive: false,
        scanned: Some(&FRAMING.scanned),
        open: |shard| Box::new(RecordRows(Lines::new(shard))),
    }),
    indexes: &[|shard, _| FRAMING.scanned.job(Lines::new(shard).0.into_index())],
    // C4 and Dolma name JSON Lines `.json.gz`. Plain `.json` is left out: it is usually one value.
    ..Format::new(
        "jsonl",
        &[
            ".jsonl",
            ".jsonl.gz",
            ".jsonl.zst",
            ".jsonl.zstd",
            ".ndjson",
            ".ndjson.gz",
            ".ndjson.zst",
            ".json.gz",
            ".json.zst",
            ".json.zstd",
        ],
    )
};

static FRAMING: Framing = Framing {
    scanned: ScanIndex {
        topic: "lines",
        label: "lines 1",
    },
    plain: |shard| {
        async move { utf16::as_utf8(&shard.fetcher, unpacked(&shard).await?).await }.boxed()
    },
    split: lines::split,
};

struct Lines(RecordIndex);

impl Lines {
    fn new(shard: Shard) -> Self {
        Self(RecordIndex {
            shard,
            framing: &FRAMING,
        })
    }
}

#[async_trait]
impl Records for Lines {
    fn shard(&self) -> &Shard {
        &self.0.shard
    }

    async fn count(&self) -> Result<(u64, Option<Error>)> {
        self.0.count().await
    }

    async fn source(&self) -> Result<Source> {
        self.0.source().await
    }

    async fn row(&self, number: u64, _: bool) -> Result<Arc<Row>> {
        let (source, line) = self.0.get(number).await?;
        Ok(Arc::new(
            Row::default().with_stored(ROW_JSON, &source, line),
        ))
    }

    async fn check(&self, _: &mut Findings) -> Result<()> {
        self.0.force_scan().await
    }
}

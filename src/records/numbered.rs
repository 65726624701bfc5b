//! A shard's records for `datasets/`: from the sidecar that numbers them, or else from a scan.
//!
//! Unlike in `samples/`, a mismatch does not fall back to a scan, which could renumber the samples.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use super::Records;
use super::record_index::RecordIndex;
use super::row::Row;
use super::runs::RecordForm;
use super::sidecar::{Framed, ListedRecords};
use crate::error::{Error, Result};
use crate::fetch::Source;
use crate::range::ObjectRange;
use crate::shard::{BlockGroup, Findings, Shard};

pub(crate) struct Numbered(RecordIndex, &'static Framed);

impl Numbered {
    pub(crate) fn new(format: &'static Framed, shard: Shard) -> Self {
        Self(format.framing.open(shard), format)
    }

    fn listed(&self) -> Option<ListedRecords> {
        let shard = &self.0.shard;
        Some(self.1.listed(shard.clone(), shard.numbering_sidecar()?))
    }
}

#[async_trait]
impl Records for Numbered {
    fn shard(&self) -> &Shard {
        &self.0.shard
    }

    async fn count(&self) -> Result<(u64, Option<Error>)> {
        match self.listed() {
            Some(listed) => listed.count().await,
            None => self.0.count().await,
        }
    }

    async fn source(&self) -> Result<Source> {
        match self.listed() {
            Some(listed) => listed.source().await,
            None => self.0.source().await,
        }
    }

    async fn row(&self, number: u64, wants_json: bool) -> Result<Arc<Row>> {
        let Some(listed) = self.listed() else {
            return self.0.row(number, wants_json).await;
        };
        let row = listed.row(number, wants_json).await;
        row.map_err(|error| listed.shard.note_contradiction(&listed.sidecar, error))
    }

    async fn blocks(&self) -> Result<Vec<BlockGroup>> {
        match self.listed() {
            Some(listed) => listed.blocks().await,
            None => self.0.blocks().await,
        }
    }

    async fn spans(&self, rows: Range<u64>) -> Result<Vec<ObjectRange>> {
        match self.listed() {
            Some(listed) => listed.spans(rows).await,
            None => self.0.spans(rows).await,
        }
    }

    async fn form(&self) -> Result<RecordForm> {
        match self.listed() {
            Some(listed) => listed.form().await,
            None => self.0.form().await,
        }
    }

    async fn check(&self, findings: &mut Findings) -> Result<()> {
        self.0.check(findings).await
    }
}

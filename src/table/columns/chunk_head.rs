//! The first tokens of a row group, decoded without fetching the rest of it.
//!
//! In an epoch, a block's last sequence usually ends in the next row group, which belongs to a
//! window far away.

use std::sync::Arc;

use arrow_schema::ArrowError;
use async_trait::async_trait;
use bytes::Bytes;

use crate::error::Result;
use crate::fetch::{Derivation, Fetcher, Sink};
use crate::range::ObjectRange;
use crate::store::Object;
use crate::table::schema::Values;
use crate::table::{Projection, TableRef};

/// No footer says how many rows the tokens take. Each try decodes this many times the rows of the
/// one before, mostly from the same page.
const ROWS_GROWTH: u64 = 8;

/// Encodes the tokens of some rows.
pub(super) type Encode = fn(Values) -> Result<Bytes, ArrowError>;

pub(super) struct ChunkHead {
    pub(super) source: TableRef,
    pub(super) column: usize,
    pub(super) group: usize,
    pub(super) encode: Encode,
    /// The whole chunk's bytes.
    pub(super) stored: Vec<ObjectRange>,
}

#[async_trait]
impl Derivation for ChunkHead {
    fn object(&self) -> &Object {
        &self.source.object
    }

    /// Unless they are released, these pages pile up until eviction reaches the windows being read.
    fn input(&self, _: ObjectRange) -> Vec<ObjectRange> {
        self.stored.clone()
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        let table = self.source.open(fetcher).await?;
        let schema = table.schema();
        let encode = self.encode;
        let len = sink.remaining().len();
        let column = &schema.columns[self.column];
        let all_rows = schema.rows_in(self.group);
        let depth = column.depth;
        let mut rows = 1;
        loop {
            rows = all_rows.min(rows * ROWS_GROWTH);
            let part = Projection {
                rows: 0..rows,
                reads_ahead: false,
                ..schema.chunk(self.column, self.group)
            };
            let step = move |head: &mut Vec<u8>, batch: &_| {
                let bytes = encode(Values::of(batch, depth))?;
                head.extend_from_slice(&bytes[..bytes.len().min(len as usize - head.len())]);
                Ok(())
            };
            let what = column.describe();
            let priority = sink.priority();
            let head = (self.source)
                .fold(fetcher, &what, part, priority, Vec::new(), step)
                .await?;
            if head.len() as u64 == len || rows == all_rows {
                sink.push(&head);
                return Ok(sink);
            }
        }
    }
}

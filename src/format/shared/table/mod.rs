//! What columnar formats share: given a [`Table`], its rows, its columns and its tokens as files.

mod arrow_file;
mod cells;
mod check;
mod column_files;
mod columns;
mod decoded_chunk;
mod documents;
mod json;
mod numbers;
mod page_offsets;
mod schema;
mod value_counts;

mod column_stream;
mod decoded_rows;
mod file_table;
mod rows;
mod samples;
mod schema_file;
mod tokens;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, FieldRef};
use async_trait::async_trait;
use futures_util::FutureExt;

pub(in crate::format) use self::column_stream::ColumnStream;
use self::columns::Columns;
pub(in crate::format) use self::page_offsets::PageOffsets;
use self::rows::Rows;
use self::schema::Values;
pub(in crate::format) use self::schema::{TableSchema, retyped};
pub(in crate::format) use self::value_counts::ValueCounts;
use crate::error::{Error, Result};
use crate::fetch::{Extent, Fetcher, Priority};
use crate::format::{
    Dataset, Format, IndexJob, Pending, ScanIndex, Shard, Sidecars, TokenOptions, Tokens,
};
use crate::range::ObjectRange;
use crate::store::Object;

pub(in crate::format) type Opening = Pending<Result<Arc<dyn Table>>>;

pub(in crate::format) trait TableFormat {
    /// For a format whose row groups only a scan may find.
    const SCAN_INDEX: Option<&'static ScanIndex> = None;

    fn open(shard: Shard) -> Opening;

    /// The table with or without its row groups, whichever costs less.
    fn open_for_schema(shard: Shard) -> Opening {
        Self::open(shard)
    }
}

/// With a place in every tree.
pub(in crate::format) const fn format<T: TableFormat>(
    name: &'static str,
    suffixes: &'static [&'static str],
) -> Format {
    Format {
        samples: Some(|shard| {
            Box::new(Rows {
                source: TableRef::to::<T>(&shard),
                fetcher: shard.fetcher,
            })
        }),
        columns: Some(|shard| {
            Box::new(Columns {
                source: TableRef::to::<T>(&shard),
                fetcher: shard.fetcher,
            })
        }),
        tokens: Some(Tokens {
            needs_probe: true,
            open: |shard, options| {
                async move { tokens::open(&shard, &TableRef::to::<T>(&shard), &options).await }
                    .boxed()
            },
        }),
        dataset: Some(Dataset {
            is_archive: false,
            scanned: T::SCAN_INDEX,
            open: |shard| {
                Box::new(Rows {
                    source: TableRef::to::<T>(&shard),
                    fetcher: shard.fetcher,
                })
            },
        }),
        ..Format::new(name, suffixes)
    }
}

/// Plans to store the lengths of a table's documents, which only decoding all its tokens tells.
pub(in crate::format) fn index_tokens<T: TableFormat>(
    shard: Shard,
    options: Arc<TokenOptions>,
) -> Pending<Result<Option<IndexJob>>> {
    let (source, opening) = (TableRef::to::<T>(&shard), T::open_for_schema(shard.clone()));
    async move {
        Ok(tokens::index(
            &shard,
            &source,
            opening.await?.schema(),
            &options,
        ))
    }
    .boxed()
}

/// A parsed footer. Leaves are the columns that have no fields or elements, numbered depth first.
#[async_trait]
pub(in crate::format) trait Table: Send + Sync {
    fn schema(&self) -> &TableSchema;

    fn chunk_stats(&self, group: usize, leaf: usize) -> ChunkStats;

    /// Each group's least and greatest value of `leaf`, null where unknown.
    fn bounds(&self, leaf: usize) -> Option<[ArrayRef; 2]>;

    /// The rows of `group`, counted from its first, at which it is cheap to start reading `leaves`.
    /// They start with `from`, which is 0 or the last of an earlier call, and go on as far as is known.
    async fn run_starts(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaves: &[usize],
        from: u64,
    ) -> Result<Vec<u64>>;

    /// A top-level column as a Parquet file, if that takes no decoding.
    fn as_parquet(&self, field: &FieldRef, leaves: Range<usize>) -> Result<Option<Vec<Extent>>>;

    /// Starts fetching `part`, and returns once decoding it will not soon have to wait.
    async fn scan(self: Arc<Self>, fetcher: &Arc<Fetcher>, part: &Projection) -> Result<Scan>;
}

/// What the footer says of one leaf in one row group.
#[derive(Default)]
pub(in crate::format) struct ChunkStats {
    pub(in crate::format) stored_bytes: u64,
    pub(in crate::format) decoded_bytes: u64,
    pub(in crate::format) is_compressed: bool,
    /// Values and nulls, where an empty list counts as a null.
    pub(in crate::format) entries: u64,
    pub(in crate::format) nulls: Option<u64>,
    pub(in crate::format) value_counts: Option<ValueCounts>,
    /// Where its numbers are, if they are stored as they are in memory and none is null.
    pub(in crate::format) plain: Option<ObjectRange>,
}

/// Some leaves of some rows of one row group.
pub(in crate::format) struct Projection {
    pub(in crate::format) group: usize,
    /// Counted from the group's first.
    pub(in crate::format) rows: Range<u64>,
    pub(in crate::format) leaves: Vec<usize>,
    /// Whether it is read for its rows, which have no file of their own for read-ahead to follow.
    pub(in crate::format) tracks_reads: bool,
    /// Has text come as binary, whether or not it is UTF-8.
    pub(in crate::format) is_text_unchecked: bool,
    /// For the scan to fill in.
    pub(in crate::format) page_offsets: PageOffsets,
}

pub(in crate::format) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

pub(in crate::format) struct Scan {
    /// About the most that decoding holds at once.
    pub(in crate::format) memory: u64,
    /// Blocks. The batches have the types of [`TableSchema::decoded_fields`].
    pub(in crate::format) start: Box<dyn FnOnce() -> Result<Batches> + Send>,
}

/// A table that is opened again for each use, so that holding one pins no footer in memory.
#[derive(Clone)]
struct TableRef {
    object: Arc<Object>,
    sidecars: Arc<dyn Sidecars>,
    opener: fn(Shard) -> Opening,
}

impl TableRef {
    fn to<T: TableFormat>(shard: &Shard) -> Self {
        Self {
            object: shard.object.clone(),
            sidecars: shard.sidecars.clone(),
            opener: T::open,
        }
    }

    async fn open(&self, fetcher: &Arc<Fetcher>) -> Result<Arc<dyn Table>> {
        (self.opener)(Shard {
            object: self.object.clone(),
            fetcher: fetcher.clone(),
            sidecars: self.sidecars.clone(),
        })
        .await
    }

    /// As [`Self::fold`], for all of one column in one row group.
    async fn fold_chunk<State: Send + 'static>(
        &self,
        fetcher: &Arc<Fetcher>,
        (column, group): (usize, usize),
        priority: Priority,
        state: State,
        mut step: impl FnMut(&mut State, Values) -> Result<(), ArrowError> + Send + 'static,
    ) -> Result<State> {
        let table = self.open(fetcher).await?;
        let (part, column) = (
            table.schema().chunk(column, group),
            &table.schema().columns[column],
        );
        let depth = column.depth;
        let step = move |state: &mut State, batch: &_| step(state, Values::of(batch, depth));
        self.fold(fetcher, (&column.describe(), part), priority, state, step)
            .await
    }

    /// Passes each batch of `part` to `step`, on a decoder's thread. `what` is for error messages.
    async fn fold<State: Send + 'static>(
        &self,
        fetcher: &Arc<Fetcher>,
        (what, part): (&str, Projection),
        priority: Priority,
        mut state: State,
        mut step: impl FnMut(&mut State, &RecordBatch) -> Result<(), ArrowError> + Send + 'static,
    ) -> Result<State> {
        let scan = self.open(fetcher).await?.scan(fetcher, &part).await?;
        let (object, place) = (
            self.object.clone(),
            format!("{what} in row group {}", part.group),
        );
        let decode = move || {
            let damaged = |cause: &dyn std::fmt::Display| {
                Error::damaged(&object, format!("{place}: {cause}"))
            };
            let in_place = |error: Error| match error.kind() {
                crate::ErrorKind::Damaged => damaged(&error.cause()),
                _ => error,
            };
            let mut rows = 0;
            for batch in (scan.start)().map_err(in_place)? {
                let batch = batch.map_err(in_place)?;
                rows += batch.num_rows() as u64;
                step(&mut state, &batch).map_err(|error| match error {
                    ArrowError::InvalidArgumentError(cause) => damaged(&cause),
                    other => damaged(&other),
                })?;
            }
            let promised = part.rows.end - part.rows.start;
            if rows != promised {
                return Err(damaged(&format!(
                    "has {rows} rows where the footer counts {promised}"
                )));
            }
            Ok(state)
        };
        fetcher
            .decode(&self.object, priority, scan.memory, decode)
            .await
    }
}

/// A fault in the values themselves, for the steps of a fold to return.
fn bad_values(cause: impl Into<String>) -> ArrowError {
    ArrowError::InvalidArgumentError(cause.into())
}

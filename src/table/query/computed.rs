//! A table whose rows lie in other tables. It gives a view the same `columns/` as a series.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, Field, Fields};
use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::shard::{TableColumn, TableShard};
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::range::{KIB, MIB, ObjectRange};
use crate::shard::Shard;
use crate::store::Object;
use crate::table::scan::batch_size::BatchSize;
use crate::table::schema::{TableSchema, decoded, nullable_throughout, retyped};
use crate::table::series::SeriesColumns;
use crate::table::{Batches, ChunkStats, Projection, Scan, Table, TableRef};

/// A row group of one column is held in memory, and has about this size at most.
const GROUP_BYTES: u64 = 32 * MIB;
/// Finding a row takes about this much memory.
const MIN_ROW_BYTES: u64 = 64;
/// Wider columns are media, which `columns/` leaves out.
const MAX_ROW_BYTES: u64 = 64 * KIB;

/// Some rows of one table.
pub(crate) struct ChosenRows {
    pub(crate) table: TableShard,
    /// The column as that table's series has it.
    pub(crate) column: TableColumn,
    /// In ascending order.
    pub(crate) rows: Vec<u64>,
    /// Each row's position among the rows that were asked for.
    pub(crate) positions: Vec<usize>,
}

#[async_trait]
pub(crate) trait RowLocator: Send + Sync {
    /// Where `column` is stored for the computed table's `rows`.
    async fn locate(&self, column: &str, rows: Range<u64>) -> Result<Vec<ChosenRows>>;
}

/// `whole` stands for the table in ids and messages.
pub(crate) async fn computed_columns(
    whole: &Shard,
    columns: Vec<TableColumn>,
    rows: u64,
    locator: Arc<dyn RowLocator>,
) -> Result<SeriesColumns> {
    let widest = columns.iter().map(decoded_row_bytes).max().unwrap_or(0);
    let group_rows = GROUP_BYTES
        / widest
            .clamp(MIN_ROW_BYTES, MAX_ROW_BYTES)
            .next_power_of_two();
    let groups =
        (0..rows.div_ceil(group_rows)).map(|group| group_rows.min(rows - group * group_rows));
    // Any shard may allow nulls that the first does not.
    let fields: Fields = columns
        .iter()
        .map(|column| nullable_throughout(&column.declared))
        .collect();
    let schema = TableSchema::new(&fields).with_groups(groups);
    let corrected = (columns.iter().zip(&*schema.columns))
        .filter(|(column, _)| column.is_corrected)
        .flat_map(|(_, in_schema)| in_schema.leaves.clone());
    let table: Arc<dyn Table> = Arc::new(ComputedTable {
        object: whole.object.clone(),
        schema: schema.clone().with_corrected(corrected),
        leaf_bytes: columns
            .iter()
            .flat_map(|column| column.row_bytes.clone())
            .collect(),
        gathering: Arc::new(Semaphore::new(whole.fetcher.scheduler.concurrency().cores)),
        group_rows,
        locator,
    });
    let source = TableRef::new(
        whole,
        Arc::new(move |_| std::future::ready(Ok(table.clone())).boxed()),
    );
    SeriesColumns::of_table(whole, source, rows).await
}

fn decoded_row_bytes(column: &TableColumn) -> u64 {
    (column.row_bytes.iter()).fold(0, |total, &[_, decoded]| total.saturating_add(decoded))
}

struct ComputedTable {
    object: Arc<Object>,
    schema: TableSchema,
    group_rows: u64,
    /// As [`TableColumn::row_bytes`], for all leaves.
    leaf_bytes: Vec<[u64; 2]>,
    locator: Arc<dyn RowLocator>,
    /// A permit for each row group in memory.
    gathering: Arc<Semaphore>,
}

#[async_trait]
impl Table for ComputedTable {
    fn schema(&self) -> &TableSchema {
        &self.schema
    }

    fn chunk_stats(&self, group: usize, leaf: usize) -> ChunkStats {
        let rows = self.schema.rows_in(group);
        let [stored_bytes, decoded_bytes] =
            self.leaf_bytes[leaf].map(|per_row| per_row.saturating_mul(rows));
        ChunkStats {
            stored_bytes,
            decoded_bytes,
            entries: rows,
            ..ChunkStats::default()
        }
    }

    fn stored_ranges(&self, _: usize, _: usize) -> Vec<ObjectRange> {
        Vec::new()
    }

    async fn run_starts(
        &self,
        _: &Arc<Fetcher>,
        group: usize,
        _: &[usize],
        from: u64,
    ) -> Result<Vec<u64>> {
        Ok(vec![from, self.schema.rows_in(group)])
    }

    /// `part` must be of one column.
    async fn scan(self: Arc<Self>, fetcher: &Arc<Fetcher>, part: &Projection) -> Result<Scan> {
        let permit = self.gathering.clone().acquire_owned().await;
        let column = self.schema.columns_of(&part.leaves)[0];
        let first_leaf = part.leaves[0] - column.leaves.start;
        let leaves = first_leaf..first_leaf + part.leaves.len();
        let [start, end] =
            [part.rows.start, part.rows.end].map(|row| part.group as u64 * self.group_rows + row);
        let name = column.field.name().clone();
        let taken = Arc::default();
        let chosen = self.locator.locate(&name, start..end).await?;
        let gather = |number: usize| {
            let ChosenRows {
                table,
                column,
                rows,
                ..
            } = &chosen[number];
            table.gather(column, leaves.clone(), rows, &taken)
        };
        let pieces = stream::iter(0..chosen.len()).map(gather);
        let pieces: Vec<_> = pieces
            .buffered(fetcher.scheduler.concurrency().decodes())
            .try_concat()
            .await?;

        let row_bytes = part.leaves.iter().map(|&leaf| self.leaf_bytes[leaf][1]);
        let batch_size = BatchSize::for_rows_of(row_bytes.fold(1, u64::saturating_add));
        let step = batch_size.rows as usize;
        let object = self.object.clone();
        let start = move || {
            let damaged = move |error: ArrowError| Error::damaged(&object, error);
            let pieces = of_one_type(&pieces).map_err(&damaged)?;
            let places = places(
                &pieces,
                chosen.iter().flat_map(|part_rows| &part_rows.positions),
            );
            let batches = (0..places.len()).step_by(step).map(move |first| {
                let _held = &permit;
                let places = &places[first..places.len().min(first + step)];
                Ok(batch(&name, &pieces, places).map_err(&damaged)?)
            });
            Ok(Box::new(batches) as Batches)
        };
        Ok(Scan {
            memory: batch_size.memory(),
            leaf_memory: HashMap::new(),
            input_bytes: 0,
            batch_size,
            start: Box::new(start),
        })
    }
}

/// Writers differ in details of a type, such as the name of a list's element.
fn of_one_type(pieces: &[ArrayRef]) -> Result<Vec<ArrayRef>, ArrowError> {
    let cast = |piece| arrow_cast::cast(piece, pieces[0].data_type());
    pieces.iter().map(|piece| cast(&**piece)).collect()
}

/// For each position, its piece and its row there. `positions` are in the order of the pieces' rows.
fn places<'a>(
    pieces: &[ArrayRef],
    positions: impl Iterator<Item = &'a usize>,
) -> Vec<(usize, usize)> {
    let mut places = vec![(0, 0); pieces.iter().map(|piece| piece.len()).sum()];
    let rows = (pieces.iter().enumerate())
        .flat_map(|(number, piece)| (0..piece.len()).map(move |row| (number, row)));
    for (&position, place) in positions.zip(rows) {
        places[position] = place;
    }
    places
}

fn batch(
    name: &str,
    pieces: &[ArrayRef],
    places: &[(usize, usize)],
) -> Result<RecordBatch, ArrowError> {
    let pieces: Vec<_> = pieces.iter().map(|piece| &**piece).collect();
    let values = arrow_select::interleave::interleave(&pieces, places)?;
    let field = retyped(
        &Arc::new(Field::new(name, values.data_type().clone(), true)),
        &decoded,
    );
    RecordBatch::try_from_iter([(name, arrow_cast::cast(&values, field.data_type())?)])
}

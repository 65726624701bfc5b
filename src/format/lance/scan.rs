//! Decodes a projection (chosen leaf columns and rows of one row group) into Arrow batches.

use std::collections::HashMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Fields, Schema};
use futures_util::future::try_join_all;

use super::blobs;
use super::fragment::{Fragment, Kind};
use super::pages;
use super::pages::{Decoded, Leaf, assemble};
use super::reader::Reader;
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::range::MIB;
use crate::table::{
    BatchSize, Batches, LARGEST_ROW, Projection, Scan, ScanError, StoredCell, text_as_binary,
};
use crate::text::size;

/// Values usually take less than this many times their stored size while they are decoded.
const USUAL_GROWTH: u64 = 4;

pub(super) async fn start(
    fragment: Arc<Fragment>,
    fetcher: &Arc<Fetcher>,
    part: &Projection,
) -> Result<Scan> {
    let mut columns = Vec::from_iter(part.leaves.iter().map(|&leaf| fragment.column_of[leaf]));
    columns.sort_unstable();
    columns.dedup();
    let rows = fragment.rows_of(part.group, &part.rows);
    let reader = Reader::new(fetcher, &fragment, part.page_offsets.clone());
    let fetch = |&column: &usize| reader.fetch((&fragment, column), &rows, part.tracks_reads);
    try_join_all(columns.iter().map(fetch)).await?;

    let sizes = columns
        .iter()
        .map(|&column| fragment.bytes_of(column, &rows));
    let input_bytes = sizes.fold(0, u64::saturating_add);
    let len = rows.end - rows.start;
    let row_bytes = (input_bytes / len)
        .max(fragment.schema.fixed_row_bytes(&part.leaves))
        .max(8);
    let batch_size = part.batch_size.unwrap_or(BatchSize::for_rows_of(row_bytes));
    // Each step decodes its pages' dictionaries again, so at first one step takes all rows.
    let memory = row_bytes
        .saturating_mul(USUAL_GROWTH * len)
        .min(LARGEST_ROW);
    let with_blobs = columns
        .iter()
        .filter(|&&it| fragment.columns[it].has_blobs());
    let locate = |&column: &usize| blobs::locate(&fragment, fetcher, column, rows.clone());
    let blobs = VecDeque::from(try_join_all(with_blobs.map(locate)).await?);
    let (step, memory, limit) = match part.batch_size {
        _ if !blobs.is_empty() => (len, memory, LARGEST_ROW),
        None => (len, memory, (2 * memory + 32 * MIB).min(LARGEST_ROW)),
        Some(own) => (own.rows, own.memory(), own.limit()),
    };
    let cells = blobs.iter().flat_map(|(_, cells)| cells).flatten();
    let blob_bytes = cells.fold(0, |total, cell| cell.range.len().saturating_add(total));
    if blob_bytes > LARGEST_ROW {
        let cause = format!(
            "has over the limit of {} of blobs to decode at once",
            size(LARGEST_ROW)
        );
        return Err(Error::damaged(&fragment.object, cause));
    }
    for cell in blobs.iter().flat_map(|(_, cells)| cells).flatten() {
        fetcher.request(&cell.source(), cell.range);
    }
    let leaf_memory = index_memory(&fragment, &columns, &rows);
    let mut decoder = Decoder {
        fields: fragment.schema.fields_of(part),
        is_text_unchecked: part.is_text_unchecked,
        fragment,
        columns,
        blobs,
        reader,
        limit,
    };
    let end = rows.end;
    let slices = move |first: u64| match decoder.batch(first..end.min(first + step)) {
        Ok(batch) => {
            let len = batch.num_rows();
            let step = batch_size.rows as usize;
            Vec::from_iter(
                (0..len)
                    .step_by(step)
                    .map(|first| Ok(batch.slice(first, step.min(len - first)))),
            )
        }
        Err(error) => vec![Err(error)],
    };
    Ok(Scan {
        memory: leaf_memory
            .values()
            .copied()
            .fold(memory, u64::saturating_add),
        leaf_memory,
        input_bytes,
        batch_size,
        start: Box::new(move || {
            Ok(Box::new(rows.step_by(step as usize).flat_map(slices)) as Batches)
        }),
    })
}

/// For each column's first leaf, the memory of its pages' indexes and dictionaries. They are decoded whole
/// for any of `rows`.
fn index_memory(fragment: &Fragment, columns: &[usize], rows: &Range<u64>) -> HashMap<usize, u64> {
    let of_column = |&number: &usize| {
        let column = &fragment.columns[number];
        let rows = fragment.page_rows(number, rows);
        let pages = &column.stored.pages[pages::holding(&column.stored.pages, &rows)];
        let indexes = pages.iter().flat_map(|page| page.index(&rows));
        let stored = indexes
            .map(|range| range.len())
            .fold(0, u64::saturating_add);
        (column.leaves.start, stored.saturating_mul(USUAL_GROWTH))
    };
    columns.iter().map(of_column).collect()
}

struct Decoder {
    fragment: Arc<Fragment>,
    reader: Reader,
    columns: Vec<usize>,
    /// For each column of blobs among them. They are decoded in one step.
    blobs: VecDeque<(Leaf, Vec<Option<StoredCell>>)>,
    /// Of the batches.
    fields: Fields,
    is_text_unchecked: bool,
    limit: u64,
}

impl Decoder {
    fn batch(&mut self, rows: Range<u64>) -> Result<RecordBatch, ScanError> {
        let leaves = (0..self.columns.len()).map(|nth| self.leaf(self.columns[nth], rows.clone()));
        let leaves: Vec<_> = leaves.collect::<Result<_, _>>()?;
        self.reader.decode(self.limit, |_| {
            let mut leaves = &leaves[..];
            let columns = self.fields.iter().map(|field| assemble(field, &mut leaves));
            let options =
                RecordBatchOptions::new().with_row_count(Some((rows.end - rows.start) as usize));
            let schema = Arc::new(Schema::new(self.fields.clone()));
            Ok(RecordBatch::try_new_with_options(
                schema,
                columns.collect::<Decoded<_>>()?,
                &options,
            )?)
        })
    }

    fn leaf(&mut self, number: usize, rows: Range<u64>) -> Result<Leaf, ScanError> {
        let column = &self.fragment.columns[number];
        let field = match self.is_text_unchecked {
            true => text_as_binary(&column.field),
            false => column.field.clone(),
        };
        let to = field.data_type();
        let stored = &column.stored;
        match column.kind {
            Kind::Values => self
                .reader
                .decode(self.limit, |input| stored.decode(input, rows, to)),
            Kind::Json => self.reader.decode(self.limit, |input| {
                (stored.decode(input, rows, &DataType::BinaryView)?).with_json_as_text(to)
            }),
            Kind::Blobs | Kind::BlobsV2 => {
                let (leaf, cells) = self.blobs.pop_front().expect("each has been located");
                let read =
                    |cell: Option<StoredCell>| cell.map(|it| self.reader.blob(&it)).transpose();
                let blobs = cells.into_iter().map(read).collect::<Result<_>>()?;
                self.reader
                    .decode(self.limit, |_| leaf.with_values(blobs, to))
            }
        }
    }
}

//! Decodes some leaves of some rows of a row group into Arrow batches.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::Schema;
use futures_util::future::try_join_all;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::footer::{Footer, describe, stored_range};
use super::page_index::Pages;
use super::pages::{CheckedPages, Failure, PageSource};
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::format::table::{Batches, Part, Scan, Table};
use crate::range::{MIB, ObjectRange};

/// A batch of this size is still in the processor's cache when it is written out.
const BATCH_BYTES: u64 = MIB;
const MOST_BATCH_ROWS: u64 = 8192;
/// What a page is taken to be when nothing says: pyarrow's and Spark's are 1 MiB, plus one row.
const USUAL_PAGE: u64 = 4 * MIB;

/// How one leaf will be read.
struct Leaf {
    pages: Option<Arc<Pages>>,
    source: PageSource,
    memory: u64,
}

pub(super) async fn start(
    footer: Arc<Footer>,
    fetcher: &Arc<Fetcher>,
    part: &Part,
) -> Result<Scan> {
    let failure = Failure::default();
    let prepare = |&leaf: &usize| prepare(&footer, fetcher, part, leaf, failure.clone());
    let leaves = try_join_all(part.leaves.iter().map(prepare)).await?;

    let decoded = |&leaf: &usize| {
        let facts = footer.facts(part.group, leaf);
        facts.decoded_bytes.max(facts.entries.saturating_mul(8))
    };
    let row_bytes = part.leaves.iter().map(decoded).fold(0, u64::saturating_add)
        / footer.outline.rows_in(part.group)
        + 1;
    let batch_rows = (BATCH_BYTES / row_bytes).clamp(1, MOST_BATCH_ROWS);
    let memory = leaves.iter().map(|leaf| leaf.memory).fold(
        (batch_rows * row_bytes).saturating_mul(3),
        u64::saturating_add,
    );
    let group = Group {
        footer,
        number: part.group,
        leaves: part.leaves.iter().copied().zip(leaves).collect(),
    };
    let rows = part.rows.start as usize..part.rows.end as usize;
    Ok(Scan {
        memory,
        start: Box::new(move || group.batches(rows, batch_rows as usize, failure)),
    })
}

async fn prepare(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    part: &Part,
    leaf: usize,
    failure: Failure,
) -> Result<Leaf> {
    let (chunk, source) = (footer.chunk(part.group, leaf), footer.source());
    let stored = stored_range(chunk);
    let pages = match part.rows == (0..footer.outline.rows_in(part.group)) {
        true => None,
        false => Some(Pages::of(footer, fetcher, part.group, leaf).await?),
    };
    let ranges = pages
        .as_ref()
        .and_then(|pages| pages.ranges_for(stored, &part.rows));
    let [dictionary, data] = ranges.unwrap_or([ObjectRange::at(0, 0), stored]);

    fetcher.request(&source, dictionary);
    let data_pages =
        PageSource::open(fetcher, source.clone(), data, ranges.is_some(), failure).await?;
    fetcher.ensure(&source, dictionary).await?;

    // A dictionary stays in memory throughout; data pages come and go.
    let growth = chunk.uncompressed_size() as u64 / stored.len().max(1) + 1;
    let held = (chunk.data_page_offset() as u64)
        .saturating_sub(stored.start)
        .min(stored.len());
    Ok(Leaf {
        memory: (held + data.len().min(USUAL_PAGE)).saturating_mul(1 + growth),
        source: data_pages,
        pages: pages.filter(|_| ranges.is_some()),
    })
}

struct Group {
    footer: Arc<Footer>,
    number: usize,
    leaves: HashMap<usize, Leaf>,
}

impl Group {
    fn batches(self, rows: Range<usize>, batch_rows: usize, failure: Failure) -> Result<Batches> {
        let object = self.footer.object.clone();
        let explain = move |cause: String| {
            failure
                .lock()
                .take()
                .unwrap_or_else(|| Error::damaged(&object, describe(cause)))
        };
        if self.leaves.is_empty() {
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            let batch =
                RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options);
            return Ok(Box::new(
                [batch.map_err(|error| explain(error.to_string()))].into_iter(),
            ));
        }
        let schema = self.footer.metadata.file_metadata().schema_descr();
        let projection = ProjectionMask::leaves(schema, self.leaves.keys().copied());
        // With no selection the reader goes on to the chunk's end, so that surplus rows are noticed.
        let selection = (rows.len() < self.num_rows())
            .then(|| RowSelection::from_consecutive_ranges([rows].into_iter(), self.num_rows()));
        let reader =
            parquet_to_arrow_field_levels(schema, projection, Some(&self.footer.decoded_fields))
                .and_then(|levels| {
                    ParquetRecordBatchReader::try_new_with_row_groups(
                        &levels, &self, batch_rows, selection,
                    )
                })
                .map_err(|error| explain(error.to_string()))?;
        Ok(Box::new(reader.map(move |batch| {
            batch.map_err(|error| explain(error.to_string()))
        })))
    }
}

impl RowGroups for Group {
    fn num_rows(&self) -> usize {
        self.footer.outline.rows_in(self.number) as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let Leaf { pages, source, .. } = &self.leaves[&leaf];
        let locations = pages.as_ref().map(|pages| pages.0.clone());
        let chunk = self.footer.chunk(self.number, leaf);
        let reader =
            SerializedPageReader::new(Arc::new(source.clone()), chunk, self.num_rows(), locations)?;
        Ok(Box::new(OneChunk(Some(Box::new(CheckedPages(reader))))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.footer.metadata.row_group(self.number)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.footer.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

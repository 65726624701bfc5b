//! Decodes a projection (chosen leaf columns and rows of one row group) into Arrow batches.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Schema};
use futures_util::future::try_join_all;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::ConvertedType;
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::batch_meter::{BatchMeter, BatchUsage};
use super::checked_pages::CheckedPages;
use super::chunk::Chunk;
use super::footer::Footer;
use super::metadata::describe;
use super::page_index::{Pages, range_of};
use super::page_lookup::{SMALL_CHUNK, SMALLEST_RUN, pages_through};
use super::pages::{Failure, PageOptions, PageSource};
use crate::error::{Error, Result};
use crate::fetch::{BLOCK, Fetcher};
use crate::range::{MIB, ObjectRange};
use crate::table::{BatchSize, Batches, ColumnStream, Projection, Scan, ScanError, Table, retyped};

/// The page size assumed when page locations are unknown. pyarrow and Spark write pages of 1 MiB
/// plus one row.
pub(super) const USUAL_PAGE: u64 = 4 * MIB;

/// How one leaf will be read.
struct Leaf {
    pages: Option<Arc<Pages>>,
    source: PageSource,
    memory: u64,
    input_bytes: u64,
}

pub(super) async fn start(
    footer: Arc<Footer>,
    fetcher: &Arc<Fetcher>,
    projection: &Projection,
) -> Result<Scan> {
    if projection.tracks_reads {
        request_small_chunks(&footer, fetcher, projection);
    }
    let failure = Failure::default();
    let prepare = |&leaf: &usize| prepare(&footer, fetcher, projection, leaf, failure.clone());
    let leaves = try_join_all(projection.leaves.iter().map(prepare)).await?;

    let decoded = |&leaf: &usize| {
        let chunk_stats = footer.chunk_stats(projection.group, leaf);
        chunk_stats
            .decoded_bytes
            .max(chunk_stats.entries.saturating_mul(8))
    };
    let row_bytes = projection
        .leaves
        .iter()
        .map(decoded)
        .fold(0, u64::saturating_add)
        / footer.schema.rows_in(projection.group)
        + 1;
    let batch_size = (projection.batch_size).unwrap_or(BatchSize::for_rows_of(row_bytes));
    let total = |of: fn(&Leaf) -> u64| leaves.iter().map(of).fold(0, u64::saturating_add);
    let memory = total(|leaf| leaf.memory).saturating_add(batch_size.memory());
    let input_bytes = total(|leaf| leaf.input_bytes);
    let group = Group {
        footer,
        number: projection.group,
        rows: projection.rows.clone(),
        batch_rows: (batch_size.rows).min(projection.rows.end - projection.rows.start),
        usage: BatchUsage::new(batch_size.limit()),
        is_text_unchecked: projection.is_text_unchecked,
        leaves: projection.leaves.iter().copied().zip(leaves).collect(),
    };
    Ok(Scan {
        memory,
        input_bytes,
        batch_size,
        start: Box::new(move || group.batches(failure)),
    })
}

/// Requests neighbouring chunks together, so that a row of many small columns takes one request.
fn request_small_chunks(footer: &Footer, fetcher: &Arc<Fetcher>, projection: &Projection) {
    let largest = match projection.rows == (0..footer.schema.rows_in(projection.group)) {
        true => 2 * SMALLEST_RUN,
        false => SMALL_CHUNK,
    };
    let leaves = projection.leaves.iter();
    let chunks = leaves.map(|&leaf| footer.stored_range(projection.group, leaf));
    let small = chunks.filter(|chunk| chunk.len() <= largest).collect();
    for range in ObjectRange::merged(small, BLOCK) {
        fetcher.request(&footer.source(), range);
    }
}

async fn prepare(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    projection: &Projection,
    leaf: usize,
    failure: Failure,
) -> Result<Leaf> {
    let chunk = &footer.chunk(projection.group, leaf);
    let source = footer.source();
    let is_whole = projection.rows == (0..footer.schema.rows_in(projection.group));
    let pages = match is_whole || !projection.reads_ahead {
        true => None,
        false => {
            pages_through(
                footer,
                fetcher,
                (projection.group, leaf),
                projection.rows.end - 1,
            )
            .await?
        }
    };
    let ranges = pages
        .as_ref()
        .map_or(ChunkRanges::of_chunk(chunk), |pages| {
            ChunkRanges::of_rows(chunk, pages, &projection.rows)
        });

    fetcher.request(&source, ranges.dictionary);
    let options = PageOptions {
        is_indexed: pages.is_some(),
        reads_ahead: projection.reads_ahead,
        is_streamed: projection.streamed_leaves.contains(&leaf),
        page_offsets: (!chunk.stats.is_compressed).then(|| projection.page_offsets.clone()),
        failure,
    };
    let opening = PageSource::open(fetcher, source.clone(), ranges.data, options);
    let data_pages = if projection.tracks_reads {
        // Count an adjacent dictionary as read. It lies between the previous chunk's last page and
        // this chunk's first, and would otherwise look like a gap.
        let read = if ranges.data.start == ranges.dictionary.end {
            ranges.data.hull(ranges.dictionary)
        } else {
            ranges.data
        };
        let chunk_of = |group| match footer.schema.rows_in(group) {
            0 => ObjectRange::at(0, 0),
            _ => footer.stored_range(group, leaf),
        };
        let stream = ColumnStream::of(
            fetcher,
            &source,
            leaf,
            (0..footer.schema.group_count()).map(chunk_of),
        )
        .await?;
        stream
            .track_read(fetcher, projection.group, read, opening)
            .await?
    } else {
        opening.await?
    };
    fetcher.ensure(&source, ranges.dictionary).await?;

    let growth = chunk.growth();
    Ok(Leaf {
        memory: ranges
            .resident_bytes
            .saturating_mul(growth.saturating_add(1)),
        input_bytes: (ranges.dictionary.len() + ranges.data.len()).saturating_mul(growth),
        source: data_pages,
        pages,
    })
}

/// The ranges of a column chunk that a scan reads.
struct ChunkRanges {
    /// Empty if `data` includes the dictionary, or if its pages do not use it.
    dictionary: ObjectRange,
    data: ObjectRange,
    /// The stored size of what is in memory at once: the dictionary and one page.
    resident_bytes: u64,
}

impl ChunkRanges {
    fn of_chunk(chunk: &Chunk) -> Self {
        let data = chunk.stored;
        let dictionary = chunk.dictionary_bytes;
        // Large values inflate the dictionary and the pages alike, so assume that a page may be as
        // large as the dictionary.
        let resident_bytes = dictionary
            .saturating_add(dictionary.max(USUAL_PAGE))
            .min(data.len());
        Self {
            dictionary: ObjectRange::at(data.start, 0),
            data,
            resident_bytes,
        }
    }

    fn of_rows(chunk: &Chunk, pages: &Pages, rows: &Range<u64>) -> Self {
        let numbers = pages.holding(rows);
        let mut dictionary = pages.dictionary(chunk);
        if numbers.start >= chunk.dictionary_encoded_pages {
            dictionary.end = dictionary.start;
        }
        let ranges = pages.list[numbers].iter().map(range_of);
        Self {
            dictionary,
            resident_bytes: dictionary.len()
                + ranges.clone().map(ObjectRange::len).max().unwrap_or(0),
            data: ranges
                .reduce(ObjectRange::hull)
                .expect("every row is in a page"),
        }
    }
}

struct Group {
    footer: Arc<Footer>,
    number: usize,
    rows: Range<u64>,
    batch_rows: u64,
    usage: BatchUsage,
    leaves: HashMap<usize, Leaf>,
    is_text_unchecked: bool,
}

/// `node` without its text annotations, so that the decoder skips UTF-8 validation.
fn without_text(node: &TypePtr) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    Ok(match &**node {
        Type::GroupType { fields, .. } => Arc::new(Type::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(without_text).collect::<Result<_, _>>()?,
        }),
        _ if matches!(
            info.converted_type(),
            ConvertedType::UTF8 | ConvertedType::JSON
        ) =>
        {
            let bytes = Type::primitive_type_builder(info.name(), node.get_physical_type());
            Arc::new(bytes.with_repetition(info.repetition()).build()?)
        }
        _ => node.clone(),
    })
}

impl Group {
    fn levels(&self) -> Result<FieldLevels, ParquetError> {
        let mut schema = self.footer.file_schema.descriptor();
        let mut fields = self.footer.file_schema.decoded_fields.clone();
        if self.is_text_unchecked {
            let as_bytes = |data_type| {
                if data_type == DataType::Utf8View {
                    DataType::BinaryView
                } else {
                    data_type
                }
            };
            schema = Arc::new(SchemaDescriptor::new(without_text(
                &schema.root_schema_ptr(),
            )?));
            fields = fields
                .iter()
                .map(|field| retyped(field, &as_bytes))
                .collect();
        }
        let mask = ProjectionMask::leaves(&schema, self.leaves.keys().copied());
        parquet_to_arrow_field_levels(&schema, mask, Some(&fields))
    }

    fn is_whole(&self) -> bool {
        self.rows == (0..self.footer.schema.rows_in(self.number))
    }

    fn batches(self, failure: Failure) -> Result<Batches> {
        let object = self.footer.object.clone();
        let usage = self.usage.clone();
        let rows = self.rows.start as usize..self.rows.end as usize;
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
                [batch.map_err(|error| explain(error.to_string()).into())].into_iter(),
            ));
        }
        // The decoder reserves a full batch of fixed-size values before it reads any page.
        let row_bytes = self.footer.schema.fixed_row_bytes(self.leaves.keys());
        if let Some(needed) = usage.overflow_of(row_bytes.saturating_mul(self.batch_rows)) {
            return Ok(Box::new([Err(ScanError::Overflow(needed))].into_iter()));
        }
        // With no selection the reader goes on to the chunk's end, so that surplus rows are
        // noticed.
        let selection = (!self.is_whole())
            .then(|| RowSelection::from_consecutive_ranges([rows.clone()].into_iter(), rows.end));
        let reader = self
            .levels()
            .and_then(|levels| {
                ParquetRecordBatchReader::try_new_with_row_groups(
                    &levels,
                    &self,
                    self.batch_rows as usize,
                    selection,
                )
            })
            .map_err(|error| explain(error.to_string()))?;
        Ok(Box::new(reader.map(move |batch| {
            batch.map_err(|error| match usage.overflow() {
                Some(needed) => ScanError::Overflow(needed),
                None => explain(error.to_string()).into(),
            })
        })))
    }
}

impl RowGroups for Group {
    fn num_rows(&self) -> usize {
        self.footer.schema.rows_in(self.number) as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let Leaf { pages, source, .. } = &self.leaves[&leaf];
        let locations = pages.as_ref().map(|pages| pages.list.clone());
        let rows = pages
            .as_ref()
            .map_or(self.num_rows(), |pages| pages.rows as usize);
        let chunk = self.footer.chunk_for_page_reader(self.number, leaf)?;
        let end = if self.is_whole() {
            u64::MAX
        } else {
            self.rows.end
        };
        let meter = BatchMeter::new(
            self.usage.clone(),
            (chunk.column_descr(), self.footer.schema.slots(leaf)),
            self.rows.start..end,
            self.batch_rows,
        );
        let reader = CheckedPages::new(source.clone(), &chunk, rows, locations)?.metered(meter);
        Ok(Box::new(OneChunk(Some(Box::new(reader)))))
    }

    /// Only virtual columns need these, and none is read.
    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.footer.file_schema.metadata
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

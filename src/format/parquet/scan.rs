//! Decodes some leaves of some rows of a row group into Arrow batches.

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
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::footer::{Footer, describe, stored_range};
use super::page_index::{Pages, range_of};
use super::page_lookup::pages_through;
use super::pages::{CheckedPages, Failure, Handling, PageSource};
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::format::shared::table::{Batches, ColumnStream, Projection, Scan, Table, retyped};
use crate::range::{MIB, ObjectRange};

/// A batch of this size is still in the processor's cache when it is written out.
const BATCH_BYTES: u64 = MIB;
const MAX_BATCH_ROWS: u64 = 8192;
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
    part: &Projection,
) -> Result<Scan> {
    let failure = Failure::default();
    let prepare = |&leaf: &usize| prepare(&footer, fetcher, part, leaf, failure.clone());
    let leaves = try_join_all(part.leaves.iter().map(prepare)).await?;

    let decoded = |&leaf: &usize| {
        let chunk_stats = footer.chunk_stats(part.group, leaf);
        chunk_stats
            .decoded_bytes
            .max(chunk_stats.entries.saturating_mul(8))
    };
    let row_bytes = part.leaves.iter().map(decoded).fold(0, u64::saturating_add)
        / footer.schema.rows_in(part.group)
        + 1;
    let batch_rows = (BATCH_BYTES / row_bytes).clamp(1, MAX_BATCH_ROWS);
    let memory = leaves.iter().map(|leaf| leaf.memory).fold(
        (batch_rows * row_bytes).saturating_mul(3),
        u64::saturating_add,
    );
    let group = Group {
        footer,
        number: part.group,
        is_text_unchecked: part.is_text_unchecked,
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
    part: &Projection,
    leaf: usize,
    failure: Failure,
) -> Result<Leaf> {
    let (chunk, source) = (footer.chunk(part.group, leaf), footer.source());
    let stored = stored_range(chunk);
    let pages = match part.rows == (0..footer.schema.rows_in(part.group)) {
        true => None,
        false => pages_through(footer, fetcher, (part.group, leaf), part.rows.end - 1).await?,
    };
    let needs = pages.as_ref().map_or(Needs::of_chunk(chunk), |pages| {
        Needs::of_rows(chunk, pages, &part.rows)
    });

    fetcher.request(&source, needs.dictionary);
    let handling = Handling {
        is_indexed: pages.is_some(),
        page_offsets: (!footer.chunk_stats(part.group, leaf).is_compressed)
            .then(|| part.page_offsets.clone()),
        failure,
    };
    let opening = PageSource::open(fetcher, source.clone(), needs.data, handling);
    let data_pages = if part.tracks_reads {
        // The dictionary lies between one chunk's last page and the next one's first.
        let read = if needs.data.start == needs.dictionary.end {
            needs.data.hull(needs.dictionary)
        } else {
            needs.data
        };
        let chunk_of = |group| match footer.schema.rows_in(group) {
            0 => ObjectRange::at(0, 0),
            _ => stored_range(footer.chunk(group, leaf)),
        };
        let stream = ColumnStream::of(
            fetcher,
            &source,
            leaf,
            (0..footer.metadata.num_row_groups()).map(chunk_of),
        )
        .await?;
        stream
            .track_read(fetcher, part.group, read, opening)
            .await?
    } else {
        opening.await?
    };
    fetcher.ensure(&source, needs.dictionary).await?;

    let growth = chunk.uncompressed_size() as u64 / stored.len().max(1) + 1;
    Ok(Leaf {
        memory: needs.held.saturating_mul(1 + growth),
        source: data_pages,
        pages,
    })
}

/// What is read of a chunk.
struct Needs {
    /// Empty if `data` has it, or does without.
    dictionary: ObjectRange,
    data: ObjectRange,
    /// The stored size of what is in memory at once: the dictionary, and one page after another.
    held: u64,
}

impl Needs {
    fn of_chunk(chunk: &ColumnChunkMetaData) -> Self {
        let data = stored_range(chunk);
        let dictionary = (chunk.data_page_offset() as u64).saturating_sub(data.start);
        // A dictionary grows large when the cells that a writer takes at a time are, and so do pages.
        let held = dictionary
            .saturating_add(dictionary.max(USUAL_PAGE))
            .min(data.len());
        Self {
            dictionary: ObjectRange::at(data.start, 0),
            data,
            held,
        }
    }

    fn of_rows(chunk: &ColumnChunkMetaData, pages: &Pages, rows: &Range<u64>) -> Self {
        let (numbers, (mut dictionary, users)) = (pages.holding(rows), pages.dictionary(chunk));
        if numbers.start >= users {
            dictionary.end = dictionary.start;
        }
        let ranges = pages.list[numbers].iter().map(range_of);
        Self {
            dictionary,
            held: dictionary.len() + ranges.clone().map(ObjectRange::len).max().unwrap_or(0),
            data: ranges
                .reduce(ObjectRange::hull)
                .expect("every row is in a page"),
        }
    }
}

struct Group {
    footer: Arc<Footer>,
    number: usize,
    leaves: HashMap<usize, Leaf>,
    is_text_unchecked: bool,
}

/// `node` with nothing in it marked as text, since the decoder would check that.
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
        let mut schema = self.footer.metadata.file_metadata().schema_descr_ptr();
        let mut fields = self.footer.decoded_fields.clone();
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
        let projection = ProjectionMask::leaves(&schema, self.leaves.keys().copied());
        parquet_to_arrow_field_levels(&schema, projection, Some(&fields))
    }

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
        // With no selection the reader goes on to the chunk's end, so that surplus rows are noticed.
        let selection = (rows.len() < self.num_rows())
            .then(|| RowSelection::from_consecutive_ranges([rows.clone()].into_iter(), rows.end));
        let reader = self
            .levels()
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
        self.footer.schema.rows_in(self.number) as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let Leaf { pages, source, .. } = &self.leaves[&leaf];
        let locations = pages.as_ref().map(|pages| pages.list.clone());
        let rows = pages
            .as_ref()
            .map_or(self.num_rows(), |pages| pages.rows as usize);
        let chunk = self.footer.chunk(self.number, leaf);
        let reader = SerializedPageReader::new(Arc::new(source.clone()), chunk, rows, locations)?;
        let column = chunk.column_descr();
        Ok(Box::new(OneChunk(Some(Box::new(CheckedPages {
            reader,
            kinds_of_levels: usize::from(column.max_rep_level() > 0)
                + usize::from(column.max_def_level() > 0),
            trusts_row_counts: pages.is_some() || column.max_rep_level() == 0,
        })))))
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

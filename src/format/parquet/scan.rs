//! Decodes a projection (chosen leaf columns and rows of one row group) into Arrow batches.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::Schema;
use futures_util::future::try_join_all;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::batch_meter::{BatchMeter, BatchUsage};
use super::chunk::Chunk;
use super::footer::Footer;
use super::open_chunk::{OpenChunk, USUAL_PAGE};
use super::page_lookup::{SMALL_CHUNK, SMALLEST_RUN, pages_through};
use super::pages::{PageOptions, ReadFailure};
use super::scan_schema::ScanSchema;
use crate::cache::BLOCK;
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::range::ObjectRange;
use crate::table::{BatchSize, Batches, ColumnStream, PageMap, Projection, Scan, ScanError};

/// How one leaf will be read.
struct LeafScan {
    chunk: OpenChunk,
    pages: Option<Arc<PageMap>>,
    memory: u64,
    input_bytes: u64,
}

pub(super) async fn start(
    footer: Arc<Footer>,
    fetcher: &Arc<Fetcher>,
    part: &Projection,
) -> Result<Scan> {
    if part.tracks_reads {
        request_small_chunks(&footer, fetcher, part);
    }
    let failure = ReadFailure::default();
    let prepare = |&leaf: &usize| prepare(&footer, fetcher, part, leaf, failure.clone());
    let leaves = try_join_all(part.leaves.iter().map(prepare)).await?;
    let leaves: HashMap<_, _> = part.leaves.iter().copied().zip(leaves).collect();
    let batch_size = (part.batch_size).unwrap_or_else(|| usual_batch_size(&footer, part));
    let total = |of: fn(&LeafScan) -> u64| leaves.values().map(of).fold(0, u64::saturating_add);
    let memory = total(|leaf| leaf.memory).saturating_add(batch_size.memory());
    let input_bytes = total(|leaf| leaf.input_bytes);
    let leaf_memory = leaves
        .iter()
        .map(|(&leaf, scan)| (leaf, scan.memory))
        .collect();
    let group = GroupScan {
        footer,
        part: part.clone(),
        batch_size,
        leaves,
        failure,
    };
    Ok(Scan {
        memory,
        leaf_memory,
        input_bytes,
        batch_size,
        start: Box::new(move || group.batches()),
    })
}

fn usual_batch_size(footer: &Footer, part: &Projection) -> BatchSize {
    let decoded = |&leaf: &usize| {
        let stats = footer.chunk(part.group, leaf).stats;
        stats.decoded_bytes.max(stats.entries.saturating_mul(8))
    };
    let bytes = part.leaves.iter().map(decoded).fold(0, u64::saturating_add);
    BatchSize::for_rows_of(bytes / footer.schema.rows_in(part.group) + 1)
}

fn is_whole_group(footer: &Footer, part: &Projection) -> bool {
    part.rows == (0..footer.schema.rows_in(part.group))
}

/// Requests neighbouring chunks together, so that a row of many small columns takes one request.
fn request_small_chunks(footer: &Footer, fetcher: &Arc<Fetcher>, part: &Projection) {
    let largest = match is_whole_group(footer, part) {
        true => 2 * SMALLEST_RUN,
        false => SMALL_CHUNK,
    };
    let chunks = (part.leaves.iter()).map(|&leaf| footer.stored_range(part.group, leaf));
    let small = chunks.filter(|chunk| chunk.len() <= largest).collect();
    for range in ObjectRange::merged(small, BLOCK) {
        fetcher.request(&footer.source(), range);
    }
}

async fn prepare(
    footer: &Arc<Footer>,
    fetcher: &Arc<Fetcher>,
    part: &Projection,
    leaf: usize,
    failure: ReadFailure,
) -> Result<LeafScan> {
    let stored = footer.chunk(part.group, leaf);
    let pages = match is_whole_group(footer, part) || !part.reads_ahead {
        true => None,
        false => pages_through(footer, fetcher, part.group, leaf, part.rows.end - 1).await?,
    };
    let ranges = match &pages {
        Some(pages) => ChunkRanges::of_rows(&stored, pages, part.rows.clone()),
        None => ChunkRanges::of_chunk(&stored),
    };
    fetcher.request(&footer.source(), ranges.dictionary);
    let options = PageOptions {
        is_indexed: pages.is_some(),
        reads_ahead: part.reads_ahead,
        is_streamed: part.streamed_leaves.contains(&leaf),
        page_offsets: (!stored.stats.is_compressed).then(|| part.page_offsets.clone()),
        failure,
    };
    let opening = OpenChunk::open(footer, fetcher, part.group, leaf, ranges.data, options);
    let chunk = if part.tracks_reads {
        let stream = column_stream(footer, fetcher, leaf).await?;
        stream
            .track_read(fetcher, part.group, ranges.tracked(), opening)
            .await?
    } else {
        opening.await?
    };
    fetcher.ensure(&footer.source(), ranges.dictionary).await?;
    Ok(LeafScan {
        chunk,
        pages,
        memory: stored.reader_memory() + stored.memory_of(ranges.resident_bytes),
        input_bytes: (ranges.dictionary.len() + ranges.data.len()).saturating_mul(stored.growth()),
    })
}

async fn column_stream(
    footer: &Footer,
    fetcher: &Fetcher,
    leaf: usize,
) -> Result<Arc<ColumnStream>> {
    let chunk_of = |group| match footer.schema.rows_in(group) {
        0 => ObjectRange::at(0, 0),
        _ => footer.stored_range(group, leaf),
    };
    let chunks = (0..footer.schema.group_count()).map(chunk_of);
    ColumnStream::of(fetcher, &footer.source(), leaf, chunks).await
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
        // Large values inflate the dictionary and the pages alike, so assume that a page may be as
        // large as the dictionary.
        let page = chunk.dictionary_bytes.max(USUAL_PAGE);
        Self {
            dictionary: ObjectRange::at(chunk.stored.start, 0),
            data: chunk.stored,
            resident_bytes: (chunk.dictionary_bytes.saturating_add(page)).min(chunk.stored.len()),
        }
    }

    fn of_rows(chunk: &Chunk, pages: &PageMap, rows: Range<u64>) -> Self {
        let numbers = pages.holding(rows);
        let dictionary = chunk.dictionary_for(pages, numbers.start);
        let sizes = numbers.clone().map(|page| pages.stored(page).len());
        Self {
            dictionary,
            data: pages.span(&numbers),
            resident_bytes: dictionary.len() + sizes.max().unwrap_or(0),
        }
    }

    /// What read-ahead is told of. That includes an adjacent dictionary, which lies between the
    /// previous chunk's last page and this chunk's first, and would otherwise look like a gap.
    fn tracked(&self) -> ObjectRange {
        match self.data.start == self.dictionary.end {
            true => self.data.hull(self.dictionary),
            false => self.data,
        }
    }
}

struct GroupScan {
    footer: Arc<Footer>,
    part: Projection,
    batch_size: BatchSize,
    leaves: HashMap<usize, LeafScan>,
    failure: ReadFailure,
}

impl GroupScan {
    fn rows(&self) -> Range<usize> {
        self.part.rows.start as usize..self.part.rows.end as usize
    }

    fn batch_rows(&self) -> u64 {
        self.batch_size.rows.min(self.rows().len() as u64)
    }

    fn batches(self) -> Result<Batches> {
        if self.leaves.is_empty() {
            let options = RecordBatchOptions::new().with_row_count(Some(self.rows().len()));
            let batch =
                RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options);
            return Ok(Box::new(
                [Ok(batch.expect("it has no column to be wrong"))].into_iter(),
            ));
        }
        let usage = BatchUsage::new(self.batch_size.limit());
        // The decoder reserves a full batch of fixed-size values before it reads any page.
        let row_bytes = self.footer.schema.fixed_row_bytes(&self.part.leaves);
        if let Some(needed) = usage.overflow_of(row_bytes.saturating_mul(self.batch_rows())) {
            return Ok(Box::new([Err(ScanError::Overflow(needed))].into_iter()));
        }
        let reader = self.reader(&usage);
        let object = self.footer.object.clone();
        let reader = reader.map_err(|error| self.failure.explain(&object, error))?;
        let explain = move |error| match usage.overflow() {
            Some(needed) => ScanError::Overflow(needed),
            None => self.failure.explain(&object, error).into(),
        };
        Ok(Box::new(reader.map(move |batch| batch.map_err(&explain))))
    }

    fn reader(&self, usage: &BatchUsage) -> Result<ParquetRecordBatchReader, ParquetError> {
        let schema = ScanSchema::new(
            &self.footer.file_schema,
            &self.part.leaves,
            self.part.is_text_unchecked,
        )?;
        // With no selection the reader goes on to the chunk's end, so that surplus rows are
        // noticed.
        let selection = (!is_whole_group(&self.footer, &self.part)).then(|| {
            RowSelection::from_consecutive_ranges([self.rows()].into_iter(), self.rows().end)
        });
        let chunks = MeteredChunks {
            scan: self,
            file_leaves: &schema.file_leaves,
            usage,
        };
        let batch_rows = self.batch_rows() as usize;
        ParquetRecordBatchReader::try_new_with_row_groups(
            &schema.levels,
            &chunks,
            batch_rows,
            selection,
        )
    }

    fn meter(&self, leaf: usize, usage: &BatchUsage) -> BatchMeter {
        let end = match is_whole_group(&self.footer, &self.part) {
            true => u64::MAX,
            false => self.part.rows.end,
        };
        BatchMeter::new(
            usage.clone(),
            &self.footer.column(leaf),
            self.footer.schema.slots(leaf),
            self.part.rows.start..end,
            self.batch_rows(),
        )
    }
}

/// Gives the decoder the pages of each leaf.
struct MeteredChunks<'a> {
    scan: &'a GroupScan,
    file_leaves: &'a [usize],
    usage: &'a BatchUsage,
}

impl RowGroups for MeteredChunks<'_> {
    fn num_rows(&self) -> usize {
        self.scan.footer.schema.rows_in(self.scan.part.group) as usize
    }

    fn column_chunks(&self, number: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let leaf = self.file_leaves[number];
        let LeafScan { chunk, pages, .. } = &self.scan.leaves[&leaf];
        let reader = match pages {
            Some(pages) => chunk.mapped_pages(pages)?,
            None => chunk.all_pages()?,
        };
        let reader = reader.metered(self.scan.meter(leaf, self.usage));
        Ok(Box::new(OneChunk(Some(Box::new(reader)))))
    }

    /// Only virtual columns need these, and none is read.
    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.scan.footer.file_schema.metadata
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

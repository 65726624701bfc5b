//! What a read needs to know of one column chunk, and its form as a row of numbers.

use std::ops::Range;

use parquet::basic::{CompressionCodec, Encoding, PageType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::schema::types::ColumnDescPtr;

use super::metadata::stored_range;
use super::statistics;
use crate::range::KIB;
use crate::range::ObjectRange;
use crate::table::PageMap;
use crate::table::{ChunkStats, ValueCounts};

pub(super) const NUMBERS: usize = 17;

/// The bits of the number that holds the codec and the flags.
const CODEC: u64 = 0xF;
const HAS_DICTIONARY_OFFSET: u64 = 1 << 4;
const HAS_HISTOGRAM: u64 = 1 << 5;
const HAS_NULL_COUNT: u64 = 1 << 6;
const HAS_VALUE_COUNTS: u64 = 1 << 7;

/// The decoders of a leaf's levels, dictionary indices and values.
const DECODER_STATE: u64 = 16 * KIB;
/// Of the codecs, only zstd keeps a context between pages.
const ZSTD_CONTEXT: u64 = 96 * KIB;
const READ_BUFFER: u64 = 64 * KIB;

pub(super) struct Chunk {
    pub(super) stored: ObjectRange,
    pub(super) uncompressed_bytes: u64,
    /// 0 if the footer does not say where the dictionary is.
    pub(super) dictionary_bytes: u64,
    /// How many leading data pages are dictionary-encoded. The maximum if that is unknown.
    pub(super) dictionary_encoded_pages: usize,
    /// Empty if the file has none.
    pub(super) offset_index: ObjectRange,
    /// Empty if the file has none.
    pub(super) column_index: ObjectRange,
    pub(super) stats: ChunkStats,
    flags: u64,
}

impl Chunk {
    /// The numbers that describe `chunk`. The first two are its offset and its length.
    pub(super) fn pack(chunk: &ColumnChunkMetaData, rows: u64) -> [u64; NUMBERS] {
        let stored = stored_range(chunk);
        let stats = statistics::of_chunk(chunk, rows);
        let counts = stats.value_counts.unwrap_or_default();
        let [offset_index, column_index] = [chunk.offset_index_range(), chunk.column_index_range()]
            .map(Option::<Range<u64>>::unwrap_or_default);
        let has_histogram = chunk.definition_level_histogram().is_some()
            || chunk.repetition_level_histogram().is_some();
        let flags = chunk.compression_codec() as u64
            | (HAS_DICTIONARY_OFFSET * u64::from(chunk.dictionary_page_offset().is_some()))
            | (HAS_HISTOGRAM * u64::from(has_histogram))
            | (HAS_NULL_COUNT * u64::from(stats.nulls.is_some()))
            | (HAS_VALUE_COUNTS * u64::from(stats.value_counts.is_some()));
        // Some numbers are stored as differences that are mostly 0, and so take no bytes.
        [
            stored.start,
            stored.len(),
            flags,
            chunk.uncompressed_size() as u64,
            (chunk.data_page_offset() as u64).saturating_sub(stored.start),
            dictionary_encoded_pages(chunk).wrapping_add(1) as u64,
            offset_index.start,
            offset_index.end - offset_index.start,
            column_index.start,
            column_index.end - column_index.start,
            stats.stored_bytes ^ stored.len(),
            stats.decoded_bytes ^ chunk.uncompressed_size() as u64,
            stats.entries ^ rows,
            stats.nulls.unwrap_or(0),
            counts.numbers ^ stats.value_counts.map_or(0, |_| stats.entries),
            counts.null_numbers,
            counts.null_lists,
        ]
    }

    pub(super) fn unpack(numbers: [u64; NUMBERS], rows: u64) -> Self {
        let mut numbers = numbers.into_iter();
        let mut next = || numbers.next().expect("as many are packed");
        let stored = ObjectRange::at(next(), next());
        let flags = next();
        let uncompressed_bytes = next();
        let dictionary_bytes = next();
        let dictionary_encoded_pages = next() as usize;
        let [offset_index, column_index] = [(); 2].map(|()| ObjectRange::at(next(), next()));
        let stored_bytes = next() ^ stored.len();
        let decoded_bytes = next() ^ uncompressed_bytes;
        let entries = next() ^ rows;
        let nulls = next();
        let counts = ValueCounts {
            numbers: next() ^ entries,
            null_numbers: next(),
            null_lists: next(),
        };
        Self {
            stored,
            uncompressed_bytes,
            dictionary_bytes,
            dictionary_encoded_pages: dictionary_encoded_pages.wrapping_sub(1),
            offset_index,
            column_index,
            stats: ChunkStats {
                stored_bytes,
                decoded_bytes,
                is_compressed: flags & CODEC != CompressionCodec::UNCOMPRESSED as u64,
                entries,
                nulls: (flags & HAS_NULL_COUNT != 0).then_some(nulls),
                value_counts: (flags & HAS_VALUE_COUNTS != 0).then_some(counts),
                ..ChunkStats::default()
            },
            flags,
        }
    }

    /// Whether the page index counts each page's values. A writer that puts level histograms in the
    /// footer also puts them in the column index.
    pub(super) fn has_counting_index(&self) -> bool {
        !self.offset_index.is_empty()
            && !self.column_index.is_empty()
            && self.flags & HAS_HISTOGRAM != 0
    }

    /// About how many times its stored size a page is once decompressed; at least 1.
    pub(super) fn growth(&self) -> u64 {
        (self.uncompressed_bytes / self.stored.len().max(1)).saturating_add(1)
    }

    /// The dictionary page's range, which is what precedes the data pages.
    pub(super) fn dictionary_before(&self, pages: &PageMap) -> ObjectRange {
        ObjectRange::new(self.stored.start, pages.stored(0).start)
    }

    /// The same, but empty if the pages from number `first` on do not use the dictionary.
    pub(super) fn dictionary_for(&self, pages: &PageMap, first: usize) -> ObjectRange {
        match first < self.dictionary_encoded_pages {
            true => self.dictionary_before(pages),
            false => ObjectRange::at(self.stored.start, 0),
        }
    }

    /// The memory that `stored` bytes of pages take, along with their decompressed form.
    pub(super) fn memory_of(&self, stored: u64) -> u64 {
        // The cap keeps sums from overflowing, and is far above any memory limit.
        stored
            .saturating_mul(self.growth().saturating_add(1))
            .min(1 << 48)
    }

    /// The memory that reading the chunk takes besides its pages. In a wide table this is most of it.
    pub(super) fn reader_memory(&self) -> u64 {
        let decompressor = match self.flags & CODEC == CompressionCodec::ZSTD as u64 {
            true => ZSTD_CONTEXT,
            false => 0,
        };
        DECODER_STATE + decompressor + self.stored.len().min(READ_BUFFER)
    }

    /// As much of the chunk's metadata as a page reader uses.
    pub(super) fn for_page_reader(
        &self,
        column: ColumnDescPtr,
    ) -> Result<ColumnChunkMetaData, ParquetError> {
        let start = self.stored.start as i64;
        ColumnChunkMetaData::builder(column)
            .set_compression_codec(CompressionCodec::VARIANTS[(self.flags & CODEC) as usize])
            .set_total_compressed_size(self.stored.len() as i64)
            .set_data_page_offset(start)
            .set_dictionary_page_offset((self.flags & HAS_DICTIONARY_OFFSET != 0).then_some(start))
            .build()
    }
}

fn dictionary_encoded_pages(chunk: &ColumnChunkMetaData) -> usize {
    let uses_dictionary = |kind: &&PageEncodingStats| {
        kind.page_type != PageType::DICTIONARY_PAGE
            && matches!(
                kind.encoding,
                Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY
            )
    };
    chunk.page_encoding_stats().map_or(usize::MAX, |kinds| {
        let counts = kinds.iter().filter(uses_dictionary);
        (counts.map(|kind| kind.count as usize)).fold(0, usize::saturating_add)
    })
}

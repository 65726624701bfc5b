//! Decodes a list of integers page by page, into its values alone. No rows are assembled, so a page
//! may begin or end inside a list.

use std::sync::{Arc, mpsc};

use arrow_array::types::{Int8Type, Int16Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type};
use arrow_array::{ArrayRef, Int32Array, Int64Array};
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::basic::{Encoding, Repetition, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{self, ColumnDescPtr, ColumnDescriptor};

use super::delta;
use crate::table::NULL_TOKEN;

/// Few enough that the levels of typical documents stay in the processor's cache.
const BATCH_ROWS: usize = 128;

/// Whether a leaf that is stored as `physical` can be decoded to `data_type` here.
pub(super) fn can_decode(physical: Type, data_type: &DataType) -> bool {
    let is_wide = data_type.primitive_width() == Some(8);
    data_type.is_integer() && physical == if is_wide { Type::INT64 } else { Type::INT32 }
}

pub(super) struct PageDecoder {
    pages: mpsc::Sender<Page>,
    reader: ColumnReader,
    levels: BatchLevels,
}

impl PageDecoder {
    pub(super) fn new(column: ColumnDescPtr) -> Self {
        let (pages, queue) = mpsc::channel();
        Self {
            pages,
            levels: BatchLevels {
                null_values: column.repeated_ancestor_def_level()..column.max_def_level(),
                definition: Vec::new(),
                repetition: Vec::new(),
            },
            reader: get_column_reader(column, Box::new(PageQueue(queue))),
        }
    }

    /// Adds a dictionary page, or the data page to decode next.
    pub(super) fn push(&self, page: Page) {
        self.pages.send(page).expect("the reader holds the queue");
    }

    /// The values of the page that was pushed. Stops early once there are more than `expected`.
    pub(super) fn values(&mut self, expected: usize, data_type: &DataType) -> Result<ArrayRef> {
        Ok(match &mut self.reader {
            ColumnReader::Int32ColumnReader(reader) => {
                let array = Int32Array::from(self.levels.read_page(reader, expected)?);
                // The casts are those of the `parquet` crate's Arrow reader.
                match data_type {
                    DataType::Int8 => Arc::new(array.unary::<_, Int8Type>(|n| n as i8)),
                    DataType::UInt8 => Arc::new(array.unary::<_, UInt8Type>(|n| n as u8)),
                    DataType::Int16 => Arc::new(array.unary::<_, Int16Type>(|n| n as i16)),
                    DataType::UInt16 => Arc::new(array.unary::<_, UInt16Type>(|n| n as u16)),
                    DataType::UInt32 => Arc::new(array.unary::<_, UInt32Type>(|n| n as u32)),
                    _ => Arc::new(array),
                }
            }
            ColumnReader::Int64ColumnReader(reader) => {
                let array = Int64Array::from(self.levels.read_page(reader, expected)?);
                match data_type {
                    DataType::UInt64 => Arc::new(array.unary::<_, UInt64Type>(|n| n as u64)),
                    _ => Arc::new(array),
                }
            }
            _ => return Err(not_integers()),
        })
    }

    /// The number of values in the page that was pushed.
    pub(super) fn count(&mut self) -> Result<usize> {
        match &mut self.reader {
            ColumnReader::Int32ColumnReader(reader) => self.levels.count_page(reader),
            ColumnReader::Int64ColumnReader(reader) => self.levels.count_page(reader),
            _ => Err(not_integers()),
        }
    }
}

/// The lengths of the prefixes that a page's values share with the value before each.
#[derive(Clone, Copy, Default)]
pub(super) struct Prefixes {
    pub(super) longest: u64,
    pub(super) total: u64,
}

/// The prefixes of a `DELTA_BYTE_ARRAY` page.
///
/// The prefix lengths come first in `values`, encoded just as a page of integers is.
pub(super) fn prefixes(values: Bytes) -> Result<Prefixes> {
    let count = delta::claims(&values).next().unwrap_or(0);
    let lengths = types::Type::primitive_type_builder("", Type::INT32)
        .with_repetition(Repetition::REQUIRED)
        .build()?;
    let column = ColumnDescriptor::new(Arc::new(lengths), 0, 0, "".into());
    let mut decoder = PageDecoder::new(Arc::new(column));
    decoder.push(Page::DataPage {
        buf: values,
        num_values: count as u32,
        encoding: Encoding::DELTA_BINARY_PACKED,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    });
    let ColumnReader::Int32ColumnReader(reader) = &mut decoder.reader else {
        return Err(not_integers());
    };
    let mut batch = Vec::new();
    let mut prefixes = Prefixes::default();
    while count > 0 && decoder.levels.read_batch(reader, &mut batch)? {
        for len in batch.drain(..).map(|len| len.max(0) as u64) {
            prefixes.longest = prefixes.longest.max(len);
            prefixes.total += len;
        }
    }
    Ok(prefixes)
}

fn not_integers() -> ParquetError {
    ParquetError::General("is not made of integers".into())
}

/// The levels of one batch.
struct BatchLevels {
    /// The definition levels at which a list has an element that is null.
    null_values: std::ops::Range<i16>,
    definition: Vec<i16>,
    repetition: Vec<i16>,
}

impl BatchLevels {
    /// Appends a batch to `values`. Returns false at the end of the page.
    fn read_batch<T: parquet::data_type::DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        values: &mut Vec<T::T>,
    ) -> Result<bool> {
        self.definition.clear();
        self.repetition.clear();
        let definition = Some(&mut self.definition);
        let repetition = Some(&mut self.repetition);
        let (_, read, levels) = reader.read_records(BATCH_ROWS, definition, repetition, values)?;
        let is_null = |level| self.null_values.contains(level);
        if read < levels && self.definition.iter().any(is_null) {
            return Err(ParquetError::General(NULL_TOKEN.into()));
        }
        Ok(levels > 0)
    }

    fn read_page<T: parquet::data_type::DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        expected: usize,
    ) -> Result<Vec<T::T>> {
        let mut values = Vec::with_capacity(expected);
        while values.len() <= expected && self.read_batch(reader, &mut values)? {}
        Ok(values)
    }

    fn count_page<T: parquet::data_type::DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
    ) -> Result<usize> {
        let mut values = Vec::new();
        let mut count = 0;
        while self.read_batch(reader, &mut values)? {
            count += values.len();
            values.clear();
        }
        Ok(count)
    }
}

/// Gives the column reader only the pages pushed so far, so that it stops at each page's end.
struct PageQueue(mpsc::Receiver<Page>);

impl PageReader for PageQueue {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.try_recv().ok())
    }

    /// No page is pushed before the one before it has been decoded.
    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(None)
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for PageQueue {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

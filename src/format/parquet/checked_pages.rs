//! Stops a page before the decoder allocates too much for it.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;

use super::batch_meter::BatchMeter;
use super::pages::{LARGEST_PAGE, PageSource};
use super::{delta, levels, page_values};

/// The decoder holds the lengths of all of a delta-encoded page's values, in 8 bytes each.
const MAX_DELTA_VALUES: u64 = LARGEST_PAGE / 8;

pub(super) struct CheckedPages {
    reader: SerializedPageReader<PageSource>,
    /// The bits in a repetition level and in a definition level. 0 if the column has none.
    level_widths: [u32; 2],
    meter: Option<BatchMeter>,
    /// Whether a page may be skipped by the number of rows that it claims.
    trusts_row_counts: bool,
}

impl CheckedPages {
    pub(super) fn new(
        source: PageSource,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        locations: Option<Vec<PageLocation>>,
    ) -> Result<Self, ParquetError> {
        let column = chunk.column_descr();
        Ok(Self {
            level_widths: [column.max_rep_level(), column.max_def_level()]
                .map(|level| i16::BITS - level.leading_zeros()),
            meter: None,
            trusts_row_counts: locations.is_some() || column.max_rep_level() == 0,
            reader: SerializedPageReader::new(Arc::new(source), chunk, rows, locations)?,
        })
    }

    /// Fails at the first page that would make a batch too large.
    pub(super) fn metered(self, meter: BatchMeter) -> Self {
        let meter = Some(meter);
        Self { meter, ..self }
    }

    fn checked(&mut self, page: Option<Page>) -> Result<Option<Page>, ParquetError> {
        let Some(page) = page else { return Ok(None) };
        let refused = |cause: &str| Err(ParquetError::General(cause.into()));
        let sections = self.sections(&page);
        let count = u64::from(page.num_values());
        let length_streams = match page.encoding() {
            Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
            Encoding::DELTA_BYTE_ARRAY => 2,
            _ => 0,
        };
        let values = sections.iter().map(|sections| &sections.values);
        let claimed = values.flat_map(|values| delta::claims(values).take(length_streams));
        let claimed = claimed.max().unwrap_or(0);
        if claimed > count || (page.is_dictionary_page() && count > 8 * page.buffer().len() as u64)
        {
            return refused("a page claims more values than it holds");
        }
        if claimed > MAX_DELTA_VALUES {
            return refused("a delta-encoded page has over the limit of 2^27 values");
        }
        if let (Some(meter), Some(sections)) = (&mut self.meter, sections) {
            let prefixes = match page.encoding() {
                Encoding::DELTA_BYTE_ARRAY => page_values::prefixes(sections.values)?,
                _ => page_values::Prefixes::default(),
            };
            meter.start_page(page.buffer().len() as u64, prefixes);
            let mut add = |level, count| meter.add_entries(level, count);
            let bytes = &sections.repetition;
            let width = self.level_widths[0];
            match sections.repetition_encoding {
                _ if width == 0 => add(0, count),
                Encoding::RLE => levels::hybrid_runs(bytes, width, count, &mut add),
                _ => levels::packed_runs(bytes, width, count, &mut add),
            }
            if !meter.end_page() {
                return refused("a batch is too large");
            }
        }
        Ok(Some(page))
    }

    /// `None` for a dictionary, and for a page so short that the decoder refuses it.
    fn sections(&self, page: &Page) -> Option<Sections> {
        let mut rest = page.buffer().clone();
        let take = |rest: &mut Bytes, len: usize| (len <= rest.len()).then(|| rest.split_to(len));
        let (repetition, repetition_encoding) = match *page {
            Page::DictionaryPage { .. } => return None,
            Page::DataPageV2 {
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            } => {
                let repetition = take(&mut rest, rep_levels_byte_len as usize)?;
                take(&mut rest, def_levels_byte_len as usize)?;
                (repetition, Encoding::RLE)
            }
            Page::DataPage {
                num_values,
                rep_level_encoding,
                def_level_encoding,
                ..
            } => {
                let mut take_levels = |width: u32, encoding| {
                    let len = match encoding {
                        Encoding::RLE if width > 0 => rest.try_get_u32_le().ok()? as usize,
                        _ => (num_values as usize * width as usize).div_ceil(8),
                    };
                    take(&mut rest, len)
                };
                let repetition = take_levels(self.level_widths[0], rep_level_encoding)?;
                take_levels(self.level_widths[1], def_level_encoding)?;
                (repetition, rep_level_encoding)
            }
        };
        Some(Sections {
            repetition,
            repetition_encoding,
            values: rest,
        })
    }
}

/// The parts of a data page.
struct Sections {
    repetition: Bytes,
    repetition_encoding: Encoding,
    values: Bytes,
}

impl PageReader for CheckedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        let page = self.reader.get_next_page()?;
        self.checked(page)
    }

    fn supports_deferred_dictionary(&self) -> bool {
        self.reader.supports_deferred_dictionary()
    }

    fn take_deferred_dictionary(&mut self) -> Result<Option<Page>, ParquetError> {
        let page = self.reader.take_deferred_dictionary()?;
        self.checked(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        let page = self.reader.peek_next_page()?;
        Ok(page.map(|page| PageMetadata {
            num_rows: page.num_rows.filter(|_| self.trusts_row_counts),
            ..page
        }))
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        if let Some(meter) = &mut self.meter
            && let Some(page) = self.reader.peek_next_page()?.filter(|page| !page.is_dict)
        {
            meter.skip_rows(page.num_rows.or(page.num_levels).unwrap_or(0) as u64);
        }
        self.reader.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool, ParquetError> {
        self.reader.at_record_boundary()
    }
}

impl Iterator for CheckedPages {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

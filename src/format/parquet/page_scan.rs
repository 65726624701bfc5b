//! Fetches pages of a list of integers, and feeds them to the decoder of their values.

use std::ops::Range;
use std::sync::Arc;

use parquet::basic::Encoding;
use parquet::column::page::PageReader;
use parquet::errors::ParquetError;
use parquet::file::page_index::offset_index::PageLocation;

use super::checked_pages::CheckedPages;
use super::footer::Footer;
use super::metadata::describe;
use super::page_values::PageDecoder;
use super::pages::{Failure, PageOptions, PageSource};
use super::scan::USUAL_PAGE;
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::range::{MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::INDEX_REMEDY;
use crate::table::{DecodedPages, PageScan, ValuePages};

/// A value is held as it is stored and in the output's type, each in at most 8 bytes.
const VALUE_MEMORY: u64 = 16;
/// A decoder cuts a shorter span into small requests, to have it sooner. That is wasted when no
/// reader is waiting, so the span is requested beforehand, in pieces of `BACKGROUND_REQUEST`.
const SHORT_SPAN: u64 = 8 * MIB;
const BACKGROUND_REQUEST: u64 = 2 * MIB;

/// Decodes the pages with the given `numbers`.
pub(super) async fn values(
    footer: Arc<Footer>,
    fetcher: &Arc<Fetcher>,
    (group, leaf): (usize, usize),
    pages: Arc<ValuePages>,
    numbers: Range<usize>,
    priority: Priority,
) -> Result<PageScan<DecodedPages>> {
    let metadata = footer.chunk(group, leaf);
    let source = footer.source();
    let span = |first, last| pages.stored(first).hull(pages.stored(last));
    if !metadata.stored.contains(span(0, pages.len() - 1)) {
        let cause = format!("its stored index lists pages outside their column; {INDEX_REMEDY}");
        return Err(Error::damaged(&footer.object, cause));
    }
    let dictionary = metadata.dictionary_before(pages.stored(0).start);
    let needed = match numbers.start < metadata.dictionary_encoded_pages {
        true => dictionary,
        false => ObjectRange::at(0, 0),
    };
    fetcher.request(&source, needed);
    let data = span(numbers.start, numbers.end - 1);
    if priority != Priority::Foreground && data.len() < SHORT_SPAN {
        for piece in data.pieces(BACKGROUND_REQUEST) {
            fetcher.request_whole(&source, piece);
        }
    }
    let chunk = OpenChunk::open(footer.clone(), fetcher, (group, leaf), data, true).await?;
    fetcher.ensure(&source, needed).await?;

    let page_memory =
        |page| chunk.memory(pages.stored(page).len()) + pages.value_count(page) * VALUE_MEMORY;
    let memory = chunk.memory(needed.len()) + numbers.clone().map(page_memory).max().unwrap_or(0);
    let start = move || {
        let locations = numbers.clone().map(|page| pages.stored(page));
        let mut reader = chunk.explain(chunk.reader_at(locations))?;
        let mut dictionary = Some(dictionary).filter(|range| !range.is_empty());
        let mut decoder = PageDecoder::new(chunk.footer.column(leaf));
        let decode = move |number| {
            let mut next = || {
                let page = reader.get_next_page()?.ok_or_else(missing_page)?;
                if let Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY = page.encoding()
                    && let Some(range) = dictionary.take()
                {
                    let dictionary = chunk.reader_at([range])?.get_next_page()?;
                    let dictionary = dictionary.filter(|page| page.is_dictionary_page());
                    decoder.push(dictionary.ok_or_else(missing_page)?);
                }
                decoder.push(page);
                let data_type = chunk.footer.schema.leaves()[leaf].data_type();
                decoder.values(pages.value_count(number) as usize, data_type)
            };
            let values = next();
            chunk.explain(values)
        };
        Ok(Box::new(numbers.map(decode)) as DecodedPages)
    };
    Ok(PageScan {
        memory,
        start: Box::new(start),
    })
}

/// Decodes the whole chunk, to find its pages and count their values.
pub(super) async fn counts(
    footer: Arc<Footer>,
    fetcher: &Arc<Fetcher>,
    (group, leaf): (usize, usize),
) -> Result<PageScan<ValuePages>> {
    let stored = footer.stored_range(group, leaf);
    let chunk = OpenChunk::open(footer, fetcher, (group, leaf), stored, false).await?;
    Ok(PageScan {
        // The dictionary and one page.
        memory: chunk.memory(2 * USUAL_PAGE),
        start: Box::new(move || chunk.explain(chunk.count_pages())),
    })
}

fn missing_page() -> ParquetError {
    ParquetError::General("a page is not where its index says".into())
}

struct OpenChunk {
    footer: Arc<Footer>,
    group: usize,
    leaf: usize,
    source: PageSource,
    failure: Failure,
}

impl OpenChunk {
    async fn open(
        footer: Arc<Footer>,
        fetcher: &Arc<Fetcher>,
        (group, leaf): (usize, usize),
        needed: ObjectRange,
        is_indexed: bool,
    ) -> Result<Self> {
        let failure = Failure::default();
        let options = PageOptions {
            is_indexed,
            page_offsets: None,
            reads_ahead: true,
            is_streamed: false,
            failure: failure.clone(),
        };
        Ok(Self {
            source: PageSource::open(fetcher, footer.source(), needed, options).await?,
            footer,
            group,
            leaf,
            failure,
        })
    }

    /// The memory that `stored` bytes take, along with their decompressed form.
    fn memory(&self, stored: u64) -> u64 {
        let growth = self.footer.chunk(self.group, self.leaf).growth();
        // The cap keeps sums from overflowing, and is far above any memory limit.
        stored
            .saturating_mul(growth.saturating_add(1))
            .min(u64::MAX / 4)
    }

    fn explain<T>(&self, outcome: Result<T, ParquetError>) -> Result<T> {
        outcome.map_err(|error| {
            let failure = self.failure.lock().take();
            failure.unwrap_or_else(|| Error::damaged(&self.footer.object, describe(error)))
        })
    }

    fn reader(&self, locations: Option<Vec<PageLocation>>) -> Result<CheckedPages, ParquetError> {
        let chunk = self.footer.chunk_for_page_reader(self.group, self.leaf)?;
        CheckedPages::new(self.source.clone(), &chunk, 0, locations)
    }

    /// A reader of exactly the pages at `ranges`.
    fn reader_at(
        &self,
        ranges: impl IntoIterator<Item = ObjectRange>,
    ) -> Result<CheckedPages, ParquetError> {
        let location = |range: ObjectRange| PageLocation {
            offset: range.start as i64,
            compressed_page_size: range.len() as i32,
            first_row_index: 0,
        };
        let mut reader = self.reader(Some(ranges.into_iter().map(location).collect()))?;
        // The reader takes whatever precedes the first location for a dictionary.
        if reader.peek_next_page()?.is_some_and(|page| page.is_dict) {
            reader.skip_next_page()?;
        }
        Ok(reader)
    }

    fn count_pages(&self) -> Result<ValuePages, ParquetError> {
        let column = self.footer.column(self.leaf);
        let mut decoder = PageDecoder::new(column);
        let mut pages = Vec::new();
        for page in self.reader(None)? {
            let page = page?;
            let is_data = page.is_data_page();
            decoder.push(page);
            if is_data {
                pages.push((self.source.last_page(), u32::try_from(decoder.count()?)?));
            }
        }
        Ok(ValuePages::new(pages))
    }
}

//! Fetches pages of a list of integers, and feeds them to the decoder of their values.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use parquet::basic::Encoding;
use parquet::column::page::PageReader;
use parquet::errors::ParquetError;

use super::checked_pages::CheckedPages;
use super::footer::Footer;
use super::open_chunk::{OpenChunk, USUAL_PAGE};
use super::page_values::PageDecoder;
use super::pages::{PageOptions, ReadFailure};
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::range::{MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::INDEX_REMEDY;
use crate::table::{DecodedPages, PageMap, PageScan};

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
    group: usize,
    leaf: usize,
    pages: Arc<PageMap>,
    numbers: Range<usize>,
    priority: Priority,
) -> Result<PageScan<DecodedPages>> {
    let stored = footer.chunk(group, leaf);
    if !stored.stored.contains(pages.span(&(0..pages.len()))) {
        let cause = format!("its stored index lists pages outside their column; {INDEX_REMEDY}");
        return Err(Error::damaged(&footer.object, cause));
    }
    let source = footer.source();
    let dictionary = stored.dictionary_for(&pages, numbers.start);
    fetcher.request(&source, dictionary);
    let data = pages.span(&numbers);
    if priority != Priority::Foreground && data.len() < SHORT_SPAN {
        for piece in data.pieces(BACKGROUND_REQUEST) {
            fetcher.request_whole(&source, piece);
        }
    }
    let failure = ReadFailure::default();
    let chunk =
        OpenChunk::open(&footer, fetcher, group, leaf, data, options(true, &failure)).await?;
    fetcher.ensure(&source, dictionary).await?;

    let page_memory =
        |page| stored.memory_of(pages.stored(page).len()) + pages.item_count(page) * VALUE_MEMORY;
    let largest_page = numbers.clone().map(page_memory).max().unwrap_or(0);
    let memory = stored.reader_memory() + stored.memory_of(dictionary.len()) + largest_page;
    let start = move || {
        let reader = chunk.pages_at(numbers.clone().map(|page| pages.stored(page)));
        let mut values = PageValues {
            reader: reader.map_err(|error| failure.explain(&footer.object, error))?,
            dictionary: Some(stored.dictionary_before(&pages)).filter(|range| !range.is_empty()),
            decoder: PageDecoder::new(footer.column(leaf)),
            data_type: footer.schema.leaves()[leaf].data_type().clone(),
            chunk,
        };
        let decode = move |page| {
            let decoded = values.next_page(pages.item_count(page));
            decoded.map_err(|error| failure.explain(&footer.object, error))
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
    group: usize,
    leaf: usize,
) -> Result<PageScan<PageMap>> {
    let stored = footer.chunk(group, leaf);
    let failure = ReadFailure::default();
    let options = options(false, &failure);
    let chunk = OpenChunk::open(&footer, fetcher, group, leaf, stored.stored, options).await?;
    let start = move || {
        let counted = count_pages(&chunk, PageDecoder::new(footer.column(leaf)));
        counted.map_err(|error| failure.explain(&footer.object, error))
    };
    Ok(PageScan {
        // The dictionary and one page.
        memory: stored.reader_memory() + stored.memory_of(2 * USUAL_PAGE),
        start: Box::new(start),
    })
}

fn options(is_indexed: bool, failure: &ReadFailure) -> PageOptions {
    PageOptions {
        is_indexed,
        page_offsets: None,
        reads_ahead: true,
        is_streamed: false,
        failure: failure.clone(),
    }
}

fn count_pages(chunk: &OpenChunk, mut decoder: PageDecoder) -> Result<PageMap, ParquetError> {
    let mut pages = PageMap::default();
    for page in chunk.all_pages()? {
        let page = page?;
        let is_data = page.is_data_page();
        decoder.push(page);
        if is_data {
            pages.push(chunk.last_page(), u32::try_from(decoder.count()?)?.into());
        }
    }
    Ok(pages)
}

struct PageValues {
    chunk: OpenChunk,
    reader: CheckedPages,
    /// Until a page has needed it.
    dictionary: Option<ObjectRange>,
    decoder: PageDecoder,
    data_type: DataType,
}

impl PageValues {
    fn next_page(&mut self, expected_values: u64) -> Result<ArrayRef, ParquetError> {
        let missing_page = || ParquetError::General("a page is not where its index says".into());
        let page = self.reader.get_next_page()?.ok_or_else(missing_page)?;
        if let Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY = page.encoding()
            && let Some(range) = self.dictionary.take()
        {
            let dictionary = self.chunk.pages_at([range])?.get_next_page()?;
            let dictionary = dictionary.filter(|page| page.is_dictionary_page());
            self.decoder.push(dictionary.ok_or_else(missing_page)?);
        }
        self.decoder.push(page);
        self.decoder
            .values(expected_values as usize, &self.data_type)
    }
}

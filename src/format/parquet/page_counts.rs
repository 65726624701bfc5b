//! How many values each page of a column chunk holds, without decoding the pages.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::decode_column_index;

use super::footer::Footer;
use super::page_index::{index_bytes, indexed_pages};
use super::thrift::{PageContent, PageHeader};
use crate::error::{ErrorKind, Result};
use crate::fetch::Fetcher;
use crate::range::{KIB, ObjectRange};
use crate::scheduler::Priority;
use crate::table::PageMap;

/// A page header of an integer column, with its statistics and checksum, takes under 150 bytes.
const HEADER: u64 = 256;
/// With pages any smaller on average, a request for each header is slower than fetching the chunk.
const SMALLEST_PAGE_BY_HEADER: u64 = 128 * KIB;
/// A parsed column index is about this many times its stored size.
const PARSED_GROWTH: u64 = 8;

/// Counts by the column index's level histograms. Empty if it has none.
pub(super) async fn from_index(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    group: usize,
    leaf: usize,
) -> Result<PageMap> {
    if !footer.chunk(group, leaf).has_counting_index() {
        return Ok(PageMap::default());
    }
    let (pages, Some(index)) = page_index(footer, fetcher, group, leaf).await? else {
        return Ok(PageMap::default());
    };
    let count = |page| {
        // The last definition level counts the values. Writers may omit a histogram of two levels.
        let defined = index.definition_level_histogram(page);
        if let Some(&values) = defined.and_then(<[i64]>::last) {
            return u32::try_from(values).ok();
        }
        let mut repeated = index.repetition_level_histogram(page)?.iter();
        let entries = repeated.try_fold(0_i64, |sum, &count| sum.checked_add(count))?;
        u32::try_from(entries.checked_sub(*index.null_counts()?.get(page)?)?).ok()
    };
    let counts = (0..pages.len()).map(count).collect();
    Ok(with_counts(pages, counts))
}

/// Counts by the page headers. Empty if there is no offset index, or if the nulls are not counted.
pub(super) async fn from_headers(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    group: usize,
    leaf: usize,
) -> Result<PageMap> {
    let chunk = footer.chunk(group, leaf);
    let (pages, index) = page_index(footer, fetcher, group, leaf).await?;
    if pages.is_empty() || pages.len() as u64 > chunk.stored.len() / SMALLEST_PAGE_BY_HEADER {
        return Ok(PageMap::default());
    }
    let has_no_nulls = chunk.stats.nulls == Some(0);
    let indexed_nulls = |page: usize| match has_no_nulls {
        true => Some(0),
        false => u64::try_from(*index.as_ref()?.null_counts()?.get(page)?).ok(),
    };
    let values = |page: usize, bytes: &[u8]| {
        let mut header = PageHeader::default();
        header.read(bytes).ok()?;
        let values = match header.content {
            PageContent::Other => None,
            PageContent::Values(entries) => entries.checked_sub(indexed_nulls(page)?),
            PageContent::Rows(_) => header.non_null_values,
        };
        u32::try_from(values?).ok()
    };
    let source = &footer.source();
    let pages_ref = &pages;
    let count = |page: usize| async move {
        let range = ObjectRange::at(pages_ref[page].start, HEADER).intersection(pages_ref[page]);
        // A cached block in every page would cut a later read of the chunk into small requests.
        let bytes = match fetcher.cached(source, range) {
            Some(bytes) => bytes,
            None => fetcher.capture(source, range).await?,
        };
        Ok(values(page, &bytes))
    };
    // The first header shows whether the others are worth reading.
    let Some(first) = count(0).await? else {
        return Ok(PageMap::default());
    };
    let others = stream::iter(1..pages.len())
        .map(count)
        .buffered(fetcher.scheduler.concurrency().small_requests);
    let others: Result<Vec<_>> = others.try_collect().await;
    let counts = [Some(first)].into_iter().chain(others?).collect();
    Ok(with_counts(pages, counts))
}

fn with_counts(pages: Vec<ObjectRange>, counts: Option<Vec<u32>>) -> PageMap {
    let counts = counts.into_iter().flatten().map(u64::from);
    PageMap::new(pages.into_iter().zip(counts))
}

/// The pages that the offset index lists, and the column index if it describes as many.
async fn page_index(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    group: usize,
    leaf: usize,
) -> Result<(Vec<ObjectRange>, Option<ColumnIndexMetaData>)> {
    let (pages, index) = future::try_join(
        indexed_pages(footer, fetcher, group, leaf),
        column_index(footer, fetcher, group, leaf),
    )
    .await?;
    let index = index.filter(|index| index.num_pages() == pages.len() as u64);
    Ok((
        (0..pages.len()).map(|page| pages.stored(page)).collect(),
        index,
    ))
}

/// `None` if the index is missing or invalid.
pub(super) async fn column_index(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    group: usize,
    leaf: usize,
) -> Result<Option<ColumnIndexMetaData>> {
    let Some(bytes) = index_bytes(footer, fetcher, footer.chunk(group, leaf).column_index).await?
    else {
        return Ok(None);
    };
    let memory = bytes.len() as u64 * PARSED_GROWTH;
    let physical_type = footer.column(leaf).physical_type();
    let parse = move || Ok(decode_column_index(&bytes, physical_type).ok());
    let parsed = fetcher
        .scheduler
        .decode(&footer.object, Priority::Foreground, memory, parse);
    match parsed.await {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        other => other,
    }
}

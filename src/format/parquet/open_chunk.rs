//! A column chunk whose bytes are being fetched. Scans of rows and of single pages both get their pages
//! from here.

use std::sync::Arc;

use parquet::column::page::PageReader;
use parquet::errors::ParquetError;
use parquet::file::page_index::offset_index::PageLocation;

use super::checked_pages::CheckedPages;
use super::footer::Footer;
use super::pages::{PageOptions, PageSource};
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::range::{MIB, ObjectRange};
use crate::table::PageMap;

/// The page size assumed when page locations are unknown. pyarrow and Spark write pages of 1 MiB
/// plus one row.
pub(super) const USUAL_PAGE: u64 = 4 * MIB;

pub(super) struct OpenChunk {
    footer: Arc<Footer>,
    group: usize,
    leaf: usize,
    source: PageSource,
}

impl OpenChunk {
    /// Starts fetching the data pages in `needed`.
    pub(super) async fn open(
        footer: &Arc<Footer>,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
        needed: ObjectRange,
        options: PageOptions,
    ) -> Result<Self> {
        Ok(Self {
            source: PageSource::open(fetcher, footer.source(), needed, options).await?,
            footer: footer.clone(),
            group,
            leaf,
        })
    }

    /// Reads the pages from the chunk's start, by their headers.
    pub(super) fn all_pages(&self) -> Result<CheckedPages, ParquetError> {
        self.reader(self.footer.schema.rows_in(self.group), None)
    }

    /// Reads by a map of the pages' rows, and so can skip pages without fetching them.
    pub(super) fn mapped_pages(&self, pages: &PageMap) -> Result<CheckedPages, ParquetError> {
        let locations =
            (0..pages.len()).map(|page| location(pages.stored(page), pages.items(page).start));
        self.reader(pages.total_items(), Some(locations.collect()))
    }

    /// Reads exactly the pages at `ranges`.
    pub(super) fn pages_at(
        &self,
        ranges: impl IntoIterator<Item = ObjectRange>,
    ) -> Result<CheckedPages, ParquetError> {
        let locations = ranges.into_iter().map(|range| location(range, 0));
        let mut reader = self.reader(0, Some(locations.collect()))?;
        // The reader takes whatever precedes the first location for a dictionary.
        if reader.peek_next_page()?.is_some_and(|page| page.is_dict) {
            reader.skip_next_page()?;
        }
        Ok(reader)
    }

    /// Where the page lies that [`Self::all_pages`] has just read, header included.
    pub(super) fn last_page(&self) -> ObjectRange {
        self.source.last_page()
    }

    fn reader(
        &self,
        rows: u64,
        locations: Option<Vec<PageLocation>>,
    ) -> Result<CheckedPages, ParquetError> {
        let chunk = self.footer.chunk(self.group, self.leaf);
        let metadata = chunk.for_page_reader(self.footer.column(self.leaf))?;
        CheckedPages::new(self.source.clone(), &metadata, rows as usize, locations)
    }
}

fn location(stored: ObjectRange, first_row: u64) -> PageLocation {
    PageLocation {
        offset: stored.start as i64,
        compressed_page_size: stored.len() as i32,
        first_row_index: first_row as i64,
    }
}

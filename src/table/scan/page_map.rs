//! Where the pages of a column chunk lie, and which rows or values each has.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use async_trait::async_trait;
use bytes::Bytes;

use crate::encoding::Words;
use crate::error::Result;
use crate::fetch::{Fetcher, Persist, Weigh};
use crate::range::ObjectRange;
use crate::scheduler::Priority;

/// A table whose column chunks consist of pages that can be decoded alone. The leaf must be a
/// list of integers, and the items of its pages are values.
#[async_trait]
pub(crate) trait PagedTable: Send + Sync {
    /// Whether the footer promises a page index that counts each page's values.
    fn has_counting_index(&self, group: usize, leaf: usize) -> bool;

    /// The pages according to the page index. Empty if that does not count their values.
    async fn pages_from_index(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<PageMap>;

    /// The pages according to their headers, at a small request each. Empty unless a page index
    /// locates the headers.
    async fn pages_from_headers(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<PageMap>;

    /// Starts fetching the whole chunk, to find its pages by decoding them.
    async fn scan_for_pages(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<PageScan<PageMap>>;

    /// Starts fetching the pages with the given `numbers`.
    async fn scan_pages(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
        pages: Arc<PageMap>,
        numbers: Range<usize>,
        priority: Priority,
    ) -> Result<PageScan<DecodedPages>>;
}

pub(crate) struct PageScan<T> {
    /// The estimated peak memory of decoding.
    pub(crate) memory: u64,
    /// Starts decoding, and blocks.
    pub(crate) start: Box<dyn FnOnce() -> Result<T> + Send>,
}

/// Each page's values. Decoding stops early in a page that has more than it is said to have.
pub(crate) type DecodedPages = Box<dyn Iterator<Item = Result<ArrayRef>>>;

/// Each data page's place in the object, and its items. Those are rows for a scan, and values for
/// tokens: a row may span pages, but a value lies in exactly one. Null and empty lists have no values.
#[derive(Default)]
pub(crate) struct PageMap(Vec<MappedPage>);

struct MappedPage {
    stored: ObjectRange,
    /// The number of items up to the page's end.
    end: u64,
}

/// A page's offset, its size and its number of items.
pub(in crate::table) const STORED_PAGE: Words<3> = Words([8, 4, 4]);

impl PageMap {
    /// From each page's place and its number of items.
    pub(crate) fn new(pages: impl IntoIterator<Item = (ObjectRange, u64)>) -> Self {
        let mut map = Self::default();
        pages
            .into_iter()
            .for_each(|(stored, items)| map.push(stored, items));
        map
    }

    pub(crate) fn push(&mut self, stored: ObjectRange, items: u64) {
        let end = self.total_items() + items;
        self.0.push(MappedPage { stored, end });
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn total_items(&self) -> u64 {
        self.0.last().map_or(0, |last| last.end)
    }

    pub(crate) fn stored(&self, page: usize) -> ObjectRange {
        self.0[page].stored
    }

    /// The bytes from the first of `pages` to the last, of which there must be one.
    pub(crate) fn span(&self, pages: &Range<usize>) -> ObjectRange {
        self.stored(pages.start).hull(self.stored(pages.end - 1))
    }

    /// The positions of a page's items in the chunk.
    pub(crate) fn items(&self, page: usize) -> Range<u64> {
        page.checked_sub(1).map_or(0, |before| self.0[before].end)..self.0[page].end
    }

    pub(crate) fn item_count(&self, page: usize) -> u64 {
        let items = self.items(page);
        items.end - items.start
    }

    /// The numbers of the pages that hold `items`, which must not be empty.
    pub(crate) fn holding(&self, items: Range<u64>) -> Range<usize> {
        let page_of = |item| self.0.partition_point(|page| page.end <= item);
        page_of(items.start)..page_of(items.end - 1) + 1
    }
}

impl Weigh for PageMap {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}

impl Persist for PageMap {
    fn encode(&self) -> Bytes {
        let entry = |page| {
            [
                self.stored(page).start,
                self.stored(page).len(),
                self.item_count(page),
            ]
        };
        STORED_PAGE.encode((0..self.len()).map(entry))
    }

    fn decode(bytes: Bytes) -> Option<Self> {
        let entries = STORED_PAGE.decode(&bytes)?;
        let map =
            Self::new(entries.map(|[start, len, items]| (ObjectRange::at(start, len), items)));
        let is_in_order = (map.0).is_sorted_by(|page, next| page.stored.end <= next.stored.start);
        is_in_order.then_some(map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pages(starts_and_counts: &[(u64, u64)]) -> PageMap {
        let page = |&(start, count)| (ObjectRange::at(start, 10), count);
        PageMap::new(starts_and_counts.iter().map(page))
    }

    #[test]
    fn a_page_without_values_is_needed_only_between_two_others() {
        let pages = pages(&[(0, 0), (10, 5), (20, 0), (30, 5), (40, 0)]);
        assert_eq!(pages.holding(0..5), 1..2);
        assert_eq!(pages.holding(4..6), 1..4);
        assert_eq!(pages.holding(5..10), 3..4);
    }

    #[test]
    fn only_whole_entries_of_pages_in_order_are_decoded() {
        let encoded = pages(&[(4, 7), (14, 2)]).encode();
        let decoded = PageMap::decode(encoded.clone()).unwrap();
        assert_eq!(decoded.stored(1), ObjectRange::new(14, 24));
        assert_eq!(decoded.items(1), 7..9);
        assert!(PageMap::decode(encoded.slice(..31)).is_none());
        assert!(PageMap::decode(pages(&[(4, 7), (13, 2)]).encode()).is_none());
    }
}

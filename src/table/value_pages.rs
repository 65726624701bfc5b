//! The pages of a column chunk, addressed by value and not by row. A row may span pages, but a
//! value lies in exactly one.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use async_trait::async_trait;
use bytes::{BufMut, Bytes};

use crate::error::Result;
use crate::fetch::{Fetcher, Persist, Weigh};
use crate::range::ObjectRange;
use crate::scheduler::Priority;

/// A table whose column chunks consist of pages that can be decoded alone. A chunk is named by its
/// row group and its leaf, which must be a list of integers.
#[async_trait]
pub(crate) trait PagedTable: Send + Sync {
    /// Whether the footer promises a page index that counts each page's values.
    fn has_counting_index(&self, chunk: (usize, usize)) -> bool;

    /// The pages according to the page index. Empty if that does not count their values.
    async fn pages_from_index(
        &self,
        fetcher: &Arc<Fetcher>,
        chunk: (usize, usize),
    ) -> Result<ValuePages>;

    /// The pages according to their headers, at a small request each. Empty unless a page index
    /// locates the headers.
    async fn pages_from_headers(
        &self,
        fetcher: &Arc<Fetcher>,
        chunk: (usize, usize),
    ) -> Result<ValuePages>;

    /// Starts fetching the whole chunk, to find its pages by decoding them.
    async fn scan_for_pages(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        chunk: (usize, usize),
    ) -> Result<PageScan<ValuePages>>;

    /// Starts fetching the pages with the given `numbers`.
    async fn scan_pages(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        chunk: (usize, usize),
        pages: Arc<ValuePages>,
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

/// Each data page's place in the object, and the number of values up to its end. Null and empty
/// lists have no values.
#[derive(Default)]
pub(crate) struct ValuePages(Vec<(ObjectRange, u64)>);

/// A page is encoded as a `u64` offset, a `u32` size and a `u32` count of values.
pub(super) const ENCODED_PAGE: usize = 16;

impl ValuePages {
    /// From each page's place and its own number of values.
    pub(crate) fn new(pages: impl IntoIterator<Item = (ObjectRange, u32)>) -> Self {
        let mut end = 0;
        let accumulate = |(stored, values)| {
            end += u64::from(values);
            (stored, end)
        };
        Self(pages.into_iter().map(accumulate).collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn total_values(&self) -> u64 {
        self.0.last().map_or(0, |(_, end)| *end)
    }

    pub(crate) fn stored(&self, page: usize) -> ObjectRange {
        self.0[page].0
    }

    /// The positions of a page's values in the chunk.
    pub(super) fn values(&self, page: usize) -> Range<u64> {
        page.checked_sub(1).map_or(0, |before| self.0[before].1)..self.0[page].1
    }

    pub(crate) fn value_count(&self, page: usize) -> u64 {
        let values = self.values(page);
        values.end - values.start
    }

    /// The numbers of the pages that hold `values`, which must not be empty.
    pub(super) fn holding(&self, values: Range<u64>) -> Range<usize> {
        let page_of = |value| self.0.partition_point(|(_, end)| *end <= value);
        page_of(values.start)..page_of(values.end - 1) + 1
    }
}

impl Weigh for ValuePages {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}

impl Persist for ValuePages {
    fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        for page in 0..self.len() {
            bytes.put_u64_le(self.stored(page).start);
            bytes.put_u32_le(self.stored(page).len() as u32);
            bytes.put_u32_le(self.value_count(page) as u32);
        }
        bytes.into()
    }

    fn decode(bytes: Bytes) -> Option<Self> {
        let (pages, rest) = bytes.as_chunks::<ENCODED_PAGE>();
        let page = |page: &[u8; ENCODED_PAGE]| {
            let page = u128::from_le_bytes(*page);
            let size = (page >> 64) as u32;
            (
                ObjectRange::at(page as u64, size.into()),
                (page >> 96) as u32,
            )
        };
        let pages = Self::new(pages.iter().map(page));
        let is_in_order = (pages.0).is_sorted_by(|(page, _), (next, _)| page.end <= next.start);
        (rest.is_empty() && is_in_order).then_some(pages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pages(starts_and_counts: &[(u64, u32)]) -> ValuePages {
        let page = |&(start, count)| (ObjectRange::at(start, 10), count);
        ValuePages::new(starts_and_counts.iter().map(page))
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
        let decoded = ValuePages::decode(encoded.clone()).unwrap();
        assert_eq!(decoded.stored(1), ObjectRange::new(14, 24));
        assert_eq!(decoded.values(1), 7..9);
        assert!(ValuePages::decode(encoded.slice(..31)).is_none());
        assert!(ValuePages::decode(pages(&[(4, 7), (13, 2)]).encode()).is_none());
    }
}

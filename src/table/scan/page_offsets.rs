//! Detects whether a decoded cell is a verbatim range of the object, and finds its offset.
//!
//! A decoder does not copy plain values; it points into the page. So a cell's memory address
//! identifies its page and its position in that page.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::range::ObjectRange;

/// The pages that are in memory, by their address.
#[derive(Clone, Default)]
pub(crate) struct PageOffsets(Arc<Mutex<BTreeMap<usize, ObjectRange>>>);

/// Unregisters a page on drop, before its memory can be reused.
struct TrackedPage(Bytes, PageOffsets);

impl AsRef<[u8]> for TrackedPage {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for TrackedPage {
    fn drop(&mut self) {
        self.1.0.lock().remove(&self.0.as_ptr().addr());
    }
}

impl PageOffsets {
    /// Registers `page` as lying at `offset` in the object, until the returned buffer and all its
    /// slices are dropped.
    pub(crate) fn track(&self, page: Bytes, offset: u64) -> Bytes {
        let range = ObjectRange::at(offset, page.len() as u64);
        self.0.lock().insert(page.as_ptr().addr(), range);
        Bytes::from_owner(TrackedPage(page, self.clone()))
    }

    pub(in crate::table) fn offset_of(&self, cell: &[u8]) -> Option<u64> {
        let address = cell.as_ptr().addr();
        let pages = self.0.lock();
        let (page_address, page) = pages.range(..=address).next_back()?;
        let range = ObjectRange::at(
            page.start.checked_add((address - page_address) as u64)?,
            cell.len() as u64,
        );
        page.contains(range).then_some(range.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bytes_inside_a_live_page_have_an_offset() {
        let page_offsets = PageOffsets::default();
        let buffer = Bytes::from(vec![7; 100]);
        let page = page_offsets.track(buffer.slice(10..50), 1010);
        assert_eq!(page_offsets.offset_of(&page[5..40]), Some(1015));
        for outside in [&buffer[9..20], &buffer[40..51], &[7; 4]] {
            assert_eq!(page_offsets.offset_of(outside), None);
        }
        drop(page);
        assert_eq!(page_offsets.offset_of(&buffer[15..20]), None);
    }
}

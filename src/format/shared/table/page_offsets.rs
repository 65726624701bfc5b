//! Tells a decoded cell that is still the object's own bytes, and where in the object those are.
//!
//! A decoder does not copy plain values: it points into the page. So a cell's address gives it away.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::range::ObjectRange;

/// The pages that are in memory, by their address.
#[derive(Clone, Default)]
pub(in crate::format) struct PageOffsets(Arc<Mutex<BTreeMap<usize, ObjectRange>>>);

/// Takes a page off the list before its memory can hold anything else.
struct Tracked(Bytes, PageOffsets);

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.1.0.lock().remove(&self.0.as_ptr().addr());
    }
}

impl PageOffsets {
    /// `page`, which lies at `offset` of the object, known here for as long as any of it is in use.
    pub(in crate::format) fn track(&self, page: Bytes, offset: u64) -> Bytes {
        let range = ObjectRange::at(offset, page.len() as u64);
        self.0.lock().insert(page.as_ptr().addr(), range);
        Bytes::from_owner(Tracked(page, self.clone()))
    }

    pub(super) fn offset_of(&self, cell: &[u8]) -> Option<u64> {
        let (address, pages) = (cell.as_ptr().addr(), self.0.lock());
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
    fn only_bytes_inside_a_live_page_have_an_origin() {
        let (page_offsets, buffer) = (PageOffsets::default(), Bytes::from(vec![7; 100]));
        let page = page_offsets.track(buffer.slice(10..50), 1010);
        assert_eq!(page_offsets.offset_of(&page[5..40]), Some(1015));
        for outside in [&buffer[9..20], &buffer[40..51], &[7; 4]] {
            assert_eq!(page_offsets.offset_of(outside), None);
        }
        drop(page);
        assert_eq!(page_offsets.offset_of(&buffer[15..20]), None);
    }
}

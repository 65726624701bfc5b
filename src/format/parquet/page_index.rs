//! The page locations of a column chunk, so that reading a row fetches only its pages and not the
//! whole row group.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::page_index::offset_index::PageLocation;

use super::chunk::Chunk;
use super::footer::Footer;
use crate::error::Result;
use crate::fetch::{Fetcher, Weigh};
use crate::range::{MIB, ObjectRange};

/// The largest offset or column index that is read: enough for a million pages.
const LARGEST_INDEX: u64 = 16 * MIB;

/// The locations of a chunk's data pages, or of a prefix of them.
#[derive(Default)]
pub(super) struct Pages {
    pub(super) list: Vec<PageLocation>,
    /// The row number at which the last listed page ends.
    pub(super) rows: u64,
}

impl Weigh for Pages {
    fn weight(&self) -> u64 {
        size_of_val(&self.list[..]) as u64
    }
}

pub(super) fn range_of(page: &PageLocation) -> ObjectRange {
    ObjectRange::at(page.offset as u64, page.compressed_page_size as u64)
}

impl Pages {
    /// Reads the chunk's offset index. The list is empty if the index is missing or invalid.
    pub(super) async fn from_offset_index(
        footer: &Footer,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<Self> {
        let chunk = footer.chunk(group, leaf);
        let rows = footer.schema.rows_in(group);
        let Some(bytes) = index_bytes(footer, fetcher, chunk.offset_index).await? else {
            return Ok(Self::default());
        };
        let index = decode_offset_index(&bytes);
        let list = index.ok().map(|index| index.page_locations);
        let list = list
            .filter(|list| are_valid(list, chunk.stored, rows))
            .unwrap_or_default();
        Ok(Self { list, rows })
    }

    /// The numbers of the pages that hold `rows`.
    pub(super) fn holding(&self, rows: &Range<u64>) -> Range<usize> {
        let after = |row: u64| {
            self.list
                .partition_point(|page| page.first_row_index as u64 <= row)
        };
        after(rows.start) - 1..after(rows.end - 1)
    }

    /// The dictionary page's range.
    pub(super) fn dictionary(&self, chunk: &Chunk) -> ObjectRange {
        chunk.dictionary_before(range_of(&self.list[0]).start)
    }
}

/// Reads an offset index or a column index. `None` if it is missing or cannot be at `range`.
pub(super) async fn index_bytes(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    range: ObjectRange,
) -> Result<Option<Bytes>> {
    match (1..=LARGEST_INDEX).contains(&range.len()) && footer.object.whole().contains(range) {
        true => fetcher.bytes(&footer.source(), range).await.map(Some),
        false => Ok(None),
    }
}

fn are_valid(pages: &[PageLocation], chunk: ObjectRange, rows: u64) -> bool {
    let is_inside = |page: &PageLocation| {
        chunk.contains(range_of(page)) && (page.first_row_index as u64) < rows
    };
    pages
        .first()
        .is_some_and(|first| first.first_row_index == 0)
        && pages.iter().all(is_inside)
        && pages.is_sorted_by(|page, next| {
            page.first_row_index < next.first_row_index
                && range_of(page).end <= range_of(next).start
        })
}

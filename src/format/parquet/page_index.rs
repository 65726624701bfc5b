//! The page locations of a column chunk, so that reading a row fetches only its pages and not the
//! whole row group.

use std::sync::Arc;

use bytes::Bytes;
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::page_index::offset_index::PageLocation;

use super::footer::Footer;
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::range::{MIB, ObjectRange};
use crate::table::PageMap;

/// The largest offset or column index that is read: enough for a million pages.
const LARGEST_INDEX: u64 = 16 * MIB;

/// The chunk's pages and their rows, by its offset index. Empty if that is missing or invalid.
pub(super) async fn indexed_pages(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    group: usize,
    leaf: usize,
) -> Result<PageMap> {
    let chunk = footer.chunk(group, leaf);
    let bytes = index_bytes(footer, fetcher, chunk.offset_index).await?;
    let index = bytes.and_then(|bytes| decode_offset_index(&bytes).ok());
    let rows = footer.schema.rows_in(group);
    let pages = index.and_then(|index| map_of(&index.page_locations, chunk.stored, rows));
    Ok(pages.unwrap_or_default())
}

/// `None` unless the pages lie in `chunk` in order, and each has some of its `rows`.
fn map_of(locations: &[PageLocation], chunk: ObjectRange, rows: u64) -> Option<PageMap> {
    let ends = (locations.iter().skip(1)).map(|next| next.first_row_index as u64);
    let mut pages = PageMap::default();
    let mut rest = chunk;
    for (page, end) in locations.iter().zip(ends.chain([rows])) {
        let stored = ObjectRange::at(page.offset as u64, page.compressed_page_size as u64);
        let first_row = page.first_row_index as u64;
        if first_row != pages.total_items() || end <= first_row || !rest.contains(stored) {
            return None;
        }
        pages.push(stored, end - first_row);
        rest.start = stored.end;
    }
    Some(pages)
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

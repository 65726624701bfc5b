//! Where a chunk's pages are, so that a row costs its pages and not its row group.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use parquet::basic::{Encoding, PageType};
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::page_index::offset_index::PageLocation;

use super::footer::{Footer, stored_range};
use super::page_walk;
use crate::error::Result;
use crate::fetch::{Fetcher, Weigh};
use crate::range::{KIB, MIB, ObjectRange};

/// A run of pages smaller than this takes no less time to fetch, and more runs mean more records.
const SMALLEST_RUN: u64 = 128 * KIB;
/// Finding the pages of such a chunk would cost as much as reading it.
const SMALL_CHUNK: u64 = 16 * KIB;
/// A million pages.
const LARGEST_INDEX: u64 = 16 * MIB;

/// A chunk's data pages, or the first of them.
#[derive(Default)]
pub(super) struct Pages {
    pub(super) list: Vec<PageLocation>,
    /// Where the last ends.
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
    /// At least those up to the one that holds `row`. `None` for a chunk that is read from its start.
    pub(super) async fn through(
        footer: &Footer,
        fetcher: &Arc<Fetcher>,
        (group, leaf): (usize, usize),
        row: u64,
    ) -> Result<Option<Arc<Self>>> {
        if stored_range(footer.chunk(group, leaf)).len() <= SMALL_CHUNK {
            return Ok(None);
        }
        let id = footer
            .object
            .id
            .child("pages")
            .nth(group as u64)
            .nth(leaf as u64);
        let stated = fetcher
            .memoize(id, || Self::stated(footer, fetcher, group, leaf))
            .await?;
        if !stated.list.is_empty() {
            return Ok(Some(stated));
        }
        Ok(page_walk::through(footer, fetcher, (group, leaf), row)
            .await?
            .map(Arc::new))
    }

    /// No pages if the file has no index of them, or an impossible one.
    async fn stated(
        footer: &Footer,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<Self> {
        let (chunk, rows) = (footer.chunk(group, leaf), footer.outline.rows_in(group));
        let range = chunk
            .offset_index_range()
            .map(|range| ObjectRange::new(range.start, range.end))
            .filter(|range| range.len() <= LARGEST_INDEX && footer.object.whole().contains(*range));
        let Some(range) = range else {
            return Ok(Self::default());
        };
        let index = decode_offset_index(&fetcher.bytes(&footer.source(), range).await?);
        let list = index.ok().map(|index| index.page_locations);
        let list = list
            .filter(|list| are_sound(list, stored_range(chunk), rows))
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

    /// Where the dictionary is, and how many of the first pages need it.
    pub(super) fn dictionary(&self, chunk: &ColumnChunkMetaData) -> (ObjectRange, usize) {
        let range = ObjectRange::new(stored_range(chunk).start, range_of(&self.list[0]).start);
        let is_user = |kind: &&PageEncodingStats| {
            kind.page_type != PageType::DICTIONARY_PAGE
                && matches!(
                    kind.encoding,
                    Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY
                )
        };
        let users = chunk.page_encoding_stats().map_or(usize::MAX, |kinds| {
            let counts = kinds.iter().filter(is_user).map(|kind| kind.count as usize);
            counts.fold(0, usize::saturating_add)
        });
        (range, users)
    }
}

fn are_sound(pages: &[PageLocation], chunk: ObjectRange, rows: u64) -> bool {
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

/// Cuts follow the pages of the largest leaf.
pub(super) async fn cuts(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    (group, leaves): (usize, &[usize]),
    from: u64,
) -> Result<Vec<u64>> {
    let size = |position: &usize| stored_range(footer.chunk(group, leaves[*position])).len();
    let large: Vec<_> = (0..leaves.len())
        .filter(|position| size(position) > 2 * SMALLEST_RUN)
        .collect();
    let uncut = vec![from, footer.outline.rows_in(group)];
    let Some(largest) = large.iter().copied().max_by_key(size) else {
        return Ok(uncut);
    };
    // The scan will want them all, and this way they cost one round trip.
    let find = |&leaf: &usize| Pages::through(footer, fetcher, (group, leaf), from);
    let all = try_join_all(leaves.iter().map(find)).await?;
    // Each run would decode a large leaf with no pages from its start again.
    let Some(pages) = all[largest]
        .as_ref()
        .filter(|_| large.iter().all(|&position| all[position].is_some()))
    else {
        return Ok(uncut);
    };
    let (dictionary, users) = pages.dictionary(footer.chunk(group, leaves[largest]));
    let (mut cuts, mut run) = (vec![from], 0);
    for number in pages.holding(&(from..pages.rows)) {
        let page = &pages.list[number];
        // Each run that needs the dictionary decodes it again, so none is smaller than that.
        let is_long_enough = match number.cmp(&users) {
            Ordering::Less => run >= dictionary.len().max(SMALLEST_RUN),
            Ordering::Equal => run > 0,
            Ordering::Greater => run >= SMALLEST_RUN,
        };
        if is_long_enough {
            cuts.push(page.first_row_index as u64);
            run = 0;
        }
        run += range_of(page).len();
    }
    cuts.push(pages.rows);
    Ok(cuts)
}

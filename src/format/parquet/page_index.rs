//! Where a chunk's pages are, so that a row costs its pages and not its row group.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::page_index::offset_index::PageLocation;

use super::footer::{Footer, stored_range};
use crate::error::Result;
use crate::fetch::{Fetcher, Weigh};
use crate::range::{KIB, MIB, ObjectRange};

/// A run of pages smaller than this takes no less time to fetch, and more runs mean more records.
const SMALLEST_RUN: u64 = 128 * KIB;
/// A million pages.
const LARGEST_INDEX: u64 = 16 * MIB;

/// A chunk's data pages; none if the file does not say, or says something impossible.
pub(super) struct Pages(pub(super) Vec<PageLocation>);

impl Weigh for Pages {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}

pub(super) fn range_of(page: &PageLocation) -> ObjectRange {
    ObjectRange::at(page.offset as u64, page.compressed_page_size as u64)
}

impl Pages {
    pub(super) async fn of(
        footer: &Footer,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<Arc<Self>> {
        let chunk = footer.chunk(group, leaf);
        let read = || async {
            let range = chunk
                .offset_index_range()
                .map(|range| ObjectRange::new(range.start, range.end));
            let Some(range) = range.filter(|range| {
                range.len() <= LARGEST_INDEX && footer.object.whole().contains(*range)
            }) else {
                return Ok(Self(Vec::new()));
            };
            let index = decode_offset_index(&fetcher.bytes(&footer.source(), range).await?);
            let pages = index.map(|index| index.page_locations).unwrap_or_default();
            let is_sound = are_sound(&pages, stored_range(chunk), footer.outline.rows_in(group));
            Ok(Self(if is_sound { pages } else { Vec::new() }))
        };
        fetcher
            .memoize(
                footer
                    .object
                    .id
                    .child("pages")
                    .nth(group as u64)
                    .nth(leaf as u64),
                read,
            )
            .await
    }

    /// The chunk's dictionary, which may be empty, and the pages that hold `rows`.
    pub(super) fn ranges_for(
        &self,
        chunk: ObjectRange,
        rows: &Range<u64>,
    ) -> Option<[ObjectRange; 2]> {
        let page_of = |row: u64| {
            &self.0[self
                .0
                .partition_point(|page| page.first_row_index as u64 <= row)
                - 1]
        };
        let dictionary = ObjectRange::new(chunk.start, range_of(self.0.first()?).start);
        Some([
            dictionary,
            range_of(page_of(rows.start)).hull(range_of(page_of(rows.end - 1))),
        ])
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
    group: usize,
    leaves: &[usize],
) -> Result<Vec<u64>> {
    let chunk = |leaf: usize| stored_range(footer.chunk(group, leaf));
    let largest = (0..leaves.len()).max_by_key(|&position| chunk(leaves[position]).len());
    let Some(largest) =
        largest.filter(|&position| chunk(leaves[position]).len() > 2 * SMALLEST_RUN)
    else {
        return Ok(vec![0]);
    };
    // The scan will want them all, and this way they cost one round trip.
    let all = try_join_all(
        leaves
            .iter()
            .map(|&leaf| Pages::of(footer, fetcher, group, leaf)),
    )
    .await?;
    let pages = &all[largest].0;
    // Each run decodes the dictionary again, so none is smaller than that.
    let dictionary = pages.first().map_or(0, |first| {
        range_of(first).start - chunk(leaves[largest]).start
    });
    let (mut cuts, mut run) = (vec![0], 0);
    for page in pages {
        if run >= dictionary.max(SMALLEST_RUN) {
            cuts.push(page.first_row_index as u64);
            run = 0;
        }
        run += range_of(page).len();
    }
    Ok(cuts)
}

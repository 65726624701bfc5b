//! Finds a chunk's pages: by the file's page index, or else by walking their headers.

use std::cmp::Ordering;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::footer::Footer;
use super::page_index::indexed_pages;
use super::page_walk;
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::range::KIB;
use crate::table::PageMap;

/// A smaller run of pages is no faster to fetch, and more runs mean more cache records.
pub(super) const SMALLEST_RUN: u64 = 128 * KIB;
/// A chunk up to this size is read whole, since finding its pages would cost as much.
pub(super) const SMALL_CHUNK: u64 = 16 * KIB;

/// A chunk's pages, at least up to the page that holds `row`. `None` if the chunk is to be read
/// from its start.
pub(super) async fn pages_through(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    group: usize,
    leaf: usize,
    row: u64,
) -> Result<Option<Arc<PageMap>>> {
    if footer.stored_range(group, leaf).len() <= SMALL_CHUNK {
        return Ok(None);
    }
    let id = footer
        .object
        .id
        .child("pages")
        .nth(group as u64)
        .nth(leaf as u64);
    let indexed = fetcher
        .memoize(id, || indexed_pages(footer, fetcher, group, leaf))
        .await?;
    if !indexed.is_empty() {
        return Ok(Some(indexed));
    }
    Ok(page_walk::through(footer, fetcher, group, leaf, row)
        .await?
        .map(Arc::new))
}

/// Splits the rows from `from` on into runs, at page boundaries of the largest leaf column. Returns
/// each run's first row, then the end of the last run.
pub(super) async fn run_starts(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    group: usize,
    leaves: &[usize],
    from: u64,
) -> Result<Vec<u64>> {
    let size = |position: &usize| footer.stored_range(group, leaves[*position]).len();
    let large: Vec<_> = (0..leaves.len())
        .filter(|position| size(position) > 2 * SMALLEST_RUN)
        .collect();
    let single_run = vec![from, footer.schema.rows_in(group)];
    let Some(largest) = large.iter().copied().max_by_key(size) else {
        return Ok(single_run);
    };
    // The scan needs every leaf's pages, and finding them together costs one round trip.
    let find = |&leaf: &usize| pages_through(footer, fetcher, group, leaf, from);
    let all = try_join_all(leaves.iter().map(find)).await?;
    // Do not split if a large leaf's pages are unknown: every run would decode it from its start.
    let Some(pages) = all[largest]
        .as_ref()
        .filter(|_| large.iter().all(|&position| all[position].is_some()))
    else {
        return Ok(single_run);
    };
    let chunk = footer.chunk(group, leaves[largest]);
    let dictionary = chunk.dictionary_before(pages);
    let mut run_starts = vec![from];
    let mut run = 0;
    for number in pages.holding(from..pages.total_items()) {
        // Every run that uses the dictionary decodes it again, so such a run must be at least as
        // large as the dictionary.
        let is_long_enough = match number.cmp(&chunk.dictionary_encoded_pages) {
            Ordering::Less => run >= dictionary.len().max(SMALLEST_RUN),
            Ordering::Equal => run > 0,
            Ordering::Greater => run >= SMALLEST_RUN,
        };
        if is_long_enough {
            run_starts.push(pages.items(number).start);
            run = 0;
        }
        run += pages.stored(number).len();
    }
    run_starts.push(pages.total_items());
    Ok(run_starts)
}

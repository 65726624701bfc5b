//! Finds a chunk's pages: by the file's page index, or else by walking their headers.

use std::cmp::Ordering;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::footer::{Footer, stored_range};
use super::page_index::{Pages, range_of};
use super::page_walk;
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::range::KIB;

/// A run of pages smaller than this takes no less time to fetch, and more runs mean more records.
const SMALLEST_RUN: u64 = 128 * KIB;
/// Finding the pages of such a chunk would cost as much as reading it.
const SMALL_CHUNK: u64 = 16 * KIB;

/// At least those up to the one that holds `row`. `None` for a chunk that is read from its start.
pub(super) async fn pages_through(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    (group, leaf): (usize, usize),
    row: u64,
) -> Result<Option<Arc<Pages>>> {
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
        .memoize(id, || Pages::stated(footer, fetcher, group, leaf))
        .await?;
    if !stated.list.is_empty() {
        return Ok(Some(stated));
    }
    Ok(page_walk::through(footer, fetcher, (group, leaf), row)
        .await?
        .map(Arc::new))
}

/// Cuts follow the pages of the largest leaf.
pub(super) async fn run_starts(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    (group, leaves): (usize, &[usize]),
    from: u64,
) -> Result<Vec<u64>> {
    let size = |position: &usize| stored_range(footer.chunk(group, leaves[*position])).len();
    let large: Vec<_> = (0..leaves.len())
        .filter(|position| size(position) > 2 * SMALLEST_RUN)
        .collect();
    let uncut = vec![from, footer.schema.rows_in(group)];
    let Some(largest) = large.iter().copied().max_by_key(size) else {
        return Ok(uncut);
    };
    // The scan will want them all, and this way they cost one round trip.
    let find = |&leaf: &usize| pages_through(footer, fetcher, (group, leaf), from);
    let all = try_join_all(leaves.iter().map(find)).await?;
    // Each run would decode a large leaf with no pages from its start again.
    let Some(pages) = all[largest]
        .as_ref()
        .filter(|_| large.iter().all(|&position| all[position].is_some()))
    else {
        return Ok(uncut);
    };
    let (dictionary, users) = pages.dictionary(footer.chunk(group, leaves[largest]));
    let (mut run_starts, mut run) = (vec![from], 0);
    for number in pages.holding(&(from..pages.rows)) {
        let page = &pages.list[number];
        // Each run that needs the dictionary decodes it again, so none is smaller than that.
        let is_long_enough = match number.cmp(&users) {
            Ordering::Less => run >= dictionary.len().max(SMALLEST_RUN),
            Ordering::Equal => run > 0,
            Ordering::Greater => run >= SMALLEST_RUN,
        };
        if is_long_enough {
            run_starts.push(page.first_row_index as u64);
            run = 0;
        }
        run += range_of(page).len();
    }
    run_starts.push(pages.rows);
    Ok(run_starts)
}

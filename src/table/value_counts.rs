//! Counts the numbers and nulls in a column chunk. The counts decide whether the column can be a
//! NumPy array, and the array's size.

use std::sync::Arc;

use arrow_array::Array;

use super::values::numbers::Flat;
use super::{Table, TableRef};
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::scheduler::Priority;

#[derive(Clone, Copy, Default)]
pub(crate) struct ValueCounts {
    /// The count of numbers, including nulls.
    pub(crate) numbers: u64,
    pub(crate) null_numbers: u64,
    pub(crate) null_lists: u64,
}

/// The chunk's counts, from the footer if possible. Otherwise decodes the chunk and caches them.
pub(super) async fn of_chunk(
    fetcher: &Arc<Fetcher>,
    source: &TableRef,
    table: &dyn Table,
    column: usize,
    group: usize,
) -> Result<ValueCounts> {
    let leaf = table.schema().columns[column].leaves.start;
    if let Some(value_counts) = table.chunk_stats(group, leaf).value_counts {
        return Ok(value_counts);
    }
    let count = |totals: &mut [u64; 3], values| {
        let flat = Flat::of(values);
        totals[0] += flat.numbers.len() as u64;
        totals[1] += flat.null_numbers();
        totals[2] += flat.null_lists;
        Ok(())
    };
    let id = source
        .cache_id(table.schema())
        .child("census 1")
        .nth(column as u64)
        .nth(group as u64);
    let read = || source.fold_chunk(fetcher, column, group, Priority::Foreground, [0; 3], count);
    let [numbers, null_numbers, null_lists] = *fetcher.memoize_on_disk(id, read).await?;
    Ok(ValueCounts {
        numbers,
        null_numbers,
        null_lists,
    })
}

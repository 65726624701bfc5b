//! The policy for how many rows are decoded at once.
//!
//! A footer gives only averages of stored bytes. Dictionaries, runs and nulls can make a batch far
//! larger than that, so decoders measure each batch before they allocate it, and stop at a limit.
//! The scan then goes on with fewer rows, or with more memory once it is down to one row.

use crate::range::{GIB, MIB};

/// A batch of this size is still in the processor's cache when it is written out.
const USUAL_BYTES: u64 = MIB;
const MAX_ROWS: u64 = 8192;
/// The limit on a decoded row. It matches the limit on a Parquet page.
pub(crate) const LARGEST_ROW: u64 = GIB;
/// Lets rows vary in size as they usually do, without a restart.
const SLACK: u64 = 8 * MIB;
/// A batch, the decoder's growing buffers, and the encoded output.
const COPIES: u64 = 3;
/// One large row among small ones is isolated in a few restarts.
const SHRINK_FACTOR: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchSize {
    pub(crate) rows: u64,
    expected_bytes: u64,
}

impl BatchSize {
    pub(crate) fn for_rows_of(row_bytes: u64) -> Self {
        let rows = (USUAL_BYTES / row_bytes).clamp(1, MAX_ROWS);
        Self {
            rows,
            expected_bytes: (rows * row_bytes).min(LARGEST_ROW),
        }
    }

    /// The most that a batch may take.
    pub(crate) fn limit(self) -> u64 {
        (2 * self.expected_bytes + SLACK).min(LARGEST_ROW)
    }

    /// The memory to reserve for a batch.
    pub(crate) fn memory(self) -> u64 {
        COPIES * self.expected_bytes
    }

    /// The size to go on with after a batch needed more than the limit, or `None` if there is none.
    /// Once there is memory for a large row, batches have `first.rows` again.
    pub(in crate::table) fn after_overflow(self, needed: u64, first: Self) -> Option<Self> {
        if self.rows > 1 {
            let fitting = self.rows * self.expected_bytes / needed;
            let rows = fitting.min(self.rows / SHRINK_FACTOR).max(1);
            return Some(Self { rows, ..self });
        }
        (needed <= LARGEST_ROW).then_some(Self {
            rows: first.rows,
            expected_bytes: needed,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size at which a batch fits that starts with a row of `large` bytes and goes on with rows
    /// of `others` bytes, and the restarts that this takes.
    fn settled(large: u64, others: u64) -> (Option<BatchSize>, u32) {
        let first = BatchSize::for_rows_of(8);
        let mut size = Some(first);
        let mut restarts = 0;
        while let Some(current) = size
            && let needed = large + (current.rows - 1) * others
            && needed > current.limit()
        {
            size = current.after_overflow(needed, first);
            restarts += 1;
        }
        (size, restarts)
    }

    #[test]
    fn rows_that_are_all_larger_than_estimated_get_smaller_batches_in_the_same_memory() {
        let (size, restarts) = settled(16 << 10, 16 << 10);
        let size = size.unwrap();
        assert_eq!((size.rows, size.memory(), restarts), (4, 3 << 16, 1));
    }

    #[test]
    fn one_large_row_gets_its_memory_and_the_rest_keep_large_batches() {
        let size = settled(100 * MIB, 8).0.unwrap();
        assert_eq!((size.rows, size.memory()), (MAX_ROWS, 300 * MIB));
    }

    #[test]
    fn every_row_up_to_the_limit_settles_in_a_few_restarts() {
        for large in (0..=30).map(|power| 1 << power) {
            for others in [0, 8, large / 100, large] {
                let (size, restarts) = settled(large, others);
                assert!(size.is_some() && restarts <= 8, "{large}, {others}");
            }
        }
        assert_eq!(settled(LARGEST_ROW + 1, 8).0, None);
    }
}

//! Works out from a page's levels how large its batches will be, before the decoder allocates them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

use super::page_values::Prefixes;

/// An entry's repetition and definition levels.
const LEVEL_BYTES: u64 = 4;
const VIEW_BYTES: u64 = 16;

/// What the leaves of one scan take together, each in its largest batch so far.
#[derive(Clone)]
pub(super) struct BatchUsage {
    bytes: Arc<AtomicU64>,
    limit: u64,
}

impl BatchUsage {
    pub(super) fn new(limit: u64) -> Self {
        let bytes = Arc::default();
        Self { bytes, limit }
    }

    /// The bytes that a batch needs, if they are over the limit.
    pub(super) fn overflow(&self) -> Option<u64> {
        self.overflow_of(self.bytes.load(Ordering::Relaxed))
    }

    pub(super) fn overflow_of(&self, bytes: u64) -> Option<u64> {
        (bytes > self.limit).then_some(bytes)
    }
}

/// Follows one leaf's entries, which are its values, nulls and empty lists.
pub(super) struct BatchMeter {
    usage: BatchUsage,
    wanted: Range<u64>,
    batch_rows: u64,
    /// The memory of an entry, by its repetition level.
    entry_bytes: Vec<u64>,
    /// Those of the current page.
    prefixes: Prefixes,
    /// How much of their total the current batch has not yet counted.
    uncounted_prefix_bytes: u64,
    /// The number of rows that have begun.
    next_row: u64,
    /// How many more rows the current batch takes.
    room: u64,
    batch_bytes: u64,
    /// The size of the current page, if it began within the current batch. A batch may keep all
    /// its pages in memory, but the pages at its two ends have their own reservation.
    inner_page_bytes: u64,
    peak: u64,
    reported_peak: u64,
}

impl BatchMeter {
    /// `slots` is as [`TableSchema::slots`](crate::table::TableSchema::slots) gives it.
    pub(super) fn new(
        usage: BatchUsage,
        column: &ColumnDescriptor,
        slots: &[u64],
        wanted: Range<u64>,
        batch_rows: u64,
    ) -> Self {
        let width = LEVEL_BYTES
            + match column.physical_type() {
                Type::BOOLEAN => 1,
                Type::INT32 | Type::FLOAT => 4,
                Type::INT64 | Type::DOUBLE => 8,
                Type::INT96 => 12,
                Type::BYTE_ARRAY => VIEW_BYTES,
                Type::FIXED_LEN_BYTE_ARRAY => column.type_length().unsigned_abs().into(),
            };
        Self {
            usage,
            wanted,
            batch_rows,
            entry_bytes: Vec::from_iter(slots.iter().map(|slots| slots.saturating_mul(width))),
            prefixes: Prefixes::default(),
            uncounted_prefix_bytes: 0,
            next_row: 0,
            room: 0,
            batch_bytes: 0,
            inner_page_bytes: 0,
            peak: 0,
            reported_peak: 0,
        }
    }

    pub(super) fn skip_rows(&mut self, rows: u64) {
        self.next_row += rows;
    }

    pub(super) fn start_page(&mut self, page_bytes: u64, prefixes: Prefixes) {
        if self.is_row_wanted() {
            self.add(self.inner_page_bytes);
        }
        self.inner_page_bytes = page_bytes;
        self.prefixes = prefixes;
        self.uncounted_prefix_bytes = prefixes.total;
    }

    /// Takes `count` entries of one repetition level. Level 0 starts a row.
    pub(super) fn add_entries(&mut self, level: u16, count: u64) {
        let level = usize::from(level);
        let each = self.entry_bytes[level.min(self.entry_bytes.len() - 1)];
        if level > 0 {
            if self.is_row_wanted() {
                self.add_to_batch(count, each);
            }
            return;
        }
        let first = self.next_row.max(self.wanted.start);
        self.next_row += count;
        let rows = self.next_row.min(self.wanted.end).saturating_sub(first);
        let joining = rows.min(self.room);
        self.room -= joining;
        self.add_to_batch(joining, each);
        if let rest @ 1.. = rows - joining {
            let in_last_batch = (rest - 1) % self.batch_rows + 1;
            // The batches between the first new one and the last are no larger than the first.
            for rows in [rest.min(self.batch_rows), in_last_batch] {
                self.batch_bytes = 0;
                self.uncounted_prefix_bytes = self.prefixes.total;
                self.add_to_batch(rows, each);
            }
            self.room = self.batch_rows - in_last_batch;
            self.inner_page_bytes = 0;
        }
    }

    /// Returns whether every batch so far is within the limit.
    pub(super) fn end_page(&mut self) -> bool {
        // The cap keeps the sum over all leaves from overflowing, and is far above any limit.
        let peak = self.peak.min(1 << 40);
        let growth = peak - std::mem::replace(&mut self.reported_peak, peak);
        self.usage.bytes.fetch_add(growth, Ordering::Relaxed);
        self.usage.overflow().is_none()
    }

    /// Before the first row starts, only a damaged page has entries. They are decoded too.
    fn is_row_wanted(&self) -> bool {
        self.wanted.contains(&self.next_row.saturating_sub(1))
    }

    /// Any entry may have the longest prefix, until the page's total is used up.
    fn add_to_batch(&mut self, entries: u64, each: u64) {
        let prefix_bytes = entries
            .saturating_mul(self.prefixes.longest)
            .min(self.uncounted_prefix_bytes);
        self.uncounted_prefix_bytes -= prefix_bytes;
        self.add(entries.saturating_mul(each).saturating_add(prefix_bytes));
    }

    fn add(&mut self, bytes: u64) {
        self.batch_bytes = self.batch_bytes.saturating_add(bytes);
        self.peak = self.peak.max(self.batch_bytes);
    }
}

#[cfg(test)]
mod tests {
    use parquet::schema::parser::parse_message_type;
    use parquet::schema::types::SchemaDescriptor;

    use super::*;
    use crate::testing::noise;

    const ENTRY: u64 = 8;

    fn meter(slots: &[u64], wanted: Range<u64>, batch_rows: u64) -> BatchMeter {
        let message = parse_message_type("message m { repeated int32 n; }").unwrap();
        let column = SchemaDescriptor::new(message.into()).column(0);
        BatchMeter::new(BatchUsage::new(0), &column, slots, wanted, batch_rows)
    }

    fn peak(mut meter: BatchMeter) -> u64 {
        meter.end_page();
        meter.usage.overflow().unwrap_or(0)
    }

    #[test]
    fn the_peak_is_the_largest_batch_of_the_wanted_rows() {
        for seed in 0..200 {
            let random = noise(seed, 63);
            let [start, len, batch_rows] = [0, 1, 2].map(|nth| usize::from(random[nth] % 30));
            // Most rows have one entry, so that several often start in one run.
            let length = |byte: &u8| u64::from(byte.saturating_sub(180)) + 1;
            let lengths: Vec<_> = random[3..].iter().map(length).collect();
            let wanted = start as u64..(start + len) as u64;
            let mut meter = meter(&[1, 1], wanted, batch_rows as u64 + 1);
            for rows in lengths.chunk_by(|&before, _| before == 1) {
                meter.add_entries(0, rows.len() as u64);
                meter.add_entries(1, rows[rows.len() - 1] - 1);
            }
            let batches = lengths[start..start + len].chunks(batch_rows + 1);
            let largest = batches.map(|batch| batch.iter().sum::<u64>()).max();
            assert_eq!(peak(meter), ENTRY * largest.unwrap_or(0), "seed {seed}");
        }
    }

    #[test]
    fn a_null_list_of_fixed_size_counts_its_slots() {
        let mut meter = meter(&[1000, 1], 5..100, 10);
        meter.skip_rows(2);
        meter.add_entries(0, 7);
        assert_eq!(peak(meter), 4 * 1000 * ENTRY);
    }

    #[test]
    fn a_batch_counts_its_inner_pages_and_repeated_prefixes() {
        let mut meter = meter(&[1, 1], 0..100, 4);
        for _ in 0..8 {
            meter.start_page(
                1000,
                Prefixes {
                    longest: 2,
                    total: 2,
                },
            );
            meter.add_entries(0, 1);
        }
        assert_eq!(peak(meter), 3 * 1000 + 4 * (ENTRY + 2));
    }

    #[test]
    fn one_long_prefix_is_not_counted_for_every_value() {
        let mut meter = meter(&[1, 1], 0..100, 50);
        meter.start_page(
            0,
            Prefixes {
                longest: 1000,
                total: 1200,
            },
        );
        meter.add_entries(0, 100);
        assert_eq!(peak(meter), 50 * ENTRY + 1200);
    }
}

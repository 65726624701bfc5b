//! An external merge sort of 128-bit entries, in bounded memory however they are distributed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use super::scratch::scratch_memory;
use super::spool::Spool;
use crate::cache::CacheFolder;
use crate::error::Result;
use crate::fetch::may_block;
use crate::range::{MIB, ObjectRange};
use crate::scheduler::Scheduler;

const ENTRY_SIZE: usize = size_of::<u128>();
/// Longer runs would sort no faster.
const LONGEST_RUN: u64 = 32 * MIB;
/// The entries that are written, or handed to the caller, at a time.
const BATCH: usize = 1 << 16;
/// The least that is read of a run at a time, which is one page.
const SMALLEST_READ: usize = 256;

pub(crate) trait SortEntry: Copy + Ord {
    fn to_bits(self) -> u128;

    fn from_bits(bits: u128) -> Self;

    /// Whether the two must come in one batch.
    fn stays_with(self, _next: Self) -> bool {
        false
    }
}

pub(crate) struct Sorter<T> {
    unsorted: Vec<T>,
    run_len: usize,
    /// Has `runs`, each of which is sorted.
    spool: Spool,
    runs: Vec<ObjectRange>,
}

impl<T: SortEntry> Sorter<T> {
    /// A join fills one sorter while it reads another, so each has half of the memory.
    pub(crate) fn new(scheduler: &Scheduler) -> Self {
        let run_bytes = (scratch_memory(scheduler) / 2).clamp(MIB, LONGEST_RUN);
        Self::with_runs_of(run_bytes as usize / ENTRY_SIZE, scheduler.scratch_folder())
    }

    fn with_runs_of(run_len: usize, folder: &Arc<CacheFolder>) -> Self {
        Self {
            unsorted: Vec::new(),
            run_len,
            spool: Spool::new(folder, "sort keys", 0),
            runs: Vec::new(),
        }
    }

    pub(crate) fn push(&mut self, entry: T) -> Result<()> {
        self.unsorted.push(entry);
        match self.unsorted.len() < self.run_len {
            true => Ok(()),
            false => may_block(|| self.write_run()),
        }
    }

    fn write_run(&mut self) -> Result<()> {
        self.unsorted.sort_unstable();
        let start = self.spool.len();
        for batch in self.unsorted.chunks(BATCH) {
            let bytes = Vec::from_iter(batch.iter().map(|entry| entry.to_bits().to_ne_bytes()));
            self.spool.append(bytes.as_flattened())?;
        }
        self.runs.push(ObjectRange::new(start, self.spool.len()));
        self.unsorted.clear();
        Ok(())
    }

    /// All entries in order, in batches.
    pub(crate) fn into_sorted(mut self) -> Result<Merge<T>> {
        may_block(|| self.unsorted.sort_unstable());
        let read_len = (self.run_len / 4 / self.runs.len().max(1)).max(SMALLEST_READ);
        let written = self.runs.into_iter().map(|unread| SortedRun {
            loaded: Vec::new().into_iter(),
            unread,
        });
        let last = SortedRun {
            loaded: self.unsorted.into_iter(),
            unread: ObjectRange::at(0, 0),
        };
        let mut merge = Merge {
            runs: written.chain([last]).collect(),
            spool: self.spool,
            read_len,
            heads: BinaryHeap::new(),
        };
        for (number, run) in merge.runs.iter_mut().enumerate() {
            let head = run.next(&merge.spool, read_len)?;
            merge
                .heads
                .extend(head.map(|entry| Reverse((entry, number))));
        }
        Ok(merge)
    }
}

struct SortedRun<T> {
    loaded: std::vec::IntoIter<T>,
    unread: ObjectRange,
}

impl<T: SortEntry> SortedRun<T> {
    fn next(&mut self, spool: &Spool, read_len: usize) -> Result<Option<T>> {
        if self.loaded.len() == 0 && !self.unread.is_empty() {
            let len = self.unread.len().min((read_len * ENTRY_SIZE) as u64);
            let bytes = spool.read(ObjectRange::at(self.unread.start, len))?;
            let entry = |bytes: &[u8; ENTRY_SIZE]| T::from_bits(u128::from_ne_bytes(*bytes));
            self.loaded = Vec::from_iter(bytes.as_chunks().0.iter().map(entry)).into_iter();
            self.unread.start += len;
        }
        Ok(self.loaded.next())
    }
}

pub(crate) struct Merge<T> {
    spool: Spool,
    runs: Vec<SortedRun<T>>,
    /// The entries that are read of a run at a time.
    read_len: usize,
    /// The next entry of each run that has any left, with the run's number.
    heads: BinaryHeap<Reverse<(T, usize)>>,
}

impl<T: SortEntry> Merge<T> {
    fn next_batch(&mut self) -> Result<Vec<T>> {
        let mut batch: Vec<T> = Vec::new();
        while let Some(mut head) = self.heads.peek_mut() {
            let Reverse((entry, run)) = *head;
            if batch.len() >= BATCH && !batch[batch.len() - 1].stays_with(entry) {
                break;
            }
            batch.push(entry);
            match self.runs[run].next(&self.spool, self.read_len)? {
                Some(next) => *head = Reverse((next, run)),
                None => drop(PeekMut::pop(head)),
            }
        }
        Ok(batch)
    }
}

impl<T: SortEntry> Iterator for Merge<T> {
    type Item = Result<Vec<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.heads.is_empty()).then(|| may_block(|| self.next_batch()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Numbers with the same thousands stay together.
    impl SortEntry for u128 {
        fn to_bits(self) -> u128 {
            self
        }

        fn from_bits(bits: u128) -> Self {
            bits
        }

        fn stays_with(self, next: Self) -> bool {
            self / 1000 == next / 1000
        }
    }

    fn sorted(entries: &[u128], run_len: usize) -> Vec<Vec<u128>> {
        let root = tempfile::tempdir().unwrap();
        let mut sorter =
            Sorter::with_runs_of(run_len, &Arc::new(CacheFolder::in_root(root.path())));
        entries
            .iter()
            .for_each(|&entry| sorter.push(entry).unwrap());
        assert_eq!(sorter.runs.len(), entries.len() / run_len);
        sorter.into_sorted().unwrap().map(Result::unwrap).collect()
    }

    #[test]
    fn what_is_spilled_comes_back_in_order() {
        let mut random = fastrand::Rng::with_seed(0);
        for count in [0, 1, 300, 900, 1000] {
            let mut entries = Vec::from_iter((0..count).map(|_| random.u128(..900) << 100));
            let found = sorted(&entries, 300).concat();
            entries.sort_unstable();
            assert_eq!(found, entries);
        }
    }

    #[test]
    fn a_batch_ends_only_between_entries_that_may_part() {
        let batches = sorted(&Vec::from_iter((0..100_000).rev()), 30_000);
        assert_eq!(batches, [0..66_000, 66_000..100_000].map(Vec::from_iter));
    }
}

//! Which positions of one window have been read. Does no I/O.

use std::collections::VecDeque;
use std::ops::Range;

/// How many of the latest positions count as still being read. A reader opens a sample's files one
/// after another, so a position is not done with when it is first seen.
const RECENT_POSITIONS: u64 = 256;
/// The same for reads that cover many positions, of which the kernel has a few in flight.
const RECENT_READS: u64 = 4;
const MAX_RECENT: u64 = 4096;
/// A reader that has come this far into a window is reading it through, and not just looking.
const STEADY_POSITIONS: u64 = 256;

pub(super) struct WindowProgress {
    positions: Range<u64>,
    /// One bit for each position.
    seen: Vec<u64>,
    count: u64,
    longest_read: u64,
    recent: VecDeque<u64>,
}

impl WindowProgress {
    pub(super) fn new(positions: Range<u64>) -> Self {
        Self {
            seen: vec![0; (positions.end - positions.start).div_ceil(64) as usize],
            positions,
            count: 0,
            longest_read: 0,
            recent: VecDeque::new(),
        }
    }

    fn len(&self) -> u64 {
        self.positions.end - self.positions.start
    }

    /// Returns how many of `positions` are new.
    pub(super) fn visit(&mut self, positions: Range<u64>) -> u64 {
        let before = self.count;
        self.longest_read = self.longest_read.max(positions.end - positions.start);
        for position in positions {
            let nth = position - self.positions.start;
            let word = &mut self.seen[nth as usize / 64];
            let bit = 1 << (nth % 64);
            if *word & bit == 0 {
                *word |= bit;
                self.count += 1;
                self.recent.push_back(position);
            }
        }
        let surplus = self.recent.len().saturating_sub(self.max_recent() as usize);
        self.recent.drain(..surplus);
        self.count - before
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// In a small window at most a quarter is recent, so that the rest can make room for the next.
    pub(super) fn max_recent(&self) -> u64 {
        let positions = RECENT_POSITIONS.min(self.len() / 8);
        let in_flight = (RECENT_READS * self.longest_read).min(self.len() / 4);
        positions.max(in_flight).clamp(RECENT_READS, MAX_RECENT)
    }

    pub(super) fn recent(&self) -> impl Iterator<Item = u64> {
        self.recent.iter().copied()
    }

    pub(super) fn is_steady(&self) -> bool {
        self.count >= (self.len() / 16).clamp(2, STEADY_POSITIONS)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.count == self.len()
    }
}

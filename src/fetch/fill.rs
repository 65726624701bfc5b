//! The fill policy: when scattered reads of a file justify downloading all of it.
//!
//! This is the ski rental problem. Once the misses have cost as much time as the download would,
//! downloading at worst doubles the total cost, and every later read is local.

use std::time::Duration;

use crate::range::FileRange;

/// A fill's throughput without `--bandwidth`: a 10 Gb/s link, the slowest that a training node has.
const ASSUMED_BANDWIDTH: f64 = 1e9;
/// Misses required before a fill, so that inspecting a few samples never downloads a shard, however
/// small the shard or slow the store.
const MIN_MISSES: u32 = 16;

/// The scattered misses on one layout since it was last filled.
#[derive(Default)]
pub(super) struct Misses {
    count: u32,
    waited: Duration,
    latest: Option<FileRange>,
}
impl Misses {
    /// Readers of the same bytes wait for one request, which counts once.
    pub(super) fn note(&mut self, read: FileRange, waited: Duration) {
        if self.latest.replace(read) == Some(read) {
            return;
        }
        self.count += 1;
        self.waited += waited;
    }

    pub(super) fn justify_filling(&self, size: u64, bandwidth: Option<f64>) -> bool {
        let seconds = size as f64 / bandwidth.unwrap_or(ASSUMED_BANDWIDTH);
        self.count >= MIN_MISSES && self.waited.as_secs_f64() >= seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::range::{GIB, MIB};

    fn misses_until_filled(size: u64, latency_ms: u64, bandwidth: Option<f64>) -> u32 {
        let mut misses = Misses::default();
        while !misses.justify_filling(size, bandwidth) {
            let read = FileRange::at(misses.count.into(), 1);
            misses.note(read, Duration::from_millis(latency_ms));
        }
        misses.count
    }

    #[test]
    fn the_larger_the_file_and_the_quicker_the_store_the_later_it_is_filled() {
        assert_eq!(misses_until_filled(GIB, 30, None), 36);
        assert_eq!(misses_until_filled(GIB, 30, Some(1e8)), 358);
        assert_eq!(misses_until_filled(GIB, 3, None), 358);
        assert_eq!(misses_until_filled(MIB, 1000, None), MIN_MISSES);
    }

    #[test]
    fn many_readers_of_one_range_justify_no_fill() {
        let mut misses = Misses::default();
        (0..100).for_each(|_| misses.note(FileRange::at(0, 1), Duration::from_secs(1)));
        assert!(!misses.justify_filling(MIB, None));
    }
}

//! Where each sample lies in a resharded file, and which keys had to be changed. Does no I/O.

use std::ops::Range;

use crate::encoding::PackedNumbers;
use crate::range::FileRange;

/// Samples are numbered from the file's first.
#[derive(Default)]
pub(super) struct ShardLayout {
    ends: PackedNumbers,
    /// For each sample, the number that is added to its key, or else 0.
    repeats: PackedNumbers,
    /// The latest key as it was asked for, and as it was given.
    latest_keys: Option<[Vec<u8>; 2]>,
}

impl ShardLayout {
    /// Gives the next sample `key`, with `~1`, `~2` and so on if it would repeat its neighbour's. A
    /// WebDataset reader merges neighbours that have the same key.
    pub(super) fn add_key(&mut self, key: Vec<u8>) -> &[u8] {
        let sample = self.repeats.len();
        self.repeats.push(match &self.latest_keys {
            Some([asked, _]) if *asked == key => self.repeats.before(sample) + 1,
            Some([_, given]) => u64::from(*given == key),
            None => 0,
        });
        let given = self.key(sample, key.clone());
        &self.latest_keys.insert([key, given])[1]
    }

    pub(super) fn add_sample(&mut self, len: u64) {
        self.ends.push(self.samples_end() + len);
    }

    /// What [`Self::add_key`] gave for the `key` of `sample`.
    pub(super) fn key(&self, sample: usize, mut key: Vec<u8>) -> Vec<u8> {
        if let repeats @ 1.. = self.repeats.get(sample) {
            key.extend(format!("~{repeats}").as_bytes());
        }
        key
    }

    pub(super) fn samples_end(&self) -> u64 {
        self.start_of(self.ends.len())
    }

    pub(super) fn start_of(&self, sample: usize) -> u64 {
        self.ends.before(sample)
    }

    /// How many samples end at or before `offset`.
    pub(super) fn ended_by(&self, offset: u64) -> usize {
        self.ends.count_up_to(offset)
    }

    /// The samples that overlap `range`, which must not be empty.
    pub(super) fn overlapping(&self, range: FileRange) -> Range<usize> {
        self.ended_by(range.start)..self.ends.len().min(self.ended_by(range.end - 1) + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_neighbours_have_one_key() {
        let mut layout = ShardLayout::default();
        let add = |key: &str| {
            let granted = String::from_utf8(layout.add_key(key.into()).to_vec()).unwrap();
            layout.add_sample(1);
            granted
        };
        let granted = ["a", "a", "a", "b", "a", "a", "a~1", "a"].map(add);
        assert_eq!(granted, ["a", "a~1", "a~2", "b", "a", "a~1", "a~1~1", "a"]);
    }
}

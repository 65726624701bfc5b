//! Where each sample lies in a resharded file, and under which key. Does no I/O.

use std::ops::Range;

use crate::range::FileRange;
use crate::shard::Keys;

/// Samples are numbered from the file's first.
#[derive(Default)]
pub(super) struct ShardLayout {
    ends: Vec<u64>,
    keys: Keys,
    /// The latest key as it was asked for, and how often it has been repeated.
    latest_key: (Vec<u8>, u64),
}

impl ShardLayout {
    /// Gives the next sample `key`, with `~1`, `~2` and so on if it would repeat its neighbour's. A
    /// WebDataset reader merges neighbours that have the same key.
    pub(super) fn add_key(&mut self, key: Vec<u8>) -> &[u8] {
        let previous = self
            .ends
            .len()
            .checked_sub(1)
            .map(|last| self.keys.get(last));
        let repeats = match &self.latest_key {
            (latest, repeats) if *latest == key => repeats + 1,
            _ => u64::from(previous == Some(&key)),
        };
        match repeats {
            0 => self.keys.push(&key),
            _ => self
                .keys
                .push(&[&key, format!("~{repeats}").as_bytes()].concat()),
        }
        self.latest_key = (key, repeats);
        self.key(self.ends.len())
    }

    pub(super) fn add_sample(&mut self, len: u64) {
        self.ends.push(self.samples_end() + len);
    }

    pub(super) fn key(&self, sample: usize) -> &[u8] {
        self.keys.get(sample)
    }

    pub(super) fn samples_end(&self) -> u64 {
        self.start_of(self.ends.len())
    }

    pub(super) fn start_of(&self, sample: usize) -> u64 {
        sample.checked_sub(1).map_or(0, |last| self.ends[last])
    }

    /// How many samples end at or before `offset`.
    pub(super) fn ended_by(&self, offset: u64) -> usize {
        self.ends.partition_point(|&end| end <= offset)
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

//! The blocks of a whole list of samples.

use std::iter::Sum;
use std::ops::{Add, Range};

use bytes::{BufMut, Bytes};

use crate::fetch::{Persist, Weigh};
use crate::format::BlockGroup;

/// A stored [`BlockGroup`] is four `u64`s.
const ENTRY_LEN: usize = 32;

pub(super) struct Block {
    pub(super) samples: Range<u64>,
    /// What the block counts toward a window.
    pub(super) bytes: u64,
    pub(super) is_divisible: bool,
}

impl Block {
    /// The part `samples` of this block.
    pub(super) fn amount_of(&self, samples: Range<u64>) -> Amount {
        let samples = samples.end - samples.start;
        let bytes = share(self.bytes, samples, self.samples.end - self.samples.start);
        Amount { samples, bytes }
    }
}

/// A number of samples, and what they count toward a window.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(super) struct Amount {
    pub(super) samples: u64,
    pub(super) bytes: u64,
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            samples: self.samples + other.samples,
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

/// Keeps one entry for all the blocks of a plain shard, so a petabyte of tars takes a few megabytes.
pub(crate) struct Blocks {
    groups: Vec<BlockGroup>,
    /// Each group's first block and first sample, and then the totals.
    starts: Vec<(u64, u64)>,
}

/// The start of part `part`, when `total` items are cut into `parts` that differ by at most one.
pub(super) fn share(total: u64, part: u64, parts: u64) -> u64 {
    (u128::from(total) * u128::from(part) / u128::from(parts)) as u64
}

impl Blocks {
    pub(super) fn new(mut groups: Vec<BlockGroup>) -> Self {
        groups.retain(|group| group.samples > 0);
        let mut starts = vec![(0_u64, 0_u64)];
        for group in &groups {
            let (block, sample) = starts[starts.len() - 1];
            starts.push((
                block.saturating_add(group.blocks),
                sample.saturating_add(group.samples),
            ));
        }
        Self { groups, starts }
    }

    pub(super) fn len(&self) -> u64 {
        self.starts[self.groups.len()].0
    }

    pub(super) fn samples(&self) -> u64 {
        self.starts[self.groups.len()].1
    }

    pub(super) fn bytes(&self) -> u64 {
        let sizes = self.groups.iter().map(|group| group.bytes);
        sizes.fold(0, u64::saturating_add)
    }

    /// The most samples and the most bytes of any block that must be loaded whole.
    pub(super) fn largest_indivisible(&self) -> Amount {
        let groups = self.groups.iter().filter(|group| !group.is_divisible);
        groups.fold(Amount::default(), |largest, group| Amount {
            samples: largest.samples.max(group.samples.div_ceil(group.blocks)),
            bytes: largest.bytes.max(group.bytes.div_ceil(group.blocks)),
        })
    }

    pub(super) fn get(&self, number: u64) -> Block {
        let position = self.starts.partition_point(|&(first, _)| first <= number) - 1;
        let (group, (first_block, first_sample)) = (self.groups[position], self.starts[position]);
        let start_of =
            |block| first_sample + share(group.samples, block - first_block, group.blocks);
        let samples = start_of(number)..start_of(number + 1);
        Block {
            bytes: share(group.bytes, samples.end - samples.start, group.samples),
            samples,
            is_divisible: group.is_divisible,
        }
    }
}

impl Weigh for Blocks {
    fn weight(&self) -> u64 {
        (size_of_val(&self.groups[..]) + size_of_val(&self.starts[..])) as u64
    }
}

impl Persist for Blocks {
    fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(self.groups.len() * ENTRY_LEN);
        for group in &self.groups {
            for word in [
                group.samples,
                group.bytes,
                group.blocks,
                group.is_divisible.into(),
            ] {
                bytes.put_u64_le(word);
            }
        }
        bytes.into()
    }

    fn decode(bytes: Bytes) -> Option<Self> {
        let (entries, []) = bytes.as_chunks::<ENTRY_LEN>() else {
            return None;
        };
        let group = |entry: &[u8; ENTRY_LEN]| {
            let word = |nth: usize| u64::from_le_bytes(entry.as_chunks().0[nth]);
            let group = BlockGroup {
                samples: word(0),
                bytes: word(1),
                blocks: word(2),
                is_divisible: word(3) == 1,
            };
            (1..=group.samples).contains(&group.blocks).then_some(group)
        };
        entries
            .iter()
            .map(group)
            .collect::<Option<_>>()
            .map(Self::new)
    }
}

//! A growing list of numbers that takes few bytes for each, where neighbours are close in value.

use bytes::{Buf, BufMut};

use super::words::width_of;

/// Enough that a block's own fields add little, and few enough that offsets within it are small.
const BLOCK_LEN: usize = 256;

#[derive(Default)]
pub(crate) struct PackedList {
    blocks: Vec<PackedBlock>,
    /// The numbers that do not fill a block yet.
    tail: Vec<u64>,
}

struct PackedBlock {
    least: u64,
    /// Each number less `least`, all in as many bytes as the greatest needs.
    differences: Box<[u8]>,
}

impl PackedBlock {
    fn new(numbers: &[u64]) -> Self {
        let least = numbers.iter().copied().min().unwrap_or(0);
        let greatest = numbers.iter().copied().max().unwrap_or(0);
        let width = usize::from(width_of(greatest - least));
        let mut differences = Vec::with_capacity(numbers.len() * width);
        for number in numbers {
            differences.put_uint_le(number - least, width);
        }
        Self {
            least,
            differences: differences.into(),
        }
    }

    fn get(&self, position: usize) -> u64 {
        let width = self.differences.len() / BLOCK_LEN;
        self.least + (&self.differences[position * width..]).get_uint_le(width)
    }
}

impl PackedList {
    pub(crate) fn len(&self) -> usize {
        self.blocks.len() * BLOCK_LEN + self.tail.len()
    }

    pub(crate) fn get(&self, position: usize) -> u64 {
        match self.blocks.get(position / BLOCK_LEN) {
            Some(block) => block.get(position % BLOCK_LEN),
            None => self.tail[position - self.blocks.len() * BLOCK_LEN],
        }
    }

    pub(crate) fn push(&mut self, number: u64) {
        self.tail.push(number);
        if self.tail.len() == BLOCK_LEN {
            self.blocks.push(PackedBlock::new(&self.tail));
            self.tail.clear();
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let differences = self.blocks.iter().map(|block| block.differences.len());
        differences.sum::<usize>()
            + self.blocks.capacity() * size_of::<PackedBlock>()
            + self.tail.capacity() * size_of::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_any_spread_are_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for spread in [0, 1, 255, 256, 1 << 32, u64::MAX] {
            let numbers =
                Vec::from_iter((0..3 * BLOCK_LEN + 7).map(|_| u64::MAX - random.u64(..=spread)));
            let mut list = PackedList::default();
            numbers.iter().for_each(|&number| list.push(number));
            assert_eq!(
                Vec::from_iter((0..list.len()).map(|position| list.get(position))),
                numbers
            );
        }
    }
}

//! A list of numbers that takes a byte or less for each, where they follow a line. Does no I/O.
//!
//! Offsets, counts and lengths of neighbouring files do. So each chunk keeps a line, and only how
//! far each number lies above it.

use super::words::width_of;

const CHUNK: usize = 256;

#[derive(Default)]
pub(crate) struct PackedNumbers {
    chunks: Vec<Line>,
    /// The distances from the lines, each in its chunk's width.
    distances: Vec<u8>,
    /// The numbers after the last chunk.
    unpacked: Vec<u64>,
    len: usize,
}

struct Line {
    intercept: u64,
    slope: u64,
    distances_start: usize,
    width: u8,
}

impl PackedNumbers {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, number: u64) {
        self.unpacked.push(number);
        self.len += 1;
        if self.unpacked.len() == CHUNK {
            self.pack();
        }
    }

    /// Packs the last numbers too. Nothing may be pushed after this.
    pub(crate) fn finish(&mut self) {
        if !self.unpacked.is_empty() {
            self.pack();
        }
        self.unpacked = Vec::new();
        self.chunks.shrink_to_fit();
        self.distances.shrink_to_fit();
    }

    fn pack(&mut self) {
        let numbers = &self.unpacked;
        let first = numbers[0];
        let steps = (numbers.len() as u64 - 1).max(1);
        let rise = numbers[numbers.len() - 1].saturating_sub(first);
        // Rounded, so that the line strays by at most half a byte's range.
        let slope = rise / steps + u64::from(rise % steps > steps / 2);
        let offsets = (numbers.iter().zip(0..)).map(|(number, nth)| {
            number
                .wrapping_sub(first)
                .wrapping_sub(slope.wrapping_mul(nth)) as i64
        });
        let lowest = offsets.clone().min().unwrap_or(0);
        let distances = offsets.map(|offset| offset.wrapping_sub(lowest) as u64);
        let largest = distances.clone().max().unwrap_or(0);
        let width = usize::from(width_of(largest));
        self.chunks.push(Line {
            intercept: first.wrapping_add_signed(lowest),
            slope,
            distances_start: self.distances.len(),
            width: width as u8,
        });
        for distance in distances {
            self.distances
                .extend_from_slice(&distance.to_le_bytes()[..width]);
        }
        self.unpacked.clear();
    }

    pub(crate) fn get(&self, position: usize) -> u64 {
        let nth = position % CHUNK;
        let Some(line) = self.chunks.get(position / CHUNK) else {
            return self.unpacked[nth];
        };
        let width = usize::from(line.width);
        let mut distance = [0; 8];
        distance[..width]
            .copy_from_slice(&self.distances[line.distances_start + nth * width..][..width]);
        (line
            .intercept
            .wrapping_add(line.slope.wrapping_mul(nth as u64)))
        .wrapping_add(u64::from_le_bytes(distance))
    }

    /// For a list of ends: where item `position` starts.
    pub(crate) fn before(&self, position: usize) -> u64 {
        position.checked_sub(1).map_or(0, |last| self.get(last))
    }

    /// For an ascending list: how many numbers are at most `limit`.
    pub(crate) fn count_up_to(&self, limit: u64) -> usize {
        let mut unknown = 0..self.len;
        while !unknown.is_empty() {
            match unknown.start.midpoint(unknown.end) {
                middle if self.get(middle) <= limit => unknown.start = middle + 1,
                middle => unknown.end = middle,
            }
        }
        unknown.start
    }

    pub(crate) fn weight(&self) -> u64 {
        (size_of_val(&self.chunks[..]) + self.distances.len() + size_of_val(&self.unpacked[..]))
            as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(numbers: &[u64]) -> PackedNumbers {
        let mut packed = PackedNumbers::default();
        numbers.iter().for_each(|&number| packed.push(number));
        packed
    }

    #[test]
    fn any_numbers_read_back_before_and_after_finishing() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [0, 1, 2, 255, 256, 257, 1000] {
            for shift in [0, 1, 30, 63] {
                let numbers = Vec::from_iter((0..len).map(|_| random.u64(..) >> shift));
                let mut list = packed(&numbers);
                assert!(
                    (0..len)
                        .map(|nth| list.get(nth))
                        .eq(numbers.iter().copied())
                );
                list.finish();
                assert!(
                    (0..len)
                        .map(|nth| list.get(nth))
                        .eq(numbers.iter().copied())
                );
            }
        }
    }

    #[test]
    fn ends_of_similar_items_take_about_a_byte_and_can_be_searched() {
        let ends = Vec::from_iter((1..=2560).map(|nth| (1 << 40) + nth * 30 + nth % 7));
        let mut list = packed(&ends);
        list.finish();
        assert_eq!(list.distances.len(), ends.len());
        for limit in [0, ends[0], ends[700] - 1, ends[700], u64::MAX] {
            assert_eq!(
                list.count_up_to(limit),
                ends.partition_point(|&end| end <= limit)
            );
        }
    }
}

//! Byte ranges, typed so that offsets in an object and in a virtual file cannot be mixed up.

use std::fmt;
use std::marker::PhantomData;

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;

/// A range of a stored object, or of bytes derived from one.
pub(crate) type ObjectRange = ByteRange<InObject>;
/// A range of a virtual file.
pub(crate) type FileRange = ByteRange<InFile>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InObject {}
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InFile {}

/// The bytes from `start` up to but not including `end`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ByteRange<Space> {
    pub(crate) start: u64,
    pub(crate) end: u64,
    space: PhantomData<Space>,
}

impl<Space: Copy> ByteRange<Space> {
    /// An `end` before `start` gives an empty range.
    pub(crate) fn new(start: u64, end: u64) -> Self {
        Self {
            start,
            end: end.max(start),
            space: PhantomData,
        }
    }

    pub(crate) fn at(start: u64, len: u64) -> Self {
        Self::new(start, start.saturating_add(len))
    }

    pub(crate) fn len(self) -> u64 {
        self.end - self.start
    }

    pub(crate) fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        Self::new(self.start.max(other.start), self.end.min(other.end))
    }

    /// The smallest range that holds both.
    pub(crate) fn hull(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }

    /// The parts before and after `hole`.
    pub(crate) fn without(self, hole: Self) -> impl Iterator<Item = Self> {
        let before = Self::new(self.start, self.end.min(hole.start));
        let after = Self::new(self.start.max(hole.end), self.end);
        [before, after].into_iter().filter(|part| !part.is_empty())
    }

    /// The parts outside `holes`, which are sorted and do not overlap.
    pub(crate) fn without_all(self, holes: &[Self]) -> Vec<Self> {
        let holes = holes[holes.partition_point(|hole| hole.end <= self.start)..].iter();
        let mut parts = Vec::new();
        let mut start = self.start;
        for hole in holes.take_while(|hole| hole.start < self.end) {
            parts.push(Self::new(start, hole.start));
            start = hole.end;
        }
        parts.push(Self::new(start, self.end));
        parts.retain(|part| !part.is_empty());
        parts
    }

    /// Sorts `ranges`, and joins those that are at most `gap` apart. Empty ones are left out.
    pub(crate) fn merged(mut ranges: Vec<Self>, gap: u64) -> Vec<Self> {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|range, earlier| {
            let is_near = range.start <= earlier.end.saturating_add(gap);
            if is_near {
                *earlier = earlier.hull(*range);
            }
            is_near
        });
        ranges
    }

    /// Widened to multiples of `unit`, but not past `limit`.
    pub(crate) fn aligned(self, unit: u64, limit: u64) -> Self {
        Self::new(
            self.start - self.start % unit,
            self.end.next_multiple_of(unit).min(limit),
        )
    }

    /// Cut at every multiple of `unit`.
    pub(crate) fn split_at_multiples(self, unit: u64) -> impl Iterator<Item = Self> {
        (self.start / unit..self.end.div_ceil(unit))
            .map(move |index| Self::at(index * unit, unit).intersection(self))
            .filter(|piece| !piece.is_empty())
    }

    /// Cut into pieces of `len` bytes, the last of which may be shorter.
    pub(crate) fn pieces(self, len: u64) -> impl Iterator<Item = Self> + Clone {
        (self.start..self.end)
            .step_by(len as usize)
            .map(move |start| Self::at(start, len).intersection(self))
    }

    /// Where this range lies in a buffer that holds `outer`.
    pub(crate) fn within(self, outer: Self) -> std::ops::Range<usize> {
        (self.start - outer.start) as usize..(self.end - outer.start) as usize
    }
}

impl<Space> fmt::Debug for ByteRange<Space> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}..{}", self.start, self.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds(pieces: impl Iterator<Item = ObjectRange>) -> Vec<(u64, u64)> {
        pieces.map(|piece| (piece.start, piece.end)).collect()
    }

    #[test]
    fn cuts_cover_the_range_exactly() {
        let range = ObjectRange::new(5, 22);
        assert_eq!(
            bounds(range.split_at_multiples(10)),
            [(5, 10), (10, 20), (20, 22)]
        );
        assert_eq!(bounds(range.pieces(10)), [(5, 15), (15, 22)]);
        assert_eq!(bounds(ObjectRange::new(5, 5).split_at_multiples(10)), []);
    }

    #[test]
    fn holes_may_overlap_either_end() {
        let holes = [(0, 2), (4, 7), (10, 12), (20, 30)].map(|(a, b)| ObjectRange::new(a, b));
        let left =
            |start, end| bounds(ObjectRange::new(start, end).without_all(&holes).into_iter());
        assert_eq!(left(5, 22), [(7, 10), (12, 20)]);
        assert_eq!(left(2, 11), [(2, 4), (7, 10)]);
        assert_eq!(left(21, 25), []);
    }

    #[test]
    fn alignment_stops_at_the_limit() {
        let range = ObjectRange::new(5, 22);
        assert_eq!(range.aligned(10, 100), ObjectRange::new(0, 30));
        assert_eq!(range.aligned(10, 25), ObjectRange::new(0, 25));
    }
}

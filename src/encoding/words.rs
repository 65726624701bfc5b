//! Entries of little-endian unsigned numbers, which is what indexes and cache records consist of.

use bytes::{Buf, BufMut, Bytes};

/// The layout of an entry: how many bytes each of its numbers takes, from 0 to 8.
#[derive(Clone, Copy)]
pub(crate) struct Words<const N: usize>(pub(crate) [u8; N]);

pub(crate) const U32: Words<1> = Words([4]);
pub(crate) const U64: Words<1> = Words([8]);

/// The fewest bytes that hold `number`.
pub(super) fn width_of(number: u64) -> u8 {
    (u64::BITS - number.leading_zeros()).div_ceil(8) as u8
}

impl<const N: usize> Words<N> {
    pub(crate) fn entry_len(self) -> usize {
        self.0.iter().map(|&width| usize::from(width)).sum()
    }

    /// Appends one entry. A number loses the bytes that do not fit.
    pub(crate) fn put(self, out: &mut Vec<u8>, entry: [u64; N]) {
        for (number, width) in entry.into_iter().zip(self.0) {
            out.put_uint_le(number, width.into());
        }
    }

    /// Removes one entry from the front of `bytes`. `None` if they are too few.
    pub(crate) fn take(self, bytes: &mut impl Buf) -> Option<[u64; N]> {
        (bytes.remaining() >= self.entry_len())
            .then(|| self.0.map(|width| bytes.get_uint_le(width.into())))
    }

    pub(crate) fn encode(self, entries: impl IntoIterator<Item = [u64; N]>) -> Bytes {
        let entries = entries.into_iter();
        let mut bytes = Vec::with_capacity(entries.size_hint().0 * self.entry_len());
        entries.for_each(|entry| self.put(&mut bytes, entry));
        bytes.into()
    }

    /// The whole entries in `bytes`.
    pub(crate) fn entries(self, bytes: &[u8]) -> impl Iterator<Item = [u64; N]> {
        let entries = bytes.chunks_exact(self.entry_len());
        entries.map(move |mut entry| self.0.map(|width| entry.get_uint_le(width.into())))
    }

    /// `None` if `bytes` end inside an entry.
    pub(crate) fn decode(self, bytes: &[u8]) -> Option<impl Iterator<Item = [u64; N]>> {
        (bytes.len().is_multiple_of(self.entry_len())).then(|| self.entries(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: Words<3> = Words([4, 0, 1]);

    #[test]
    fn numbers_are_stored_lowest_byte_first() {
        let entries = [[0x0102_0304, 0, 5], [6, 0, 7]];
        let bytes = ENTRY.encode(entries);
        assert_eq!(bytes[..], [4, 3, 2, 1, 5, 6, 0, 0, 0, 7]);
        assert_eq!(Vec::from_iter(ENTRY.decode(&bytes).unwrap()), entries);
    }

    #[test]
    fn a_part_of_an_entry_is_refused() {
        let mut bytes = &[1, 0, 0, 0, 2, 3][..];
        assert!(ENTRY.decode(bytes).is_none());
        assert_eq!(ENTRY.take(&mut bytes), Some([1, 0, 2]));
        assert_eq!(ENTRY.take(&mut bytes), None);
    }
}

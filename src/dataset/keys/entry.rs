//! A key's hash with its sample's index, which is what is sorted and stored.

use twox_hash::XxHash3_128;

use crate::dataset::sorter::SortEntry;

/// Bits for the sample's index: enough for a trillion samples. The other 88 hold the hash, which
/// makes a collision negligible.
const INDEX_BITS: u32 = 40;

/// The hash of a key's name in the high bits, and its sample's index in the low bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyEntry(u128);

impl KeyEntry {
    pub(super) const SIZE: usize = size_of::<Self>();

    pub(crate) fn new(name: &[u8], index: u64) -> Self {
        Self(XxHash3_128::oneshot(name) >> INDEX_BITS << INDEX_BITS | u128::from(index))
    }

    pub(crate) fn hash(self) -> u128 {
        self.0 >> INDEX_BITS
    }

    pub(crate) fn index(self) -> u64 {
        self.0 as u64 % (1 << INDEX_BITS)
    }

    pub(super) fn to_bytes(self) -> [u8; Self::SIZE] {
        self.0.to_le_bytes()
    }

    pub(super) fn from_bytes(bytes: &[u8; Self::SIZE]) -> Self {
        Self(u128::from_le_bytes(*bytes))
    }
}

impl SortEntry for KeyEntry {
    fn to_bits(self) -> u128 {
        self.0
    }

    fn from_bits(bits: u128) -> Self {
        Self(bits)
    }

    fn stays_with(self, next: Self) -> bool {
        self.hash() == next.hash()
    }
}

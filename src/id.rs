//! 128-bit identifiers for immutable content.

use std::fmt;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

/// Identifies one version of an object, or data derived from it.
///
/// Equal ids mean equal bytes, so ids key the cache, the requests in flight and inode numbers. Ids
/// persist in the disk cache, so code that changes its output must also change its label.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ContentId(u128);

impl ContentId {
    pub(crate) fn of(label: impl AsRef<[u8]>) -> Self {
        Self(0).child(label)
    }

    /// The id of the item named `label` within this content.
    pub(crate) fn child(self, label: impl AsRef<[u8]>) -> Self {
        Self(XxHash3_128::oneshot(
            &[&self.to_bytes(), label.as_ref()].concat(),
        ))
    }

    /// The id of part `number` of this content.
    pub(crate) fn nth(self, number: u64) -> Self {
        self.child(number.to_le_bytes())
    }

    /// The id of data derived from both this content and `other`.
    pub(crate) fn with(self, other: Self) -> Self {
        self.child(other.to_bytes())
    }

    pub(crate) fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_le_bytes(bytes))
    }

    pub(crate) fn to_bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }

    /// The low 64 bits, for uses that tolerate collisions.
    pub(crate) fn short(self) -> u64 {
        self.0 as u64
    }
}

impl fmt::Display for ContentId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}

impl fmt::Debug for ContentId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// SplitMix64's finalizer.
pub(crate) fn mix(mut value: u64) -> u64 {
    value = (value ^ value >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    value = (value ^ value >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ value >> 31
}

//! Names for bytes that never change.

use std::fmt;

use twox_hash::XxHash3_128;

/// Stands for one version of an object, or for something computed from one.
///
/// Equal ids mean equal bytes, so ids key the cache, the requests in flight and inode numbers.
/// They are stored in the cache: code that changes what it computes must change its label.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ContentId(u128);

impl ContentId {
    pub(crate) fn of(label: impl AsRef<[u8]>) -> Self {
        Self(0).child(label)
    }

    /// The id of what `label` names within this.
    pub(crate) fn child(self, label: impl AsRef<[u8]>) -> Self {
        Self(XxHash3_128::oneshot(
            &[&self.to_bytes(), label.as_ref()].concat(),
        ))
    }

    /// The id of the `number`th part of this.
    pub(crate) fn nth(self, number: u64) -> Self {
        self.child(number.to_le_bytes())
    }

    /// The id of what is computed from both this and `other`.
    pub(crate) fn with(self, other: Self) -> Self {
        self.child(other.to_bytes())
    }

    pub(crate) fn to_bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }

    /// Half of the id, for uses that can bear a collision.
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

//! What a format that has to be scanned gives the scan. Does no I/O.

use crate::range::{GIB, ObjectRange};

/// A record is checked or parsed whole.
pub(in crate::format) const LARGEST_RECORD: u64 = GIB;

/// Some of a shard's plain bytes, from the start of a record.
pub(in crate::format) struct Piece<'a> {
    pub(in crate::format) bytes: &'a [u8],
    pub(in crate::format) offset: u64,
    /// Of the shard.
    pub(in crate::format) end: u64,
    /// Whether a compressed stream broke off at `end`.
    pub(in crate::format) is_cut: bool,
}

/// Emits the records that a piece tells of, and says where to go on: at its own offset for a longer
/// piece. An error says what is wrong with the next record.
pub(in crate::format) type Split =
    fn(&Piece<'_>, &mut dyn FnMut(ObjectRange)) -> Result<u64, String>;

impl Piece<'_> {
    pub(in crate::format) fn is_last(&self) -> bool {
        self.offset + self.bytes.len() as u64 == self.end
    }
}

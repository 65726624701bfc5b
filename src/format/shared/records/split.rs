//! The interface through which a format splits scanned bytes into records. Does no I/O.

use crate::range::{GIB, ObjectRange};

/// Limits memory, since a record is checked or parsed whole.
pub(in crate::format) const LARGEST_RECORD: u64 = GIB;

/// A window of a shard's uncompressed bytes that begins at the start of a record.
pub(in crate::format) struct Piece<'a> {
    pub(in crate::format) bytes: &'a [u8],
    pub(in crate::format) offset: u64,
    /// The length of the whole uncompressed shard.
    pub(in crate::format) end: u64,
    /// Whether a compressed stream was truncated at `end`.
    pub(in crate::format) is_truncated: bool,
}

/// Emits the range of each record found in a piece, and returns the offset at which to continue.
/// Returning the piece's own offset asks for a longer piece. An error says what is wrong with the
/// next record.
pub(in crate::format) type Split =
    fn(&Piece<'_>, &mut dyn FnMut(ObjectRange)) -> Result<u64, String>;

impl Piece<'_> {
    pub(in crate::format) fn is_last(&self) -> bool {
        self.offset + self.bytes.len() as u64 == self.end
    }
}

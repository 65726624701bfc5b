//! The 512-byte blocks and numeric fields that tar headers are made of. Does no I/O.

use crate::range::MIB;
use crate::text::grouped;

pub(super) const TAR_BLOCK: u64 = 512;
/// The limit on one member's headers in total: long names, PAX records and a sparse file's map.
const LARGEST_HEADERS: u64 = 16 * MIB;

/// Why no member could be parsed at an offset.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// More input is needed: this many bytes in total, counted from the member's first header.
    Needs(u64),
    /// A block of zeros.
    Padding,
    Flaw(String),
}

impl From<&str> for Stop {
    fn from(flaw: &str) -> Self {
        Self::Flaw(flaw.to_owned())
    }
}

pub(super) fn padded(len: u64) -> u64 {
    len.next_multiple_of(TAR_BLOCK)
}

/// A numeric field: octal, or GNU's base 256. Blank is zero.
pub(super) fn number(field: &[u8]) -> Result<u64, Stop> {
    let (radix, digits): (u64, Vec<u8>) = match field {
        [0x80, rest @ ..] => (256, rest.to_vec()),
        _ => (
            8,
            until_nul(field)
                .trim_ascii()
                .iter()
                .map(|digit| digit.wrapping_sub(b'0'))
                .collect(),
        ),
    };
    let value = digits.into_iter().try_fold(0_u64, |value, digit| {
        (u64::from(digit) < radix).then_some(())?;
        value.checked_mul(radix)?.checked_add(digit.into())
    });
    // With this bound, no sum of an offset and a size overflows.
    value
        .filter(|&value| value < 1 << 62)
        .ok_or("a header has a malformed number".into())
}

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A cursor over the blocks of one member's headers.
pub(super) struct Blocks<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) taken: u64,
}

impl<'a> Blocks<'a> {
    /// The next `len` bytes; the rest of their last block is skipped.
    pub(super) fn take(&mut self, len: u64) -> Result<&'a [u8], Stop> {
        let (start, end) = (self.taken, self.taken + padded(len));
        if end > LARGEST_HEADERS {
            let limit = grouped(LARGEST_HEADERS);
            return Err(Stop::Flaw(format!(
                "a member's headers are over the limit of {limit} bytes"
            )));
        }
        let blocks = self
            .bytes
            .get(start as usize..end as usize)
            .ok_or(Stop::Needs(end))?;
        self.taken = end;
        Ok(&blocks[..len as usize])
    }
}

pub(super) fn decimal(digits: &[u8]) -> Result<u64, Stop> {
    let number = crate::format::names::to_number(digits).filter(|&number| number < 1 << 62);
    number.ok_or("a PAX record has a malformed number".into())
}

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
pub(super) struct HeaderBlocks<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) taken: u64,
}

impl<'a> HeaderBlocks<'a> {
    /// The next `len` bytes; the rest of their last block is skipped.
    pub(super) fn take(&mut self, len: u64) -> Result<&'a [u8], Stop> {
        let start = self.taken;
        let end = self.taken + padded(len);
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
    let number = crate::shard::names::to_number(digits).filter(|&number| number < 1 << 62);
    number.ok_or("a PAX record has a malformed number".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_octal_or_base_256() {
        assert_eq!(number(b" 0001750 \0x"), Ok(1000));
        assert_eq!(number(b"\0\0\0"), Ok(0));
        assert_eq!(number(b"\x80\0\x02\0\0\0\xFF"), Ok((8 << 30) + 255));
        assert!(number(b"8").is_err());
    }

    #[test]
    fn numbers_stay_below_2_to_the_62() {
        assert_eq!(decimal(b"4611686018427387903"), Ok((1 << 62) - 1));
        assert!(decimal(b"4611686018427387904").is_err());
        assert!(number(b"\x80\x40\0\0\0\0\0\0\0").is_err());
    }

    #[test]
    fn whole_blocks_are_taken_up_to_the_limit() {
        let mut blocks = HeaderBlocks {
            bytes: &[7; 1024],
            taken: 0,
        };
        assert_eq!(blocks.take(2), Ok(&[7, 7][..]));
        assert_eq!(blocks.take(513), Err(Stop::Needs(1536)));
        assert_eq!(blocks.take(16 * MIB - 512), Err(Stop::Needs(16 * MIB)));
        assert!(matches!(blocks.take(16 * MIB - 511), Err(Stop::Flaw(_))));
    }
}

//! What every decoder of a page needs: its bytes, a limit on memory, and a way to fail.

use arrow_schema::ArrowError;
use bytes::Bytes;

use crate::range::ObjectRange;

pub(in crate::format) enum PageFault {
    Malformed(String),
    /// Decoding needs at least this many bytes, which is over the limit.
    Overflow(u64),
    /// The input could not be read. Its owner knows why.
    Unread,
}

pub(in crate::format) type Decoded<T> = Result<T, PageFault>;

impl From<ArrowError> for PageFault {
    fn from(error: ArrowError) -> Self {
        Self::Malformed(error.to_string())
    }
}

pub(super) fn malformed<T>(what: &str) -> Decoded<T> {
    Err(PageFault::Malformed(format!(
        "a page has {what}; upload it again"
    )))
}

pub(super) fn unknown_encoding<T>() -> Decoded<T> {
    let cause = "a page has an encoding that shardfs does not read for its type";
    Err(PageFault::Malformed(cause.into()))
}

pub(super) trait OrShort<T> {
    fn or_short(self) -> Decoded<T>;
}

impl<T> OrShort<T> for Option<T> {
    fn or_short(self) -> Decoded<T> {
        self.map_or_else(|| malformed("less than it says"), Ok)
    }
}

pub(in crate::format) struct Input<'a> {
    read: &'a mut dyn FnMut(ObjectRange) -> Option<Bytes>,
    used: u64,
    limit: u64,
}

impl<'a> Input<'a> {
    pub(in crate::format) fn new(
        read: &'a mut dyn FnMut(ObjectRange) -> Option<Bytes>,
        limit: u64,
    ) -> Self {
        let used = 0;
        Self { read, used, limit }
    }

    /// Called before `count` things of `size` bytes are allocated.
    pub(super) fn reserve(&mut self, count: u64, size: u64) -> Decoded<usize> {
        self.used = self.used.saturating_add(count.saturating_mul(size.max(1)));
        match self.used <= self.limit {
            true => Ok(count as usize),
            false => Err(PageFault::Overflow(self.used)),
        }
    }

    pub(super) fn read(&mut self, range: ObjectRange) -> Decoded<Bytes> {
        match self.reserve(range.len(), 1)? {
            0 => Ok(Bytes::new()),
            _ => (self.read)(range).ok_or(PageFault::Unread),
        }
    }
}

/// `len` bytes at `offset` of `buffer`.
pub(super) fn within(buffer: ObjectRange, offset: u64, len: u64) -> Decoded<ObjectRange> {
    let part = ObjectRange::at(buffer.start.saturating_add(offset), len);
    (buffer.contains(part) && part.len() == len)
        .then_some(part)
        .or_short()
}

pub(super) fn take(bytes: &mut Bytes, len: u64) -> Decoded<Bytes> {
    (len <= bytes.len() as u64)
        .then(|| bytes.split_to(len as usize))
        .or_short()
}

/// A little-endian number of at most 8 bytes.
pub(super) fn number(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |high, &low| high << 8 | u64::from(low))
}

pub(super) fn take_number(bytes: &mut Bytes, width: u64) -> Decoded<u64> {
    Ok(number(&take(bytes, width)?))
}

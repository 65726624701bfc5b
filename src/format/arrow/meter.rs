//! Counts the memory of the rows being decoded, before it is allocated.

use arrow_schema::{ArrowError, DataType};

/// A list's offset and its range of elements.
const LIST_BYTES: u64 = 24;
const VIEW_BYTES: u64 = 16;
/// A value of the null type takes no memory until it is written out.
const NULL_BYTES: u64 = 8;

pub(super) struct Meter {
    limit: u64,
    /// The most that `limit` can be raised to for one row.
    largest_row: u64,
    bytes: u64,
    is_one_row: bool,
    /// Counted apart from `bytes`, since they cannot make a row too large.
    one_row_blob_bytes: u64,
}

impl Meter {
    pub(super) fn new(limit: u64, largest_row: u64) -> Self {
        Self {
            limit,
            largest_row,
            bytes: 0,
            is_one_row: false,
            one_row_blob_bytes: 0,
        }
    }

    /// Starts the count for `rows` rows. One row's blobs take no more than is stored, so they may
    /// have any size.
    pub(super) fn start(&mut self, rows: u64) {
        self.bytes = 0;
        self.one_row_blob_bytes = 0;
        self.is_one_row = rows == 1;
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The bytes that the rows need, if they are over the limit.
    pub(super) fn overflow(&self) -> Option<u64> {
        let with_blobs = self.bytes.saturating_add(self.one_row_blob_bytes);
        Some(self.bytes.max(with_blobs.min(self.largest_row))).filter(|&bytes| bytes > self.limit)
    }

    pub(super) fn add(&mut self, bytes: u64) -> Result<(), ArrowError> {
        self.bytes = self.bytes.saturating_add(bytes);
        match self.overflow() {
            Some(_) => Err(ArrowError::MemoryError("the rows are too large".into())),
            None => Ok(()),
        }
    }

    /// Counts an array of `len` values, without its children or blobs.
    pub(super) fn add_array(&mut self, data_type: &DataType, len: u64) -> Result<(), ArrowError> {
        self.add(len.saturating_mul(width(data_type)))
    }

    pub(super) fn add_blobs(&mut self, bytes: u64) -> Result<(), ArrowError> {
        if !self.is_one_row {
            return self.add(bytes);
        }
        self.one_row_blob_bytes = self.one_row_blob_bytes.saturating_add(bytes);
        self.add(0)
    }
}

fn width(data_type: &DataType) -> u64 {
    use DataType::*;
    match data_type {
        Null => NULL_BYTES,
        Dictionary(_, values) => width(values),
        FixedSizeBinary(len) => len.unsigned_abs().max(1).into(),
        Binary | Utf8 | LargeBinary | LargeUtf8 | BinaryView | Utf8View => VIEW_BYTES,
        List(_) | LargeList(_) | ListView(_) | LargeListView(_) | Map(..) => LIST_BYTES,
        other => other.primitive_width().unwrap_or(1) as u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGEST_ROW: u64 = 1000;

    #[test]
    fn one_large_blob_asks_for_memory_but_never_passes_the_limit_on_a_row() {
        let overflow = |limit, rows, blob| {
            let mut meter = Meter::new(limit, LARGEST_ROW);
            meter.start(rows);
            assert_eq!(meter.add_blobs(blob).is_err(), meter.overflow().is_some());
            meter.overflow()
        };
        assert_eq!(overflow(100, 1, 101), Some(101));
        assert_eq!(overflow(100, 1, 2 * LARGEST_ROW), Some(LARGEST_ROW));
        assert_eq!(overflow(LARGEST_ROW, 1, 2 * LARGEST_ROW), None);
        assert_eq!(
            overflow(LARGEST_ROW, 2, 2 * LARGEST_ROW),
            Some(2 * LARGEST_ROW)
        );
    }
}

//! Rows of unsigned integers, with each column as narrow as its largest value allows. A row is read
//! in place, so opening a table costs nothing however long it is.

use bytes::{Buf, Bytes};

use super::words::{Words, width_of};

pub(crate) struct PackedRows<const COLUMNS: usize> {
    /// The bytes that each column takes.
    widths: [u8; COLUMNS],
    row_width: usize,
    rows: Bytes,
}

impl<const COLUMNS: usize> PackedRows<COLUMNS> {
    /// The widths, and then the rows in little-endian order.
    pub(crate) fn encode(rows: &[[u64; COLUMNS]]) -> Bytes {
        let bits = rows.iter().fold([0; COLUMNS], |bits, row| {
            std::array::from_fn(|column| bits[column] | row[column])
        });
        let widths = bits.map(width_of);
        let mut bytes = widths.to_vec();
        for &row in rows {
            Words(widths).put(&mut bytes, row);
        }
        bytes.into()
    }

    /// `None` unless `bytes` holds exactly `count` rows.
    pub(crate) fn decode(bytes: Bytes, count: usize) -> Option<Self> {
        let widths: [u8; COLUMNS] = *bytes.first_chunk()?;
        let row_width = Words(widths).entry_len();
        let rows = bytes.slice(COLUMNS..);
        let is_valid = widths.iter().all(|&width| width <= 8)
            && count.checked_mul(row_width) == Some(rows.len());
        is_valid.then_some(Self {
            widths,
            row_width,
            rows,
        })
    }

    pub(crate) fn row(&self, number: usize) -> [u64; COLUMNS] {
        self.start_of_row(number)
    }

    /// The first `N` columns of a row.
    pub(crate) fn start_of_row<const N: usize>(&self, number: usize) -> [u64; N] {
        let mut bytes = &self.rows[number * self.row_width..];
        std::array::from_fn(|column| bytes.get_uint_le(self.widths[column].into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_column_takes_the_bytes_of_its_largest_value() {
        let rows = [[0, 255, 256, u64::MAX], [0, 1, 2, 3]];
        let bytes = PackedRows::encode(&rows);
        assert_eq!(bytes[..7], [0, 1, 2, 8, 255, 0, 1]);
        let packed = PackedRows::<4>::decode(bytes.clone(), 2).unwrap();
        assert_eq!([packed.row(0), packed.row(1)], rows);
        assert_eq!(packed.start_of_row(1), [0, 1]);
        assert!(PackedRows::<4>::decode(bytes, 3).is_none());
    }
}

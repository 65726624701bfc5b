//! Rows of unsigned integers, with each column as narrow as its largest value allows. A row is read
//! in place, so opening a table costs nothing however long it is.

use bytes::{Buf, Bytes};

use super::words::{U64, Words, width_of};

pub(crate) struct PackedRows<const COLUMNS: usize> {
    /// The bytes that each column takes.
    widths: [u8; COLUMNS],
    row_width: usize,
    len: usize,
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
            len: count,
            rows,
        })
    }

    /// Appends `rows` in the form that [`Self::take`] reads, which starts with their number.
    pub(crate) fn put(out: &mut Vec<u8>, rows: &[[u64; COLUMNS]]) {
        U64.put(out, [rows.len() as u64]);
        out.extend_from_slice(&Self::encode(rows));
    }

    /// Removes a table from the front of `bytes`.
    pub(crate) fn take(bytes: &mut Bytes) -> Option<Self> {
        let [count] = U64.take(bytes)?;
        let row_width = Words::<COLUMNS>(*bytes.first_chunk()?).entry_len();
        let len = row_width
            .checked_mul(count as usize)?
            .checked_add(COLUMNS)?;
        Self::decode(
            (len <= bytes.len()).then(|| bytes.split_to(len))?,
            count as usize,
        )
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The number of the first row for which `is_before` does not hold, if the rows are sorted so.
    pub(crate) fn partition_point(&self, is_before: impl Fn([u64; COLUMNS]) -> bool) -> usize {
        let mut candidates = 0..self.len;
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            match is_before(self.row(middle)) {
                true => candidates.start = middle + 1,
                false => candidates.end = middle,
            }
        }
        candidates.start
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

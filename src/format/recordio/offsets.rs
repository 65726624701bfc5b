//! MXNet's `.idx`: a line with the key and the offset of each record. Does no I/O.

use super::frame::HEADER;
use crate::records::{LARGEST_RECORD, numbers_by_line};

/// The start offset of each record in ascending order, and then `end`, which is the shard's.
pub(super) fn bounds(sidecar: &[u8], end: u64) -> Result<Vec<u64>, String> {
    let mut bounds = Vec::new();
    for (number, fields) in numbers_by_line(sidecar) {
        match fields.as_deref() {
            Some([]) => {}
            Some(&[_, offset]) => bounds.push(offset),
            // A header row, or a title.
            None if bounds.is_empty() => {}
            _ => return Err(format!("its line {number} is not a key and an offset")),
        }
    }
    bounds.sort_unstable();
    bounds.push(end);
    let is_record =
        |pair: &[u64]| (HEADER as u64..=LARGEST_RECORD).contains(&pair[1].wrapping_sub(pair[0]));
    match bounds[0] == 0 && bounds.windows(2).all(is_record) {
        true => Ok(bounds),
        false => Err("its offsets are not those of the shard's records".into()),
    }
}

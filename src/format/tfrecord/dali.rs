//! DALI's index: a line with the start and the length of each frame. Does no I/O.

use super::frame::OVERHEAD;
use crate::records::{LARGEST_RECORD, numbers_by_line};

/// The start offset of each frame, then the end of the last.
pub(super) fn bounds(sidecar: &[u8]) -> Result<Vec<u64>, String> {
    let mut bounds = vec![0];
    for (number, fields) in numbers_by_line(sidecar) {
        let end = bounds[bounds.len() - 1];
        match fields.as_deref() {
            Some([]) => {}
            Some(&[start, len @ OVERHEAD..=LARGEST_RECORD]) if start == end => {
                bounds.push(start + len)
            }
            // A header row, or a title.
            None if end == 0 => {}
            _ => {
                return Err(format!(
                    "its line {number} is not the start and the length of the next record"
                ));
            }
        }
    }
    Ok(bounds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_follow_each_other_after_any_header_rows() {
        assert_eq!(
            bounds(b"start,length\n0 20\n\n\"20\";31\n"),
            Ok(vec![0, 20, 51])
        );
        for text in ["0 20\n21 31", "0 20\n20 15", "0 20\ntitle"] {
            assert!(
                bounds(text.as_bytes())
                    .unwrap_err()
                    .starts_with("its line 2 "),
                "{text}"
            );
        }
    }
}

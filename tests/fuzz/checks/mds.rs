#[path = "../../../src/format/mds/sample.rs"]
mod sample;

use bytes::Bytes;

use super::records::check;

/// A line with one column's encoding, and then its value.
pub fn mds_sample(bytes: &[u8]) {
    let Some(end) = memchr::memchr(b'\n', bytes) else {
        return;
    };
    let encoding = String::from_utf8_lossy(&bytes[..end]);
    let value = &bytes[end + 1..];
    for size in [Some(value.len()), None] {
        let columns = serde_json::json!({
            "column_names": ["a"],
            "column_encodings": [encoding],
            "column_sizes": [size],
        });
        let columns: sample::MdsColumns = serde_json::from_value(columns).unwrap();
        if let Ok(cells) = columns.cells(Bytes::copy_from_slice(value), true) {
            check(&cells);
        }
    }
}

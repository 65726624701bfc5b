#[path = "../../../src/format/recordio/frame.rs"]
mod frame;
#[path = "../../../src/format/recordio/image.rs"]
mod image;
#[path = "../../../src/format/recordio/offsets.rs"]
mod offsets;

use bytes::Bytes;

use super::records::{check, scan};

/// Takes `bytes` for a shard and for a sidecar.
pub fn recordio(bytes: &[u8]) {
    let (spans, is_whole) = scan(frame::split, bytes, usize::MAX);
    assert_eq!(scan(frame::split, bytes, 5), (spans.clone(), is_whole));
    for span in spans {
        let stored = Bytes::copy_from_slice(&bytes[span.start as usize..span.end as usize]);
        let parts = frame::parts(&stored).expect("the scan has accepted it");
        assert!(parts.iter().map(Bytes::len).sum::<usize>() < stored.len());
        let cells = image::cells(parts, true);
        if cells.files.iter().all(|file| file.parts.len() != 2) {
            check(&cells);
        }
    }
    assert!(offsets::bounds(bytes, 4096).unwrap_or_default().is_sorted());
}

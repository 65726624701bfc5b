#[path = "../../../src/format/tfrecord/dali.rs"]
mod dali;
#[path = "../../../src/format/tfrecord/example.rs"]
mod example;
#[path = "../../../src/format/tfrecord/frame.rs"]
mod frame;

use bytes::Bytes;

use super::records::{check, scan};

/// Takes `bytes` for a shard, for a record and for a sidecar.
pub fn tfrecord(bytes: &[u8]) {
    let (spans, is_whole) = scan(frame::split, bytes, usize::MAX);
    assert_eq!(scan(frame::split, bytes, 5), (spans.clone(), is_whole));
    for span in spans {
        let stored = &bytes[span.start as usize..span.end as usize];
        assert_eq!(frame::length(stored), Some(span.len()));
        assert!(frame::data(stored).is_none_or(|data| data.len() + 16 == stored.len()));
    }
    example::cells(Bytes::copy_from_slice(bytes), true).inspect(check);
    assert!(dali::bounds(bytes).unwrap_or_default().is_sorted());
}

#[path = "../../../src/format/parquet/delta.rs"]
mod delta;
#[path = "../../../src/format/parquet/thrift.rs"]
mod thrift;

pub fn parquet_thrift(bytes: &[u8]) {
    assert!(delta::claims(bytes).count() <= bytes.len());
    if let Ok(found) = thrift::Inspection::of(bytes) {
        assert_eq!(found.mend(bytes).len(), bytes.len());
    }
    let mut header = thrift::PageHeader::default();
    if header.read(bytes).is_ok() {
        // A walk from page to page always moves on.
        assert!((1..1 << 32).contains(&header.stored_size));
    }
}

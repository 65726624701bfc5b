#[path = "../../../src/format/parquet/delta.rs"]
mod delta;
#[path = "../../../src/format/parquet/levels.rs"]
mod levels;
#[path = "../../../src/format/parquet/thrift.rs"]
mod thrift;

pub fn parquet_thrift(bytes: &[u8]) {
    assert!(delta::claims(bytes).count() <= bytes.len());
    for width in [1, 3, 9] {
        let mut total = 0;
        levels::hybrid_runs(bytes, width, 1000, &mut |_, len| total += len);
        assert!(total <= 1000);
    }
    if let Ok(found) = thrift::FooterInspection::of(bytes) {
        let mended = found.mend(bytes);
        // Only the headers of lists change, so the footer reads as before and is not mended again.
        let mut pairs = bytes.iter().zip(&*mended);
        assert!(pairs.all(|(old, new)| old == new || (old & 0xF, *new) == (9, 0xF9)));
        let again = thrift::FooterInspection::of(&mended).unwrap();
        assert_eq!(
            (again.is_too_deep, again.is_encrypted),
            (found.is_too_deep, found.is_encrypted)
        );
        assert_eq!(again.mend(&mended), mended);
    }
    let mut header = thrift::PageHeader::default();
    if header.read(bytes).is_ok() {
        // A walk from page to page always moves on.
        assert!((1..1 << 32).contains(&header.stored_size));
    }
}

use crate::encoding::{json_text, npy};
use crate::range::ObjectRange;
use crate::records::{Cells, Piece, Split};

/// The records that a scan finds in pieces of `len`, and whether it reaches the end.
pub(super) fn scan(split: Split, shard: &[u8], mut len: usize) -> (Vec<ObjectRange>, bool) {
    let mut offset = 0;
    let end = shard.len() as u64;
    let mut spans = Vec::new();
    while offset < end {
        let rest = &shard[offset as usize..];
        let piece = Piece {
            bytes: &rest[..len.min(rest.len())],
            offset,
            end,
            is_truncated: false,
        };
        match split(&piece, &mut |span| spans.push(span)) {
            Ok(next) if next > offset => offset = next,
            Ok(_) => {
                assert!(!piece.is_last());
                len *= 2;
            }
            Err(_) => break,
        }
    }
    assert!(offset <= end && spans.is_sorted_by(|span, next| span.end <= next.start));
    (spans, offset == end)
}

/// Its `row.json` is JSON, and each array's header describes what follows it.
pub(super) fn check(cells: &Cells) {
    assert!(json_text::syntax_error(&cells.json("k=v/shard").unwrap()).is_none());
    for file in &cells.files {
        let described = npy::NpyHeader::read(&file.parts[0]).map(|described| described.data());
        if let [header, numbers] = &file.parts[..] {
            let data = ObjectRange::at(header.len() as u64, numbers.len() as u64);
            assert_eq!(described, Ok(Some(data)));
        }
    }
}

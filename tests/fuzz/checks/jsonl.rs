#[path = "../../../src/format/jsonl/lines.rs"]
mod lines;

use super::records::scan;
use super::shared::encoding::json_text;

pub fn json_lines(bytes: &[u8]) {
    let (spans, is_whole) = scan(lines::split, bytes, usize::MAX);
    if is_whole {
        assert_eq!(scan(lines::split, bytes, 7), (spans.clone(), true));
    }
    for span in spans {
        let line = &bytes[span.start as usize..span.end as usize];
        assert!(!line.trim_ascii().is_empty() && !line.contains(&b'\n'));
        assert!(!json_text::strict(line).is_empty());
    }
}

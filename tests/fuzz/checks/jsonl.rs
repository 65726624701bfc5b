#[path = "../../../src/format/jsonl/lines.rs"]
mod lines;

use super::records::scan;
use crate::encoding::json_text;

pub fn json_lines(bytes: &[u8]) {
    let (spans, is_whole) = scan(lines::split, bytes, usize::MAX);
    if is_whole {
        assert_eq!(scan(lines::split, bytes, 7), (spans.clone(), true));
    }
    for span in spans {
        let line = &bytes[span.start as usize..span.end as usize];
        assert!(!line.trim_ascii().is_empty() && !line.contains(&b'\n'));
        let strict = json_text::strict(line);
        // Only Python's words are replaced: all of them, and none inside a string.
        assert_eq!(strings(&strict), strings(line));
        assert_eq!(json_text::strict(&strict), strict);
        if serde_json::from_slice::<serde_json::Value>(line).is_ok() {
            assert_eq!(strict, line);
        }
    }
}

fn strings(text: &[u8]) -> Vec<&[u8]> {
    let parts = json_text::parts(text);
    parts.filter(|part| part.starts_with(b"\"")).collect()
}

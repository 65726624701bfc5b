//! Finds the members of a JSON object, so that a `row.json` can be made of parts of others. The
//! values are not parsed, and so stay as they were written. Does no I/O.

use std::ops::Range;

use super::json_text::parts;

pub(crate) struct JsonMember {
    pub(crate) name: String,
    /// From the name's opening quote to the value's end.
    pub(crate) whole: Range<usize>,
    pub(crate) value: Range<usize>,
}

/// `None` unless `text` is an object.
pub(crate) fn members(text: &[u8]) -> Option<Vec<JsonMember>> {
    let mut members = Vec::<JsonMember>::new();
    let mut depth = 0_usize;
    let mut end = 0;
    let mut expects_name = true;
    for part in parts(text) {
        let place = end..end + part.len();
        end = place.end;
        match (depth, part) {
            (_, [byte]) if byte.is_ascii_whitespace() => {}
            (0, b"{") => depth = 1,
            (0, _) => return None,
            (1, b"}") => return Some(members),
            (1, b",") => expects_name = true,
            (1, b":") => {}
            (1, name) if expects_name => {
                expects_name = false;
                members.push(JsonMember {
                    name: serde_json::from_slice(name).ok()?,
                    whole: place,
                    value: 0..0,
                });
            }
            _ => {
                match part {
                    b"{" | b"[" => depth += 1,
                    b"}" | b"]" => depth -= 1,
                    _ => {}
                }
                let member = members.last_mut()?;
                if member.value.is_empty() {
                    member.value.start = place.start;
                }
                member.value.end = end;
                member.whole.end = end;
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_end_at_commas_outside_strings_and_brackets() {
        let text = r#" { "a\u0062" : [1, {"x": "]"}] , "c":NaN,"d": "},\"" }"#;
        let found = members(text.as_bytes()).unwrap().into_iter();
        let found: Vec<_> = found
            .map(|member| (member.name, &text[member.value], &text[member.whole]))
            .collect();
        let names: Vec<_> = found
            .iter()
            .map(|(name, value, _)| (&**name, *value))
            .collect();
        assert_eq!(
            names,
            [
                ("ab", r#"[1, {"x": "]"}]"#),
                ("c", "NaN"),
                ("d", r#""},\"""#)
            ]
        );
        assert_eq!(found[1].2, r#""c":NaN"#);
    }

    #[test]
    fn anything_but_a_whole_object_has_none() {
        assert!(members(b"{}").is_some_and(|members| members.is_empty()));
        for text in ["", "[1]", "7", r#"{"a": 1"#, "{a: 1}"] {
            assert!(members(text.as_bytes()).is_none(), "{text}");
        }
    }
}

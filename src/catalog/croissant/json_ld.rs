//! Reads the terms of a descriptor, with or without prefixes.

use serde_json::Value;

/// The values of `term`, which may be one or a list, and may have a prefix or be a whole IRI.
pub(super) fn all<'a>(node: &'a Value, term: &str) -> &'a [Value] {
    let mut members = node.as_object().into_iter().flatten();
    match members.find(|(name, _)| name.rsplit([':', '/']).next() == Some(term)) {
        Some((_, Value::Array(values))) => values,
        Some((_, value)) => std::slice::from_ref(value),
        None => &[],
    }
}

/// A string or a number as text. For a JSON-LD node, its value, id, URL or name.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => ["@value", "@id", "url", "name"]
            .into_iter()
            .find_map(|term| text(value, term)),
    }
}

pub(super) fn texts(node: &Value, term: &str) -> Vec<String> {
    all(node, term).iter().filter_map(as_text).collect()
}

pub(super) fn text(node: &Value, term: &str) -> Option<String> {
    all(node, term).iter().find_map(as_text)
}

pub(super) fn id(node: &Value) -> String {
    text(node, "@id").or(text(node, "name")).unwrap_or_default()
}

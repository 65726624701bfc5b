//! The fields that Hive-style folders add to the rows of the tables below them.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

/// What Hive writes for a null partition value.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The `key=value` folders in `url` as strings and nulls. If names collide, a column wins over a
/// folder, and an inner folder over an outer one.
pub(crate) fn fields(url: &str, is_column: impl Fn(&str) -> bool) -> Map<String, Value> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = url
        .rsplit_once('/')
        .map_or("", |(folders, _)| folders)
        .split('/');
    let mut members = Map::new();
    for (key, value) in folders.filter_map(|folder| folder.split_once('=')) {
        let key = decode(key);
        if !key.is_empty() && !is_column(&key) {
            members.insert(key, (value != HIVE_NULL).then(|| decode(value)).into());
        }
    }
    members
}

/// The [`fields`] of `url` as JSON object members, without the braces.
pub(crate) fn json_members(url: &str, is_column: impl Fn(&str) -> bool) -> Vec<u8> {
    let object = Value::Object(fields(url, is_column)).to_string();
    object.as_bytes()[1..object.len() - 1].to_vec()
}

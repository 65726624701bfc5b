//! The fields that Hive-style folders add to the rows of the tables below them.

use percent_encoding::percent_decode_str;

/// What Hive writes for a null partition value.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The `key=value` folders in `url` as JSON object members, without the braces. If names collide, a
/// column wins over a folder, and an inner folder over an outer one.
pub(in crate::format) fn json_members(url: &str, is_column: impl Fn(&str) -> bool) -> Vec<u8> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = url
        .rsplit_once('/')
        .map_or("", |(folders, _)| folders)
        .split('/');
    let mut members = serde_json::Map::new();
    for (key, value) in folders.filter_map(|folder| folder.split_once('=')) {
        let key = decode(key);
        if !key.is_empty() && !is_column(&key) {
            members.insert(key, (value != HIVE_NULL).then(|| decode(value)).into());
        }
    }
    let object = serde_json::Value::Object(members).to_string();
    object.as_bytes()[1..object.len() - 1].to_vec()
}

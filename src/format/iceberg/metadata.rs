//! A table's metadata file, and which of them is current. Does no I/O.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    pub(super) format_version: u64,
    /// Where the table was when this was written.
    pub(super) location: String,
    current_schema_id: Option<i64>,
    #[serde(default)]
    schemas: Vec<Value>,
    /// In version 1, in place of the list.
    schema: Option<Value>,
    #[serde(default)]
    partition_specs: Vec<PartitionSpec>,
    /// In version 1, in place of the list.
    #[serde(default)]
    partition_spec: Vec<PartitionField>,
    #[serde(default)]
    pub(super) properties: HashMap<String, String>,
    pub(super) current_snapshot_id: Option<i64>,
    #[serde(default)]
    pub(super) snapshots: Vec<IcebergSnapshot>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct PartitionSpec {
    spec_id: i64,
    fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionField {
    pub(super) source_id: Option<i32>,
    pub(super) transform: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct IcebergSnapshot {
    pub(super) snapshot_id: i64,
    pub(super) schema_id: Option<i64>,
    pub(super) timestamp_ms: u64,
    pub(super) manifest_list: Option<String>,
    /// In version 1, in place of the list.
    #[serde(default)]
    pub(super) manifests: Vec<String>,
    pub(super) key_id: Option<String>,
}

impl Metadata {
    /// The schema `id`, or else the current one.
    pub(super) fn schema(&self, id: Option<i64>) -> Option<&Value> {
        let id = id.or(self.current_schema_id);
        let listed = self
            .schemas
            .iter()
            .find(|candidate| candidate["schema-id"].as_i64() == id);
        listed.or(self.schema.as_ref())
    }

    pub(super) fn partition_fields(&self, spec: i64) -> &[PartitionField] {
        let listed = self
            .partition_specs
            .iter()
            .find(|candidate| candidate.spec_id == spec);
        listed.map_or(&self.partition_spec, |spec| &spec.fields)
    }
}

/// The name without its suffix, if it is that of a metadata file.
pub(super) fn stem(name: &str) -> Option<&str> {
    let suffixes = [".gz.metadata.json", ".metadata.json.gz", ".metadata.json"];
    suffixes.iter().find_map(|suffix| name.strip_suffix(suffix))
}

/// A file system's tables have `v7`, and a catalog's `00007-UUID`. Some writers give a UUID alone,
/// whose first group may happen to be digits.
fn number(stem: &str) -> Option<u64> {
    let is_uuid = stem.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let digits = stem.trim_start_matches('v').split('-').next()?;
    digits.parse().ok().filter(|_| !is_uuid)
}

/// The current one among `names`. `hint` is the text of `version-hint.text`.
pub(super) fn current<'a>(names: &[&'a str], hint: Option<&str>) -> Result<&'a str, String> {
    let all = || names.iter().filter_map(|&name| Some((name, stem(name)?)));
    let hint = hint.map(str::trim).map(|hint| stem(hint).unwrap_or(hint));
    if let Some((name, _)) = all().find(|(_, stem)| Some(*stem) == hint && stem.contains('-')) {
        return Ok(name);
    }
    // A file system's table is committed by its metadata file, and its hint may lag behind.
    let is_in_catalog = all().any(|(_, stem)| !stem.starts_with('v'));
    let hinted = hint.and_then(number).filter(|_| is_in_catalog);
    let wanted = hinted.or(all().filter_map(|(_, stem)| number(stem)).max());
    let remedy = "put the name of the current one in metadata/version-hint.text";
    let numbered = |wanted| Vec::from_iter(all().filter(|(_, stem)| number(stem) == wanted));
    // A table that was dropped leaves its files, whose numbers may be above its successor's.
    if hinted.is_none() && numbered(Some(0)).len() > 1 {
        return Err(format!("has the metadata of several tables; {remedy}"));
    }
    if let (None, [(name, _), ..], 2..) = (hinted, &numbered(None)[..], all().count()) {
        return Err(format!(
            "has {name}, whose name does not say how new it is; {remedy}"
        ));
    }
    match numbered(wanted)[..] {
        [(name, _)] => Ok(name),
        [] => Err(format!(
            "lacks the metadata file that its hint names; {remedy}"
        )),
        [(first, _), (second, _), ..] => Err(format!("has both {first} and {second}; {remedy}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_number_is_current_unless_a_catalogs_table_has_a_hint() {
        let plain = ["v9.metadata.json", "v10.gz.metadata.json", "snap-11.avro"];
        assert_eq!(current(&plain, Some("9\n")), Ok(plain[1]));
        let names = [
            "00001-a.metadata.json",
            "00002-b.metadata.json",
            "00002-c.metadata.json",
        ];
        assert_eq!(current(&names[..2], None), Ok(names[1]));
        assert_eq!(current(&names, Some("1")), Ok(names[0]));
        for hint in ["00002-c", names[2]] {
            assert_eq!(current(&names, Some(hint)), Ok(names[2]));
        }
        assert!(current(&names, None).unwrap_err().starts_with("has both"));
        assert!(current(&names, Some("3")).unwrap_err().starts_with("lacks"));
    }

    #[test]
    fn a_bare_uuid_has_no_number() {
        let names = [
            "12345678-7a4d-4e9b-b1c2-0d5e6f7a8b9c.metadata.json",
            "3f2b8c1e-7a4d-4e9b-b1c2-0d5e6f7a8b9c.metadata.json",
            "00002-b.metadata.json",
        ];
        assert_eq!(current(&names[..1], None), Ok(names[0]));
        assert_eq!(current(&names, Some(names[1])), Ok(names[1]));
        for unclear in [&names[..2], &names[1..]] {
            assert!(current(unclear, None).unwrap_err().contains("how new"));
        }
    }
}

#[path = "../../../src/format/iceberg/manifests.rs"]
mod manifests;
#[path = "../../../src/format/iceberg/metadata.rs"]
mod metadata;
#[path = "../../../src/format/iceberg/schema.rs"]
mod schema;

use bytes::Bytes;
use serde_json::Value;

use crate::shard::{Mapping, bitmaps};

/// Takes `bytes` for each kind of metadata file, and for a deletion vector.
pub fn iceberg(bytes: &[u8]) {
    let file = Bytes::copy_from_slice(bytes);
    let _ = manifests::parse_list(file.clone());
    let _ = manifests::IcebergManifest::at(String::new()).parse(file.clone());
    if let Ok(rows) = bitmaps::parse_vector(file) {
        assert!(rows.iter().take(1000).is_sorted());
    }
    if let Ok(metadata) = serde_json::from_slice::<metadata::Metadata>(bytes)
        && let Some(listed) = metadata.schema(None)
    {
        for field in &schema::fields(listed, &Value::Null).unwrap_or_default() {
            let default = Mapping::of(field).default;
            let array = default.and_then(|value| value.to_array(field.data_type()).ok());
            assert!(array.is_none_or(|array| array.len() == 1));
        }
    }
    let names = Vec::from_iter(str::from_utf8(bytes).unwrap_or_default().lines());
    if let [hint, names @ ..] = &names[..]
        && let Ok(current) = metadata::current(names, Some(hint))
    {
        assert!(names.contains(&current));
    }
}

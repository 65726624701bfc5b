//! A manifest's flat list of fields as an Arrow schema. Does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use prost::Message;

use crate::shard::Mapping;

const EXTENSION_NAME: &str = "ARROW:extension:name";
/// Keeps a hostile schema from overflowing the stack.
const MAX_DEPTH: usize = 32;

/// How a field is stored, where its Arrow type does not tell. It is noted in the field's mapping.
pub(super) const BLOB: &str = "blob";
pub(super) const BLOB_V2: &str = "blob v2";
pub(super) const JSON: &str = "json";
pub(super) const PACKED: &str = "packed";
pub(super) const DICTIONARY: &str = "dictionary";

#[derive(Message)]
pub(super) struct ListedField {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int32, tag = "3")]
    id: i32,
    #[prost(int32, tag = "4")]
    parent_id: i32,
    #[prost(string, tag = "5")]
    logical_type: String,
    #[prost(string, tag = "9")]
    extension_name: String,
    #[prost(btree_map = "string, bytes", tag = "10")]
    metadata: BTreeMap<String, Vec<u8>>,
}

/// The error names the type that cannot be read.
pub(super) fn fields(listed: &[ListedField]) -> Result<Fields, String> {
    let mut rest = listed;
    let fields = children(&mut rest, -1, 0)?;
    match rest.first() {
        Some(stray) => Err(format!("the field {} outside its parent", stray.name)),
        None => Ok(fields.into()),
    }
}

fn children(rest: &mut &[ListedField], parent: i32, depth: usize) -> Result<Vec<FieldRef>, String> {
    let mut fields = Vec::new();
    while let Some((next, after)) = rest
        .split_first()
        .filter(|(candidate, _)| candidate.parent_id == parent)
    {
        if depth == MAX_DEPTH {
            return Err(format!("fields nested over {MAX_DEPTH} deep"));
        }
        *rest = after;
        let children = children(rest, next.id, depth + 1)?;
        let unknown = || format!("the type {} in column {}", next.logical_type, next.name);
        fields.push(Arc::new(field(next, children).ok_or_else(unknown)?));
    }
    Ok(fields)
}

fn field(listed: &ListedField, children: Vec<FieldRef>) -> Option<Field> {
    use DataType::*;
    let text = |key: &str| str::from_utf8(listed.metadata.get(key)?).ok();
    let is_set = |key| {
        let value = text(key).unwrap_or_default().to_ascii_lowercase();
        matches!(&*value, "1" | "true" | "on" | "yes" | "y")
    };
    let extension = text(EXTENSION_NAME).unwrap_or(&listed.extension_name);
    let (data_type, stored_as) = match (&*listed.logical_type, &children[..]) {
        _ if extension == "lance.blob.v2" => (LargeBinary, Some(BLOB_V2)),
        _ if listed.metadata.contains_key("lance-encoding:blob") => (LargeBinary, Some(BLOB)),
        ("json", []) => (LargeUtf8, Some(JSON)),
        ("struct", _) => {
            let is_packed = is_set("packed") || is_set("lance-encoding:packed");
            (Struct(children.into()), is_packed.then_some(PACKED))
        }
        ("list" | "list.struct", [element]) => (List(element.clone()), None),
        ("large_list" | "large_list.struct", [element]) => (LargeList(element.clone()), None),
        ("map", [entries]) if matches!(entries.data_type(), Struct(pair) if pair.len() == 2) => (
            Map(Arc::new(Field::clone(entries).with_nullable(false)), false),
            None,
        ),
        (name, []) => (
            plain_type(name)?,
            name.starts_with("dict:").then_some(DICTIONARY),
        ),
        _ => return None,
    };
    // Only an extension that the shown values still have, such as a tensor's shape, is kept.
    let kept = [EXTENSION_NAME, "ARROW:extension:metadata"].into_iter();
    let kept = kept.filter_map(|key| Some((key.to_owned(), text(key)?.to_owned())));
    let field = Field::new(&listed.name, data_type, true);
    let field = match stored_as {
        None => field.with_metadata(kept.collect::<std::collections::HashMap<_, _>>()),
        Some(_) => field,
    };
    let mapping = Mapping {
        id: Some(listed.id),
        names: Some(vec![listed.name.clone()]),
        stored_as: stored_as.map(str::to_owned),
        ..Mapping::default()
    };
    Some(mapping.attach_to(field))
}

fn plain_type(name: &str) -> Option<DataType> {
    use DataType::*;
    let unit = |name| match name {
        "s" => Some(TimeUnit::Second),
        "ms" => Some(TimeUnit::Millisecond),
        "us" => Some(TimeUnit::Microsecond),
        "ns" => Some(TimeUnit::Nanosecond),
        _ => None,
    };
    let length = |text: &str| text.parse().ok().filter(|&len: &i32| len > 0);
    let parts: Vec<_> = name.split(':').collect();
    Some(match parts[..] {
        _ if parts.len() > MAX_DEPTH => return None,
        ["null"] => Null,
        ["bool"] => Boolean,
        ["int8"] => Int8,
        ["int16"] => Int16,
        ["int32"] => Int32,
        ["int64"] => Int64,
        ["uint8"] => UInt8,
        ["uint16"] => UInt16,
        ["uint32"] => UInt32,
        ["uint64"] => UInt64,
        ["halffloat"] => Float16,
        ["float"] => Float32,
        ["double"] => Float64,
        ["string"] => Utf8,
        ["large_string"] => LargeUtf8,
        ["binary"] => Binary,
        ["large_binary"] => LargeBinary,
        ["date32", "day"] => Date32,
        ["date64", "ms"] => Date64,
        ["time32", unit_name @ ("s" | "ms")] => Time32(unit(unit_name)?),
        ["time64", unit_name @ ("us" | "ns")] => Time64(unit(unit_name)?),
        ["duration", unit_name] => Duration(unit(unit_name)?),
        ["timestamp", unit_name, "-"] => Timestamp(unit(unit_name)?, None),
        ["timestamp", unit_name, ref zone @ ..] => {
            Timestamp(unit(unit_name)?, Some(zone.join(":").into()))
        }
        ["decimal", "128", digits, scale] => Decimal128(digits.parse().ok()?, scale.parse().ok()?),
        ["decimal", "256", digits, scale] => Decimal256(digits.parse().ok()?, scale.parse().ok()?),
        ["fixed_size_binary", len] => FixedSizeBinary(length(len)?),
        // Arrow has no such float, so a vector of them is shown as their bits.
        ["fixed_size_list", "lance.bfloat16", len] => {
            DataType::new_fixed_size_list(UInt16, length(len)?, true)
        }
        ["fixed_size_list", ref element @ .., len] => {
            DataType::new_fixed_size_list(plain_type(&element.join(":"))?, length(len)?, true)
        }
        ["dict", values, _, _] => plain_type(values)?,
        _ => return None,
    })
}

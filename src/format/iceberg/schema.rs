//! An Iceberg schema as Arrow fields, each with its id. Does no I/O.

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use serde_json::Value;

use crate::shard::{Constant, Mapping};

/// `names` is the table's name mapping for these fields, by which files without ids are read. The
/// error names the type that cannot be read.
pub(super) fn fields(schema: &Value, names: &Value) -> Result<Fields, String> {
    let listed = schema["fields"]
        .as_array()
        .ok_or("a struct with no fields")?;
    let field = |listed: &Value| {
        let name = listed["name"].as_str().unwrap_or_default();
        let id = &listed["id"];
        let own_names = names_of(names, id);
        let field = plain_field(name, &listed["type"], &own_names["fields"])?;
        let spellings = own_names["names"].as_array().into_iter().flatten();
        let spellings = spellings.filter_map(|name| name.as_str().map(str::to_owned));
        let mapping = Mapping {
            id: id.as_i64().and_then(|id| id.try_into().ok()),
            names: names.is_array().then(|| spellings.collect()),
            default: default(&listed["initial-default"], field.data_type())
                .ok_or_else(|| format!("the default of column {name}"))?,
            ..Mapping::default()
        };
        Ok(mapping.attach_to(field))
    };
    listed.iter().map(field).collect()
}

fn names_of<'a>(names: &'a Value, id: &Value) -> &'a Value {
    let mut all = names.as_array().into_iter().flatten();
    all.find(|mapped| mapped["field-id"] == *id)
        .unwrap_or(&Value::Null)
}

fn plain_field(name: &str, listed: &Value, names: &Value) -> Result<Field, String> {
    let part = |part: &str| {
        let names = &names_of(names, &listed[format!("{part}-id")])["fields"];
        plain_field(part, &listed[part], names)
    };
    Ok(match listed["type"].as_str() {
        Some("struct") => Field::new_struct(name, fields(listed, names)?, true),
        Some("list") => Field::new_list(name, part("element")?, true),
        Some("map") => {
            let key = part("key")?.with_nullable(false);
            Field::new_map(name, "key_value", key, part("value")?, false, true)
        }
        _ => {
            let unknown = || format!("the type {listed} in column {name}");
            Field::new(
                name,
                listed.as_str().and_then(primitive).ok_or_else(unknown)?,
                true,
            )
        }
    })
}

fn primitive(name: &str) -> Option<DataType> {
    use {DataType::*, TimeUnit::*};
    let parts = name
        .split(['(', ')', '[', ']', ',', ' '])
        .filter(|part| !part.is_empty());
    Some(match Vec::from_iter(parts)[..] {
        ["unknown"] => Null,
        ["boolean"] => Boolean,
        ["int"] => Int32,
        ["long"] => Int64,
        ["float"] => Float32,
        ["double"] => Float64,
        ["date"] => Date32,
        ["time"] => Time64(Microsecond),
        ["timestamp"] => Timestamp(Microsecond, None),
        ["timestamptz"] => Timestamp(Microsecond, Some("UTC".into())),
        ["timestamp_ns"] => Timestamp(Nanosecond, None),
        ["timestamptz_ns"] => Timestamp(Nanosecond, Some("UTC".into())),
        ["string"] => Utf8,
        ["binary"] => Binary,
        ["uuid"] => FixedSizeBinary(16),
        ["fixed", len] => FixedSizeBinary(len.parse().ok().filter(|&len| len > 0)?),
        ["decimal", digits, scale] => Decimal128(digits.parse().ok()?, scale.parse().ok()?),
        _ => return None,
    })
}

/// `None` for a default that is not a single value.
fn default(value: &Value, of: &DataType) -> Option<Option<Constant>> {
    Some(Some(match (value, of) {
        (Value::Null, _) => return Some(None),
        (Value::String(text), DataType::Binary | DataType::FixedSizeBinary(_)) => {
            let digits = text.replace('-', "");
            let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
            Constant::Bytes(
                (0..digits.len())
                    .step_by(2)
                    .map(byte)
                    .collect::<Option<_>>()?,
            )
        }
        (Value::String(text), _) => Constant::Text(text.clone()),
        (Value::Number(_) | Value::Bool(_), _) => Constant::Text(value.to_string()),
        _ => return None,
    }))
}

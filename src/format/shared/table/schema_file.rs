//! `schema.json`: what the footer says of a table.

use std::cmp::Ordering;
use std::ops::Range;

use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, SortOptions, TimeUnit};
use serde::Serialize;
use serde_json::value::RawValue;

use super::schema::parts;
use super::{Table, TableSchema, json};

#[derive(Serialize)]
struct Schema {
    rows: u64,
    row_groups: usize,
    columns: Vec<Column>,
}

#[derive(Serialize)]
struct Column {
    name: String,
    folder: String,
    r#type: String,
    nulls: Option<u64>,
    min: Option<Box<RawValue>>,
    max: Option<Box<RawValue>>,
    stored_bytes: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fields: Vec<Column>,
}

pub(super) fn describe(table: &dyn Table) -> Vec<u8> {
    let schema = table.schema();
    let schema = Schema {
        rows: schema.rows(),
        row_groups: schema.group_count(),
        columns: columns(table, schema.top_level.clone()),
    };
    let mut text = serde_json::to_vec_pretty(&schema).expect("the schema is plain data");
    text.push(b'\n');
    text
}

fn columns(table: &dyn Table, numbers: Range<usize>) -> Vec<Column> {
    let schema = table.schema();
    let describe = |column: &super::schema::Column| {
        let chunk_stats = |leaf| {
            schema
                .groups()
                .map(move |group| table.chunk_stats(group, leaf))
        };
        let (leaf, data_type) = (column.leaves.start, column.field.data_type());
        let is_numeric = super::numbers::Shape::of(data_type).is_some();
        let nulls = chunk_stats(leaf).map(|chunk_stats| match parts(data_type) {
            None => chunk_stats.nulls,
            Some(_) => chunk_stats
                .value_counts
                .filter(|_| is_numeric)
                .map(|value_counts| value_counts.null_lists),
        });
        let has_range = parts(data_type).is_none() || is_numeric;
        let [min, max] = has_range
            .then(|| range(table, leaf))
            .flatten()
            .map_or([None, None], |range| range.map(|end| to_json(&end)));
        Column {
            name: column.field.name().clone(),
            folder: String::from_utf8_lossy(&column.file_name).into_owned(),
            r#type: type_name(column.declared.data_type()),
            nulls: nulls
                .into_iter()
                .try_fold(0_u64, |total, nulls| total.checked_add(nulls?)),
            min,
            max,
            stored_bytes: (column.leaves.clone().flat_map(chunk_stats))
                .fold(0, |total, chunk_stats| {
                    total.saturating_add(chunk_stats.stored_bytes)
                }),
            fields: columns(table, column.fields.clone()),
        }
    };
    schema.columns[numbers].iter().map(describe).collect()
}

/// The minimum and maximum of `leaf`, each as a one-element array. `None` unless every row group
/// that has values states its bounds.
pub(super) fn range(table: &dyn Table, leaf: usize) -> Option<[ArrayRef; 2]> {
    let has_values = |&group: &usize| {
        let chunk_stats = table.chunk_stats(group, leaf);
        chunk_stats.nulls != Some(chunk_stats.entries)
    };
    let groups: Vec<_> = table.schema().groups().filter(has_values).collect();
    let extreme = |values: ArrayRef, wanted: Ordering| {
        groups
            .iter()
            .all(|&group| values.is_valid(group))
            .then_some(())?;
        let compare =
            arrow_ord::ord::make_comparator(&values, &values, SortOptions::default()).ok()?;
        let best = groups.iter().copied().reduce(|best, group| {
            if compare(group, best) == wanted {
                group
            } else {
                best
            }
        });
        Some(values.slice(best?, 1))
    };
    let [least, greatest] = table.bounds(leaf)?;
    Some([
        extreme(least, Ordering::Less)?,
        extreme(greatest, Ordering::Greater)?,
    ])
}

/// The columns and their types on one line, sorted so that column order does not matter.
pub(super) fn signature(schema: &TableSchema) -> String {
    let columns = schema.columns[schema.top_level.clone()].iter();
    let mut columns: Vec<_> = columns
        .map(|column| {
            format!(
                "{}: {}",
                column.field.name(),
                type_name(column.field.data_type())
            )
        })
        .collect();
    columns.sort_unstable();
    columns.join(", ")
}

fn to_json(value: &ArrayRef) -> Option<Box<RawValue>> {
    let mut text = Vec::new();
    json::for_each(value, None, |json| text = json.to_vec()).ok()?;
    RawValue::from_string(String::from_utf8(text).ok()?).ok()
}

/// The name of a type. Arrow's own names are not used, since they change between releases.
fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    };
    match data_type {
        Boolean => "bool".into(),
        Utf8 | LargeUtf8 | Utf8View => "string".into(),
        Binary | LargeBinary | BinaryView => "binary".into(),
        FixedSizeBinary(len) => format!("binary[{len}]"),
        Date32 | Date64 => "date".into(),
        Time32(time) | Time64(time) => format!("time[{}]", unit(time)),
        Duration(time) => format!("duration[{}]", unit(time)),
        Interval(_) => "interval".into(),
        Timestamp(time, None) => format!("timestamp[{}]", unit(time)),
        Timestamp(time, Some(zone)) => format!("timestamp[{}, tz={zone}]", unit(time)),
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale) => {
            format!("decimal({digits}, {scale})")
        }
        Dictionary(_, values) => type_name(values),
        List(element) | LargeList(element) | ListView(element) | LargeListView(element) => {
            format!("list<{}>", type_name(element.data_type()))
        }
        FixedSizeList(element, len) => format!("list<{}>[{len}]", type_name(element.data_type())),
        Map(entries, _) => {
            let types = parts(entries.data_type())
                .unwrap_or_default()
                .iter()
                .map(|part| type_name(part.data_type()));
            format!("map<{}>", types.collect::<Vec<_>>().join(", "))
        }
        Struct(fields) => {
            let fields = fields
                .iter()
                .map(|field| format!("{}: {}", field.name(), type_name(field.data_type())));
            format!("struct<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        other => match super::numbers::Shape::of(other) {
            Some(number) => number.dtype.name.into(),
            None => other.to_string().to_lowercase(),
        },
    }
}

//! `schema.json`: what the footer says of a table.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StringArray};
use arrow_ord::ord::make_comparator;
use arrow_schema::{DataType, SortOptions, TimeUnit};
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::class_labels::HubFeature;
use super::schema::SchemaColumn;
use super::schema::{TableSchema, parts};
use super::values::json;
use super::{ChunkStats, GroupBounds, Table};
use crate::error::Result;
use crate::fetch::Fetcher;

#[derive(Serialize)]
pub(super) struct SchemaFile {
    rows: u64,
    row_groups: usize,
    columns: Vec<ColumnSummary>,
}

#[derive(Serialize)]
struct ColumnSummary {
    name: String,
    folder: String,
    r#type: String,
    nulls: Option<u64>,
    min: Bound,
    max: Bound,
    stored_bytes: u64,
    /// Of a `ClassLabel`. Null if shards disagree on them.
    #[serde(skip_serializing_if = "Option::is_none")]
    names: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fields: Vec<ColumnSummary>,
}

/// The least or the greatest value of a column.
#[derive(Clone)]
enum Bound {
    Unknown,
    /// The column has only nulls.
    NoValues,
    /// An array of one element.
    Known(ArrayRef),
}

impl SchemaFile {
    /// Describes the top-level columns `numbers`, in that order.
    pub(super) async fn of(
        fetcher: &Arc<Fetcher>,
        table: &dyn Table,
        numbers: impl IntoIterator<Item = usize>,
    ) -> Result<Self> {
        let schema = table.schema();
        let bounds = table.bounds(fetcher, 0..schema.leaves().len()).await?;
        let features = table.features(fetcher).await?.unwrap_or_default();
        let features = serde_json::from_str(&features).unwrap_or_default();
        Ok(Self {
            rows: schema.rows(),
            row_groups: schema.group_count(),
            columns: columns(table, &bounds, HubFeature::of_table(&features), numbers),
        })
    }

    /// Adds a column of text that has one value in all rows, and is not stored.
    pub(super) fn push_constant(&mut self, name: &str, folder: &[u8], value: Option<&str>) {
        let bound = value.map_or(Bound::NoValues, |value| {
            Bound::Known(Arc::new(StringArray::from(vec![value])))
        });
        self.columns.push(ColumnSummary {
            name: name.to_owned(),
            folder: String::from_utf8_lossy(folder).into_owned(),
            r#type: type_name(&DataType::Utf8),
            nulls: Some(if value.is_some() { 0 } else { self.rows }),
            min: bound.clone(),
            max: bound,
            stored_bytes: 0,
            names: None,
            fields: Vec::new(),
        });
    }

    /// Adds the rows of a table that has the same columns in the same order.
    pub(super) fn append(&mut self, other: Self) {
        self.rows = self.rows.saturating_add(other.rows);
        self.row_groups += other.row_groups;
        append_columns(&mut self.columns, other.columns);
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        let mut text = serde_json::to_vec_pretty(self).expect("the schema is plain data");
        text.push(b'\n');
        text
    }
}

fn append_columns(columns: &mut [ColumnSummary], others: Vec<ColumnSummary>) {
    for (column, other) in columns.iter_mut().zip(others) {
        column.nulls = (column.nulls.zip(other.nulls)).and_then(|(a, b)| a.checked_add(b));
        column.min.widen(other.min, Ordering::Less);
        column.max.widen(other.max, Ordering::Greater);
        column.stored_bytes = column.stored_bytes.saturating_add(other.stored_bytes);
        column.names = match (column.names.take(), other.names) {
            (Some(known), Some(added)) if known != added => Some(Value::Null),
            (known, added) => known.or(added),
        };
        append_columns(&mut column.fields, other.fields);
    }
}

impl Bound {
    /// Takes `other` if it lies further in the direction `wanted`.
    fn widen(&mut self, other: Self, wanted: Ordering) {
        match (&*self, &other) {
            (Self::Unknown, _) | (_, Self::NoValues) => {}
            (Self::NoValues, _) | (_, Self::Unknown) => *self = other,
            (Self::Known(known), Self::Known(added)) => {
                match make_comparator(added, known, SortOptions::default()) {
                    Ok(compare) if compare(0, 0) == wanted => *self = other,
                    Ok(_) => {}
                    Err(_) => *self = Self::Unknown,
                }
            }
        }
    }
}

impl Serialize for Bound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Known(value) => to_json(value).serialize(serializer),
            Self::Unknown | Self::NoValues => serializer.serialize_none(),
        }
    }
}

fn columns(
    table: &dyn Table,
    bounds: &[GroupBounds],
    features: HubFeature<'_>,
    numbers: impl IntoIterator<Item = usize>,
) -> Vec<ColumnSummary> {
    let schema = table.schema();
    let describe = |column: &SchemaColumn| {
        let chunk_stats = |leaf| {
            schema
                .groups()
                .map(move |group| table.chunk_stats(group, leaf))
        };
        let leaf = column.leaves.start;
        let data_type = column.field.data_type();
        let is_numeric = super::values::numbers::Shape::of(data_type).is_some();
        let nulls = chunk_stats(leaf).map(|chunk_stats| match parts(data_type) {
            None => chunk_stats.nulls,
            Some(_) => chunk_stats
                .value_counts
                .filter(|_| is_numeric)
                .map(|value_counts| value_counts.null_lists),
        });
        let feature = features.field(column.field.name());
        let has_range = (parts(data_type).is_none() || is_numeric)
            && !chunk_stats(leaf).any(|chunk| chunk.has_deleted_rows);
        let [min, max] = match has_range.then(|| range(table, leaf, &bounds[leaf])) {
            Some(Some(range)) => range.map(Bound::Known),
            Some(None) if !chunk_stats(leaf).any(|chunk| may_have_values(&chunk)) => {
                [Bound::NoValues, Bound::NoValues]
            }
            _ => [Bound::Unknown, Bound::Unknown],
        };
        ColumnSummary {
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
            names: feature.names(),
            fields: columns(table, bounds, feature, column.fields.clone()),
        }
    };
    let columns = numbers.into_iter().map(|number| &schema.columns[number]);
    columns.map(describe).collect()
}

fn may_have_values(chunk: &ChunkStats) -> bool {
    chunk.nulls != Some(chunk.entries)
}

/// The minimum and maximum of `leaf`, each as a one-element array. `None` unless every row group
/// that has values states its bounds.
pub(super) fn range(table: &dyn Table, leaf: usize, bounds: &GroupBounds) -> Option<[ArrayRef; 2]> {
    let has_values = |&group: &usize| may_have_values(&table.chunk_stats(group, leaf));
    let groups: Vec<_> = table.schema().groups().filter(has_values).collect();
    let extreme = |values: ArrayRef, wanted: Ordering| {
        groups
            .iter()
            .all(|&group| values.is_valid(group))
            .then_some(())?;
        let compare = make_comparator(&values, &values, SortOptions::default()).ok()?;
        let best = groups.iter().copied().reduce(|best, group| {
            if compare(group, best) == wanted {
                group
            } else {
                best
            }
        });
        Some(values.slice(best?, 1))
    };
    let [least, greatest] = bounds.clone()?;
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
pub(super) fn type_name(data_type: &DataType) -> String {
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
        other => match super::values::numbers::Shape::of(other) {
            Some(number) => number.dtype.name.into(),
            None => other.to_string().to_lowercase(),
        },
    }
}

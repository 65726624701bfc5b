//! Which of a file's leaves has the values of each leaf of its series. Does no I/O.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, FieldRef, Fields};

use crate::fetch::Weigh;
use crate::table::schema::{TableSchema, leaves, parts};

/// In the metadata of a field whose name differs from the file's only in letter case.
pub(crate) const OTHER_CASE_KEY: &str = "shardfs:other case";

pub(crate) struct LeafMap {
    pub(super) schema: TableSchema,
    /// The same with the names that the file has.
    pub(super) stored: TableSchema,
    /// For each of the series' leaves.
    pub(super) origins: Vec<LeafOrigin>,
}

#[derive(Clone)]
pub(super) struct LeafOrigin {
    /// The table's leaf that has the values, if any does.
    pub(super) values: Option<usize>,
    /// If none does, the value of all rows in place of null.
    pub(super) constant: Option<ArrayRef>,
    /// Whether the values have the same type, within lists of the same kind.
    pub(super) is_same: bool,
    /// Whether the file has it, or a struct around it, under a name in other letter case.
    pub(super) is_in_other_case: bool,
    /// The table's leaves to decode. A field that a struct lacks takes one of its siblings, to show
    /// where the struct is null.
    pub(super) decoded: Range<usize>,
}

impl Weigh for LeafMap {
    fn weight(&self) -> u64 {
        (self.origins.len() * 1024 + self.schema.group_count() * 8) as u64
    }
}

impl LeafMap {
    /// `stored` is `series` with the names that `own` has. `constants` has values for top-level
    /// columns that `own` lacks, by position.
    pub(in crate::table) fn new(
        in_file: &TableSchema,
        series: &Fields,
        stored: &Fields,
        constants: Vec<(usize, ArrayRef)>,
    ) -> Self {
        let groups = (0..in_file.group_count()).map(|group| in_file.rows_in(group));
        let schema = TableSchema::new(series).with_groups(groups);
        let mut origins = Vec::new();
        let stored = match series == stored {
            true => schema.clone(),
            false => TableSchema::new(stored),
        };
        let [wanted, file_fields] = [&stored, in_file].map(TableSchema::decoded_fields);
        add_fields(&wanted, &file_fields, 0, 0..0, true, &mut origins);
        for (column, value) in constants {
            origins[schema.columns[column].leaves.start].constant = Some(value);
        }
        let is_corrected = |&leaf: &usize| {
            let origin: &LeafOrigin = &origins[leaf];
            origin.is_in_other_case || origin.values.is_some_and(|leaf| in_file.is_corrected(leaf))
        };
        Self {
            schema: schema.with_corrected((0..origins.len()).filter(is_corrected)),
            stored,
            origins,
        }
    }
}

/// Adds the origins of `wanted` among `own`, whose leaves start at `first`. `sibling` is what to
/// decode for a field that is not there.
fn add_fields(
    wanted: &[FieldRef],
    in_file: &[FieldRef],
    first: usize,
    sibling: Range<usize>,
    is_same: bool,
    origins: &mut Vec<LeafOrigin>,
) {
    let starts = in_file.iter().scan(first, |next, field| {
        Some(std::mem::replace(next, *next + leaves(field).len()))
    });
    let by_name: HashMap<_, _> = in_file
        .iter()
        .zip(starts)
        .map(|(sibling, start)| (sibling.name(), (sibling, start)))
        .collect();
    for field in wanted {
        let start = origins.len();
        match by_name.get(field.name()) {
            Some(&(in_file, first)) => add_field(field, in_file, first, is_same, origins),
            None => add_nulls(field, sibling.clone(), origins),
        }
        if field.metadata().contains_key(OTHER_CASE_KEY) {
            (origins[start..].iter_mut()).for_each(|origin| origin.is_in_other_case = true);
        }
    }
}

fn add_field(
    wanted: &FieldRef,
    in_file: &FieldRef,
    first: usize,
    is_same: bool,
    origins: &mut Vec<LeafOrigin>,
) {
    let to = wanted.data_type();
    let from = in_file.data_type();
    let start = origins.len();
    let is_same = is_same && std::mem::discriminant(to) == std::mem::discriminant(from);
    match (parts(to), parts(from)) {
        (Some(wanted), Some(in_file)) if matches!(to, DataType::Struct(_)) => {
            add_fields(wanted, in_file, first, first..first + 1, is_same, origins);
        }
        (Some([entries]), Some([file_entries])) if matches!(to, DataType::Map(..)) => {
            let pairs =
                [entries, file_entries].map(|pair| parts(pair.data_type()).unwrap_or_default());
            let mut next = first;
            for (wanted, in_file) in pairs[0].iter().zip(pairs[1]) {
                add_field(wanted, in_file, next, is_same, origins);
                next += leaves(in_file).len();
            }
            // A map is decoded whole.
            origins[start..]
                .iter_mut()
                .for_each(|origin| origin.decoded = first..next);
        }
        (Some([element]), Some([in_file])) => add_field(element, in_file, first, is_same, origins),
        (None, None) if !from.is_null() => origins.push(LeafOrigin {
            values: Some(first),
            constant: None,
            is_same: is_same && to == from,
            is_in_other_case: false,
            decoded: first..first + 1,
        }),
        _ => add_nulls(wanted, first..first + 1, origins),
    }
}

fn add_nulls(wanted: &FieldRef, decoded: Range<usize>, origins: &mut Vec<LeafOrigin>) {
    let origin = LeafOrigin {
        values: None,
        constant: None,
        is_same: false,
        is_in_other_case: false,
        decoded,
    };
    origins.extend(std::iter::repeat_n(origin, leaves(wanted).len()));
}

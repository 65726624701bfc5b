//! Converts a shard's decoded values to its series' types. Fails where a value would change.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, ListArray, MapArray, StructArray, UInt8Array,
    new_null_array,
};
use arrow_buffer::OffsetBuffer;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Fields};

use crate::table::bad_values;
use crate::table::schema::parts;
use crate::table::schema_file::type_name;

/// Up to here, a 64-bit float has every integer.
const LARGEST_EXACT: u128 = 1 << 53;

type Converted<T = ArrayRef> = Result<T, ArrowError>;

/// The fields `stored` of `values`, under the names that `shown` has for them.
pub(super) fn rows(
    values: &StructArray,
    constants: &[(String, ArrayRef)],
    stored: &Fields,
    shown: &Fields,
) -> Converted<StructArray> {
    let rows = fields(values, constants, stored)?;
    match stored == shown {
        true => Ok(rows),
        false => Ok(renamed(rows.into_data(), &DataType::Struct(shown.clone()))?.into()),
    }
}

fn renamed(values: ArrayData, to: &DataType) -> Converted<ArrayData> {
    let Some(parts) = parts(to).filter(|_| values.data_type() != to) else {
        return Ok(values);
    };
    let children = (values.child_data().iter().zip(parts))
        .map(|(child, part)| renamed(child.clone(), part.data_type()))
        .collect::<Converted<_>>()?;
    (values
        .into_builder()
        .data_type(to.clone())
        .child_data(children))
    .build()
}

pub(super) fn repeated(value: &ArrayRef, times: usize) -> Converted {
    arrow_select::take::take(value, &UInt8Array::from(vec![0; times]), None)
}

/// The `fields` of `values`, by name. Those that it lacks are among `constants`, or null.
fn fields(
    values: &StructArray,
    constants: &[(String, ArrayRef)],
    fields: &Fields,
) -> Converted<StructArray> {
    // If names repeat, the first column has the name.
    let names = values.column_names().into_iter();
    let by_name: HashMap<_, _> = names.zip(values.columns()).rev().collect();
    let columns = fields.iter().map(|field| {
        let constant = constants.iter().find(|(name, _)| name == field.name());
        match (by_name.get(field.name().as_str()), constant) {
            (Some(column), _) => array(column, field.data_type()),
            (_, Some((_, value))) => repeated(&array(value, field.data_type())?, values.len()),
            (None, None) => Ok(new_null_array(field.data_type(), values.len())),
        }
    });
    let columns = columns.collect::<Converted<_>>()?;
    let nulls = values.nulls().cloned();
    StructArray::try_new_with_length(fields.clone(), columns, nulls, values.len())
}

pub(super) fn array(values: &ArrayRef, to: &DataType) -> Converted {
    use DataType::*;
    let nulls = values.nulls().cloned();
    Ok(match (values.data_type(), to) {
        (from, _) if from == to => values.clone(),
        (Null, _) => new_null_array(to, values.len()),
        (Struct(_), Struct(wanted)) => Arc::new(fields(values.as_struct(), &[], wanted)?),
        (List(_), List(element)) => {
            let lists = values.as_list::<i32>();
            // A slice of a batch still has all the batch's elements.
            let [start, end] = [0, lists.len()].map(|row| lists.value_offsets()[row] as usize);
            let elements = array(
                &lists.values().slice(start, end - start),
                element.data_type(),
            )?;
            let offsets = OffsetBuffer::from_lengths(lists.offsets().lengths());
            Arc::new(ListArray::try_new(
                element.clone(),
                offsets,
                elements,
                nulls,
            )?)
        }
        (FixedSizeList(..), FixedSizeList(element, len)) => {
            let elements = array(values.as_fixed_size_list().values(), element.data_type())?;
            let rows = values.len();
            Arc::new(FixedSizeListArray::try_new_with_length(
                element.clone(),
                *len,
                elements,
                nulls,
                rows,
            )?)
        }
        (FixedSizeList(element, _), List(_)) => {
            let lists = values.as_fixed_size_list();
            let lengths = (0..lists.len())
                .map(|row| usize::from(lists.is_valid(row)) * lists.value_length() as usize);
            // A null list of a fixed size has elements, and one of any size should have none.
            let valid = arrow_select::filter::filter(
                values,
                &(0..lists.len())
                    .map(|row| Some(lists.is_valid(row)))
                    .collect(),
            )?;
            let elements = valid.as_fixed_size_list().values().clone();
            let lists = ListArray::try_new(
                element.clone(),
                OffsetBuffer::from_lengths(lengths),
                elements,
                nulls,
            )?;
            array(&(Arc::new(lists) as ArrayRef), to)?
        }
        (Map(..), Map(entries, _)) if let Struct(pair) = entries.data_type() => {
            let map = values.as_map();
            let columns = (map.entries().columns().iter().zip(pair))
                .map(|(part, to)| array(part, to.data_type()));
            let pairs =
                StructArray::try_new(pair.clone(), columns.collect::<Converted<_>>()?, None)?;
            Arc::new(MapArray::try_new(
                entries.clone(),
                map.offsets().clone(),
                pairs,
                nulls,
                false,
            )?)
        }
        (FixedSizeBinary(_), BinaryView) => scalars(&scalars(values, &Binary)?, to)?,
        _ => scalars(values, to)?,
    })
}

fn scalars(values: &ArrayRef, to: &DataType) -> Converted {
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let from = values.data_type();
    let cast = |values: &ArrayRef, to: &DataType| cast_with_options(values, to, &strict);
    let is_exact = |converted: &ArrayRef| match from {
        _ if !to.is_floating() || from.is_floating() => Ok(true),
        _ if from.is_integer() => {
            let wide = cast(values, &DataType::Decimal128(38, 0))?;
            let mut wide = wide.as_primitive::<Decimal128Type>().iter().flatten();
            Ok(wide.all(|value| value.unsigned_abs() <= LARGEST_EXACT))
        }
        _ => cast(converted, from).map(|back| *back == **values),
    };
    match cast(values, to) {
        Ok(converted) if is_exact(&converted).unwrap_or(false) => Ok(converted),
        _ => Err(bad_values(format!(
            "has a value of type {} that would change as {}, which its series has",
            type_name(from),
            type_name(to)
        ))),
    }
}

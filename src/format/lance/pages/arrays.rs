//! Makes Arrow arrays of plain values.

use std::sync::Arc;

use arrow_array::builder::BinaryViewBuilder;
use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, StructArray, make_array, new_null_array,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef, Fields};
use bytes::Bytes;

use super::input::{Decoded, Input, OrShort, malformed, unknown_encoding};

/// A shorter value is copied, which costs less than sharing its page.
const SHORTEST_SHARED: usize = 64;

/// The bytes that a value takes, if all of its type take the same.
pub(super) fn width(data_type: &DataType) -> Option<u64> {
    match data_type {
        DataType::Boolean => Some(1),
        DataType::FixedSizeBinary(len) => Some(len.unsigned_abs().into()),
        DataType::FixedSizeList(item, len) => {
            width(item.data_type())?.checked_mul(len.unsigned_abs().into())
        }
        DataType::Struct(fields) => (fields.iter()).try_fold(0_u64, |total, field| {
            total.checked_add(width(field.data_type())?)
        }),
        other => other.primitive_width().map(|width| width as u64),
    }
}

pub(super) fn unsigned(bits: u64) -> Decoded<DataType> {
    Ok(match bits {
        8 => DataType::UInt8,
        16 => DataType::UInt16,
        32 => DataType::UInt32,
        64 => DataType::UInt64,
        _ => return unknown_encoding(),
    })
}

pub(super) fn bitmap(bytes: Bytes, offset: usize, len: usize) -> Decoded<BooleanBuffer> {
    let is_whole = offset.saturating_add(len).div_ceil(8) <= bytes.len();
    (is_whole.then(|| BooleanBuffer::new(bytes.into(), offset, len))).or_short()
}

/// `len` values of `bits` each, back to back.
pub(super) fn fixed(to: &DataType, bytes: Bytes, bits: u64, len: usize) -> Decoded<ArrayRef> {
    if (to, bits) == (&DataType::Boolean, 1) {
        return Ok(Arc::new(BooleanArray::new(bitmap(bytes, 0, len)?, None)));
    }
    let Some(width) = width(to).filter(|&width| width > 0 && width.checked_mul(8) == Some(bits))
    else {
        return malformed("values of another width than their type");
    };
    let size = (len.checked_mul(width as usize)).filter(|&size| size <= bytes.len());
    let bytes = bytes.slice(..size.or_short()?);
    Ok(match to {
        DataType::Boolean => Arc::new(BooleanArray::from_iter(bytes.iter().map(|byte| *byte != 0))),
        DataType::FixedSizeList(item, size) => {
            let size = *size as usize;
            let items = fixed(item.data_type(), bytes, bits / size as u64, len * size)?;
            lists(item, size, items, len)?
        }
        DataType::Struct(fields) => {
            let mut start = 0;
            let column = |field: &FieldRef| {
                let field_width = self::width(field.data_type()).unwrap_or(0) as usize;
                let rows = bytes.chunks(width as usize);
                let values = Vec::from_iter(
                    rows.flat_map(|row| &row[start..start + field_width])
                        .copied(),
                );
                start += field_width;
                fixed(
                    field.data_type(),
                    values.into(),
                    field_width as u64 * 8,
                    len,
                )
            };
            structs(
                fields,
                fields.iter().map(column).collect::<Decoded<_>>()?,
                len,
            )?
        }
        _ => {
            let data = ArrayData::builder(to.clone())
                .len(len)
                .add_buffer(bytes.into());
            make_array(data.align_buffers(true).build()?)
        }
    })
}

pub(super) fn lists(
    item: &FieldRef,
    size: usize,
    items: ArrayRef,
    len: usize,
) -> Decoded<ArrayRef> {
    let lists =
        FixedSizeListArray::try_new_with_length(item.clone(), size as i32, items, None, len);
    Ok(Arc::new(lists?))
}

pub(super) fn structs(fields: &Fields, columns: Vec<ArrayRef>, len: usize) -> Decoded<ArrayRef> {
    Ok(Arc::new(StructArray::try_new_with_length(
        fields.clone(),
        columns,
        None,
        len,
    )?))
}

/// Text or blobs that keep pointing into their page.
pub(super) fn variable(to: &DataType, values: Vec<Bytes>) -> Decoded<ArrayRef> {
    let mut views = BinaryViewBuilder::with_capacity(values.len());
    for value in values {
        match value.len() {
            ..SHORTEST_SHARED => views.append_value(value),
            len => {
                let block = views.append_block(Buffer::from(value));
                views.try_append_view(block, 0, len as u32)?;
            }
        }
    }
    match to {
        DataType::BinaryView => Ok(Arc::new(views.finish())),
        DataType::Utf8View => Ok(Arc::new(views.finish().to_string_view()?)),
        _ => unknown_encoding(),
    }
}

pub(super) fn nulls(input: &mut Input, to: &DataType, len: u64) -> Decoded<ArrayRef> {
    Ok(new_null_array(
        to,
        input.reserve(len, width(to).unwrap_or(16))?,
    ))
}

pub(super) fn with_validity(values: ArrayRef, validity: BooleanBuffer) -> Decoded<ArrayRef> {
    if validity.len() != values.len() {
        return malformed("another number of values than of levels");
    }
    let nulls = NullBuffer::new(validity);
    if nulls.null_count() == 0 || values.data_type().is_null() {
        return Ok(values);
    }
    let nulls = NullBuffer::union(values.nulls(), Some(&nulls));
    Ok(make_array(
        values.into_data().into_builder().nulls(nulls).build()?,
    ))
}

pub(super) fn looked_up(
    input: &mut Input,
    dictionary: &ArrayRef,
    keys: &dyn Array,
) -> Decoded<ArrayRef> {
    input.reserve(
        keys.len() as u64,
        width(dictionary.data_type()).unwrap_or(16),
    )?;
    let checked = Some(arrow_select::take::TakeOptions { check_bounds: true });
    Ok(arrow_select::take::take(dictionary, keys, checked)?)
}

pub(super) fn joined(to: &DataType, parts: &[ArrayRef]) -> Decoded<ArrayRef> {
    Ok(match parts {
        [] => new_null_array(to, 0),
        _ => arrow_select::concat::concat(&Vec::from_iter(parts.iter().map(|part| &**part)))?,
    })
}

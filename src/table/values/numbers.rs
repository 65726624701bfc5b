//! Columns of numbers as NumPy arrays.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, downcast_integer_array};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use bytes::Bytes;

use crate::encoding::npy::Dtype;
use crate::table::bad_values;
use crate::table::schema::Values;

/// How a column's rows map to a NumPy array.
#[derive(Clone)]
pub(in crate::table) struct Shape {
    pub(in crate::table) dtype: Dtype,
    /// Whether each row is a list of any number of items, rather than one item.
    pub(in crate::table) is_ragged: bool,
    /// The dimensions of an item, from fixed-size lists.
    pub(in crate::table) item: Vec<u64>,
}

impl Shape {
    pub(in crate::table) fn of(data_type: &DataType) -> Option<Self> {
        let (is_ragged, mut data_type) = match data_type {
            DataType::List(element) => (true, element.data_type()),
            other => (false, other),
        };
        let mut item = Vec::new();
        while let DataType::FixedSizeList(element, len) = data_type {
            item.push(u64::try_from(*len).ok().filter(|&len| len > 0)?);
            data_type = element.data_type();
        }
        let dtype = dtype(data_type)?;
        Some(Self {
            dtype,
            is_ragged,
            item,
        })
    }

    pub(in crate::table) fn is_list(&self) -> bool {
        self.is_ragged || !self.item.is_empty()
    }

    pub(in crate::table) fn has_nan(&self) -> bool {
        nan(self.dtype).is_some()
    }

    pub(in crate::table) fn values_per_item(&self) -> u64 {
        self.item
            .iter()
            .fold(1, |product, &len| product.saturating_mul(len))
    }

    /// The dimensions of an array of `values` numbers.
    pub(in crate::table) fn dimensions(&self, values: u64) -> Vec<u64> {
        [&[values / self.values_per_item()], &self.item[..]].concat()
    }
}

fn dtype(data_type: &DataType) -> Option<Dtype> {
    use {DataType::*, TimeUnit::*};
    Some(match data_type {
        Boolean => Dtype::BOOL,
        UInt8 => Dtype::U8,
        UInt16 => Dtype::U16,
        UInt32 => Dtype::U32,
        UInt64 => Dtype::U64,
        Int8 => Dtype::I8,
        Int16 => Dtype::I16,
        Int32 => Dtype::I32,
        Int64 => Dtype::I64,
        Float16 => Dtype::F16,
        Float32 => Dtype::F32,
        Float64 => Dtype::F64,
        Date32 => Dtype::time("<M8[D]"),
        Timestamp(Second, _) => Dtype::time("<M8[s]"),
        Timestamp(Millisecond, _) | Date64 => Dtype::time("<M8[ms]"),
        Timestamp(Microsecond, _) => Dtype::time("<M8[us]"),
        Timestamp(Nanosecond, _) => Dtype::time("<M8[ns]"),
        Duration(Second) => Dtype::time("<m8[s]"),
        Duration(Millisecond) => Dtype::time("<m8[ms]"),
        Duration(Microsecond) => Dtype::time("<m8[us]"),
        Duration(Nanosecond) => Dtype::time("<m8[ns]"),
        _ => return None,
    })
}

fn nan(dtype: Dtype) -> Option<&'static [u8]> {
    match dtype {
        Dtype::F16 => Some(&[0x00, 0x7E]),
        Dtype::F32 => Some(const { &f32::NAN.to_le_bytes() }),
        Dtype::F64 => Some(const { &f64::NAN.to_le_bytes() }),
        _ => None,
    }
}

/// The numbers of some rows, with all lists flattened.
pub(in crate::table) struct Flat {
    pub(in crate::table) numbers: ArrayRef,
    nulls: Option<NullBuffer>,
    /// Rows, or fixed-size items, that are null as a whole.
    pub(in crate::table) null_lists: u64,
}

impl Flat {
    pub(in crate::table) fn of(values: Values) -> Self {
        let Values {
            mut array,
            mut nulls,
        } = values;
        let mut null_lists = 0;
        loop {
            let elements = match array.data_type() {
                DataType::List(_) => {
                    let lists = array.as_list::<i32>();
                    let rows = array.len();
                    let [start, end] = [0, rows].map(|row| lists.value_offsets()[row] as usize);
                    lists.values().slice(start, end - start)
                }
                DataType::FixedSizeList(..) => Arc::clone(array.as_fixed_size_list().values()),
                _ => break,
            };
            null_lists += nulls.map_or(0, |nulls| nulls.null_count() as u64);
            nulls = elements.logical_nulls();
            array = elements;
        }
        Self {
            numbers: array,
            nulls,
            null_lists,
        }
    }

    pub(in crate::table) fn null_numbers(&self) -> u64 {
        self.nulls
            .as_ref()
            .map_or(0, |nulls| nulls.null_count() as u64)
    }

    /// The numbers as NumPy stores them. Only floats may be null.
    pub(in crate::table) fn to_bytes(&self) -> Result<Bytes, ArrowError> {
        let dtype =
            dtype(self.numbers.data_type()).ok_or_else(|| bad_values("is not made of numbers"))?;
        let data = match self.numbers.data_type() {
            DataType::Boolean => arrow_cast::cast(&self.numbers, &DataType::UInt8)?.into_data(),
            DataType::Date32 => arrow_cast::cast(&self.numbers, &DataType::Int64)?.into_data(),
            _ => self.numbers.to_data(),
        };
        let width = dtype.width as usize;
        let stored = data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
        let Some(nulls) = self.nulls.as_ref().filter(|nulls| nulls.null_count() > 0) else {
            return Ok(stored.into());
        };
        let nan =
            nan(dtype).ok_or_else(|| bad_values("has a null where the footer counts none"))?;
        let mut bytes = stored.to_vec();
        for (number, _) in bytes
            .chunks_mut(width)
            .zip(nulls)
            .filter(|(_, is_valid)| !is_valid)
        {
            number.copy_from_slice(nan);
        }
        Ok(bytes.into())
    }
}

pub(crate) const NULL_TOKEN: &str = "has a null token; remove it";

/// Concatenates the tokens of some documents. Fails on a null token.
pub(in crate::table) fn flatten(mut values: Values) -> Result<Flat, ArrowError> {
    // A null fixed-size list still occupies slots in the child array, so filter it out.
    if let DataType::FixedSizeList(..) = values.array.data_type()
        && let Some(nulls) = values.nulls.take()
    {
        let present = arrow_array::BooleanArray::new(nulls.into_inner(), None);
        values.array = arrow_select::filter::filter(&values.array, &present)?;
    }
    let flat = Flat::of(values);
    if flat.null_numbers() > 0 {
        return Err(bad_values(NULL_TOKEN));
    }
    Ok(flat)
}

/// As [`flatten`], in 16 bits. Arrow's checked cast takes longer than decoding does.
pub(in crate::table) fn narrowed(values: Values) -> Result<Vec<u16>, ArrowError> {
    fn narrow<Token: ArrowNativeType>(tokens: &[Token]) -> Option<Vec<u16>> {
        let bits = tokens.iter().fold(0, |bits, token| bits | token.as_usize());
        (bits <= u16::MAX.into())
            .then(|| tokens.iter().map(|token| token.as_usize() as u16).collect())
    }
    let tokens = &*flatten(values)?.numbers;
    let narrowed = downcast_integer_array!(tokens => narrow(tokens.values()), _ => None);
    narrowed
        .ok_or_else(|| bad_values("has a token beyond uint16, though its statistics say otherwise"))
}

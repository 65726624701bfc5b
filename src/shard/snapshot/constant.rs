//! A value that a log gives for a whole file: a partition's, or a column's default. Does no I/O.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, Decimal128Array, Int64Array, StringArray, new_null_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType};
use serde::{Deserialize, Serialize};

use crate::id::ContentId;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Constant {
    Null,
    /// As SQL would write it, without quotes.
    Text(String),
    /// Also a date's days, and a time's units.
    Integer(i64),
    /// Also a decimal's digits, as a big-endian integer.
    Bytes(Vec<u8>),
}

impl Constant {
    /// An array of one element.
    pub(crate) fn to_array(&self, to: &DataType) -> Result<ArrayRef, ArrowError> {
        let strict = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        let cast = |values: ArrayRef, to: &DataType| cast_with_options(&values, to, &strict);
        let values: ArrayRef = match (self, to) {
            (Self::Null, _) => new_null_array(to, 1),
            (Self::Text(text), _) => Arc::new(StringArray::from(vec![&**text])),
            (&Self::Integer(days), DataType::Date32) => {
                cast(Arc::new(Int64Array::from(vec![days])), &DataType::Int32)?
            }
            (&Self::Integer(number), _) => Arc::new(Int64Array::from(vec![number])),
            (Self::Bytes(digits), &DataType::Decimal128(precision, scale)) => {
                let sign = -i128::from(digits.first().is_some_and(|first| *first >= 0x80));
                let number = (digits.iter()).fold(sign, |high, &low| high << 8 | i128::from(low));
                let number = Decimal128Array::from(vec![number]);
                Arc::new(number.with_precision_and_scale(precision, scale)?)
            }
            (Self::Bytes(bytes), _) => Arc::new(BinaryArray::from(vec![&bytes[..]])),
        };
        cast(values, to)
    }

    pub(super) fn id(&self) -> ContentId {
        match self {
            Self::Null => ContentId::of("null"),
            Self::Text(text) => ContentId::of("text").child(text),
            Self::Integer(number) => ContentId::of("integer").child(number.to_le_bytes()),
            Self::Bytes(bytes) => ContentId::of("bytes").child(bytes),
        }
    }
}

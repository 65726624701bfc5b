//! The type in which values are compared, and how they are converted to it.
//!
//! The rules are DuckDB's. Integers and decimals compare exactly. Beside a float, any number becomes
//! that float, so `0.1` equals a `float32` of 0.1. NaN equals itself and is the greatest float, and
//! -0 equals 0.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, BinaryViewArray, Decimal128Array, StringArray};
use arrow_cast::parse::{string_to_datetime, string_to_time_nanoseconds};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use chrono::{NaiveDate, NaiveTime, Utc};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// DuckDB reads a longer number as a `float64`.
const MAX_EXACT_DIGITS: usize = 38;
const UUID_BYTES: i32 = 16;

/// Within each family, a later domain takes the values of an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Domain {
    Integer,
    Decimal {
        scale: i8,
    },
    Float32,
    Float64,
    Date,
    Timestamp,
    Time,
    Boolean,
    Text,
    Binary,
    /// Sixteen bytes, which is how a UUID is stored.
    Uuid,
}

impl Domain {
    /// `None` for a type whose values cannot be compared.
    pub(super) fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match *data_type {
            UInt64 => Self::Decimal { scale: 0 },
            _ if data_type.is_integer() => Self::Integer,
            Decimal32(_, scale)
            | Decimal64(_, scale)
            | Decimal128(_, scale)
            | Decimal256(_, scale) => Self::Decimal {
                scale: scale.max(0),
            },
            Float16 | Float32 => Self::Float32,
            Float64 => Self::Float64,
            Date32 | Date64 => Self::Date,
            Timestamp(..) => Self::Timestamp,
            Time32(_) | Time64(_) => Self::Time,
            Boolean => Self::Boolean,
            Utf8View => Self::Text,
            FixedSizeBinary(UUID_BYTES) => Self::Uuid,
            BinaryView | FixedSizeBinary(_) => Self::Binary,
            _ => return None,
        })
    }

    pub(super) fn of_number(text: &str) -> Self {
        let digits = text.trim_start_matches('-');
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_exact = (whole.bytes().chain(fraction.bytes())).all(|byte| byte.is_ascii_digit())
            && whole.len() + fraction.len() <= MAX_EXACT_DIGITS;
        match text.parse::<i64>() {
            Ok(_) => Self::Integer,
            Err(_) if is_exact => Self::Decimal {
                scale: fraction.len() as i8,
            },
            Err(_) => Self::Float64,
        }
    }

    pub(super) fn is_numeric(self) -> bool {
        self <= Self::Float64
    }

    pub(super) fn family(self) -> &'static str {
        match self {
            Self::Integer | Self::Decimal { .. } | Self::Float32 | Self::Float64 => "a number",
            Self::Date | Self::Timestamp => "a date",
            Self::Time => "a time",
            Self::Boolean => "a boolean",
            Self::Text => "text",
            Self::Binary | Self::Uuid => "binary",
        }
    }

    /// `values` in a form whose order under Arrow's kernels is SQL's.
    pub(super) fn convert(self, values: &dyn Array) -> Result<ArrayRef, ArrowError> {
        // Adding zero turns -0 into 0. Arrow orders a NaN by its sign and payload.
        Ok(match self {
            Self::Integer => cast(values, DataType::Int64)?,
            Self::Decimal { scale } => cast(values, DataType::Decimal256(76, scale))?,
            Self::Float32 => {
                let floats = cast(values, DataType::Float32)?;
                let usual = |float: f32| {
                    if float.is_nan() {
                        f32::NAN
                    } else {
                        float + 0.0
                    }
                };
                Arc::new((floats.as_primitive::<Float32Type>()).unary::<_, Float32Type>(usual))
            }
            Self::Float64 => {
                let floats = cast(values, DataType::Float64)?;
                let usual = |float: f64| {
                    if float.is_nan() {
                        f64::NAN
                    } else {
                        float + 0.0
                    }
                };
                Arc::new((floats.as_primitive::<Float64Type>()).unary::<_, Float64Type>(usual))
            }
            Self::Date | Self::Timestamp | Self::Time => Arc::new(nanoseconds(values)?),
            Self::Boolean => cast(values, DataType::Boolean)?,
            Self::Text => cast(values, DataType::Utf8View)?,
            Self::Binary | Self::Uuid => {
                cast(&cast(values, DataType::Binary)?, DataType::BinaryView)?
            }
        })
    }

    /// The type that DuckDB gives the `key=value` folders with these values, unless that is text.
    pub(in crate::table) fn of_folders(values: &[&str]) -> Option<Self> {
        let has_type = |domain: Self, value: &str| match domain {
            Self::Integer => value
                .parse::<i64>()
                .is_ok_and(|number| number.to_string() == value),
            Self::Date => NaiveDate::parse_from_str(value, "%Y-%m-%d").is_ok(),
            _ => value.contains(':') && domain.parse(value).is_ok(),
        };
        let mut domains = [Self::Integer, Self::Date, Self::Timestamp].into_iter();
        domains.find(|&candidate| {
            !values.is_empty() && values.iter().all(|text| has_type(candidate, text))
        })
    }

    /// The bytes of a UUID, or of a blob in which `\xFF` stands for a byte.
    pub(super) fn bytes_of(self, text: &str) -> Result<Vec<u8>, String> {
        let is_hex = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        let digits = text.trim_matches(['{', '}']).replace('-', "");
        if let (Self::Uuid, 32, Ok(number)) =
            (self, digits.len(), u128::from_str_radix(&digits, 16))
            && is_hex(&digits)
        {
            return Ok(number.to_be_bytes().into());
        }
        let mut parts = text.split('\\');
        let mut bytes = Vec::from(parts.next().unwrap_or_default());
        for part in parts {
            let escape = part
                .strip_prefix('x')
                .and_then(|after_x| after_x.split_at_checked(2));
            let (digits, rest) = (escape.filter(|(digits, _)| is_hex(digits)))
                .ok_or_else(|| format!("'{text}' is not binary, where a byte is as in \\x5C"))?;
            bytes.extend(
                u8::from_str_radix(digits, 16)
                    .into_iter()
                    .chain(rest.bytes()),
            );
        }
        match self == Self::Uuid && bytes.len() > UUID_BYTES as usize {
            true => Err(format!("'{text}' is not a UUID")),
            false => Ok(bytes),
        }
    }

    /// A literal, as an array of one value. A timestamp with no zone is in UTC.
    pub(super) fn parse(self, text: &str) -> Result<ArrayRef, String> {
        let instant = || {
            // Only this parser takes a day such as 2024-1-5.
            let time = match NaiveDate::parse_from_str(text.trim(), "%Y-%m-%d") {
                Ok(day) => day.and_time(NaiveTime::MIN).and_utc(),
                Err(_) => string_to_datetime(&Utc, text.trim())?,
            };
            Ok(i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos()))
        };
        let one = |count: i128| Arc::new(Decimal128Array::from(vec![count])) as ArrayRef;
        let parsed = match self {
            Self::Date => instant().map(|count| one(count - count.rem_euclid(DAY))),
            Self::Timestamp => instant().map(one),
            Self::Time => string_to_time_nanoseconds(text).map(|count| one(count.into())),
            Self::Binary | Self::Uuid => {
                return Ok(Arc::new(BinaryViewArray::from_iter_values([
                    self.bytes_of(text)?
                ])));
            }
            _ => self.convert(&StringArray::from(vec![text])),
        };
        parsed.map_err(|_| format!("'{text}' is not {}", self.family()))
    }
}

/// Fails where a value does not fit, which would otherwise become a null.
fn cast(values: &dyn Array, to: DataType) -> Result<ArrayRef, ArrowError> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(values, &to, &options)
}

/// In 128 bits, since 64 hold only the years 1677 to 2262.
fn nanoseconds(times: &dyn Array) -> Result<Decimal128Array, ArrowError> {
    let tick = match times.data_type() {
        DataType::Date32 => DAY,
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            match unit {
                TimeUnit::Second => SECOND,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            }
        }
        _ => 1_000_000,
    };
    let ticks = cast(times, DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    Ok(ticks.unary::<_, Decimal128Type>(|ticks| i128::from(ticks) * tick))
}

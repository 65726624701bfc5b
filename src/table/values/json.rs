//! Encodes values as JSON with `arrow-json`, overriding the types that it would mangle or reject.

use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_array::{RecordBatch, StructArray};
use arrow_buffer::NullBuffer;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, Field, FieldRef};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::encoding::json_text;

static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Lossless))
});

/// Calls `each` with the JSON of every element of `array`. Elements marked in `nulls` are `null`.
pub(in crate::table) fn for_each(
    array: &dyn Array,
    nulls: Option<&NullBuffer>,
    mut each: impl FnMut(&[u8]),
) -> Result<(), ArrowError> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let mut encoder = make_encoder(&field, array, &OPTIONS)?;
    let mut json = Vec::new();
    for index in 0..array.len() {
        json.clear();
        if nulls.is_some_and(|nulls| nulls.is_null(index)) {
            each(b"null");
        } else {
            encode(&mut encoder, index, &mut json);
            each(&json);
        }
    }
    Ok(())
}

/// Calls `each` with every row as the members of a JSON object, without the braces.
pub(in crate::table) fn for_each_row(
    batch: &RecordBatch,
    mut each: impl FnMut(&[u8]),
) -> Result<(), ArrowError> {
    for_each(&StructArray::from(batch.clone()), None, |object| {
        each(&object[1..object.len() - 1])
    })
}

fn encode(encoder: &mut NullableEncoder<'_>, index: usize, out: &mut Vec<u8>) {
    if encoder.is_null(index) {
        out.extend_from_slice(b"null");
    } else {
        encoder.encode(index, out);
    }
}

#[derive(Debug)]
struct Lossless;

/// Adapts a closure to an [`Encoder`].
struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        (self.0)(index, out);
    }
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let base64 =
            |bytes: &[u8], out: &mut Vec<u8>| json_text::write(BASE64_STANDARD.encode(bytes), out);
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Float16 | DataType::Float32 | DataType::Float64 => floats(array)?,
            DataType::BinaryView => Box::new(With(move |index, out: &mut _| {
                base64(array.as_binary_view().value(index), out)
            })),
            DataType::FixedSizeBinary(_) => Box::new(With(move |index, out: &mut _| {
                base64(array.as_fixed_size_binary().value(index), out);
            })),
            DataType::Timestamp(unit, Some(_)) => {
                // Instants are stored in UTC, and showing them so needs no table of time zones.
                let data = array
                    .to_data()
                    .into_builder()
                    .data_type(DataType::Timestamp(*unit, None))
                    .build()?;
                times(&arrow_array::make_array(data), "Z")?
            }
            temporal if temporal.is_temporal() => times(&array.slice(0, array.len()), "")?,
            DataType::Map(..) => map(field, array, options)?,
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// Narrow floats are widened first, so that every reader gets their exact value.
fn floats(array: &dyn Array) -> Result<Box<dyn Encoder>, ArrowError> {
    let wide = arrow_cast::cast(array, &DataType::Float64)?;
    Ok(Box::new(With(move |index, out: &mut Vec<u8>| {
        json_text::write_float(wide.as_primitive::<Float64Type>().value(index), out);
    })))
}

/// Formats all values up front, since the formatter borrows the array. A time outside the
/// calendar's range is written as its stored number.
fn times(array: &ArrayRef, zone: &'static str) -> Result<Box<dyn Encoder>, ArrowError> {
    let formatter =
        ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?;
    let json = |index| match formatter.value(index).try_to_string() {
        Ok(text) => Ok(format!("\"{text}{zone}\"")),
        Err(_) => {
            let stored = arrow_cast::cast(&array.slice(index, 1), &DataType::Int64)?;
            let greatest = if array.data_type().primitive_width() == Some(4) {
                i32::MAX.into()
            } else {
                i64::MAX
            };
            // DuckDB's and PostgreSQL's infinities are the ends of the range.
            Ok(match stored.as_primitive::<Int64Type>().value(0) {
                number if number == greatest => "\"Infinity\"".to_owned(),
                number if number <= -greatest => "\"-Infinity\"".to_owned(),
                number => number.to_string(),
            })
        }
    };
    let texts = (0..array.len())
        .map(json)
        .collect::<Result<Vec<_>, ArrowError>>()?;
    Ok(Box::new(With(move |index: usize, out: &mut Vec<u8>| {
        out.extend_from_slice(texts[index].as_bytes())
    })))
}

/// Encodes a map as a JSON object. A key that is not a string is written as a string of its JSON.
fn map<'a>(
    field: &'a FieldRef,
    array: &'a dyn Array,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let map = array.as_map();
    let mut keys = make_encoder(field, map.keys(), options)?;
    let mut values = make_encoder(field, map.values(), options)?;
    Ok(Box::new(With(move |index: usize, out: &mut Vec<u8>| {
        let [start, end] = [index, index + 1].map(|row| map.value_offsets()[row] as usize);
        out.push(b'{');
        for entry in start..end {
            if entry > start {
                out.push(b',');
            }
            let mut key = Vec::new();
            encode(&mut keys, entry, &mut key);
            if key.starts_with(b"\"") {
                out.extend(key);
            } else {
                json_text::write(String::from_utf8_lossy(&key), out);
            }
            out.push(b':');
            encode(&mut values, entry, out);
        }
        out.push(b'}');
    })))
}

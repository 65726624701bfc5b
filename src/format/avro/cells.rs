//! Which files an Avro record becomes. They are those of a table's row. Does no I/O.

use arrow_array::types::{Decimal256Type, DecimalType};
use arrow_buffer::i256;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use chrono::{DateTime, NaiveDate};

use super::datum::Datum;
use super::schema::Meaning;
use crate::encoding::json_text;
use crate::encoding::npy::{self, Dtype};
use crate::records::Cells;
use crate::text::hex;

/// The column of a file whose schema is not a record.
const ONLY_COLUMN: &[u8] = b"value";

/// `value` was read from `record`.
pub(super) fn cells(value: &Datum, record: &Bytes, wants_json: bool) -> Cells {
    let mut cells = Cells::new(wants_json);
    let fields = match value {
        Datum::Record(fields) => Vec::from_iter(fields.iter().map(|(name, value)| (*name, value))),
        _ => vec![(ONLY_COLUMN, value)],
    };
    // An enum's symbol is in the schema.
    let share = |part: &[u8]| match record.as_ptr_range().contains(&part.as_ptr()) {
        true => record.slice_ref(part),
        false => Bytes::copy_from_slice(part),
    };
    for (name, value) in fields {
        let name = &*String::from_utf8_lossy(name);
        match value {
            Datum::Text(text) => _ = cells.file(name, None, "txt", vec![share(text)]),
            Datum::Array(items) if let Some((dtype, numbers)) = numbers(items) => {
                let header = npy::header(dtype, &[items.len() as u64]);
                cells.file(name, None, "npy", vec![header, numbers.into()]);
            }
            Datum::Array(items) => {
                for (nth, blob) in items
                    .iter()
                    .enumerate()
                    .filter_map(|(nth, element)| Some((nth, blob(element)?)))
                {
                    cells.blob(name, Some(nth), None, share(blob));
                }
            }
            Datum::Float(number) if !number.is_finite() => cells.not_finite.push(name.to_owned()),
            Datum::Double(number) if !number.is_finite() => cells.not_finite.push(name.to_owned()),
            _ if let Some(blob) = blob(value) => cells.blob(name, None, None, share(blob)),
            _ => {}
        }
        let is_in_files = match value {
            Datum::Array(items) => {
                !items.is_empty() && items.iter().all(|item| blob(item).is_some())
            }
            _ => blob(value).is_some(),
        };
        if !is_in_files {
            cells.member(name, |out| write_json(value, out));
        }
    }
    cells
}

fn blob<'a>(value: &Datum<'a>) -> Option<&'a [u8]> {
    match *value {
        Datum::Bytes(bytes, Meaning::Plain) => Some(bytes),
        _ => None,
    }
}

/// The items as NumPy stores them, if there are any and all are numbers of one type.
fn numbers(items: &[Datum]) -> Option<(Dtype, Vec<u8>)> {
    let mut dtype = None;
    let mut bytes = Vec::new();
    for item in items {
        let (item_dtype, number) = match *item {
            Datum::Boolean(truth) => (Dtype::BOOL, truth.into()),
            Datum::Integer(number, Meaning::Narrow) => (Dtype::I32, number as u64),
            Datum::Integer(number, Meaning::Plain) => (Dtype::I64, number as u64),
            Datum::Float(number) => (Dtype::F32, number.to_bits().into()),
            Datum::Double(number) => (Dtype::F64, number.to_bits()),
            _ => return None,
        };
        (*dtype.get_or_insert(item_dtype) == item_dtype).then_some(())?;
        bytes.extend_from_slice(&number.to_le_bytes()[..item_dtype.width as usize]);
    }
    Some((dtype?, bytes))
}

fn write_json(value: &Datum, out: &mut Vec<u8>) {
    match value {
        Datum::Null => out.extend_from_slice(b"null"),
        Datum::Boolean(truth) => json_text::write(truth, out),
        &Datum::Integer(number, meaning) => match time_text(number, meaning) {
            Some(text) => json_text::write(text, out),
            None => json_text::write(number, out),
        },
        &Datum::Float(number) => json_text::write_float(number.into(), out),
        &Datum::Double(number) => json_text::write_float(number, out),
        &Datum::Bytes(digits, Meaning::Decimal { scale }) if digits.len() <= 32 => {
            let mut wide = [if digits.first() >= Some(&0x80) {
                0xFF
            } else {
                0
            }; 32];
            wide[32 - digits.len()..].copy_from_slice(digits);
            out.extend(
                Decimal256Type::format_decimal(i256::from_be_bytes(wide), u8::MAX, scale).bytes(),
            );
        }
        Datum::Bytes(id, Meaning::Uuid) => {
            json_text::write(
                [0..4, 4..6, 6..8, 8..10, 10..16]
                    .map(|group| hex(&id[group]))
                    .join("-"),
                out,
            );
        }
        Datum::Bytes(bytes, _) => json_text::write(BASE64_STANDARD.encode(bytes), out),
        Datum::Text(text) => json_text::write(String::from_utf8_lossy(text), out),
        Datum::Array(items) => {
            out.push(b'[');
            for (nth, item) in items.iter().enumerate() {
                out.extend((nth > 0).then_some(b','));
                write_json(item, out);
            }
            out.push(b']');
        }
        Datum::Map(members) | Datum::Record(members) => {
            out.push(b'{');
            for (nth, (name, value)) in members.iter().enumerate() {
                out.extend((nth > 0).then_some(b','));
                json_text::write(String::from_utf8_lossy(name), out);
                out.push(b':');
                write_json(value, out);
            }
            out.push(b'}');
        }
    }
}

/// `None` for a plain number, and for a time beyond the calendar.
fn time_text(number: i64, meaning: Meaning) -> Option<String> {
    let instant = |per_second: i64| {
        let nanoseconds = number.rem_euclid(per_second) * (1_000_000_000 / per_second);
        DateTime::from_timestamp(number.div_euclid(per_second), nanoseconds as u32)
    };
    Some(match meaning {
        Meaning::Date => NaiveDate::from_epoch_days(number.try_into().ok()?)?.to_string(),
        Meaning::Time(per_second) => instant(per_second)?.time().to_string(),
        Meaning::Timestamp { per_second, is_utc } => {
            format!(
                "{:?}{}",
                instant(per_second)?.naive_utc(),
                if is_utc { "Z" } else { "" }
            )
        }
        _ => return None,
    })
}

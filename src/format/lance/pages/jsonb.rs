//! Turns the binary form in which Lance stores JSON back into text. It is big-endian.

use serde_json::{Number, Value};

/// As deep as Lance's own parser of JSON goes.
const MAX_DEPTH: usize = 128;

pub(super) fn to_text(stored: &[u8]) -> Option<Vec<u8>> {
    serde_json::to_vec(&container(stored, 0)?).ok()
}

fn container(stored: &[u8], depth: usize) -> Option<Value> {
    const SCALAR: u32 = 1;
    const OBJECT: u32 = 2;
    const ARRAY: u32 = 4;
    let (header, rest) = stored.split_first_chunk().filter(|_| depth < MAX_DEPTH)?;
    let kind = u32::from_be_bytes(*header) >> 29;
    let len = u32::from_be_bytes(*header) << 3 >> 3;
    let count = match kind {
        SCALAR => 1,
        OBJECT => 2 * len as usize,
        ARRAY => len as usize,
        _ => return None,
    };
    let (entries, mut payloads) = rest.split_at_checked(4 * count)?;
    let value = |entry: &[u8; 4]| {
        let entry = u32::from_be_bytes(*entry);
        let payload = payloads.split_off(..(entry << 4 >> 4) as usize)?;
        Some(match entry >> 28 & 7 {
            0 => Value::Null,
            1 => str::from_utf8(payload).ok()?.into(),
            2 => number(payload)?,
            3 => false.into(),
            4 => true.into(),
            5 => container(payload, depth + 1)?,
            _ => return None,
        })
    };
    let mut values: Vec<_> = entries
        .as_chunks()
        .0
        .iter()
        .map(value)
        .collect::<Option<_>>()?;
    match kind {
        SCALAR => values.pop(),
        ARRAY => Some(values.into()),
        _ => {
            let members = values.split_off(len as usize).into_iter().zip(&values);
            members
                .map(|(value, key)| Some((key.as_str()?, value)))
                .collect()
        }
    }
}

fn number(payload: &[u8]) -> Option<Value> {
    let (kind, digits) = payload
        .split_first()
        .filter(|(_, digits)| digits.len() <= 8)?;
    let extended = |sign| (digits.iter()).fold(sign, |high: u64, &low| high << 8 | u64::from(low));
    Some(match kind {
        0x00 => 0.into(),
        0x40 => (extended(if *digits.first()? < 0x80 { 0 } else { u64::MAX }) as i64).into(),
        0x50 => extended(0).into(),
        0x60 => Number::from_f64(f64::from_bits(extended(0)))?.into(),
        _ => return None,
    })
}

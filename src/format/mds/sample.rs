//! A shard's columns, and one sample's values as cells. Does no I/O.

use bytes::{Buf, Bytes};
use serde::Deserialize;

use crate::encoding::json_text;
use crate::encoding::npy::{self, Dtype};
use crate::records::Cells;

const TRUNCATED: &str = "is cut short";
/// The numeric types, each with the code that identifies it in an `ndarray` value's header.
const NUMBERS: [(u8, Dtype); 11] = [
    (8, Dtype::U8),
    (9, Dtype::I8),
    (16, Dtype::U16),
    (17, Dtype::I16),
    (18, Dtype::F16),
    (32, Dtype::U32),
    (33, Dtype::I32),
    (34, Dtype::F32),
    (64, Dtype::U64),
    (65, Dtype::I64),
    (66, Dtype::F64),
];
/// NumPy's limit on an array's dimensions.
const MAX_DIMENSIONS: usize = 64;

/// The column definitions, which have the same form in a shard and in `index.json`.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct MdsColumns {
    column_names: Vec<String>,
    column_encodings: Vec<String>,
    /// `None` for a variable-size column, whose size is stored in each sample.
    column_sizes: Vec<Option<u64>>,
}

impl MdsColumns {
    pub(super) fn are_valid(&self) -> bool {
        let count = self.column_names.len();
        count > 0 && self.column_encodings.len() == count && self.column_sizes.len() == count
    }

    pub(super) fn signature(&self) -> String {
        let columns = self.column_names.iter().zip(&self.column_encodings);
        columns
            .map(|(name, encoding)| format!("{name}: {encoding}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub(super) fn cells(&self, mut sample: Bytes, wants_json: bool) -> Result<Cells, String> {
        let size =
            |size: &Option<u64>| size.or_else(|| sample.try_get_u32_le().ok().map(u64::from));
        let sizes: Option<Vec<_>> = self.column_sizes.iter().map(size).collect();
        let mut cells = Cells::new(wants_json);
        for ((name, encoding), size) in self
            .column_names
            .iter()
            .zip(&self.column_encodings)
            .zip(sizes.ok_or(TRUNCATED)?)
        {
            let added =
                take(&mut sample, size).and_then(|value| add(&mut cells, name, encoding, value));
            added.map_err(|why| format!("has a column {name} that {why}"))?;
        }
        sample
            .is_empty()
            .then_some(cells)
            .ok_or_else(|| "is longer than its columns".into())
    }
}

fn take(bytes: &mut Bytes, len: u64) -> Result<Bytes, &'static str> {
    (len <= bytes.len() as u64)
        .then(|| bytes.split_to(len as usize))
        .ok_or(TRUNCATED)
}

fn take_number(bytes: &mut Bytes, width: usize) -> Result<u64, &'static str> {
    bytes.try_get_uint_le(width).map_err(|_| TRUNCATED)
}

fn dtype_named(name: &str) -> Option<Dtype> {
    NUMBERS
        .into_iter()
        .map(|(_, dtype)| dtype)
        .find(|dtype| dtype.name == name)
}

fn fitting(dtype: Dtype, shape: &[u64], bytes: Bytes) -> Result<Bytes, &'static str> {
    let len = shape
        .iter()
        .try_fold(dtype.width, |len, &dimension| len.checked_mul(dimension));
    let fits =
        len == Some(bytes.len() as u64) && !bytes.is_empty() && shape.len() <= MAX_DIMENSIONS;
    fits.then_some(bytes)
        .ok_or("does not fit its type and shape")
}

/// Decodes one column's value into `cells`. An unknown encoding is treated as raw bytes.
fn add(
    cells: &mut Cells,
    column: &str,
    encoding: &str,
    mut value: Bytes,
) -> Result<(), &'static str> {
    let (kind, details) = encoding.split_once(':').unwrap_or((encoding, ""));
    if let Some(dtype) = dtype_named(if kind == "int" { "int64" } else { kind }) {
        cells.numbers(column, dtype, &[], fitting(dtype, &[], value)?);
        return Ok(());
    }
    match kind {
        "ndarray" => {
            let (dtype, shape) = array_header(details, &mut value)?;
            cells.numbers(column, dtype, &shape, fitting(dtype, &shape, value)?);
        }
        "str" => {
            let text = str::from_utf8(&value).map_err(|_| "is not valid UTF-8")?;
            cells.member(column, |out| json_text::write(text, out));
            cells.file(column, None, "txt", vec![value]);
        }
        "json" => {
            json_text::syntax_error(&value).map_or(Ok(()), |_| Err("is not JSON"))?;
            cells.member(column, |out| out.extend_from_slice(&value));
            cells.file(column, None, "json", vec![value]);
        }
        "str_int" | "str_float" | "str_decimal" => {
            let number: f64 = str::from_utf8(&value)
                .ok()
                .and_then(|text| text.parse().ok())
                .ok_or("is no number")?;
            // Keep the text if it is valid JSON, since it may have more digits than a float holds.
            if json_text::syntax_error(&value).is_none() && !json_text::has_non_finite(&value) {
                cells.member(column, |out| out.extend_from_slice(&value));
            } else {
                cells.numbers(
                    column,
                    Dtype::F64,
                    &[],
                    number.to_le_bytes().to_vec().into(),
                );
            }
        }
        "jpeg_array" | "jpegarray" => add_list(cells, column, "jpeg", value)?,
        _ => match kind
            .strip_prefix("list[")
            .and_then(|rest| rest.strip_suffix(']'))
        {
            // Its first four bytes are reserved.
            Some(kind) => take(&mut value, 4).and_then(|_| add_list(cells, column, kind, value))?,
            None => add_media(cells, column, None, kind, value)?,
        },
    }
    Ok(())
}

/// An `ndarray`'s type and shape. Whichever `details` omits is read from the start of `value`.
fn array_header(details: &str, value: &mut Bytes) -> Result<(Dtype, Vec<u64>), &'static str> {
    let (name, shape) = details.split_once(':').unwrap_or((details, ""));
    let dtype = match name {
        "" => take_number(value, 1)
            .map(|code| {
                NUMBERS
                    .into_iter()
                    .find(|(listed, _)| u64::from(*listed) == code)
            })?
            .map(|(_, dtype)| dtype),
        _ => dtype_named(name),
    };
    let shape = match shape {
        "" => {
            let layout = take_number(value, 1)?;
            (0..layout >> 2)
                .map(|_| take_number(value, 1 << (layout & 3)))
                .collect()
        }
        _ => shape
            .split(',')
            .map(|len| len.trim().parse().map_err(|_| "has no shape"))
            .collect::<Result<_, _>>(),
    };
    Ok((dtype.ok_or("is an array of no known type")?, shape?))
}

/// Decodes a list, stored as a count, the elements' sizes, and then the elements.
fn add_list(
    cells: &mut Cells,
    column: &str,
    kind: &str,
    mut value: Bytes,
) -> Result<(), &'static str> {
    let count = take_number(&mut value, 4)?;
    let mut sizes = take(&mut value, 4 * count)?;
    for nth in 0..count as usize {
        add_media(
            cells,
            column,
            Some(nth),
            kind,
            take(&mut value, sizes.get_u32_le().into())?,
        )?;
    }
    Ok(())
}

fn add_media(
    cells: &mut Cells,
    column: &str,
    nth: Option<usize>,
    kind: &str,
    value: Bytes,
) -> Result<(), &'static str> {
    let extension = match kind {
        "jpeg" => Some("jpg"),
        "png" | "pkl" => Some(kind),
        "pil" => {
            if let Some(parts) = pixels(value.clone())? {
                cells.file(column, nth, "npy", parts).is_blob = nth.is_none();
                return Ok(());
            }
            Some("bin")
        }
        _ => None,
    };
    cells.blob(column, nth, extension, value);
    Ok(())
}

/// Converts a raw PIL image to a `.npy` header and data. `None` for a mode whose pixels are not
/// stored as NumPy would lay them out.
fn pixels(mut value: Bytes) -> Result<Option<Vec<Bytes>>, &'static str> {
    let [width, height, mode_len] = [
        take_number(&mut value, 4)?,
        take_number(&mut value, 4)?,
        take_number(&mut value, 4)?,
    ];
    let (dtype, channels) = match &take(&mut value, mode_len)?[..] {
        b"L" | b"P" => (Dtype::U8, None),
        b"LA" => (Dtype::U8, Some(2)),
        b"RGB" | b"YCbCr" | b"HSV" => (Dtype::U8, Some(3)),
        b"RGBA" | b"RGBX" | b"CMYK" => (Dtype::U8, Some(4)),
        b"I;16" => (Dtype::U16, None),
        b"I" => (Dtype::I32, None),
        b"F" => (Dtype::F32, None),
        _ => return Ok(None),
    };
    let shape: Vec<_> = [height, width].into_iter().chain(channels).collect();
    Ok(Some(vec![
        npy::header(dtype, &shape),
        fitting(dtype, &shape, value)?,
    ]))
}

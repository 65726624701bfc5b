//! NumPy's element types and its `.npy` header.

use bytes::{Buf, Bytes};

use crate::range::ObjectRange;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy pads its header to this, so that mapped data is aligned.
const ALIGNMENT: usize = 64;

#[cfg(not(target_endian = "little"))]
compile_error!("arrays are served in memory order, which must be little-endian");

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Dtype {
    /// As in `np.dtype("uint16")`.
    pub(crate) name: &'static str,
    /// As in a header.
    descr: &'static str,
    pub(crate) width: u64,
}

impl Dtype {
    pub(crate) const BOOL: Self = Self::new("bool", "|b1", 1);
    pub(crate) const U8: Self = Self::new("uint8", "|u1", 1);
    pub(crate) const U16: Self = Self::new("uint16", "<u2", 2);
    pub(crate) const U32: Self = Self::new("uint32", "<u4", 4);
    pub(crate) const U64: Self = Self::new("uint64", "<u8", 8);
    pub(crate) const I8: Self = Self::new("int8", "|i1", 1);
    pub(crate) const I16: Self = Self::new("int16", "<i2", 2);
    pub(crate) const I32: Self = Self::new("int32", "<i4", 4);
    pub(crate) const I64: Self = Self::new("int64", "<i8", 8);
    pub(crate) const F16: Self = Self::new("float16", "<f2", 2);
    pub(crate) const F32: Self = Self::new("float32", "<f4", 4);
    pub(crate) const F64: Self = Self::new("float64", "<f8", 8);

    pub(crate) const INTEGERS: [Self; 8] = [
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
    ];

    const fn new(name: &'static str, descr: &'static str, width: u64) -> Self {
        Self { name, descr, width }
    }

    /// A `datetime64` or `timedelta64`, such as `<M8[us]`.
    pub(super) const fn time(descr: &'static str) -> Self {
        Self::new(descr, descr, 8)
    }

    pub(crate) fn integer_named(name: &str) -> Option<Self> {
        Self::INTEGERS.into_iter().find(|dtype| dtype.name == name)
    }
}

/// What comes before the elements of an array in C order.
pub(crate) fn header(dtype: Dtype, shape: &[u64]) -> Bytes {
    let lengths: Vec<_> = shape.iter().map(u64::to_string).collect();
    let comma = if shape.len() == 1 { "," } else { "" };
    let text = format!(
        "{{'descr': '{}', 'fortran_order': False, 'shape': ({}{comma}), }}",
        dtype.descr,
        lengths.join(", ")
    );
    let preamble = MAGIC.len() + 4;
    let len = (preamble + text.len() + 1).next_multiple_of(ALIGNMENT) - preamble;
    let padded = format!("{text:0$}\n", len - 1);
    [
        MAGIC,
        &[1, 0],
        &(len as u16).to_le_bytes(),
        padded.as_bytes(),
    ]
    .concat()
    .into()
}

/// The type and the place of the elements of the array that starts with `head`, if those are
/// little-endian integers in one or two dimensions, row after row.
pub(super) fn integers(head: &[u8]) -> Result<Option<(Dtype, ObjectRange)>, &'static str> {
    const MALFORMED: &str = "its NumPy header is cut short or malformed; upload it again";
    let Some([major, _, rest @ ..]) = head.strip_prefix(MAGIC) else {
        return Err(MALFORMED);
    };
    let mut rest = rest;
    let len = rest
        .try_get_uint_le(if *major == 1 { 2 } else { 4 })
        .map_err(|_| MALFORMED)?;
    let start = (head.len() - rest.len()) as u64 + len;
    // Only a record type makes a header longer than `head`, and the type comes first.
    let text: String = String::from_utf8_lossy(&rest[..rest.len().min(len as usize)])
        .replace('"', "'")
        .split_whitespace()
        .collect();
    let value = |key| Some(text.split_once(&format!("'{key}':"))?.1);
    let descr = value("descr").ok_or(MALFORMED)?;
    let is_meant = |dtype: &Dtype| descr.starts_with(&format!("'{}'", dtype.descr));
    let Some(dtype) = Dtype::INTEGERS.into_iter().find(is_meant) else {
        return Ok(None);
    };
    let shape = value("shape").and_then(|shape| shape.strip_prefix('(')?.split_once(')'));
    let lengths = shape.ok_or(MALFORMED)?.0.split_terminator(',');
    // Python 2 marked long integers.
    let lengths: Result<Vec<u64>, _> = lengths
        .map(|len| len.trim_end_matches('L').parse())
        .collect();
    let count = match lengths.map_err(|_| MALFORMED)?[..] {
        [count] => count,
        [rows, columns]
            if value("fortran_order")
                .ok_or(MALFORMED)?
                .starts_with("False") =>
        {
            rows.saturating_mul(columns)
        }
        _ => return Ok(None),
    };
    Ok(Some((
        dtype,
        ObjectRange::at(start, count.saturating_mul(dtype.width)),
    )))
}

//! Small encodings that several formats read or write. Nothing here does I/O.

pub(crate) mod json_object;
pub(crate) mod json_text;
pub(crate) mod npy;
pub(crate) mod packed;
pub(crate) mod partitions;
pub(crate) mod varint;

pub(crate) use self::packed::PackedRows;

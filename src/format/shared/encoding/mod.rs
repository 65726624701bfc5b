//! Small encodings that several formats read or write. Nothing here does I/O.

pub(crate) mod json_object;
pub(in crate::format) mod json_text;
pub(crate) mod npy;
pub(in crate::format) mod packed;
pub(in crate::format) mod partitions;
pub(in crate::format) mod varint;

//! The layout of Megatron-LM's `.idx`, which shardfs both reads and writes.
//!
//! After the header come three arrays: each sequence's length as an `i32`, each sequence's byte
//! offset as an `i64`, and each document boundary as an `i64` that counts sequences.

use bytes::{BufMut, Bytes};

use super::cursor::WORD;
use crate::encoding::npy::Dtype;

/// The magic string followed by the version, which is always 1.
pub(crate) const MAGIC: &[u8] = b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0";
/// The length of the name `MMIDIDX` at the start of [`MAGIC`].
const NAME: usize = 7;
/// The width in bytes of a sequence's length.
pub(crate) const LENGTH: u64 = 4;
pub(crate) const FAIRSEQ_HEADER: u64 = MAGIC.len() as u64 + 1 + WORD;
pub(crate) const HEADER: u64 = FAIRSEQ_HEADER + WORD;

/// The header's code for each token type. Only fairseq has the last two.
pub(crate) const DTYPES: [(u8, Dtype); 8] = [
    (1, Dtype::U8),
    (2, Dtype::I8),
    (3, Dtype::I16),
    (4, Dtype::I32),
    (5, Dtype::I64),
    (8, Dtype::U16),
    (9, Dtype::U32),
    (10, Dtype::U64),
];

pub(crate) fn is_megatron_index(head: &[u8]) -> bool {
    head.starts_with(&MAGIC[..NAME])
}

pub(crate) fn header(dtype: Dtype, sequences: u64, documents: u64) -> Bytes {
    let (code, _) = DTYPES
        .iter()
        .find(|(_, listed)| *listed == dtype.in_megatron())
        .expect("tokens are integers");
    let mut header = [MAGIC, &[*code]].concat();
    header.put_u64_le(sequences);
    header.put_u64_le(documents + 1);
    header.into()
}

//! An Avro container file: a header with the schema, then blocks of records, each compressed alone
//! and followed by the header's marker. Does no I/O.

use std::io::Read;

use bytes::Bytes;
use lzma_rust2::XzReader;

use super::datum::{Datum, take_bytes, take_items, take_long};
use super::schema::Schema;
use crate::records::LARGEST_RECORD;
use crate::text::{printable, size};

pub(super) const MAGIC: &[u8] = b"Obj\x01";
pub(super) const MARKER: usize = 16;
/// A block starts with two numbers of at most 10 bytes each.
pub(super) const LONGEST_BLOCK_HEADER: u64 = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AvroCodec {
    None,
    Deflate,
    Snappy,
    Bzip2,
    Xz,
    Zstd,
}

pub(super) struct AvroHeader {
    pub(super) schema: Schema,
    pub(super) codec: AvroCodec,
    pub(super) marker: [u8; MARKER],
    pub(super) len: u64,
}

impl AvroHeader {
    /// `None` if `file` ends inside the header.
    pub(super) fn parse(file: &[u8]) -> Option<Result<Self, String>> {
        let Some(mut rest) = file.strip_prefix(MAGIC) else {
            return Some(Err("is not an Avro container file".into()));
        };
        let mut schema = &b""[..];
        let mut codec = &b"null"[..];
        take_items(&mut rest, |rest| {
            match (take_bytes(rest)?, take_bytes(rest)?) {
                (b"avro.schema", value) => schema = value,
                (b"avro.codec", value) => codec = value,
                _ => {}
            }
            Some(())
        })?;
        let (&marker, rest) = rest.split_first_chunk()?;
        let codec = match codec {
            b"null" => AvroCodec::None,
            b"deflate" => AvroCodec::Deflate,
            b"snappy" => AvroCodec::Snappy,
            b"bzip2" => AvroCodec::Bzip2,
            b"xz" => AvroCodec::Xz,
            b"zstandard" => AvroCodec::Zstd,
            other => {
                let name = printable(other);
                return Some(Err(format!(
                    "has the codec {name}, which is not a standard one"
                )));
            }
        };
        let schema =
            Schema::parse(schema).map_err(|why| format!("its schema cannot be used ({why})"));
        Some(schema.map(|schema| Self {
            schema,
            codec,
            marker,
            len: (file.len() - rest.len()) as u64,
        }))
    }
}

/// Takes a block's number of records and its stored size.
pub(super) fn take_block_header(bytes: &mut &[u8]) -> Option<[u64; 2]> {
    let mut number = || u64::try_from(take_long(bytes)?).ok();
    Some([number()?, number()?])
}

impl AvroCodec {
    pub(super) fn decompress(self, stored: &[u8]) -> Result<Vec<u8>, String> {
        let too_large = || format!("it is over the limit of {}", size(LARGEST_RECORD));
        let decoder: Box<dyn Read> = match self {
            Self::None => Box::new(stored),
            Self::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(stored)),
            Self::Xz => Box::new(XzReader::new_mem_limit(stored, false, 1 << 20)),
            Self::Zstd => {
                Box::new(zstd::Decoder::with_buffer(stored).map_err(|error| error.to_string())?)
            }
            Self::Snappy => {
                let (stored, checksum) = stored.split_last_chunk().ok_or("it is cut short")?;
                // No stream of Snappy grows more than this.
                if snap::raw::decompress_len(stored).is_ok_and(|len| len / 32 > stored.len()) {
                    return Err("it is cut short".into());
                }
                let plain = snap::raw::Decoder::new()
                    .decompress_vec(stored)
                    .map_err(|error| error.to_string())?;
                return match crc_fast::crc32_iso_hdlc(&plain) == u32::from_be_bytes(*checksum) {
                    true if plain.len() as u64 > LARGEST_RECORD => Err(too_large()),
                    true => Ok(plain),
                    false => Err("it fails its checksum".into()),
                };
            }
        };
        let mut plain = Vec::new();
        match decoder.take(LARGEST_RECORD + 1).read_to_end(&mut plain) {
            Ok(len) if len as u64 > LARGEST_RECORD => Err(too_large()),
            Ok(_) => Ok(plain),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// Where each of a block's `rows` ends. `None` unless they fill it.
pub(super) fn record_ends(schema: &Schema, block: &[u8], rows: u64) -> Option<Vec<u32>> {
    let mut rest = block;
    let end = |_| {
        schema
            .skip(&mut rest)
            .map(|()| (block.len() - rest.len()) as u32)
    };
    // Records of no bytes, which only a schema of nulls has, are not read.
    let ends = (0..rows)
        .take(block.len())
        .map(end)
        .collect::<Option<Vec<_>>>()?;
    (rest.is_empty() && ends.len() as u64 == rows).then_some(ends)
}

/// Calls `each` with every record of a file that is in memory.
pub(in crate::format) fn for_each_record(
    file: &Bytes,
    mut each: impl FnMut(&Datum) -> Result<(), String>,
) -> Result<(), String> {
    const DAMAGED: &str = "is cut short or damaged; upload it again";
    let header = AvroHeader::parse(file).ok_or(DAMAGED)??;
    let mut rest = &file[header.len as usize..];
    while !rest.is_empty() {
        let [rows, len] = take_block_header(&mut rest).ok_or(DAMAGED)?;
        let stored = rest.split_off(..len as usize).ok_or(DAMAGED)?;
        rest = rest.strip_prefix(&header.marker).ok_or(DAMAGED)?;
        let plain = header.codec.decompress(stored);
        let plain =
            plain.map_err(|why| format!("a block cannot be unpacked ({why}); upload it again"))?;
        let mut records = &plain[..];
        for _ in 0..rows {
            let record = (!records.is_empty()).then(|| header.schema.take(&mut records));
            each(&record.flatten().ok_or(DAMAGED)?)?;
        }
    }
    Ok(())
}

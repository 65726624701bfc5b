//! The stored forms of a file's deleted rows. Does no I/O.

use std::io::Cursor;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_ipc::reader::FileReader;
use arrow_schema::{ArrowError, DataType};
use bytes::Bytes;
use roaring::{RoaringBitmap, RoaringTreemap};

/// What a deletion vector's bitmap starts with.
const VECTOR_MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];

pub(crate) fn parse_vector(bytes: Bytes) -> Result<RoaringTreemap, String> {
    let framed = (bytes.split_first_chunk())
        .and_then(|(len, rest)| Some((u32::from_be_bytes(*len), rest.split_last_chunk()?)));
    let (_, (vector, checksum)) = framed
        .filter(|(len, (vector, _))| *len as usize == vector.len())
        .ok_or("the vector has another length than the log says")?;
    if crc_fast::crc32_iso_hdlc(vector) != u32::from_be_bytes(*checksum) {
        return Err("the vector fails its checksum".into());
    }
    let bitmap = (vector.strip_prefix(&VECTOR_MAGIC)).ok_or("the vector is of an unknown kind")?;
    RoaringTreemap::deserialize_from(bitmap).map_err(|error| error.to_string())
}

pub(crate) fn parse_bitmap(bytes: Bytes) -> Result<RoaringTreemap, String> {
    let rows = RoaringBitmap::deserialize_from(&bytes[..]).map_err(|error| error.to_string())?;
    Ok(RoaringTreemap::from_bitmaps([(0, rows)]))
}

pub(crate) fn parse_arrow(bytes: Bytes) -> Result<RoaringTreemap, String> {
    let read = || {
        let mut rows = RoaringTreemap::new();
        for batch in FileReader::try_new(Cursor::new(bytes), Some(vec![0]))? {
            let numbers = arrow_cast::cast(batch?.column(0), &DataType::UInt64)?;
            rows.extend(numbers.as_primitive::<UInt64Type>().iter().flatten());
        }
        Ok(rows)
    };
    read().map_err(|error: ArrowError| error.to_string())
}

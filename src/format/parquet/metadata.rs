//! Finds, checks and parses the metadata at the end of a Parquet file.
//!
//! Parsed in full, it takes milliseconds and megabytes. Reads use its compact form, `footer`, and
//! only statistics and `values.parquet` come back here.

use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
};

use super::thrift::{DEEPEST_SCHEMA, FooterInspection};
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Source, Weigh};
use crate::range::{KIB, MIB, ObjectRange};
use crate::shard::wrong_file_cause;
use crate::store::Object;
use crate::text::grouped;

pub(super) const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
const ENCRYPTED: &str = "is encrypted, and shardfs reads only plain Parquet";
/// The footer's length and the magic number.
pub(super) const TRAILER: u64 = 8;
/// The size of the first read from the end. It covers most footers and the page index before them,
/// and is no slower than a smaller read.
const TAIL_READ: u64 = 64 * KIB;
/// Several times the footer of ten thousand columns in a hundred row groups.
const LARGEST_FOOTER: u64 = 256 * MIB;
/// Parsed metadata is about this many times its stored size.
const PARSED_GROWTH: u64 = 8;

pub(super) struct FullMetadata {
    pub(super) parsed: ParquetMetaData,
    /// The stored footer up to the end of its schema.
    pub(super) stored_schema: Bytes,
    /// Where the footer lies in the object.
    pub(super) range: ObjectRange,
}

impl Weigh for FullMetadata {
    fn weight(&self) -> u64 {
        (self.parsed.memory_size() + self.stored_schema.len()) as u64
    }
}

impl FullMetadata {
    pub(super) async fn open(fetcher: &Arc<Fetcher>, object: &Arc<Object>) -> Result<Arc<Self>> {
        let id = object.id.child("parquet metadata");
        fetcher
            .memoize(id, || Self::read(fetcher, object, Ok))
            .await
    }

    /// Parses the metadata and passes it to `convert`, on a decoder's thread.
    pub(super) async fn read<T: Send + 'static>(
        fetcher: &Arc<Fetcher>,
        object: &Arc<Object>,
        convert: fn(Self) -> Result<T, ParquetError>,
    ) -> Result<T> {
        let range = locate(fetcher, object).await?;
        let subject = object.clone();
        let parse = move |bytes: Bytes| {
            let parsed = match FooterInspection::of(&bytes) {
                Ok(found) if found.is_encrypted => Err(ENCRYPTED.to_owned()),
                Ok(found) if found.is_too_deep => Err(format!(
                    "its schema nests over the limit of {DEEPEST_SCHEMA} levels"
                )),
                Ok(found) => Self::parse(&found.mend(&bytes), found.schema_end, range)
                    .and_then(convert)
                    .map_err(unusable),
                Err(_) => Err("its footer is malformed; write it again".to_owned()),
            };
            parsed.map_err(|cause| Error::damaged(&subject, cause))
        };
        let source = Source::Object(object.clone());
        fetcher.ensure(&source, range).await?;
        (fetcher.parse_fetched(&source, range, PARSED_GROWTH, parse)).await
    }

    fn parse(bytes: &[u8], schema_end: usize, range: ObjectRange) -> Result<Self, ParquetError> {
        // Keep the page counts per encoding, which tell how many pages need the dictionary.
        let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
        let parsed = without_invalid_dictionary_offsets(
            ParquetMetaDataReader::decode_metadata_with_options(bytes, Some(&options))?,
        )?;
        let is_outside = |chunk: &&ColumnChunkMetaData| {
            chunk.file_path().is_some_and(|path| !path.is_empty())
                || stored_range(chunk).end > range.start
        };
        let groups = (parsed.row_groups().iter()).filter(|group| group.num_rows() > 0);
        if let Some(chunk) = groups.flat_map(|group| group.columns()).find(is_outside) {
            let column = chunk.column_path().string();
            return Err(ParquetError::General(format!(
                "column {column} lies outside the file"
            )));
        }
        Ok(Self {
            parsed,
            stored_schema: Bytes::copy_from_slice(&bytes[..schema_end]),
            range,
        })
    }
}

/// The cause to report for a footer that the `parquet` crate rejects.
pub(super) fn unusable(error: ParquetError) -> String {
    let cause = describe(error);
    format!("its footer cannot be used ({cause}); write it again")
}

pub(super) fn stored_range(chunk: &ColumnChunkMetaData) -> ObjectRange {
    // Negative numbers wrap to offsets beyond the end of any file.
    let start = chunk
        .dictionary_page_offset()
        .unwrap_or(chunk.data_page_offset());
    ObjectRange::at(start as u64, chunk.compressed_size() as u64)
}

/// The message of a `parquet` crate error, without its "Parquet error: " prefix.
pub(super) fn describe(error: impl ToString) -> String {
    let text = error.to_string();
    text.rsplit("Parquet error: ")
        .next()
        .unwrap_or(&text)
        .to_owned()
}

async fn locate(fetcher: &Arc<Fetcher>, object: &Arc<Object>) -> Result<ObjectRange> {
    let source = Source::Object(object.clone());
    let size = object.size();
    let tail = fetcher
        .bytes(
            &source,
            ObjectRange::new(size.saturating_sub(TAIL_READ), size),
        )
        .await?;
    let cause = match tail
        .last_chunk::<{ TRAILER as usize }>()
        .map(|trailer| trailer.split_at(4))
    {
        Some((len, MAGIC)) => {
            let len = u64::from(u32::from_le_bytes([len[0], len[1], len[2], len[3]]));
            match size.checked_sub(TRAILER + len) {
                _ if len > LARGEST_FOOTER => format!(
                    "its footer is over the limit of {} bytes",
                    grouped(LARGEST_FOOTER)
                ),
                Some(start) => return Ok(ObjectRange::at(start, len)),
                None => "its footer is longer than the file; upload it again".to_owned(),
            }
        }
        Some((_, ENCRYPTED_MAGIC)) => ENCRYPTED.to_owned(),
        _ => {
            let head = fetcher
                .bytes(&source, ObjectRange::at(0, KIB.min(size)))
                .await?;
            let cause = if head.starts_with(MAGIC) {
                "ends before its footer; upload it again"
            } else {
                wrong_file_cause(&head).unwrap_or("is not a Parquet file")
            };
            cause.to_owned()
        }
    };
    Err(Error::damaged(object, cause))
}

/// Clears impossible dictionary offsets. Some writers store 0 for a chunk that has no dictionary.
fn without_invalid_dictionary_offsets(
    metadata: ParquetMetaData,
) -> Result<ParquetMetaData, ParquetError> {
    let mut builder = metadata.into_builder();
    let mut groups = builder.take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        let data_start = chunk.data_page_offset();
        let is_impossible =
            |start: i64| start < MAGIC.len() as i64 || (data_start > 0 && start > data_start);
        if chunk.dictionary_page_offset().is_some_and(is_impossible) {
            *chunk = chunk
                .clone()
                .into_builder()
                .set_dictionary_page_offset(None)
                .build()?;
        }
    }
    Ok(builder.set_row_groups(groups).build())
}

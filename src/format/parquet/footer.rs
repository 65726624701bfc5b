//! Finds, checks and parses the metadata at the end of a Parquet file.

use std::sync::Arc;

use arrow_schema::{DataType, Fields, TimeUnit};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader,
};

use super::thrift::{DEEPEST_SCHEMA, Inspection};
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Priority, Source, Weigh};
use crate::format::shared::shard::wrong_file_cause;
use crate::format::shared::table::{TableSchema, retyped};
use crate::range::{KIB, MIB, ObjectRange};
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

pub(super) struct Footer {
    pub(super) object: Arc<Object>,
    pub(super) metadata: ParquetMetaData,
    pub(super) schema: TableSchema,
    pub(super) decoded_fields: Fields,
    /// The start offset of every column chunk, then the end of the last chunk. Ascending.
    pub(super) chunk_starts: Arc<[u64]>,
}

impl Weigh for Footer {
    fn weight(&self) -> u64 {
        (self.metadata.memory_size()
            + 2 * self.decoded_fields.size()
            + size_of_val(&*self.chunk_starts)) as u64
    }
}

impl Footer {
    pub(super) async fn open(fetcher: &Arc<Fetcher>, object: &Arc<Object>) -> Result<Arc<Self>> {
        let read = || async {
            let range = locate(fetcher, object).await?;
            let bytes = fetcher
                .bytes(&Source::Object(object.clone()), range)
                .await?;
            let object = object.clone();
            let subject = object.clone();
            let parse = move || {
                let parsed = match Inspection::of(&bytes) {
                    Ok(found) if found.is_encrypted => Err(ENCRYPTED.to_owned()),
                    Ok(found) if found.is_too_deep => Err(format!(
                        "its schema nests over the limit of {DEEPEST_SCHEMA} levels"
                    )),
                    Ok(found) => Self::parse(object.clone(), &found.mend(&bytes), range.start)
                        .map_err(|error| {
                            format!(
                                "its footer cannot be used ({}); write it again",
                                describe(error)
                            )
                        }),
                    Err(_) => Err("its footer is malformed; write it again".to_owned()),
                };
                parsed.map_err(|cause| Error::damaged(object, cause))
            };
            fetcher
                .decode(
                    subject,
                    Priority::Foreground,
                    range.len() * PARSED_GROWTH,
                    parse,
                )
                .await
        };
        fetcher
            .memoize(object.id.child("parquet footer"), read)
            .await
    }

    fn parse(object: Arc<Object>, bytes: &[u8], footer_start: u64) -> Result<Self, ParquetError> {
        // Keep the page counts per encoding, which tell how many pages need the dictionary.
        let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
        let metadata = without_invalid_dictionary_offsets(
            ParquetMetaDataReader::decode_metadata_with_options(bytes, Some(&options))?,
        )?;
        let file = metadata.file_metadata();
        // An embedded Arrow schema only refines the types, so ignore it if it is unusable.
        let schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())
            .or_else(|_| parquet_to_arrow_schema(file.schema_descr(), None))?;
        let rows = metadata
            .row_groups()
            .iter()
            .map(|group| u64::try_from(group.num_rows()));
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        let schema = TableSchema::new(
            &with_true_time_units(schema.fields(), file),
            rows.into_iter(),
        );
        if schema.leaves().len() != file.schema_descr().num_columns() {
            return Err(ParquetError::General(
                "its schema has columns of no known layout".into(),
            ));
        }

        let mut ranges = Vec::new();
        for group in metadata
            .row_groups()
            .iter()
            .filter(|group| group.num_rows() > 0)
        {
            for chunk in group.columns() {
                let range = stored_range(chunk);
                if chunk.file_path().is_some_and(|path| !path.is_empty())
                    || range.end > footer_start
                {
                    let cause = format!(
                        "column {} lies outside the file",
                        chunk.column_path().string()
                    );
                    return Err(ParquetError::General(cause));
                }
                ranges.push(range);
            }
        }
        ranges.sort_unstable_by_key(|range| range.start);
        let last_end = ranges.last().map(|range| range.end);
        Ok(Self {
            object,
            decoded_fields: schema.decoded_fields(),
            chunk_starts: ranges
                .iter()
                .map(|range| range.start)
                .chain(last_end)
                .collect(),
            metadata,
            schema,
        })
    }

    /// Whether version 2 page headers give the value count as the row count, as Arrow's C++ writer
    /// did before release 12.
    pub(super) fn miscounts_rows_of_lists(&self) -> bool {
        let writer = self
            .metadata
            .file_metadata()
            .created_by()
            .filter(|writer| writer.starts_with("parquet-cpp"));
        let major = writer.and_then(|writer| {
            writer
                .split_once("version ")?
                .1
                .split('.')
                .next()?
                .parse::<u32>()
                .ok()
        });
        major.is_some_and(|major| major < 12)
    }

    pub(super) fn source(&self) -> Source {
        Source::Object(self.object.clone())
    }

    pub(super) fn chunk(&self, group: usize, leaf: usize) -> &ColumnChunkMetaData {
        self.metadata.row_group(group).column(leaf)
    }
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
    let (source, size) = (Source::Object(object.clone()), object.size());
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

/// Retypes Spark's INT96 timestamps as microseconds. INT96 is otherwise read as nanoseconds, which
/// overflows for dates such as the common 9999-12-31.
fn with_true_time_units(fields: &Fields, file: &FileMetaData) -> Fields {
    let mut keys = file
        .key_value_metadata()
        .into_iter()
        .flatten()
        .map(|pair| &pair.key);
    let is_from_spark = keys.any(|key| key.starts_with("org.apache.spark"));
    let change = |data_type| match data_type {
        DataType::Timestamp(TimeUnit::Nanosecond, None) if is_from_spark => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        other => other,
    };
    let has_int96 = (file.schema_descr().columns().iter())
        .any(|leaf| leaf.physical_type() == parquet::basic::Type::INT96);
    fields
        .iter()
        .map(|field| {
            if has_int96 {
                retyped(field, &change)
            } else {
                field.clone()
            }
        })
        .collect()
}

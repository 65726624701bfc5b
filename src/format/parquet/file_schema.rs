//! A file's columns, as Parquet and as Arrow types. The shards of a series have the same schema, and
//! share one parsed copy of it.

use std::cell::Cell;
use std::sync::Arc;

use arrow_schema::{DataType, Fields, TimeUnit};
use bytes::Bytes;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescPtr;
use prost::Message;

use super::metadata::{FullMetadata, unusable};
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Weigh};
use crate::id::ContentId;
use crate::scheduler::Priority;
use crate::store::Object;
use crate::table::{TableSchema, parts, retyped};

/// A parsed schema is up to about this many times its stored size.
const PARSED_GROWTH: u64 = 32;

/// Everything in a footer that decides the columns' types.
#[derive(Clone, Message)]
pub(super) struct StoredSchema {
    #[prost(bytes = "bytes", tag = "1")]
    thrift: Bytes,
    #[prost(string, optional, tag = "2")]
    arrow_schema: Option<String>,
    #[prost(bool, tag = "3")]
    is_from_spark: bool,
}

impl StoredSchema {
    pub(super) fn of(metadata: &FullMetadata) -> Self {
        let notes = metadata.parsed.file_metadata().key_value_metadata();
        let notes = || notes.into_iter().flatten();
        let arrow_schemas = notes().filter(|note| note.key == ARROW_SCHEMA_META_KEY);
        Self {
            thrift: metadata.stored_schema.clone(),
            arrow_schema: arrow_schemas.rev().find_map(|note| note.value.clone()),
            is_from_spark: notes().any(|note| note.key.starts_with("org.apache.spark")),
        }
    }
}

pub(super) struct FileSchema {
    /// With no row groups. The decoder takes its schema in this form.
    pub(super) metadata: ParquetMetaData,
    /// With no row groups.
    pub(super) table: TableSchema,
    weight: u64,
}

impl Weigh for FileSchema {
    fn weight(&self) -> u64 {
        self.weight
    }
}

impl FileSchema {
    /// `stored` is an encoded [`StoredSchema`].
    pub(super) async fn open(
        fetcher: &Fetcher,
        object: &Object,
        stored: Bytes,
    ) -> Result<Arc<Self>> {
        let id = ContentId::of("parquet schema").child(&stored);
        let memory = stored.len() as u64 * PARSED_GROWTH;
        let parse =
            move || Self::parse(stored).map_err(|error| Error::damaged("", unusable(error)));
        let parse = || {
            fetcher
                .scheduler
                .decode("", Priority::Foreground, memory, parse)
        };
        // An error is shared too, so it gets its object's name only here.
        let parsed = fetcher.memoize(id, parse).await;
        parsed.map_err(|error| Error::damaged(object, error.cause()))
    }

    fn parse(stored: Bytes) -> Result<Self, ParquetError> {
        let stored =
            StoredSchema::decode(stored).map_err(|error| ParquetError::External(error.into()))?;
        let descriptor = ParquetMetaDataReader::decode_schema(&stored.thrift)?;
        // An embedded Arrow schema only refines the types, so ignore it if it is unusable.
        let embedded = stored.arrow_schema.and_then(|schema| {
            let note = KeyValue::new(ARROW_SCHEMA_META_KEY.to_owned(), schema);
            parquet_to_arrow_schema(&descriptor, Some(&vec![note])).ok()
        });
        let table = match embedded {
            Some(arrow) if !stored.is_from_spark => TableSchema::new(&arrow.fields),
            embedded => {
                let arrow =
                    embedded.map_or_else(|| parquet_to_arrow_schema(&descriptor, None), Ok)?;
                let is_int96 =
                    |&leaf: &usize| descriptor.column(leaf).physical_type() == Type::INT96;
                let leaves = Vec::from_iter((0..descriptor.num_columns()).filter(is_int96));
                // Spark's were never read as nanoseconds.
                TableSchema::new(&in_microseconds(&arrow.fields, &leaves))
                    .with_corrected(leaves.into_iter().filter(|_| !stored.is_from_spark))
            }
        };
        if table.leaves().len() != descriptor.num_columns() {
            return Err(ParquetError::General(
                "its schema has columns of no known layout".into(),
            ));
        }
        let file = FileMetaData::new(1, 0, None, None, descriptor, None);
        let metadata = ParquetMetaData::new(file, Vec::new());
        Ok(Self {
            weight: (metadata.memory_size() + 3 * table.decoded_fields().size()) as u64,
            metadata,
            table,
        })
    }

    pub(super) fn descriptor(&self) -> SchemaDescPtr {
        self.metadata.file_metadata().schema_descr_ptr()
    }
}

/// Retypes the INT96 timestamps in `leaves`. They run from year 1 to 9999, and the nanoseconds that they
/// would be read as hold only 1677 to 2262.
fn in_microseconds(fields: &Fields, leaves: &[usize]) -> Fields {
    let next_leaf = Cell::new(0);
    let change = |data_type| {
        if parts(&data_type).is_some() {
            return data_type;
        }
        let leaf = next_leaf.replace(next_leaf.get() + 1);
        match data_type {
            DataType::Timestamp(TimeUnit::Nanosecond, zone)
                if leaves.binary_search(&leaf).is_ok() =>
            {
                DataType::Timestamp(TimeUnit::Microsecond, zone)
            }
            other => other,
        }
    };
    fields.iter().map(|field| retyped(field, &change)).collect()
}

//! The compact form of a footer: what reads need from it, in about a fifth of its stored size.
//!
//! The footers of thousands of shards do not fit in memory, so a shuffle opens one for nearly every
//! sample. This form is kept in the disk cache and used in place, with nothing to parse.

use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescPtr;
use prost::Message;

use super::chunk::{Chunk, NUMBERS};
use super::file_schema::{FileSchema, StoredSchema};
use super::metadata::FullMetadata;
use crate::encoding::PackedRows;
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Persist, Source, Weigh};
use crate::range::ObjectRange;
use crate::store::Object;
use crate::table::TableSchema;

/// The record in the cache.
#[derive(Clone, Message)]
struct FooterRecord {
    /// A [`StoredSchema`].
    #[prost(bytes = "bytes", tag = "1")]
    schema: Bytes,
    #[prost(uint64, repeated, tag = "2")]
    group_rows: Vec<u64>,
    /// [`PackedRows`] of the chunks, row group by row group.
    #[prost(bytes = "bytes", tag = "3")]
    chunks: Bytes,
    #[prost(bool, tag = "4")]
    miscounts_rows_of_lists: bool,
}

impl FooterRecord {
    /// Also returns where the footer lies.
    fn of(metadata: FullMetadata) -> Result<(Self, ObjectRange), ParquetError> {
        let groups = metadata.parsed.row_groups();
        let group_rows = groups.iter().map(|group| u64::try_from(group.num_rows()));
        let group_rows: Vec<_> = group_rows.collect::<Result<_, _>>()?;
        let chunks = groups.iter().zip(&group_rows).flat_map(|(group, &rows)| {
            (group.columns().iter()).map(move |chunk| Chunk::pack(chunk, rows))
        });
        let record = Self {
            schema: StoredSchema::of(&metadata).encode_to_vec().into(),
            chunks: PackedRows::encode(&chunks.collect::<Vec<_>>()),
            miscounts_rows_of_lists: miscounts_rows_of_lists(metadata.parsed.file_metadata()),
            group_rows,
        };
        Ok((record, metadata.range))
    }
}

impl Weigh for FooterRecord {
    fn weight(&self) -> u64 {
        (self.schema.len() + size_of_val(&self.group_rows[..]) + self.chunks.len()) as u64
    }
}

impl Persist for FooterRecord {
    fn encode(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    fn decode(bytes: Bytes) -> Option<Self> {
        Message::decode(bytes).ok()
    }
}

pub(super) struct Footer {
    pub(super) object: Arc<Object>,
    pub(super) file_schema: Arc<FileSchema>,
    pub(super) schema: TableSchema,
    /// Whether version 2 page headers give the value count as the row count.
    pub(super) miscounts_rows_of_lists: bool,
    chunks: PackedRows<NUMBERS>,
    weight: u64,
}

impl Weigh for Footer {
    fn weight(&self) -> u64 {
        self.weight
    }
}

impl Footer {
    pub(super) async fn open(fetcher: &Arc<Fetcher>, object: &Arc<Object>) -> Result<Arc<Self>> {
        let id = object.id.child("parquet footer 1");
        let compact = || async {
            let (record, stored) = FullMetadata::read(fetcher, object, FooterRecord::of).await?;
            fetcher.release_within(&Source::Object(object.clone()), stored);
            Ok(record)
        };
        let load = || async {
            let record = fetcher.load_or_compute(id, compact).await?;
            let file_schema = FileSchema::open(fetcher, object, record.schema.clone()).await?;
            let count = record.group_rows.len() * file_schema.table.leaves().len();
            Ok(Self {
                object: object.clone(),
                // The schema is counted again, since this may be the last to hold it.
                weight: record.weight() + file_schema.weight(),
                schema: file_schema.table.with_groups(record.group_rows),
                miscounts_rows_of_lists: record.miscounts_rows_of_lists,
                chunks: PackedRows::decode(record.chunks, count).ok_or_else(|| {
                    Error::damaged(object, "its row groups lack columns; write it again")
                })?,
                file_schema,
            })
        };
        fetcher.memoize(id, load).await
    }

    pub(super) fn source(&self) -> Source {
        Source::Object(self.object.clone())
    }

    pub(super) fn column(&self, leaf: usize) -> ColumnDescPtr {
        let file = self.file_schema.metadata.file_metadata();
        file.schema_descr().column(leaf)
    }

    pub(super) fn chunk(&self, group: usize, leaf: usize) -> Chunk {
        let numbers = self.chunks.row(self.chunk_number(group, leaf));
        Chunk::unpack(numbers, self.schema.rows_in(group))
    }

    pub(super) fn stored_range(&self, group: usize, leaf: usize) -> ObjectRange {
        let [start, len] = self.chunks.start_of_row(self.chunk_number(group, leaf));
        ObjectRange::at(start, len)
    }

    fn chunk_number(&self, group: usize, leaf: usize) -> usize {
        group * self.schema.leaves().len() + leaf
    }

    /// The start offset of every column chunk, then the end of the last chunk. Ascending.
    pub(super) fn chunk_starts(&self) -> Arc<[u64]> {
        let leaves = 0..self.schema.leaves().len();
        let of_group = |group| (leaves.clone()).map(move |leaf| self.stored_range(group, leaf));
        let mut ranges: Vec<_> = self.schema.groups().flat_map(of_group).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let last_end = ranges.last().map(|range| range.end);
        let starts = ranges.iter().map(|range| range.start);
        starts.chain(last_end).collect()
    }
}

/// Arrow's C++ writer did so before release 12.
fn miscounts_rows_of_lists(file: &FileMetaData) -> bool {
    let major = |writer: &str| {
        let (_, version) = writer.strip_prefix("parquet-cpp")?.split_once("version ")?;
        version.split('.').next()?.parse::<u32>().ok()
    };
    (file.created_by().and_then(major)).is_some_and(|major| major < 12)
}

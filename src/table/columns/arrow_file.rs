//! `values.arrow`: one column as an Arrow IPC file, with an extent of batches for each row group.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_ipc::convert::IpcSchemaEncoder;
use arrow_ipc::writer::{
    DictionaryTracker, FileWriter, IpcDataGenerator, IpcWriteContext, IpcWriteOptions,
    write_message,
};
use arrow_ipc::{Block, FooterBuilder, MetadataVersion};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, Vector, WIPOffset};

use super::column_files::ColumnFiles;
use crate::encoding::Words;
use crate::error::{Error, Result};
use crate::fetch::{Derivation, Extent, Fetcher, Persist, Sink, Source, Weigh};
use crate::scheduler::Priority;
use crate::store::Object;
use crate::table::TableRef;
use crate::table::schema::{SchemaColumn, Values, retyped};

const MAGIC: &[u8] = b"ARROW1";
const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];
const STORED_SIZES: Words<2> = Words([8, 8]);
/// What a footer takes for each batch.
pub(in crate::table) const BLOCK_LEN: u64 = size_of::<Block>() as u64;

/// The file's extents. Encodes every row group, since the size is not known otherwise.
pub(in crate::table) async fn extents(files: &ColumnFiles<'_>) -> Result<Vec<Extent>> {
    let schema = schema(&files.table.schema().columns[files.column]);
    let header = header(&schema).map_err(|error| Error::damaged(&files.source.object, error))?;
    let (batches, sizes) = batches(files, &schema).await?;
    let footer = footer(&schema, &sizes.blocks(header.len() as u64));
    let [header, footer] = [header, footer].map(|bytes| vec![Extent::Inline(bytes)]);
    Ok([header, batches, footer].concat())
}

pub(in crate::table) fn header(schema: &Schema) -> Result<Bytes, ArrowError> {
    FileWriter::try_new(Vec::new(), schema).map(|writer| writer.get_ref().clone().into())
}

/// The column's batches, cast to the type in `schema`.
pub(in crate::table) async fn batches(
    files: &ColumnFiles<'_>,
    schema: &SchemaRef,
) -> Result<(Vec<Extent>, BatchSizes)> {
    let groups = files
        .per_group(|group| measure(files, schema.clone(), group))
        .await?;
    let mut extents = Vec::new();
    let mut all = BatchSizes::default();
    for (_, (source, sizes)) in groups {
        extents.push(Extent::all_of(source));
        all.0.extend(&sizes.0);
    }
    Ok((extents, all))
}

/// The column's declared type, with dictionaries replaced by their values. An IPC file allows one
/// dictionary per field, but each row group has its own.
pub(in crate::table) fn schema(column: &SchemaColumn) -> SchemaRef {
    let plain = retyped(&column.declared, &|data_type| match data_type {
        DataType::Dictionary(_, values) => *values,
        other => other,
    });
    let is_nullable = plain.is_nullable() || column.depth > 0;
    Arc::new(Schema::new(vec![
        Field::clone(&plain).with_nullable(is_nullable),
    ]))
}

fn footer(schema: &Schema, blocks: &[Block]) -> Bytes {
    let mut buffer = FlatBufferBuilder::new();
    let dictionaries = buffer.create_vector::<Block>(&[]);
    let batches = buffer.create_vector(blocks);
    let footer = finish_footer(buffer, schema, dictionaries, batches);
    let len = (footer.len() as i32).to_le_bytes();
    [&END_OF_STREAM, &footer[..], &len, MAGIC].concat().into()
}

/// The bytes before and after a footer's list of `count` blocks, for a file that computes that list
/// in parts. `None` if a footer cannot hold that many.
pub(in crate::table) fn around_blocks(schema: &Schema, count: u64) -> Option<[Bytes; 2]> {
    // A FlatBuffer is built from its end, so it ends with the length of the first vector made.
    let mut buffer = FlatBufferBuilder::new();
    let batches = buffer.create_vector::<Block>(&[]);
    let dictionaries = buffer.create_vector::<Block>(&[]);
    let mut start = finish_footer(buffer, schema, dictionaries, batches);
    *start.last_chunk_mut()? = u32::try_from(count).ok()?.to_le_bytes();
    let len = i32::try_from(start.len() as u64 + count * BLOCK_LEN).ok()?;
    let before = [&END_OF_STREAM, &start[..]].concat();
    Some([before.into(), [&len.to_le_bytes(), MAGIC].concat().into()])
}

fn finish_footer<'a>(
    mut buffer: FlatBufferBuilder<'a>,
    schema: &Schema,
    dictionaries: WIPOffset<Vector<'a, Block>>,
    batches: WIPOffset<Vector<'a, Block>>,
) -> Vec<u8> {
    let schema = IpcSchemaEncoder::new().schema_to_fb_offset(&mut buffer, schema);
    let mut footer = FooterBuilder::new(&mut buffer);
    footer.add_version(MetadataVersion::V5);
    footer.add_schema(schema);
    footer.add_dictionaries(dictionaries);
    footer.add_recordBatches(batches);
    let root = footer.finish();
    buffer.finish(root, None);
    buffer.finished_data().to_vec()
}

async fn measure(
    files: &ColumnFiles<'_>,
    schema: SchemaRef,
    group: usize,
) -> Result<(Source, Arc<BatchSizes>)> {
    let ColumnFiles {
        fetcher,
        source,
        column,
        ..
    } = *files;
    if source.journal.is_of_earlier_revision() && has_split_batch(files, group).await? {
        source.require_own_inodes()?;
    }
    // Another release of the library may lay out the same batches differently.
    let id = source
        .cache_id(files.table.schema())
        .child("arrow batches 2")
        .child(arrow_array::ARROW_VERSION);
    let mut id = id.nth(column as u64).nth(group as u64);
    let of_table = self::schema(&files.table.schema().columns[column]);
    if schema.field(0).data_type() != of_table.field(0).data_type() {
        id = id.child(schema.field(0).data_type().to_string());
    }
    let derivation = Arc::new(EncodedBatches {
        source: source.clone(),
        schema,
        column,
        group,
    });
    let write = || async {
        let (sink, sizes) = derivation
            .write(fetcher, fetcher.sink(id, Priority::Foreground))
            .await?;
        sink.finish();
        Ok(sizes)
    };
    let sizes = fetcher.memoize_on_disk(id.child("sizes"), write).await?;
    let len = sizes.0.as_flattened().iter().sum();
    Ok((
        Source::Derived {
            id,
            len,
            derivation,
        },
        sizes,
    ))
}

/// Whether a batch is too large for its usual number of rows. An earlier release kept it whole.
async fn has_split_batch(files: &ColumnFiles<'_>, group: usize) -> Result<bool> {
    let part = files.table.schema().chunk(files.column, group);
    let table = files.source.open(files.fetcher).await?;
    let usual = table.scan(files.fetcher, &part).await?.batch_size.rows;
    let count = |rows: &mut Vec<u64>, values: Values| {
        rows.push(values.array.len() as u64);
        Ok(())
    };

    let rows = (files.source).fold_chunk(
        files.fetcher,
        files.column,
        group,
        Priority::Foreground,
        Vec::new(),
        count,
    );
    Ok(rows.await?.iter().rev().skip(1).any(|&rows| rows != usual))
}

/// The sizes of each batch's metadata and body.
#[derive(Default)]
pub(in crate::table) struct BatchSizes(pub(in crate::table) Vec<[u64; 2]>);

impl BatchSizes {
    /// The footer's entries for these batches, if the first is at offset `start` of the file.
    pub(in crate::table) fn blocks(&self, mut start: u64) -> Vec<Block> {
        let block = |&[metadata, body]: &[u64; 2]| {
            let block = Block::new(start as i64, metadata as i32, body as i64);
            start += metadata + body;
            block
        };
        self.0.iter().map(block).collect()
    }
}

impl Weigh for BatchSizes {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}

impl Persist for BatchSizes {
    fn encode(&self) -> Bytes {
        STORED_SIZES.encode(self.0.iter().copied())
    }

    fn decode(bytes: Bytes) -> Option<Self> {
        Some(Self(STORED_SIZES.decode(&bytes)?.collect()))
    }
}

struct EncodedBatches {
    source: TableRef,
    schema: SchemaRef,
    column: usize,
    group: usize,
}

impl EncodedBatches {
    async fn write(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<(Sink, BatchSizes)> {
        let schema = self.schema.clone();
        let priority = sink.priority();
        let step = move |(sink, sizes): &mut (Sink, BatchSizes), values| {
            sizes.0.push(write_batch(values, &schema, sink)?);
            Ok(())
        };
        let state = (sink, BatchSizes(Vec::new()));
        self.source
            .fold_chunk(fetcher, self.column, self.group, priority, state, step)
            .await
    }
}

#[async_trait]
impl Derivation for EncodedBatches {
    fn object(&self) -> &Object {
        &self.source.object
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<Sink> {
        Ok(self.write(fetcher, sink).await?.0)
    }
}

pub(in crate::table) fn write_batch(
    Values { array, nulls }: Values,
    schema: &SchemaRef,
    sink: &mut impl Write,
) -> Result<[u64; 2], ArrowError> {
    let mut array = arrow_cast::cast(&array, schema.field(0).data_type())?;
    if let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > array.logical_null_count()) {
        array = arrow_select::nullif::nullif(&array, &BooleanArray::new(!nulls.inner(), None))?;
    }
    let batch = RecordBatch::try_new(schema.clone(), vec![array])?;
    let options = IpcWriteOptions::default();
    let mut dictionaries = DictionaryTracker::new(true);
    let mut context = IpcWriteContext::default();
    let (_, message) =
        IpcDataGenerator::default().encode(&batch, &mut dictionaries, &options, &mut context)?;
    let (metadata, body) = write_message(sink, message, &options)?;
    Ok([metadata as u64, body as u64])
}

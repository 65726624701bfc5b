//! One column as a Parquet file of its own: its chunks as they are stored, under a new footer.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{FieldRef, Schema};
use bytes::Bytes;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use parquet::basic::ColumnOrder;
use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter,
    RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::metadata::{MAGIC, TRAILER, stored_range};
use crate::fetch::{Extent, Source};

/// The Thrift encoding of `TypeDefinedOrder`, the column order that every reader supports: a union
/// whose first field is an empty struct.
const TYPE_DEFINED_ORDER: [u8; 3] = [0x1C, 0, 0];

pub(super) fn of_column(
    source: &Source,
    metadata: &ParquetMetaData,
    field: &FieldRef,
    leaves: Range<usize>,
) -> Result<Vec<Extent>> {
    let file = metadata.file_metadata();
    let root = Type::group_type_builder(file.schema().name())
        .with_fields(vec![file.schema_descr().get_column_root_ptr(leaves.start)])
        .build()?;
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));

    let mut extents = vec![Extent::Inline(Bytes::from_static(MAGIC))];
    let mut end = MAGIC.len() as u64;
    let mut groups = Vec::new();
    for group in (metadata.row_groups().iter()).filter(|group| group.num_rows() > 0) {
        let mut chunks = Vec::new();
        for leaf in leaves.clone() {
            let chunk = group.column(leaf);
            let order = file.column_order(leaf);
            chunks.push(moved(
                chunk,
                end,
                matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_)),
            )?);
            extents.push(Extent::Stored(source.clone(), stored_range(chunk)));
            end += stored_range(chunk).len();
        }
        let bytes = chunks.iter().map(ColumnChunkMetaData::uncompressed_size);
        let group = RowGroupMetaData::builder(schema.clone())
            .set_num_rows(group.num_rows())
            .set_total_byte_size(bytes.fold(0, i64::saturating_add));
        groups.push(group.set_column_metadata(chunks).build()?);
    }

    // Keep only the Arrow schema, since other key-value metadata describes the whole table.
    let mut notes = file.key_value_metadata().into_iter().flatten();
    let notes = notes
        .find(|note| note.key == ARROW_SCHEMA_META_KEY)
        .map(|note| {
            vec![KeyValue::new(
                note.key.clone(),
                encode_arrow_schema(&Schema::new([field.clone()])),
            )]
        });
    let created_by = file.created_by().map(str::to_owned);
    let of_column = FileMetaData::new(
        file.version(),
        file.num_rows(),
        created_by,
        notes,
        schema,
        None,
    );
    let mut bytes = Vec::new();
    ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(of_column, groups)).finish()?;

    // The writer ends the footer with its own column orders. For floats it picks a newer order,
    // which the statistics were not computed in and which some readers reject. Overwrite them.
    let orders_end = bytes.len() - TRAILER as usize - 1;
    let orders = TYPE_DEFINED_ORDER.repeat(leaves.len());
    bytes[orders_end - orders.len()..orders_end].copy_from_slice(&orders);
    extents.push(Extent::Inline(bytes.into()));
    Ok(extents)
}

/// The metadata of `chunk` relocated to `start`. The page index and Bloom filter are not copied.
fn moved(
    chunk: &ColumnChunkMetaData,
    start: u64,
    keeps_statistics: bool,
) -> Result<ColumnChunkMetaData> {
    let shifted =
        |offset: i64| ((offset as u64).saturating_sub(stored_range(chunk).start) + start) as i64;
    let mut builder = ColumnChunkMetaData::builder(chunk.column_descr_ptr())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_compression_codec(chunk.compression_codec())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(shifted(chunk.data_page_offset()))
        .set_dictionary_page_offset(chunk.dictionary_page_offset().map(shifted))
        .set_unencoded_byte_array_data_bytes(chunk.unencoded_byte_array_data_bytes())
        .set_repetition_level_histogram(chunk.repetition_level_histogram().cloned())
        .set_definition_level_histogram(chunk.definition_level_histogram().cloned());
    if let Some(statistics) = chunk.statistics().filter(|_| keeps_statistics) {
        builder = builder.set_statistics(statistics.clone());
    }
    builder.build()
}

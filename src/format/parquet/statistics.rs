//! What a footer's statistics say of a column chunk's values.

use arrow_schema::Field;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::CompressionCodec;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::schema::types::ColumnDescriptor;

use crate::table::{ChunkStats, GroupBounds, ValueCounts};

pub(super) fn of_chunk(chunk: &ColumnChunkMetaData, rows: u64) -> ChunkStats {
    let column = chunk.column_descr();
    let entries = match column.max_rep_level() {
        0 => rows,
        _ => unsigned(chunk.num_values()),
    };
    let levels = definition_levels(chunk, entries);
    let nulls = match &levels {
        _ if column.max_def_level() == 0 => Some(0),
        Some(levels) => levels.last().map(|values| entries - values),
        None => (chunk.statistics())
            .and_then(|statistics| statistics.null_count_opt())
            .filter(|&nulls| nulls <= entries),
    };
    let decoded_bytes =
        (chunk.unencoded_byte_array_data_bytes()).unwrap_or(chunk.uncompressed_size());
    ChunkStats {
        stored_bytes: unsigned(chunk.compressed_size()),
        decoded_bytes: unsigned(decoded_bytes),
        is_compressed: chunk.compression_codec() != CompressionCodec::UNCOMPRESSED,
        entries,
        nulls,
        value_counts: nulls
            .and_then(|nulls| value_counts(column, entries, nulls, levels.as_deref())),
        ..ChunkStats::default()
    }
}

fn unsigned(number: i64) -> u64 {
    u64::try_from(number).unwrap_or(0)
}

/// The number of entries at each definition level, if they add up. The last level counts the non-null
/// values.
fn definition_levels(chunk: &ColumnChunkMetaData, entries: u64) -> Option<Vec<u64>> {
    let histogram = chunk.definition_level_histogram()?;
    let levels = Vec::from_iter(histogram.values().iter().copied().map(unsigned));
    let total = levels.iter().copied().try_fold(0, u64::checked_add)?;
    let has_each_level = levels.len() == chunk.column_descr().max_def_level() as usize + 1;
    (has_each_level && total == entries).then_some(levels)
}

fn value_counts(
    column: &ColumnDescriptor,
    entries: u64,
    nulls: u64,
    levels: Option<&[u64]>,
) -> Option<ValueCounts> {
    let values = entries - nulls;
    let (numbers, null_lists) = match (column.max_rep_level(), levels) {
        _ if nulls == 0 => (entries, 0),
        (0, _) => (entries, 0),
        (1, Some(levels)) => {
            // From this definition level on, a list has an element. One level lower, it is empty.
            let element_level = column.repeated_ancestor_def_level() as usize;
            (
                levels[element_level..].iter().sum(),
                levels[..element_level - 1].iter().sum(),
            )
        }
        // Where neither a list nor its elements can be null, what counts as null is an empty list.
        (1, None) if column.max_def_level() == 1 => (values, 0),
        _ => return None,
    };
    Some(ValueCounts {
        numbers,
        null_numbers: numbers - values,
        null_lists,
    })
}

pub(super) fn bounds(metadata: &ParquetMetaData, leaf: usize, field: &Field) -> GroupBounds {
    let file = metadata.file_metadata();
    let groups = metadata.row_groups();
    let converter = StatisticsConverter::from_column_index(leaf, field, file.schema_descr())
        .ok()?
        .with_column_orders(file.column_orders().map(Vec::as_slice));
    Some([
        converter.row_group_mins(groups).ok()?,
        converter.row_group_maxes(groups).ok()?,
    ])
}

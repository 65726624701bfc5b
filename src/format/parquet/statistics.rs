//! What a footer's statistics say of a column chunk's values.

use arrow_schema::Field;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::CompressionCodec;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

use crate::table::{Bounds, ChunkStats, ValueCounts};

pub(super) fn of_chunk(chunk: &ColumnChunkMetaData, rows: u64) -> ChunkStats {
    let unsigned = |number: i64| u64::try_from(number).unwrap_or(0);
    let column = chunk.column_descr();
    let entries = if column.max_rep_level() == 0 {
        rows
    } else {
        unsigned(chunk.num_values())
    };
    // The number of entries at each definition level. The last level counts the non-null values.
    let levels: Option<Vec<_>> = (chunk.definition_level_histogram())
        .map(|histogram| {
            histogram
                .values()
                .iter()
                .map(|&count| unsigned(count))
                .collect::<Vec<_>>()
        })
        .filter(|levels| levels.len() == column.max_def_level() as usize + 1)
        .filter(|levels| {
            levels
                .iter()
                .try_fold(0_u64, |sum, &count| sum.checked_add(count))
                == Some(entries)
        });
    let nulls = match &levels {
        _ if column.max_def_level() == 0 => Some(0),
        Some(levels) => levels.last().map(|values| entries - values),
        None => chunk
            .statistics()
            .and_then(|statistics| statistics.null_count_opt())
            .filter(|&nulls| nulls <= entries),
    };

    let value_counts = |numbers, null_numbers, null_lists| ValueCounts {
        numbers,
        null_numbers,
        null_lists,
    };
    // The definition level at which a list has an element. One level lower, the list is empty.
    let element_level = column.repeated_ancestor_def_level() as usize;
    let value_counts = match (column.max_rep_level(), nulls, &levels) {
        (_, Some(0), _) => Some(value_counts(entries, 0, 0)),
        (0, Some(nulls), _) => Some(value_counts(entries, nulls, 0)),
        (1, Some(nulls), Some(levels)) => {
            let numbers: u64 = levels[element_level..].iter().sum();
            let null_lists = levels[..element_level - 1].iter().sum();
            Some(value_counts(
                numbers,
                numbers - (entries - nulls),
                null_lists,
            ))
        }
        // Where neither a list nor its elements can be null, what counts as null is an empty list.
        (1, Some(nulls), None) if column.max_def_level() == 1 => {
            Some(value_counts(entries - nulls, 0, 0))
        }
        _ => None,
    };
    ChunkStats {
        stored_bytes: unsigned(chunk.compressed_size()),
        decoded_bytes: unsigned(
            chunk
                .unencoded_byte_array_data_bytes()
                .unwrap_or(chunk.uncompressed_size()),
        ),
        is_compressed: chunk.compression_codec() != CompressionCodec::UNCOMPRESSED,
        entries,
        nulls,
        value_counts,
        plain: None,
        ..ChunkStats::default()
    }
}

pub(super) fn bounds(metadata: &ParquetMetaData, leaf: usize, field: &Field) -> Bounds {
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

//! Reads keys from a Parquet table of one column, a batch at a time.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ParquetMetaData;

use super::{KeyVisitor, LARGEST_FILE};
use crate::text::size;

const MAX_BATCH_ROWS: u64 = 8192;
/// The column in which pandas saves a frame's index.
const PANDAS_INDEX: &str = "__index_level_0__";

/// Completes a sentence about the file.
type KeyFileFault = Box<dyn std::error::Error>;

pub(super) fn read(file: File, visit: KeyVisitor) -> Result<(), KeyFileFault> {
    let mut row = 0;
    let mut key_bytes = 0;
    for batch in open(file)? {
        let batch = batch.map_err(|error| format!("is damaged ({error})"))?;
        let keys = arrow_cast::cast(batch.column(0), &DataType::Utf8View)?;
        for key in keys.as_string_view() {
            let key = key.unwrap_or_default().as_bytes();
            // A dictionary can repeat a key millions of times. Each row counts as a line of text.
            key_bytes += key.len() as u64;
            if key_bytes + row >= LARGEST_FILE {
                return Err(over_the_limit());
            }
            if let key @ [_, ..] = key.trim_ascii() {
                visit(row, key);
            }
            row += 1;
        }
    }
    Ok(())
}

/// Reads the file's one column. Text comes as views, which share the bytes of repeated keys.
fn open(file: File) -> Result<ParquetRecordBatchReader, KeyFileFault> {
    let stored = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())
        .map_err(|error| format!("is not Parquet ({error})"))?;
    let mut fields = stored.schema().fields().to_vec();
    let columns =
        Vec::from_iter((0..fields.len()).filter(|&nth| fields[nth].name() != PANDAS_INDEX));
    let [column] = columns[..] else {
        return Err(format!("has {} columns, and must have one", columns.len()).into());
    };
    fields[column] = Arc::new(as_decoded(&fields[column])?);
    let batch_rows = batch_rows(stored.metadata())?;
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)?;
    let mask = ProjectionMask::roots(reader.parquet_schema(), [column]);
    Ok(reader
        .with_projection(mask)
        .with_batch_size(batch_rows)
        .build()?)
}

fn as_decoded(field: &Field) -> Result<Field, KeyFileFault> {
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    if data_type.is_string() {
        Ok(field.clone().with_data_type(DataType::Utf8View))
    } else if data_type.is_integer() {
        Ok(field.clone())
    } else {
        Err(format!(
            "has a column {} that is neither text nor integers",
            field.name()
        )
        .into())
    }
}

fn batch_rows(metadata: &ParquetMetaData) -> Result<usize, KeyFileFault> {
    let sizes = metadata
        .row_groups()
        .iter()
        .map(|group| group.total_byte_size());
    let largest_group = sizes.fold(1, i64::max) as u64;
    if largest_group.max(metadata.file_metadata().num_rows() as u64) > LARGEST_FILE {
        return Err(over_the_limit());
    }
    // In a delta encoding, every key of a batch can be nearly as large as its row group.
    Ok((LARGEST_FILE / largest_group).min(MAX_BATCH_ROWS) as usize)
}

fn over_the_limit() -> KeyFileFault {
    format!("decodes to over the limit of {}", size(LARGEST_FILE)).into()
}

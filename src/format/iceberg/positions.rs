//! A file of position deletes: Parquet with a data file's path and a row's number. Does no I/O.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_cast::cast;
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::errors::ParquetError;
use roaring::RoaringTreemap;

pub(super) type RowsByPath = HashMap<String, RoaringTreemap>;

pub(super) fn parse(file: Bytes) -> Result<RowsByPath, String> {
    read(file).map_err(|error| format!("its deleted rows cannot be read ({error})"))
}

fn read(file: Bytes) -> Result<RowsByPath, ParquetError> {
    let malformed = || ParquetError::General("a row lacks its file_path or its pos".into());
    let reader = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let columns = ProjectionMask::columns(reader.parquet_schema(), ["file_path", "pos"]);
    let mut deleted = RowsByPath::new();
    for batch in reader.with_projection(columns).build()? {
        let batch = batch?;
        let column = |name, to| {
            Ok::<_, ParquetError>(cast(batch.column_by_name(name).ok_or_else(malformed)?, to)?)
        };
        let paths = column("file_path", &DataType::Utf8)?;
        let rows = column("pos", &DataType::UInt64)?;
        let pairs = paths
            .as_string::<i32>()
            .iter()
            .zip(rows.as_primitive::<UInt64Type>());
        let pairs: Vec<_> = pairs
            .map(|(path, row)| path.zip(row))
            .collect::<Option<_>>()
            .ok_or_else(malformed)?;
        for same in pairs.chunk_by(|first, second| first.0 == second.0) {
            let rows = deleted.entry(same[0].0.to_owned()).or_default();
            rows.extend(same.iter().map(|(_, row)| *row));
        }
    }
    Ok(deleted)
}

//! One shard's rows of a column, in the encoding of one file.

use std::sync::Arc;

use arrow_array::{Array, StringArray};
use arrow_schema::{ArrowError, SchemaRef};
use bytes::Bytes;

use super::tables::{SeriesTables, StoredColumn};
use crate::error::{Error, Result};
use crate::fetch::{Content, Extent, Weigh};
use crate::id::ContentId;
use crate::table::columns::arrow_file::{self, BatchSizes};
use crate::table::columns::decoded_chunk::Output;
use crate::table::columns::tensor_file::TensorColumn;
use crate::table::schema::Values;
use crate::table::values::numbers::Shape;

/// A partition's value is encoded for this many rows, and those bytes are repeated.
const REPEATED_ROWS: u64 = 4096;

pub(super) enum SeriesColumn {
    Stored(StoredColumn),
    /// The values of the `key=value` folders that have this key.
    Partition(String),
}

#[derive(Clone)]
pub(super) enum PartEncoding {
    Numbers(Shape),
    /// Where each row's list ends, after `first_item` items of earlier shards.
    ListEnds {
        shape: Shape,
        first_item: u64,
    },
    Tensors(Arc<TensorColumn>),
    JsonLines,
    Arrow(SchemaRef),
}

pub(super) struct ColumnPart {
    pub(super) content: Content,
    /// Empty unless the encoding is Arrow.
    pub(super) batches: BatchSizes,
    /// The memory of the inline extents, which share their bytes.
    inline_bytes: u64,
}

impl Weigh for ColumnPart {
    fn weight(&self) -> u64 {
        self.content.weight() + self.batches.weight() + self.inline_bytes
    }
}

impl ColumnPart {
    fn new(extents: Vec<Extent>, batches: BatchSizes) -> Self {
        Self {
            // Only its extents are used, so no read is tracked under this id.
            content: Content::joined(ContentId::of("untracked"), extents),
            batches,
            inline_bytes: 0,
        }
    }
}

impl SeriesColumn {
    /// `None` if the shard's nulls rule an array out.
    pub(super) async fn part(
        &self,
        tables: &SeriesTables,
        shard: usize,
        encoding: &PartEncoding,
    ) -> Result<Option<ColumnPart>> {
        let column = match self {
            Self::Stored(column) => column,
            Self::Partition(key) => {
                let value = tables.partition_value(shard, key);
                return repeated(value.as_deref(), tables.rows(shard), encoding)
                    .map(Some)
                    .map_err(|error| Error::damaged(&tables.source(shard).object, error));
            }
        };
        let table = tables.open(shard).await?;
        let files = tables.files(column, shard, &*table)?;
        let extents = match encoding {
            PartEncoding::Numbers(shape) => (files.array_lengths(shape).await?)
                .map(|lengths| files.numbers(&lengths, Output::Numbers, shape.dtype)),
            PartEncoding::ListEnds { shape, first_item } => (files.array_lengths(shape).await?)
                .map(|lengths| files.list_ends(shape, &lengths, *first_item)),
            PartEncoding::Tensors(column) => column.extents(&files).await?,
            PartEncoding::JsonLines => Some(files.values_jsonl().await?),
            PartEncoding::Arrow(schema) => {
                let (extents, batches) = arrow_file::batches(&files, schema).await?;
                return Ok(Some(ColumnPart::new(extents, batches)));
            }
        };
        Ok(extents.map(|extents| ColumnPart::new(extents, BatchSizes::default())))
    }
}

/// `rows` times `value`, as Arrow batches or else as JSON lines.
fn repeated(
    value: Option<&str>,
    rows: u64,
    encoding: &PartEncoding,
) -> Result<ColumnPart, ArrowError> {
    let mut extents = Vec::new();
    let mut batches = BatchSizes::default();
    let mut inline_bytes = 0;
    let runs = [
        (REPEATED_ROWS, rows / REPEATED_ROWS),
        (rows % REPEATED_ROWS, 1),
    ];
    for (rows, times) in runs.map(|(rows, times)| (rows as usize, times as usize)) {
        if rows * times == 0 {
            continue;
        }
        let mut bytes = Vec::new();
        if let PartEncoding::Arrow(schema) = encoding {
            let array = Arc::new(StringArray::from(vec![value; rows]));
            let nulls = array.logical_nulls();
            let sizes = arrow_file::write_batch(Values { array, nulls }, schema, &mut bytes)?;
            batches.0.extend(std::iter::repeat_n(sizes, times));
        } else {
            bytes = format!("{}\n", serde_json::json!(value))
                .repeat(rows)
                .into();
        }
        inline_bytes += bytes.len() as u64;
        let extent = Extent::Inline(Bytes::from(bytes));
        extents.extend(std::iter::repeat_n(extent, times));
    }
    Ok(ColumnPart {
        inline_bytes,
        ..ColumnPart::new(extents, batches)
    })
}

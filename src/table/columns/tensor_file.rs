//! The `values.npy` of a column whose cells are tensors of one shape.
//!
//! The type or the first row gives the shape, and the footer's counts show whether all rows can have
//! it. Decoding then checks each row.

use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;

use super::column_files::ColumnFiles;
use super::decoded_chunk::Output;
use crate::encoding::npy;
use crate::error::Result;
use crate::fetch::{Derivation, Extent, Fetcher, Sink, Source};
use crate::scheduler::Priority;
use crate::store::Object;
use crate::table::schema::Values;
use crate::table::values::tensor::Tensor;
use crate::table::{Projection, TableRef, bad_values};

/// A column's tensors, and the lengths of their lists.
pub(in crate::table) struct TensorColumn {
    tensor: Tensor,
    lengths: Vec<u64>,
}

impl TensorColumn {
    /// `None` unless the column's first row is a tensor.
    pub(in crate::table) async fn of(files: &ColumnFiles<'_>) -> Result<Option<Arc<Self>>> {
        let schema = files.table.schema();
        let column = &schema.columns[files.column];
        let Some(tensor) = Tensor::of(&column.field) else {
            return Ok(None);
        };
        let (tensor, lengths) = match (tensor.fixed_lengths(), schema.groups().next()) {
            (None, Some(group)) => {
                let part = Projection {
                    rows: 0..1,
                    reads_ahead: false,
                    ..schema.chunk(files.column, group)
                };
                let depth = column.depth;
                let measure = move |(tensor, lengths): &mut (Tensor, _), batch: &_, _| {
                    *lengths = tensor.lengths(&Values::of(batch, depth));
                    Ok(ControlFlow::Break(()))
                };
                let what = column.describe();
                let state = (tensor, None);
                (files.source.fold_while(
                    files.fetcher,
                    &what,
                    part,
                    Priority::Foreground,
                    state,
                    measure,
                ))
                .await?
            }
            (fixed, _) => (tensor, fixed),
        };
        Ok(lengths.map(|lengths| Arc::new(Self { tensor, lengths })))
    }

    pub(in crate::table) fn header(&self, rows: u64) -> bytes::Bytes {
        npy::header(
            self.tensor.dtype,
            &[vec![rows], self.tensor.shape(&self.lengths)].concat(),
        )
    }

    /// The numbers of one table's column. `None` if its counts show rows of another shape, or nulls.
    pub(in crate::table) async fn extents(
        self: &Arc<Self>,
        files: &ColumnFiles<'_>,
    ) -> Result<Option<Vec<Extent>>> {
        let schema = files.table.schema();
        let dtype = self.tensor.dtype;
        let per_row = self
            .lengths
            .iter()
            .fold(1_u64, |all, &len| all.saturating_mul(len));
        let leaf = schema.columns[files.column].leaves.start;
        let count = |group| async move {
            let stats = files.table.chunk_stats(group, leaf);
            let wanted = schema.rows_in(group).saturating_mul(per_row);
            let (numbers, nulls) = match stats.nulls {
                Some(nulls) => (stats.entries, nulls),
                None => {
                    let counts = files.value_counts(group).await?;
                    (
                        if counts.null_lists > 0 {
                            0
                        } else {
                            counts.numbers
                        },
                        counts.null_numbers,
                    )
                }
            };
            Ok(
                (numbers == wanted && wanted > 0 && (nulls == 0 || self.tensor.has_nan))
                    .then_some(wanted),
            )
        };
        let counts = files.per_group(count).await?.into_iter();
        let Some(counts) = counts
            .map(|(group, numbers)| Some((group, numbers?)))
            .collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        if self.tensor.fixed_lengths().is_some() && !self.tensor.is_permuted() {
            // The numbers are in order already.
            return Ok(Some(files.numbers(&counts, Output::Numbers, dtype)));
        }
        let id = files.source.cache_id(schema).child("tensors 1");
        let id = self.lengths.iter().fold(id, |id, &len| id.nth(len));
        let extent = |(group, numbers): (usize, u64)| {
            Extent::all_of(Source::Derived {
                id: id.nth(files.column as u64).nth(group as u64),
                len: numbers.saturating_mul(dtype.width),
                derivation: Arc::new(TensorChunk {
                    source: files.source.clone(),
                    column: files.column,
                    group,
                    tensors: self.clone(),
                }),
            })
        };
        Ok(Some(counts.into_iter().map(extent).collect()))
    }
}

/// The file of one table, if the column has it.
pub(in crate::table) async fn extents(files: &ColumnFiles<'_>) -> Result<Option<Vec<Extent>>> {
    let Some(column) = TensorColumn::of(files).await? else {
        return Ok(None);
    };
    let header = vec![Extent::Inline(column.header(files.table.schema().rows()))];
    Ok((column.extents(files).await?).map(|numbers| [header, numbers].concat()))
}

struct TensorChunk {
    source: TableRef,
    column: usize,
    group: usize,
    tensors: Arc<TensorColumn>,
}

#[async_trait]
impl Derivation for TensorChunk {
    fn object(&self) -> &Object {
        &self.source.object
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<Sink> {
        let column = self.tensors.clone();
        let priority = sink.priority();
        let write = move |sink: &mut Sink, rows: Values| {
            if column.tensor.lengths(&rows).as_ref() != Some(&column.lengths) {
                return Err(bad_values(
                    "has a cell of another shape than the first; read its rows one by one",
                ));
            }
            column.tensor.to_bytes(rows).map(|bytes| sink.push(&bytes))
        };
        self.source
            .fold_chunk(fetcher, self.column, self.group, priority, sink, write)
            .await
    }
}

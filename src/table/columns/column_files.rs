//! The files of one column: an extent for each row group, decoded when it is first read.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::decoded_chunk::{DecodedChunk, Output, miscount_id};
use crate::encoding::npy::{self, Dtype};
use crate::error::{Error, Result};
use crate::fetch::{Extent, Fetcher, Source};
use crate::range::KIB;
use crate::table::value_counts::{self, ValueCounts};
use crate::table::values::numbers::Shape;
use crate::table::{Table, TableRef};

/// A binary column whose cells average more than this is media, which `samples/` shows instead.
const MEDIA_CELL: u64 = 16 * KIB;

/// One column of an open table.
pub(in crate::table) struct ColumnFiles<'a> {
    pub(in crate::table) fetcher: &'a Arc<Fetcher>,
    pub(in crate::table) source: &'a TableRef,
    pub(in crate::table) table: &'a dyn Table,
    pub(in crate::table) column: usize,
}

impl ColumnFiles<'_> {
    pub(in crate::table) fn shape(&self) -> Option<Shape> {
        Shape::of(self.table.schema().columns[self.column].field.data_type())
    }

    pub(in crate::table) fn is_media(&self) -> bool {
        let schema = self.table.schema();
        let is_binary = |&leaf: &usize| {
            crate::table::values::cells::is_binary(schema.leaves()[leaf].data_type())
        };
        schema.columns[self.column]
            .leaves
            .clone()
            .filter(is_binary)
            .any(|leaf| {
                let mut bytes = 0_u64;
                let mut cells = 0_u64;
                for chunk_stats in schema
                    .groups()
                    .map(|group| self.table.chunk_stats(group, leaf))
                {
                    bytes = bytes.saturating_add(chunk_stats.decoded_bytes);
                    cells = cells.saturating_add(
                        chunk_stats
                            .entries
                            .saturating_sub(chunk_stats.nulls.unwrap_or(0)),
                    );
                }
                cells > 0 && bytes / cells > MEDIA_CELL
            })
    }

    /// Runs `each` on every non-empty row group, and returns the results in order.
    pub(in crate::table) async fn per_group<T, F: Future<Output = Result<T>>>(
        &self,
        each: impl Fn(usize) -> F,
    ) -> Result<Vec<(usize, T)>> {
        let groups: Vec<_> = self.table.schema().groups().collect();
        let pending: Vec<_> = groups.iter().map(|&group| each(group)).collect();
        let outcomes: Vec<_> = stream::iter(pending)
            .buffered(self.fetcher.scheduler.concurrency().decodes())
            .try_collect()
            .await?;
        Ok(groups.into_iter().zip(outcomes).collect())
    }

    pub(in crate::table) async fn value_counts(&self, group: usize) -> Result<ValueCounts> {
        value_counts::of_chunk(self.fetcher, self.source, self.table, self.column, group).await
    }

    /// Fails if a row group has decoded to a different length than the footer says. The offsets of
    /// all later row groups would then be wrong.
    pub(in crate::table) fn refuse_if_miscounted(&self) -> Result<()> {
        if self
            .fetcher
            .has_record(miscount_id(self.source, self.column))
        {
            let column = self.table.schema().columns[self.column].describe();
            return Err(Error::damaged(
                &self.source.object,
                format!("{column} is not as long as the footer says; write it again"),
            ));
        }
        Ok(())
    }

    /// How many numbers each row group adds to the array, or `None` if nulls rule an array out.
    pub(in crate::table) async fn array_lengths(
        &self,
        shape: &Shape,
    ) -> Result<Option<Vec<(usize, u64)>>> {
        self.refuse_if_miscounted()?;
        let lengths = self.per_group(|group| async move {
            if shape.has_nan() && !shape.is_list() {
                return Ok(Some(self.table.schema().rows_in(group)));
            }
            let value_counts = self.value_counts(group).await?;
            let fits =
                value_counts.null_lists == 0 && (value_counts.null_numbers == 0 || shape.has_nan());
            Ok(fits.then_some(value_counts.numbers))
        });
        Ok(lengths
            .await?
            .into_iter()
            .map(|(group, len)| Some((group, len?)))
            .collect())
    }

    pub(in crate::table) async fn values_npy(&self) -> Result<Option<Vec<Extent>>> {
        let Some(shape) = self.shape() else {
            return Ok(None);
        };
        Ok(self.array_lengths(&shape).await?.map(|lengths| {
            let total = lengths
                .iter()
                .fold(0_u64, |total, (_, len)| total.saturating_add(*len));
            let header = Extent::Inline(npy::header(shape.dtype, &shape.dimensions(total)));
            [
                vec![header],
                self.numbers(&lengths, Output::Numbers, shape.dtype),
            ]
            .concat()
        }))
    }

    pub(in crate::table) fn numbers(
        &self,
        lengths: &[(usize, u64)],
        output: Output,
        dtype: Dtype,
    ) -> Vec<Extent> {
        let leaf = self.table.schema().columns[self.column].leaves.start;
        let is_as_stored = !matches!(output, Output::NarrowedTokens);
        let are_tokens = matches!(output, Output::Tokens | Output::NarrowedTokens);
        let extent = |&(group, count): &(usize, u64)| {
            let chunk_stats = self.table.chunk_stats(group, leaf);
            let len = count.saturating_mul(dtype.width);
            match chunk_stats.plain {
                Some(plain) if is_as_stored && plain.len() == len => {
                    Extent::Stored(Source::Object(self.source.object.clone()), plain)
                }
                _ => DecodedChunk {
                    paged_tokens: (are_tokens && chunk_stats.is_read_by_page)
                        .then_some((count, dtype.width)),
                    ..self.chunk(group, output)
                }
                .extent(len),
            }
        };
        lengths.iter().map(extent).collect()
    }

    pub(in crate::table) async fn offsets_npy(&self) -> Result<Option<Vec<Extent>>> {
        let Some(shape) = self.shape().filter(|shape| shape.is_ragged) else {
            return Ok(None);
        };
        let header = npy::header(Dtype::U64, &[self.table.schema().rows() + 1]);
        Ok(self.array_lengths(&shape).await?.map(|lengths| {
            let first = vec![Extent::Inline(header), Extent::Zeros(Dtype::U64.width)];
            [first, self.list_ends(&shape, &lengths, 0)].concat()
        }))
    }

    /// Where each row's list ends, if the first starts at item `start`.
    pub(in crate::table) fn list_ends(
        &self,
        shape: &Shape,
        lengths: &[(usize, u64)],
        mut start: u64,
    ) -> Vec<Extent> {
        let extent = |&(group, len): &(usize, u64)| {
            let end = (len / shape.values_per_item()).saturating_add(start);
            let ends = self.chunk(group, Output::ListEnds { start, end });
            start = end;
            ends.extent(self.table.schema().rows_in(group) * Dtype::U64.width)
        };
        lengths.iter().map(extent).collect()
    }

    /// The extents of `values.jsonl`. Encodes every row group, since the size is not known
    /// otherwise.
    pub(in crate::table) async fn values_jsonl(&self) -> Result<Vec<Extent>> {
        let extents = self.per_group(|group| {
            self.chunk(group, Output::JsonLines)
                .derive_unsized(self.fetcher)
        });
        Ok(extents
            .await?
            .into_iter()
            .map(|(_, extent)| extent)
            .collect())
    }

    fn chunk(&self, group: usize, output: Output) -> DecodedChunk {
        let leaves = self.table.schema().columns[self.column].leaves.clone();
        DecodedChunk {
            source: self.source.clone(),
            table_id: self.source.cache_id(self.table.schema()),
            column: self.column,
            group,
            output,
            paged_tokens: None,
            stored: leaves
                .flat_map(|leaf| self.table.stored_ranges(group, leaf))
                .collect(),
        }
    }
}

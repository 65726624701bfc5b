//! A table's list-of-integers column as a shard of a token series.

use std::sync::Arc;

use arrow_array::Array;
use arrow_schema::DataType;
use futures_util::FutureExt;

use super::column_files::ColumnFiles;
use super::decoded_chunk::Output;
use super::documents::DocumentEnds;
use super::numbers::{NULL_TOKEN, Shape};
use super::schema::TableSchema;
use super::{TableRef, schema_file, stored_pages};
use crate::encoding::npy::Dtype;
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::shard::{IndexJob, Shard};
use crate::tokens::{Documents, TokenOptions, TokenShard};

const USUAL_NAMES: [&str; 3] = ["input_ids", "tokens", "token_ids"];

pub(super) fn token_column(schema: &TableSchema, options: &TokenOptions) -> Option<(usize, Dtype)> {
    let holds_tokens = |name: &str| {
        schema.top_level.clone().find_map(|number| {
            let field = Some(&schema.columns[number].field).filter(|field| field.name() == name)?;
            let shape = Shape::of(field.data_type())?;
            let lists = usize::from(shape.is_ragged) + shape.item.len();
            (lists == 1 && Dtype::INTEGERS.contains(&shape.dtype)).then_some((number, shape.dtype))
        })
    };
    match &options.column {
        Some(name) => holds_tokens(name),
        None => USUAL_NAMES.into_iter().find_map(holds_tokens),
    }
}

pub(super) fn index(
    shard: &Shard,
    source: &TableRef,
    schema: &TableSchema,
    options: &TokenOptions,
) -> Option<IndexJob> {
    let ends = DocumentEnds::new(shard, source, schema, token_column(schema, options)?.0);
    Some(IndexJob {
        topic: ends.topic.clone(),
        body: async move { ends.index().await }.boxed(),
    })
}

pub(super) async fn index_pages(
    fetcher: &Arc<Fetcher>,
    source: &TableRef,
    options: &TokenOptions,
) -> Result<Option<IndexJob>> {
    let table = source.open(fetcher).await?;
    let column = token_column(table.schema(), options);
    Ok(column.and_then(|(column, _)| stored_pages::index(fetcher, source, table, column)))
}

pub(super) async fn open(
    shard: &Shard,
    source: &TableRef,
    options: &TokenOptions,
) -> Result<Option<TokenShard>> {
    let fetcher = &shard.fetcher;
    let table = source.open(&shard.fetcher).await?;
    let schema = table.schema();
    let documents = |column| {
        Some(
            Documents::ending_at(DocumentEnds::new(shard, source, schema, column).into_source())
                .found(),
        )
    };
    let found = token_column(schema, options);
    if schema.rows() == 0 {
        let dtype = found.map(|(_, dtype)| dtype);
        let narrowed = Some(Vec::new());
        return Ok(Some(TokenShard {
            dtype,
            schema: None,
            tokens: Vec::new(),
            row_groups: Some(Vec::new()),
            narrowed,
            documents: documents(0),
            sidecar: None,
            shared_index: None,
        }));
    }
    let Some((column, dtype)) = found else {
        return Ok(None);
    };
    let files = ColumnFiles {
        fetcher,
        source,
        table: &*table,
        column,
    };
    files.refuse_if_miscounted()?;
    let leaf = schema.columns[column].leaves.start;
    let files = &files;
    let lengths = files.per_group(|group| async move {
        let chunk_stats = files.table.chunk_stats(group, leaf);
        let value_counts = match (chunk_stats.value_counts, chunk_stats.nulls) {
            (Some(value_counts), _) => value_counts,
            // Assume that every null is a null or empty list. Decoding reports any null token.
            (None, Some(nulls)) => return Ok(chunk_stats.entries.saturating_sub(nulls)),
            (None, None) => files.value_counts(group).await?,
        };
        // A null fixed-size list still has slots. They are not tokens, and may be null themselves.
        if let DataType::FixedSizeList(_, len) = schema.columns[column].field.data_type()
            && chunk_stats.value_counts.is_none()
        {
            return Ok(value_counts
                .numbers
                .saturating_sub(value_counts.null_lists * *len as u64));
        }
        if value_counts.null_numbers > 0 {
            let cause = format!(
                "{} in row group {group}: {NULL_TOKEN}",
                schema.columns[column].describe()
            );
            return Err(Error::damaged(&source.object, cause));
        }
        Ok(value_counts.numbers)
    });
    // No footer counts the tokens of Lance, or those that are left after a delete.
    let is_counted = |group| table.chunk_stats(group, leaf).nulls.is_some();
    let stored = match source.snapshot_id.is_some() && !schema.groups().all(is_counted) {
        true => (DocumentEnds::new(shard, source, schema, column).stored_counts(schema)).await?,
        false => None,
    };
    let lengths = match stored {
        Some(stored) => stored,
        None => lengths.await?,
    };

    let fits = |bound: &_| {
        arrow_cast::cast(bound, &DataType::UInt16).is_ok_and(|narrow| narrow.is_valid(0))
    };
    let bounds = table.bounds(fetcher, leaf..leaf + 1).await?;
    let fits_uint16 = lengths.iter().all(|(_, len)| *len == 0)
        || schema_file::range(&*table, leaf, &bounds[0])
            .is_some_and(|range| range.iter().all(|bound| fits(&**bound)));
    Ok(Some(TokenShard {
        dtype: Some(dtype),
        schema: Some(schema_file::signature(schema)),
        row_groups: Some(
            lengths
                .iter()
                .map(|&(group, len)| (schema.rows_in(group), len))
                .collect(),
        ),
        tokens: files.numbers(&lengths, Output::Tokens, dtype),
        narrowed: fits_uint16.then(|| files.numbers(&lengths, Output::NarrowedTokens, Dtype::U16)),
        documents: documents(column),
        sidecar: None,
        shared_index: None,
    }))
}

//! The statistics of row groups and pages, in the form that a filter prunes by.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, BooleanArray, UInt64Array};
use arrow_schema::{ArrowError, DataType};
use arrow_select::nullif::nullif;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{SortOrder, Type};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::metadata::page_index::PageIndexBuilder;

use super::footer::Footer;
use super::metadata::FullMetadata;
use super::page_counts::column_index;
use super::page_index::indexed_pages;
use super::page_lookup::SMALLEST_RUN;
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::table::ZoneMap;

pub(super) async fn of_groups(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    leaf: usize,
) -> Result<Option<ZoneMap>> {
    let metadata = FullMetadata::open(fetcher, &footer.object).await?;
    let groups = metadata.parsed.row_groups();
    let read = || {
        let converter = converter(footer, &metadata.parsed, leaf)?;
        // Early writers compared unsigned numbers and text as if they were signed.
        let is_signed = footer.column(leaf).sort_order() == SortOrder::SIGNED
            && !matches!(
                footer.column(leaf).physical_type(),
                Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY
            );
        let is_misordered: BooleanArray = (groups.iter())
            .map(|group| group.column(leaf).statistics())
            .map(|stated| {
                Some(!is_signed && stated.is_some_and(|stated| stated.is_min_max_deprecated()))
            })
            .collect();
        let min = nullif(&converter.row_group_mins(groups)?, &is_misordered)?;
        let max = nullif(&converter.row_group_maxes(groups)?, &is_misordered)?;
        let nulls = converter.row_group_null_counts(groups)?;
        let nans = converter.row_group_nan_counts(groups)?;
        let rows = (0..groups.len()).map(|group| footer.schema.rows_in(group));
        zone_map(min, max, nulls, nans, rows)
    };
    Ok(read().ok())
}

/// Also returns the row at which each page starts.
pub(super) async fn of_pages(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    group: usize,
    leaf: usize,
) -> Result<Option<(Vec<u64>, ZoneMap)>> {
    if footer.stored_range(group, leaf).len() < SMALLEST_RUN {
        return Ok(None);
    }
    let (pages, index) = tokio::try_join!(
        indexed_pages(footer, fetcher, group, leaf),
        column_index(footer, fetcher, group, leaf),
    )?;
    let Some(index) = index.filter(|index| index.num_pages() == pages.len() as u64) else {
        return Ok(None);
    };
    let metadata = FullMetadata::open(fetcher, &footer.object).await?;
    let starts: Vec<_> = (0..pages.len())
        .map(|page| pages.items(page).start)
        .collect();
    let read = || {
        let mut indexes = PageIndexBuilder::try_new(1, leaf + 1)?;
        indexes.try_put_column_index(index, 0, leaf)?;
        let indexes = indexes.try_build()?;
        let converter = converter(footer, &metadata.parsed, leaf)?;
        let min = converter.data_page_mins(&indexes, &[0])?;
        let max = converter.data_page_maxes(&indexes, &[0])?;
        let nulls = converter.data_page_null_counts(&indexes, &[0])?;
        let nans = converter.data_page_nan_counts(&indexes, &[0])?;

        zone_map(
            min,
            max,
            nulls,
            nans,
            (0..pages.len()).map(|page| pages.item_count(page)),
        )
    };
    let map = read()
        .ok()
        .filter(|map| !starts.is_empty() && map.min.len() == starts.len());
    Ok(map.map(|map| (starts, map)))
}

fn converter<'a>(
    footer: &'a Footer,
    metadata: &'a ParquetMetaData,
    leaf: usize,
) -> ParquetResult<StatisticsConverter<'a>> {
    let file = metadata.file_metadata();
    let field = &footer.schema.leaves()[leaf];
    Ok(
        StatisticsConverter::from_column_index(leaf, field, file.schema_descr())?
            .with_column_orders(file.column_orders().map(Vec::as_slice))
            .with_missing_null_counts_as_zero(false),
    )
}

fn zone_map(
    mut min: ArrayRef,
    mut max: ArrayRef,
    nulls: UInt64Array,
    nans: UInt64Array,
    rows: impl Iterator<Item = u64>,
) -> ParquetResult<ZoneMap> {
    // Bounds leave NaN out, which SQL takes as the greatest float. Early writers put it in them.
    if min.data_type().is_floating() {
        let is_nan = |bounds: &ArrayRef| {
            let floats = arrow_cast::cast(bounds, &DataType::Float64)?;
            Ok::<_, ArrowError>(BooleanArray::from_unary(
                floats.as_primitive::<Float64Type>(),
                f64::is_nan,
            ))
        };
        let may_have_nan: BooleanArray = nans.iter().map(|nans| Some(nans != Some(0))).collect();
        min = nullif(&nullif(&min, &is_nan(&min)?)?, &is_nan(&max)?)?;
        max = nullif(&max, &may_have_nan)?;
    }
    let nulls: Vec<_> = rows
        .zip(nulls.iter().chain(std::iter::repeat(None)))
        .collect();
    Ok(ZoneMap {
        min,
        max,
        may_have_nulls: nulls.iter().map(|&(_, nulls)| nulls != Some(0)).collect(),
        may_have_values: nulls
            .iter()
            .map(|&(rows, nulls)| nulls != Some(rows))
            .collect(),
    })
}

//! A table with its series' columns, whose values come from a file that has other ones. They may
//! be missing there, or have other names or narrower types.

mod convert;
mod leaves;

use std::collections::BTreeSet;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, StructArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, Schema};
use async_trait::async_trait;

pub(crate) use self::leaves::{LeafMap, OTHER_CASE_KEY};
use super::condition::ZoneMap;
use super::scan::batch_size::{BatchSize, LARGEST_ROW};
use super::scan::page_map::{DecodedPages, PageMap, PageScan, PagedTable};
use super::scan::stored_cells::StoredCell;
use super::schema::TableSchema;
use super::value_counts::ValueCounts;
use super::{Batches, ChunkStats, GroupBounds, Projection, Scan, ScanError, Table};
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::range::ObjectRange;
use crate::scheduler::Priority;
use crate::store::Object;

pub(super) struct MappedTable {
    pub(super) object: Arc<Object>,
    pub(super) unmapped: Arc<dyn Table>,
    pub(super) map: Arc<LeafMap>,
}

impl MappedTable {
    /// Only for a leaf that the file has.
    fn stored_leaf(&self, leaf: usize) -> usize {
        (self.map.origins[leaf].values).expect("only a stored leaf has pages or cells")
    }

    fn file_pages(&self) -> Arc<dyn PagedTable> {
        (self.unmapped.clone().paged())
            .expect("only a paged table has chunks that are read by page")
    }

    /// The least and the greatest value in each row group, if `leaf` is constant.
    fn constant_bounds(&self, leaf: usize) -> GroupBounds {
        let value = self.map.origins[leaf].constant.as_ref()?;
        let values = convert::repeated(value, self.map.schema.group_count()).ok()?;
        self.converted(leaf, [values.clone(), values])
    }

    fn file_leaves(&self, leaves: &[usize]) -> Vec<usize> {
        let in_file = leaves
            .iter()
            .flat_map(|&leaf| self.map.origins[leaf].decoded.clone());
        Vec::from_iter(BTreeSet::from_iter(in_file))
    }

    /// [`Scan::leaf_memory`] of `leaves`, from that of the file's leaves.
    fn leaf_memory(&self, leaves: &[usize], of_file: &HashMap<usize, u64>) -> HashMap<usize, u64> {
        let of_leaf = |&leaf: &usize| Some((leaf, *of_file.get(&self.map.origins[leaf].values?)?));
        leaves.iter().filter_map(of_leaf).collect()
    }

    /// Statistics of `leaf` in the series' type. `None` if they do not convert.
    fn converted(&self, leaf: usize, bounds: [ArrayRef; 2]) -> GroupBounds {
        let [min, max] = bounds
            .map(|bound| convert::array(&bound, self.map.schema.leaves()[leaf].data_type()).ok());
        Some([min?, max?])
    }

    fn converted_zones(&self, leaf: usize, zones: ZoneMap) -> Option<ZoneMap> {
        let [min, max] = self.converted(leaf, [zones.min, zones.max])?;
        Some(ZoneMap { min, max, ..zones })
    }
}

#[async_trait]
impl Table for MappedTable {
    fn schema(&self) -> &TableSchema {
        &self.map.schema
    }

    fn chunk_stats(&self, group: usize, leaf: usize) -> ChunkStats {
        let origin = &self.map.origins[leaf];
        let rows = self.map.schema.rows_in(group);
        let Some(stats) = origin
            .values
            .map(|in_file| self.unmapped.chunk_stats(group, in_file))
        else {
            let is_constant = origin.constant.is_some();
            return ChunkStats {
                entries: rows,
                nulls: Some(if is_constant { 0 } else { rows }),
                value_counts: is_constant.then_some(ValueCounts {
                    numbers: rows,
                    ..ValueCounts::default()
                }),
                ..ChunkStats::default()
            };
        };
        ChunkStats {
            plain: stats.plain.filter(|_| origin.is_same),
            value_counts: (stats.value_counts)
                .filter(|counts| origin.is_same || counts.null_lists == 0),
            is_read_by_page: stats.is_read_by_page && origin.is_same,
            // It was once taken for null, and orders that checkpoints refer to follow from that.
            is_weightless: origin.is_in_other_case,
            ..stats
        }
    }

    fn stored_ranges(&self, group: usize, leaf: usize) -> Vec<ObjectRange> {
        let in_file = self.map.origins[leaf].values;
        in_file.map_or(Vec::new(), |in_file| {
            self.unmapped.stored_ranges(group, in_file)
        })
    }

    async fn bounds(
        &self,
        fetcher: &Arc<Fetcher>,
        leaves: Range<usize>,
    ) -> Result<Vec<GroupBounds>> {
        let stored_leaves = leaves
            .clone()
            .filter_map(|leaf| self.map.origins[leaf].values);
        let first = stored_leaves.clone().min().unwrap_or(0);
        let end = stored_leaves.max().map_or(0, |last| last + 1);
        let stored = self.unmapped.bounds(fetcher, first..end).await?;
        let of_leaf = |leaf: usize| match self.map.origins[leaf].values {
            Some(values) => self.converted(leaf, stored[values - first].clone()?),
            None => self.constant_bounds(leaf),
        };
        Ok(leaves.map(of_leaf).collect())
    }

    async fn features(&self, fetcher: &Arc<Fetcher>) -> Result<Option<String>> {
        self.unmapped.features(fetcher).await
    }

    fn has_stored_cells(&self, leaf: usize) -> bool {
        (self.map.origins[leaf].values)
            .is_some_and(|in_file| self.unmapped.has_stored_cells(in_file))
    }

    async fn stored_cells(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
        rows: Range<u64>,
    ) -> Result<Vec<Option<StoredCell>>> {
        (self
            .unmapped
            .stored_cells(fetcher, group, self.stored_leaf(leaf), rows))
        .await
    }

    fn paged(self: Arc<Self>) -> Option<Arc<dyn PagedTable>> {
        self.unmapped.clone().paged().map(|_| self as _)
    }

    async fn group_zones(&self, fetcher: &Arc<Fetcher>, leaf: usize) -> Result<Option<ZoneMap>> {
        let Some(in_file) = self.map.origins[leaf].values else {
            return Ok(self.constant_bounds(leaf).map(|[min, max]| ZoneMap {
                may_have_nulls: BooleanBuffer::new_unset(min.len()),
                may_have_values: BooleanBuffer::new_set(min.len()),
                min,
                max,
            }));
        };
        let zones = self.unmapped.group_zones(fetcher, in_file).await?;
        Ok(zones.and_then(|zones| self.converted_zones(leaf, zones)))
    }

    async fn page_zones(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<Option<(Vec<u64>, ZoneMap)>> {
        let Some(in_file) = self.map.origins[leaf].values else {
            return Ok(None);
        };
        let pages = self.unmapped.page_zones(fetcher, group, in_file).await?;
        Ok(pages.and_then(|(starts, zones)| Some((starts, self.converted_zones(leaf, zones)?))))
    }

    async fn run_starts(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaves: &[usize],
        from: u64,
    ) -> Result<Vec<u64>> {
        match &self.file_leaves(leaves)[..] {
            [] => Ok(vec![from, self.map.schema.rows_in(group)]),
            in_file => {
                self.unmapped
                    .run_starts(fetcher, group, in_file, from)
                    .await
            }
        }
    }

    async fn scan(self: Arc<Self>, fetcher: &Arc<Fetcher>, part: &Projection) -> Result<Scan> {
        let schema = &self.map.schema;
        let [fields, stored] = [schema, &self.map.stored].map(|side| side.fields_of(part));
        let constant = |&leaf: &usize| {
            let name = self.map.stored.leaves()[leaf].name().clone();
            Some((name, self.map.origins[leaf].constant.clone()?))
        };
        let constants = Vec::from_iter(part.leaves.iter().filter_map(constant));
        // Nulls of a fixed size take memory too, which the table's own scan knows nothing of.
        let row_bytes = schema.fixed_row_bytes(&part.leaves).max(1);
        let slices = BatchSize::for_rows_of(row_bytes);
        let streamed = part.streamed_leaves.iter();
        let in_file = Projection {
            rows: part.rows.clone(),
            leaves: self.file_leaves(&part.leaves),
            streamed_leaves: streamed
                .filter_map(|&leaf| self.map.origins[leaf].values)
                .collect(),
            page_offsets: part.page_offsets.clone(),
            ..*part
        };
        let in_file = match in_file.leaves.is_empty() {
            true => no_columns(
                in_file.rows.end - in_file.rows.start,
                part.batch_size.unwrap_or(slices),
            ),
            false => self.unmapped.clone().scan(fetcher, &in_file).await?,
        };
        let object = self.object.clone();
        let start = in_file.start;
        let convert =
            move |rows: StructArray| match convert::rows(&rows, &constants, &stored, &fields) {
                Ok(rows) => Ok(RecordBatch::from(rows)),
                Err(ArrowError::InvalidArgumentError(cause)) => {
                    Err(Error::damaged(&object, cause).into())
                }
                Err(error) => Err(Error::damaged(&object, error).into()),
            };
        let start = move || {
            let cut = move |batch: Result<RecordBatch, ScanError>| match batch {
                Ok(_) if row_bytes > LARGEST_ROW => vec![Err(ScanError::Overflow(row_bytes))],
                Ok(batch) => {
                    let rows = ObjectRange::at(0, batch.num_rows() as u64).pieces(slices.rows);
                    rows.map(|piece| Ok(batch.slice(piece.start as usize, piece.len() as usize)))
                        .collect()
                }
                Err(error) => vec![Err(error)],
            };
            Ok(Box::new(
                start()?
                    .flat_map(cut)
                    .map(move |slice| convert(slice?.into())),
            ) as Batches)
        };
        Ok(Scan {
            memory: in_file.memory + slices.memory(),
            leaf_memory: self.leaf_memory(&part.leaves, &in_file.leaf_memory),
            start: Box::new(start),
            ..in_file
        })
    }
}

#[async_trait]
impl PagedTable for MappedTable {
    fn has_counting_index(&self, group: usize, leaf: usize) -> bool {
        self.file_pages()
            .has_counting_index(group, self.stored_leaf(leaf))
    }

    async fn pages_from_index(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<PageMap> {
        let leaf = self.stored_leaf(leaf);
        self.file_pages()
            .pages_from_index(fetcher, group, leaf)
            .await
    }

    async fn pages_from_headers(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<PageMap> {
        let leaf = self.stored_leaf(leaf);
        self.file_pages()
            .pages_from_headers(fetcher, group, leaf)
            .await
    }

    async fn scan_for_pages(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<PageScan<PageMap>> {
        let leaf = self.stored_leaf(leaf);
        self.file_pages().scan_for_pages(fetcher, group, leaf).await
    }

    async fn scan_pages(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
        pages: Arc<PageMap>,
        numbers: Range<usize>,
        priority: Priority,
    ) -> Result<PageScan<DecodedPages>> {
        let leaf = self.stored_leaf(leaf);
        (self
            .file_pages()
            .scan_pages(fetcher, group, leaf, pages, numbers, priority))
        .await
    }
}

fn no_columns(rows: u64, batch_size: BatchSize) -> Scan {
    let batch = move |first: u64| {
        let len = Some(batch_size.rows.min(rows - first) as usize);
        let options = RecordBatchOptions::new().with_row_count(len);
        let batch =
            RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options);
        Ok(batch.expect("it has no column to be wrong"))
    };
    let batches = (0..rows).step_by(batch_size.rows as usize).map(batch);
    Scan {
        memory: 0,
        leaf_memory: HashMap::new(),
        input_bytes: 0,
        batch_size,
        start: Box::new(|| Ok(Box::new(batches) as Batches)),
    }
}

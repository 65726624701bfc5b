//! A table without its deleted rows. It keeps its row groups, so those that lost none cost no more
//! than before.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_select::filter::filter_record_batch;
use async_trait::async_trait;
use roaring::RoaringTreemap;

use super::condition::ZoneMap;
use super::scan::page_map::PagedTable;
use super::scan::stored_cells::StoredCell;
use super::schema::TableSchema;
use super::value_counts::ValueCounts;
use super::{Batches, ChunkStats, GroupBounds, Projection, Scan, ScanError, Table};
use crate::error::Result;
use crate::fetch::{Fetcher, Weigh};
use crate::range::ObjectRange;

/// The numbers of a file's deleted rows.
pub(super) struct Deleted(pub(super) RoaringTreemap);

impl Weigh for Deleted {
    fn weight(&self) -> u64 {
        self.0.serialized_size() as u64
    }
}

impl Deleted {
    fn before(&self, row: u64) -> u64 {
        row.checked_sub(1).map_or(0, |last| self.0.rank(last))
    }
}

/// Converts between a row group's stored rows and its live ones.
pub(super) struct LiveRows {
    deleted: Arc<Deleted>,
    schema: TableSchema,
    /// Each row group's stored rows, numbered within the file.
    stored: Vec<Range<u64>>,
}

impl Weigh for LiveRows {
    fn weight(&self) -> u64 {
        self.deleted.weight() + 2 * size_of_val(&self.stored[..]) as u64
    }
}

impl LiveRows {
    /// `None` if a deleted row is beyond the last.
    pub(super) fn count(with_deleted: &TableSchema, deleted: Arc<Deleted>) -> Option<Self> {
        let mut end = 0;
        let stored = Vec::from_iter((0..with_deleted.group_count()).map(|group| {
            let start = end;
            end += with_deleted.rows_in(group);
            start..end
        }));
        let live = |rows: &Range<u64>| {
            rows.end - rows.start - (deleted.before(rows.end) - deleted.before(rows.start))
        };
        let schema = with_deleted.with_groups(stored.iter().map(live));
        (deleted.0.max().is_none_or(|last| last < end)).then_some(Self {
            deleted,
            schema,
            stored,
        })
    }

    pub(super) fn of(self: Arc<Self>, with_deleted: Arc<dyn Table>) -> Arc<dyn Table> {
        Arc::new(LiveTable {
            with_deleted,
            rows: self,
        })
    }

    fn stored_in(&self, group: usize) -> u64 {
        self.stored[group].end - self.stored[group].start
    }

    fn is_intact(&self, group: usize) -> bool {
        self.stored_in(group) == self.schema.rows_in(group)
    }

    /// How many of a group's first `stored` rows are live.
    fn live_before(&self, group: usize, stored: u64) -> u64 {
        let start = self.stored[group].start;
        stored - (self.deleted.before(start + stored) - self.deleted.before(start))
    }

    /// Where a group's `live`th live row is stored.
    fn stored_at(&self, group: usize, live: u64) -> u64 {
        let mut low = live;
        let mut high = self.stored_in(group) - 1;
        while low < high {
            let middle = low.midpoint(high);
            match self.live_before(group, middle + 1) > live {
                true => high = middle,
                false => low = middle + 1,
            }
        }
        low
    }

    /// The stored rows to decode for the `live` ones, and which of them to keep.
    fn locate(&self, group: usize, live: &Range<u64>) -> (Range<u64>, BooleanBuffer) {
        // A whole row group is decoded without locating its pages.
        let rows = match *live == (0..self.schema.rows_in(group)) {
            true => 0..self.stored_in(group),
            false => self.stored_at(group, live.start)..self.stored_at(group, live.end - 1) + 1,
        };
        let [start, end] = [rows.start, rows.end].map(|row| self.stored[group].start + row);
        let mut kept = BooleanBufferBuilder::new(0);
        let mut deleted = self.deleted.0.iter();
        kept.append_n((end - start) as usize, true);
        deleted.advance_to(start);
        for row in deleted.take_while(|&row| row < end) {
            kept.set_bit((row - start) as usize, false);
        }
        (rows, kept.finish())
    }
}

struct LiveTable {
    with_deleted: Arc<dyn Table>,
    rows: Arc<LiveRows>,
}

#[async_trait]
impl Table for LiveTable {
    fn schema(&self) -> &TableSchema {
        &self.rows.schema
    }

    fn chunk_stats(&self, group: usize, leaf: usize) -> ChunkStats {
        let with_deleted = self.with_deleted.chunk_stats(group, leaf);
        if self.rows.is_intact(group) {
            return with_deleted;
        }
        let stored = self.rows.stored_in(group);
        let live = self.schema().rows_in(group);
        // The counts still follow if each row is one value, and none or all are null.
        let is_flat = self.schema().slots(leaf).len() == 1;
        let nulls = (with_deleted.nulls.filter(|_| is_flat))
            .and_then(|nulls| {
                [(0, 0), (stored, live)]
                    .into_iter()
                    .find(|counts| counts.0 == nulls)
            })
            .map(|(_, nulls)| nulls);
        ChunkStats {
            entries: if is_flat { live } else { with_deleted.entries },
            nulls,
            value_counts: nulls.filter(|&nulls| nulls == 0).map(|_| ValueCounts {
                numbers: live,
                ..ValueCounts::default()
            }),
            plain: None,
            is_read_by_page: false,
            has_deleted_rows: true,
            ..with_deleted
        }
    }

    fn stored_ranges(&self, group: usize, leaf: usize) -> Vec<ObjectRange> {
        self.with_deleted.stored_ranges(group, leaf)
    }

    async fn bounds(
        &self,
        fetcher: &Arc<Fetcher>,
        leaves: Range<usize>,
    ) -> Result<Vec<GroupBounds>> {
        self.with_deleted.bounds(fetcher, leaves).await
    }

    async fn features(&self, fetcher: &Arc<Fetcher>) -> Result<Option<String>> {
        self.with_deleted.features(fetcher).await
    }

    fn has_stored_cells(&self, leaf: usize) -> bool {
        self.with_deleted.has_stored_cells(leaf)
    }

    async fn stored_cells(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
        rows: Range<u64>,
    ) -> Result<Vec<Option<StoredCell>>> {
        let (rows, kept) = self.rows.locate(group, &rows);
        let cells = self
            .with_deleted
            .stored_cells(fetcher, group, leaf, rows)
            .await?;
        let live = cells.into_iter().zip(&kept).filter(|(_, is_kept)| *is_kept);
        Ok(live.map(|(cell, _)| cell).collect())
    }

    async fn group_zones(&self, fetcher: &Arc<Fetcher>, leaf: usize) -> Result<Option<ZoneMap>> {
        self.with_deleted.group_zones(fetcher, leaf).await
    }

    async fn page_zones(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<Option<(Vec<u64>, ZoneMap)>> {
        match self.rows.is_intact(group) {
            true => self.with_deleted.page_zones(fetcher, group, leaf).await,
            false => Ok(None),
        }
    }

    async fn run_starts(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaves: &[usize],
        from: u64,
    ) -> Result<Vec<u64>> {
        if self.rows.is_intact(group) {
            return self
                .with_deleted
                .run_starts(fetcher, group, leaves, from)
                .await;
        }
        // Several stored rows lead to `from`, so the file's own runs are followed from its start.
        let mut starts = vec![from];
        let mut stored_from = 0;
        while starts.len() == 1 {
            let with_deleted = self
                .with_deleted
                .run_starts(fetcher, group, leaves, stored_from)
                .await?;
            let live = with_deleted
                .iter()
                .map(|&row| self.rows.live_before(group, row));
            starts.extend(live.filter(|&row| row > from));
            stored_from = with_deleted[with_deleted.len() - 1];
        }
        starts.dedup();
        Ok(starts)
    }

    fn paged(self: Arc<Self>) -> Option<Arc<dyn PagedTable>> {
        self.with_deleted.clone().paged()
    }

    async fn scan(self: Arc<Self>, fetcher: &Arc<Fetcher>, part: &Projection) -> Result<Scan> {
        if self.rows.is_intact(part.group) {
            return self.with_deleted.clone().scan(fetcher, part).await;
        }
        let (rows, kept) = self.rows.locate(part.group, &part.rows);
        let stored = Projection {
            rows,
            ..part.clone()
        };
        let with_deleted = self.with_deleted.clone().scan(fetcher, &stored).await?;
        let start = with_deleted.start;
        let mut done = 0;
        let keep_live = move |batch: Result<RecordBatch, ScanError>| {
            let batch = batch?;
            let first = done;
            done += batch.num_rows();
            // Surplus rows are passed on, for the caller to report.
            if done > kept.len() {
                return Ok(batch);
            }
            let kept = BooleanArray::new(kept.slice(first, batch.num_rows()), None);
            Ok(filter_record_batch(&batch, &kept).expect("the mask is as long as the batch"))
        };
        let has_rows = |batch: &Result<RecordBatch, _>| !matches!(batch, Ok(decoded) if decoded.num_rows() == 0);
        let start = move || Ok(Box::new(start()?.map(keep_live).filter(has_rows)) as Batches);
        Ok(Scan {
            start: Box::new(start),
            ..with_deleted
        })
    }
}

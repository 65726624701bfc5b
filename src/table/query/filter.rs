//! Finds the rows of one table that pass a condition. Reads only the columns that it names, in the
//! row groups and pages that their statistics do not rule out.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::shard::{TableColumn, TableShard, decoded_fields, partition_values};
use crate::error::Result;
use crate::fetch::{BLOCK, Source};
use crate::range::{MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::table::condition::{Condition, Predicate, ZoneMap};
use crate::table::schema::parts;
use crate::table::{Projection, Table};

/// Neighbouring column chunks up to this size share a request.
const SMALL_CHUNK: u64 = MIB;

impl TableShard {
    /// A bit for each of the table's `rows`. `columns` are those of its series.
    pub(crate) async fn filter(
        &self,
        condition: &Condition,
        columns: &[TableColumn],
        rows: u64,
    ) -> Result<BooleanBuffer> {
        let partitions = partition_values(&self.source.object.url, columns);
        let predicate =
            Predicate::bind(condition, &decoded_fields(columns), &partitions).map_err(|cause| {
                self.damaged(format!("is in a key=value folder whose value {cause}"))
            })?;
        match predicate.as_constant() {
            Some(true) => return Ok(BooleanBuffer::new_set(rows as usize)),
            Some(false) => return Ok(BooleanBuffer::new_unset(rows as usize)),
            None => {}
        }
        let table = self.source.open(&self.fetcher).await?;
        if table.schema().rows() != rows {
            return Err(self.damaged("has another number of rows than its series' index says"));
        }
        let filter = Filter::new(self, &*table, predicate).await?;
        let schema = table.schema();
        let may_pass = (filter.predicate).may_pass(&filter.group_maps, schema.group_count());
        let groups: Vec<_> = schema.groups().collect();
        let mut results = stream::iter(groups)
            .map(|group| filter.group(group, may_pass.value(group)))
            .buffered(self.fetcher.scheduler.concurrency().decodes());
        let mut passing = BooleanBufferBuilder::new(0);
        while let Some(rows) = results.try_next().await? {
            passing.append_buffer(&rows);
        }
        Ok(passing.finish())
    }
}

struct Filter<'a> {
    shard: &'a TableShard,
    table: &'a dyn Table,
    predicate: Arc<Predicate>,
    /// The leaves to decode.
    leaves: Vec<usize>,
    /// For each of the predicate's columns, its leaf, unless it is nested.
    plain_leaves: Vec<Option<usize>>,
    group_maps: Vec<Option<ZoneMap>>,
}

impl<'a> Filter<'a> {
    async fn new(
        shard: &'a TableShard,
        table: &'a dyn Table,
        predicate: Predicate,
    ) -> Result<Self> {
        let schema = table.schema();
        let mut leaves = Vec::new();
        let mut plain_leaves = Vec::new();
        let mut group_maps = Vec::new();
        for path in &predicate.columns {
            let mut column = &schema.columns[shard.find(schema, path)?];
            let plain = (parts(column.field.data_type()).is_none()).then_some(column.leaves.start);
            plain_leaves.push(plain);
            group_maps.push(match plain {
                Some(leaf) => table.group_zones(&shard.fetcher, leaf).await?,
                None => None,
            });
            // Any one field shows where a struct is null.
            let size = |field: &usize| {
                let leaf = schema.columns[*field].leaves.start;
                (schema.groups().next()).map(|group| table.chunk_stats(group, leaf).stored_bytes)
            };
            while let Some(smallest) = column.fields.clone().min_by_key(size) {
                column = &schema.columns[smallest];
            }
            leaves.extend(column.leaves.clone());
        }
        leaves.sort_unstable();
        leaves.dedup();
        Ok(Self {
            shard,
            table,
            predicate: Arc::new(predicate),
            leaves,
            plain_leaves,
            group_maps,
        })
    }

    async fn group(&self, group: usize, may_pass: bool) -> Result<BooleanBuffer> {
        let mut passing = BooleanBufferBuilder::new(0);
        let len = self.table.schema().rows_in(group);
        let runs = match may_pass {
            true => self.runs_that_may_pass(group).await?,
            false => Vec::new(),
        };
        if runs.first() == Some(&(0..len)) {
            self.request_small_chunks(group);
        }
        let mut results = stream::iter(runs)
            .map(|rows| async move {
                self.scan(group, rows.clone())
                    .await
                    .map(|in_range| (rows, in_range))
            })
            .buffered(self.shard.fetcher.scheduler.concurrency().decodes());
        while let Some((rows, in_range)) = results.try_next().await? {
            passing.resize(rows.start as usize);
            passing.append_buffer(&in_range);
        }
        passing.resize(len as usize);
        Ok(passing.finish())
    }

    fn request_small_chunks(&self, group: usize) {
        let chunks = (self.leaves.iter()).flat_map(|&leaf| self.table.stored_ranges(group, leaf));
        let small = chunks.filter(|chunk| chunk.len() <= SMALL_CHUNK).collect();
        let object = Source::Object(self.shard.source.object.clone());
        for range in ObjectRange::merged(small, BLOCK) {
            self.shard.fetcher.request_whole(&object, range);
        }
    }

    /// Cuts the row group wherever any column starts a page, and prunes those zones.
    async fn runs_that_may_pass(&self, group: usize) -> Result<Vec<Range<u64>>> {
        let of_leaf = |leaf: Option<usize>| async move {
            match leaf {
                Some(leaf) => {
                    self.table
                        .page_zones(&self.shard.fetcher, group, leaf)
                        .await
                }
                None => Ok(None),
            }
        };
        let pages = try_join_all(self.plain_leaves.iter().copied().map(of_leaf)).await?;
        let mut starts: Vec<u64> = vec![0];
        starts.extend(pages.iter().flatten().flat_map(|(starts, _)| starts));
        starts.sort_unstable();
        starts.dedup();
        let map = |(pages, groups): (&Option<(Vec<u64>, ZoneMap)>, &Option<ZoneMap>)| match pages {
            Some((page_starts, map)) => {
                let page_of = |row: &u64| page_starts.partition_point(|start| start <= row) - 1;
                map.take(&Vec::from_iter(starts.iter().map(page_of))).ok()
            }
            None => groups.as_ref()?.take(&vec![group; starts.len()]).ok(),
        };
        let maps: Vec<_> = pages.iter().zip(&self.group_maps).map(map).collect();
        let zones = self.predicate.may_pass(&maps, starts.len());
        starts.push(self.table.schema().rows_in(group));
        Ok((zones.set_slices())
            .map(|(first, end)| starts[first]..starts[end])
            .collect())
    }

    async fn scan(&self, group: usize, rows: Range<u64>) -> Result<BooleanBuffer> {
        let part = Projection {
            rows,
            leaves: self.leaves.clone(),
            ..self.table.schema().chunk(0, group)
        };
        let TableShard { fetcher, source } = self.shard;
        let predicate = self.predicate.clone();
        let step = move |passing: &mut BooleanBufferBuilder, batch: &_| {
            predicate
                .evaluate(batch)
                .map(|in_batch| passing.append_buffer(&in_batch))
        };
        let what = "a column of the condition";
        let passing = BooleanBufferBuilder::new(0);
        let passing = source.fold(fetcher, what, part, Priority::Foreground, passing, step);
        Ok(passing.await?.finish())
    }
}

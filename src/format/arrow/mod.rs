//! Arrow IPC files and streams as tables, whose row groups are the record batches.

mod batches;
mod buffers;
mod decode;
mod layout;
mod messages;
mod meter;
mod scan;

use std::sync::Arc;

use arrow_schema::DataType;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;

use self::batches::Batch;
use self::layout::IpcLayout;
use self::messages::SCAN_INDEX;
use super::Format;
use crate::error::Error;
use crate::error::Result;
use crate::fetch::{Fetcher, Weigh};
use crate::range::{KIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::{ScanIndex, Shard};
use crate::store::Object;
use crate::table::{
    self, ChunkStats, OpenTable, Projection, Scan, Table, TableFormat, TableSchema, ValueCounts,
};

pub(super) static FORMAT: Format = Format {
    indexes: &[
        |shard, _| SCAN_INDEX.job(index(shard)),
        table::index_tokens::<Ipc>,
    ],
    ..Format::of_tables::<Ipc>("arrow", &[".arrow", ".arrows", ".feather", ".ipc"])
};

/// A smaller run of rows is no faster to fetch, and more runs mean more cache records.
const SMALLEST_RUN: u64 = 128 * KIB;
/// Compacting messages takes about this many times their stored size.
const COMPACTING_GROWTH: u64 = 3;
/// The memory of one parsed field, as a node and as a column.
const FIELD_WEIGHT: u64 = 768;

struct Ipc {
    object: Arc<Object>,
    layout: IpcLayout,
    schema: TableSchema,
    weight: u64,
}

impl Weigh for Ipc {
    fn weight(&self) -> u64 {
        self.weight
    }
}

impl Ipc {
    async fn compact(shard: &Shard, messages: Bytes) -> Result<Bytes> {
        let memory = messages.len() as u64 * COMPACTING_GROWTH;
        let object = shard.object.clone();
        let compact = move || {
            IpcLayout::compact(messages::entries(&messages))
                .map_err(|cause| Error::damaged(object, cause))
        };
        shard
            .fetcher
            .scheduler
            .decode(&shard.object, Priority::Foreground, memory, compact)
            .await
    }

    async fn from_compact(shard: &Shard, compact: Bytes) -> Result<Self> {
        let len = compact.len() as u64;
        let object = shard.object.clone();
        let open = move || {
            let layout =
                IpcLayout::open(compact).map_err(|cause| Error::damaged(&object, cause))?;
            let group_rows = layout.batches.iter().map(|batch| batch.rows);
            let schema = TableSchema::new(&layout.schema.fields).with_groups(group_rows);
            let weight = len
                + layout.schema.nodes.len() as u64 * FIELD_WEIGHT
                + schema.group_count() as u64 * 8;
            Ok(Self {
                object,
                layout,
                schema,
                weight,
            })
        };
        shard
            .fetcher
            .scheduler
            .decode(&shard.object, Priority::Foreground, len, open)
            .await
    }

    /// Whether the metadata's counts of a leaf are exact. They need decoding if an ancestor has nulls or
    /// is a list view, or if the leaf is dictionary-encoded.
    fn is_counted(&self, batch: Batch<'_>, node: usize) -> bool {
        let schema = &self.layout.schema;
        let keeps_counts = |ancestor: usize| {
            let data_type = schema.nodes[ancestor].field.data_type();
            batch.array(ancestor).nulls == 0
                && !matches!(
                    data_type,
                    DataType::ListView(_) | DataType::LargeListView(_)
                )
        };
        schema.nodes[node].dictionary.is_none()
            && schema.with_ancestors(node).skip(1).all(keeps_counts)
    }

    /// [`ChunkStats::plain`] of a leaf that is counted.
    fn plain_range(&self, batch: Batch<'_>, node: usize) -> Option<ObjectRange> {
        let schema = &self.layout.schema;
        let type_of = |node: usize| schema.nodes[node].field.data_type();
        let width = type_of(node).primitive_width()?;
        let array = batch.array(node);
        // Of a variable-size list, only the offsets tell which elements are used.
        let uses_all = |ancestor| {
            matches!(
                type_of(ancestor),
                DataType::Struct(_) | DataType::FixedSizeList(..)
            )
        };
        let is_plain = array.nulls == 0
            && batch.codec.is_none()
            && schema.with_ancestors(node).skip(1).all(uses_all);
        let range = ObjectRange::at(array.buffers[1].start, array.len * width as u64);
        (is_plain && array.buffers[1].contains(range)).then_some(range)
    }
}

fn total_len(buffers: impl Iterator<Item = ObjectRange>) -> u64 {
    buffers.map(ObjectRange::len).fold(0, u64::saturating_add)
}

async fn index(shard: Shard) -> Result<Bytes> {
    Ipc::open(shard.clone()).await?;
    messages::all(&shard).await
}

impl TableFormat for Ipc {
    const SCAN_INDEX: Option<&'static ScanIndex> = Some(&SCAN_INDEX);

    fn open(shard: Shard) -> OpenTable {
        let open = async move {
            let id = shard.object.id.child("arrow layout 1");
            let compact = || async { Self::compact(&shard, messages::all(&shard).await?).await };
            let load = || async {
                let compact = shard.fetcher.load_or_compute(id, compact).await?;
                Self::from_compact(&shard, compact).await
            };
            Ok(shard.fetcher.memoize(id, load).await? as Arc<dyn Table>)
        };
        open.boxed()
    }

    fn open_for_schema(shard: Shard) -> OpenTable {
        let open = async move {
            let compact = Self::compact(&shard, messages::gather(&shard, false).await?).await?;
            Ok(Arc::new(Self::from_compact(&shard, compact).await?) as Arc<dyn Table>)
        };
        open.boxed()
    }
}

#[async_trait]
impl Table for Ipc {
    fn schema(&self) -> &TableSchema {
        &self.schema
    }

    fn chunk_stats(&self, group: usize, leaf: usize) -> ChunkStats {
        let batch = self.layout.batches.get(group);
        let node = self.layout.schema.leaves[leaf];
        let array = batch.array(node);
        let stored_bytes = total_len(array.needed_buffers());
        let is_counted = self.is_counted(batch, node);
        ChunkStats {
            stored_bytes,
            decoded_bytes: stored_bytes,
            is_compressed: batch.codec.is_some(),
            entries: array.len,
            nulls: is_counted.then_some(array.nulls),
            value_counts: is_counted.then_some(ValueCounts {
                numbers: array.len,
                null_numbers: array.nulls,
                null_lists: 0,
            }),
            plain: self.plain_range(batch, node).filter(|_| is_counted),
            ..ChunkStats::default()
        }
    }

    async fn features(&self, _: &Arc<Fetcher>) -> Result<Option<String>> {
        Ok(self.layout.schema.features.clone())
    }

    fn stored_ranges(&self, group: usize, leaf: usize) -> Vec<ObjectRange> {
        let schema = &self.layout.schema;
        let batch = self.layout.batches.get(group);
        let nodes = schema.with_ancestors(schema.leaves[leaf]);
        Vec::from_iter(nodes.flat_map(|node| batch.array(node).needed_buffers()))
    }

    /// A run can start at any row. Every run decodes compressed buffers and dictionaries again, so
    /// a compressed batch is not split, and runs are at least as large as their dictionaries.
    async fn run_starts(
        &self,
        _: &Arc<Fetcher>,
        group: usize,
        leaves: &[usize],
        from: u64,
    ) -> Result<Vec<u64>> {
        let schema = &self.layout.schema;
        let batch = self.layout.batches.get(group);
        let nodes = leaves.iter().map(|&leaf| schema.leaves[leaf]);
        let dictionaries = (nodes.clone()).flat_map(|node| schema.dictionary_of(batch, node));
        let shared = total_len(dictionaries.flat_map(|part| part.array(0).needed_buffers()));
        let bytes = total_len(nodes.flat_map(|node| batch.array(node).needed_buffers()));
        let runs = match batch.codec {
            Some(_) => 1,
            None => (bytes / SMALLEST_RUN.max(shared)).max(1),
        };
        let starts = (from..batch.rows).step_by(batch.rows.div_ceil(runs) as usize);
        Ok(starts.chain([batch.rows]).collect())
    }

    async fn scan(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        projection: &Projection,
    ) -> Result<Scan> {
        scan::start(self, fetcher, projection).await
    }
}

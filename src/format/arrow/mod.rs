//! Arrow IPC files and streams as tables, whose row groups are the record batches.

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

use self::layout::Layout;
use self::messages::SCAN_INDEX;
use super::Format;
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
/// Parsed messages are about this many times their stored size.
const PARSED_GROWTH: u64 = 2;

struct Ipc {
    object: Arc<Object>,
    layout: Layout,
    schema: TableSchema,
    weight: u64,
}

impl Weigh for Ipc {
    fn weight(&self) -> u64 {
        self.weight
    }
}

impl Ipc {
    async fn parse(shard: &Shard, messages: Bytes) -> Result<Self> {
        let own = shard.clone();
        let weight = messages.len() as u64 * PARSED_GROWTH;
        let parse = move || {
            let layout = messages::parse(&messages).map_err(|cause| own.damaged(cause))?;
            let schema = TableSchema::new(&layout.fields)
                .with_groups(layout.batches.iter().map(|batch| batch.rows));
            Ok(Self {
                object: own.object,
                layout,
                schema,
                weight,
            })
        };
        shard
            .fetcher
            .scheduler
            .decode(&shard.object, Priority::Foreground, weight, parse)
            .await
    }
}

async fn index(shard: Shard) -> Result<Bytes> {
    Ipc::open(shard.clone()).await?;
    messages::all(&shard).await
}

impl TableFormat for Ipc {
    const SCAN_INDEX: Option<&'static ScanIndex> = Some(&SCAN_INDEX);

    fn open(shard: Shard) -> OpenTable {
        let open = async move {
            let parse = || async { Self::parse(&shard, messages::all(&shard).await?).await };
            Ok(shard
                .fetcher
                .memoize(shard.object.id.child("arrow table"), parse)
                .await? as Arc<dyn Table>)
        };
        open.boxed()
    }

    fn open_for_schema(shard: Shard) -> OpenTable {
        async move {
            Ok(
                Arc::new(Self::parse(&shard, messages::gather(&shard, false).await?).await?)
                    as Arc<dyn Table>,
            )
        }
        .boxed()
    }
}

#[async_trait]
impl Table for Ipc {
    fn schema(&self) -> &TableSchema {
        &self.schema
    }

    fn chunk_stats(&self, group: usize, leaf: usize) -> ChunkStats {
        let layout = &self.layout;
        let node = self.layout.leaves[leaf];
        let batch = &layout.batches[group];
        let type_of = |node: usize| layout.nodes[node].field.data_type();
        let array = &batch.arrays[node];
        let above = || layout.with_ancestors(node).skip(1);
        let stored_bytes = array
            .needed_buffers()
            .map(ObjectRange::len)
            .fold(0, u64::saturating_add);
        // The metadata's counts are exact unless an ancestor has nulls or is a list view, or the
        // leaf is dictionary-encoded. Those cases need decoding.
        let is_counted = layout.nodes[node].dictionary.is_none()
            && above().all(|node| {
                batch.arrays[node].nulls == 0
                    && !matches!(
                        type_of(node),
                        DataType::ListView(_) | DataType::LargeListView(_)
                    )
            });
        // Variable-size lists are excluded, since only their offsets tell which elements are used.
        let is_plain = is_counted
            && array.nulls == 0
            && batch.codec.is_none()
            && above().all(|node| {
                matches!(
                    type_of(node),
                    DataType::Struct(_) | DataType::FixedSizeList(..)
                )
            });
        let plain = type_of(node)
            .primitive_width()
            .filter(|_| is_plain)
            .map(|width| ObjectRange::at(array.buffers[1].start, array.len * width as u64));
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
            plain: plain.filter(|&plain| array.buffers[1].contains(plain)),
            ..ChunkStats::default()
        }
    }

    async fn features(&self, _: &Arc<Fetcher>) -> Result<Option<String>> {
        Ok(self.layout.features.clone())
    }

    fn stored_ranges(&self, group: usize, leaf: usize) -> Vec<ObjectRange> {
        let layout = &self.layout;
        let batch = &self.layout.batches[group];
        let nodes = layout.with_ancestors(layout.leaves[leaf]);
        nodes
            .flat_map(|node| batch.arrays[node].needed_buffers())
            .collect()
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
        let layout = &self.layout;
        let batch = &self.layout.batches[group];
        let dictionaries = leaves
            .iter()
            .flat_map(|&leaf| layout.dictionary_of(batch, layout.leaves[leaf]));
        let shared = dictionaries
            .flat_map(|part| part.arrays[0].needed_buffers())
            .map(ObjectRange::len)
            .fold(0, u64::saturating_add);
        let bytes = leaves
            .iter()
            .map(|&leaf| self.chunk_stats(group, leaf).stored_bytes)
            .fold(0, u64::saturating_add);
        let runs = if batch.codec.is_some() {
            1
        } else {
            (bytes / SMALLEST_RUN.max(shared)).max(1)
        };
        Ok((from..batch.rows)
            .step_by(batch.rows.div_ceil(runs) as usize)
            .chain([batch.rows])
            .collect())
    }

    async fn scan(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        projection: &Projection,
    ) -> Result<Scan> {
        scan::start(self, fetcher, projection).await
    }
}

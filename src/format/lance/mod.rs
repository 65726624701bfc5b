//! Lance tables. `manifest` reads a version's fragments, `fragment` shows one as a table, and
//! `pages` decodes its columns.
//!
//! Lance's own reader would bring a second Arrow, part of DataFusion and `protoc`, and does not tell
//! where a value lies in its file.

mod blobs;
mod footer;
mod fragment;
mod manifest;
mod pages;
mod reader;
mod scan;
mod schema;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;

use self::fragment::Fragment;
use super::{Format, LogFormat};
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::range::{KIB, ObjectRange};
use crate::shard::Shard;
use crate::table::{
    self, ChunkStats, FEATURES_KEY, OpenTable, Projection, Scan, StoredCell, Table, TableFormat,
    TableSchema,
};

/// A smaller run of rows is no faster to fetch, and more runs mean more cache records.
const SMALLEST_RUN: u64 = 128 * KIB;

pub(super) static LOG: LogFormat = LogFormat {
    log_folder: "_versions",
    is_log_file: |name| manifest::version_of(name).is_some(),
    load: |folder, version| manifest::load(folder, version).boxed(),
};

/// A fragment has no meaning without its manifest, so no object's name has this format.
pub(super) static FRAGMENT: Format = Format {
    indexes: &[table::index_tokens::<Fragment>],
    ..Format::of_tables::<Fragment>("lance", &[])
};

impl TableFormat for Fragment {
    fn open(shard: Shard) -> OpenTable {
        let open = async move {
            let file = (shard.snapshot_file.as_ref()).expect("only a manifest names a fragment");
            let read = || async {
                let mut fragment = Self::read(&shard, file).await?;
                blobs::add_sizes(&mut fragment, &shard.fetcher).await?;
                Ok(fragment.with_groups())
            };
            let id = shard.object.id.with(file.id()).child("lance fragment");
            Ok(shard.fetcher.memoize(id, read).await? as Arc<dyn Table>)
        };
        open.boxed()
    }
}

#[async_trait]
impl Table for Fragment {
    fn schema(&self) -> &TableSchema {
        &self.schema
    }

    fn chunk_stats(&self, group: usize, leaf: usize) -> ChunkStats {
        self.describe_chunk(group, leaf)
    }

    /// An estimate, since only a page's index tells where its rows are.
    fn stored_ranges(&self, group: usize, leaf: usize) -> Vec<ObjectRange> {
        let (pages, rows) = self.pages_of(group, leaf);
        (pages
            .iter()
            .map(|page| page.share(page.main_buffer(), &rows)))
        .collect()
    }

    async fn features(&self, _: &Arc<Fetcher>) -> Result<Option<String>> {
        Ok(self.snapshot.schema.metadata.get(FEATURES_KEY).cloned())
    }

    fn has_stored_cells(&self, leaf: usize) -> bool {
        let column = &self.columns[self.column_of[leaf]];
        column.has_blobs() && column.stored.around.is_empty()
    }

    async fn stored_cells(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
        rows: Range<u64>,
    ) -> Result<Vec<Option<StoredCell>>> {
        let rows = self.rows_of(group, &rows);
        Ok(blobs::locate(self, fetcher, self.column_of[leaf], rows)
            .await?
            .1)
    }

    async fn run_starts(
        &self,
        _: &Arc<Fetcher>,
        group: usize,
        leaves: &[usize],
        from: u64,
    ) -> Result<Vec<u64>> {
        let bytes = leaves
            .iter()
            .map(|&leaf| self.chunk_stats(group, leaf).stored_bytes);
        let rows = self.schema.rows_in(group);
        let runs = bytes.fold(0, u64::saturating_add) / SMALLEST_RUN;
        let step = rows.div_ceil(runs.max(1)) as usize;
        Ok((from..rows).step_by(step).chain([rows]).collect())
    }

    async fn scan(self: Arc<Self>, fetcher: &Arc<Fetcher>, part: &Projection) -> Result<Scan> {
        scan::start(self, fetcher, part).await
    }
}

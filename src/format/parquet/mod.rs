//! Parquet files as tables. This module fetches footers and pages, and the `parquet` crate decodes
//! them.

mod batch_meter;
mod checked_pages;
mod chunk;
mod column_file;
mod delta;
mod file_schema;
mod footer;
mod levels;
mod metadata;
mod open_chunk;
mod page_counts;
mod page_index;
mod page_lookup;
mod page_scan;
mod page_values;
mod page_walk;
mod pages;
mod scan;
mod scan_schema;
mod statistics;
#[cfg(test)]
mod tests;
mod thrift;
mod zone_maps;

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{FieldRef, Fields};
use async_trait::async_trait;
use futures_util::FutureExt;
use parquet::arrow::parquet_to_arrow_schema;

use self::footer::Footer;
use self::metadata::{FullMetadata, describe};
use super::Format;
use crate::error::{Error, Result};
use crate::fetch::{Content, Extent, Fetcher};
use crate::range::{MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::Shard;
use crate::table::{
    self, ChunkStats, DecodedPages, GroupBounds, OpenTable, PageMap, PageScan, PagedTable,
    Projection, Scan, Table, TableFormat, TableSchema, ZoneMap,
};

/// A smaller chunk arrives whole in about the time that locating its pages would add.
const SMALLEST_PAGED_CHUNK: u64 = 4 * MIB;
/// Pages are decoded whole when read by page. With more entries than this for each stored byte, a
/// page may be huge once decoded.
const MAX_PAGED_ENTRIES_PER_BYTE: u64 = 16;

pub(super) static FORMAT: Format = Format {
    whole: Some(|shard| whole(shard).boxed()),
    indexes: &[
        table::index_tokens::<Footer>,
        table::index_token_pages::<Footer>,
    ],
    ..Format::of_tables::<Footer>("parquet", SUFFIXES)
};

/// Spark puts the codec before the extension, and pandas's manual after it.
const SUFFIXES: &[&str] = &[
    ".snappy.parquet",
    ".gz.parquet",
    ".gzip.parquet",
    ".zstd.parquet",
    ".zst.parquet",
    ".lz4.parquet",
    ".lz4raw.parquet",
    ".lz4hadoop.parquet",
    ".br.parquet",
    ".brotli.parquet",
    ".parquet",
    ".parquet.snappy",
    ".parquet.gzip",
    ".parq",
    ".pq",
];

impl TableFormat for Footer {
    fn open(shard: Shard) -> OpenTable {
        async move { Ok(Footer::open(&shard.fetcher, &shard.object).await? as Arc<dyn Table>) }
            .boxed()
    }
}

/// The unmodified file, with column chunk boundaries marked so that read-ahead stays within the
/// columns being read.
async fn whole(shard: Shard) -> Content {
    let content = Content::object(shard.object.clone());
    if content.is_fetched_whole() {
        return content;
    }
    // A file that is no valid Parquet still has to read back byte for byte.
    match Footer::open(&shard.fetcher, &shard.object).await {
        Ok(footer) => content.with_columns(footer.chunk_starts()),
        Err(_) => content,
    }
}

#[async_trait]
impl Table for Footer {
    fn schema(&self) -> &TableSchema {
        &self.schema
    }

    fn chunk_stats(&self, group: usize, leaf: usize) -> ChunkStats {
        let chunk_stats = self.chunk(group, leaf).stats;
        let field = &self.schema.leaves()[leaf];
        ChunkStats {
            is_read_by_page: chunk_stats.stored_bytes >= SMALLEST_PAGED_CHUNK
                && chunk_stats.entries / chunk_stats.stored_bytes <= MAX_PAGED_ENTRIES_PER_BYTE
                && page_values::can_decode(self.column(leaf).physical_type(), field.data_type()),
            ..chunk_stats
        }
    }

    fn stored_ranges(&self, group: usize, leaf: usize) -> Vec<ObjectRange> {
        vec![self.stored_range(group, leaf)]
    }

    async fn bounds(
        &self,
        fetcher: &Arc<Fetcher>,
        leaves: Range<usize>,
    ) -> Result<Vec<GroupBounds>> {
        let metadata = FullMetadata::open(fetcher, &self.object).await?;
        let of_leaf =
            |leaf| statistics::bounds(&metadata.parsed, leaf, &self.schema.leaves()[leaf]);
        Ok(leaves.map(of_leaf).collect())
    }

    async fn features(&self, fetcher: &Arc<Fetcher>) -> Result<Option<String>> {
        let metadata = FullMetadata::open(fetcher, &self.object).await?;
        let mut notes = (metadata.parsed.file_metadata().key_value_metadata())
            .into_iter()
            .flatten();
        Ok(notes
            .find(|note| note.key == table::FEATURES_KEY)
            .and_then(|note| note.value.clone()))
    }

    fn fields_with_ids(&self) -> Option<Fields> {
        // An embedded Arrow schema would hide the ids.
        Some(
            parquet_to_arrow_schema(&self.file_schema.descriptor(), None)
                .ok()?
                .fields,
        )
    }

    async fn group_zones(&self, fetcher: &Arc<Fetcher>, leaf: usize) -> Result<Option<ZoneMap>> {
        zone_maps::of_groups(self, fetcher, leaf).await
    }

    async fn page_zones(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<Option<(Vec<u64>, ZoneMap)>> {
        zone_maps::of_pages(self, fetcher, group, leaf).await
    }

    async fn run_starts(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaves: &[usize],
        from: u64,
    ) -> Result<Vec<u64>> {
        page_lookup::run_starts(self, fetcher, group, leaves, from).await
    }

    async fn as_parquet(
        &self,
        fetcher: &Arc<Fetcher>,
        field: &FieldRef,
        leaves: Range<usize>,
    ) -> Result<Option<Vec<Extent>>> {
        let metadata = FullMetadata::open(fetcher, &self.object).await?;
        let extents = column_file::of_column(&self.source(), &metadata.parsed, field, leaves);
        extents
            .map(Some)
            .map_err(|error| Error::damaged(&self.object, describe(error)))
    }

    fn paged(self: Arc<Self>) -> Option<Arc<dyn PagedTable>> {
        Some(self)
    }

    async fn scan(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        projection: &Projection,
    ) -> Result<Scan> {
        scan::start(self, fetcher, projection).await
    }
}

#[async_trait]
impl PagedTable for Footer {
    fn has_counting_index(&self, group: usize, leaf: usize) -> bool {
        self.chunk(group, leaf).has_counting_index()
    }

    async fn pages_from_index(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<PageMap> {
        page_counts::from_index(self, fetcher, group, leaf).await
    }

    async fn pages_from_headers(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<PageMap> {
        page_counts::from_headers(self, fetcher, group, leaf).await
    }

    async fn scan_for_pages(
        self: Arc<Self>,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaf: usize,
    ) -> Result<PageScan<PageMap>> {
        page_scan::counts(self, fetcher, group, leaf).await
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
        page_scan::values(self, fetcher, group, leaf, pages, numbers, priority).await
    }
}

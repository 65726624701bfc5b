//! A series as one list of samples. Per-shard counts map a sample's index to its shard.

mod lineage;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::OnceCell;

use super::blocks::Blocks;
use super::counting::{ScannedShard, choose_sidecars};
use super::lineage::{Column, Lineage, StoredList, part_and_offset};
use super::rewrite::appended;
use super::{BlockList, Loading, SampleList};
use crate::catalog::{Catalog, Series};
use crate::error::{Error, Result};
use crate::fetch::{Concurrency, Content};
use crate::format::{
    FileNumber, Format, INDEX_REMEDY, Listing, RunFiles, Samples, SeriesColumns, Shard,
};
use crate::id::ContentId;
use crate::journal::Topic;
use crate::store::Object;

pub(crate) const COUNTS_TOPIC: &str = "sample counts";

pub(crate) struct SeriesSamples {
    catalog: Arc<Catalog>,
    series: Arc<Series>,
    whole: Shard,
    shards: Vec<Box<dyn Samples>>,
    /// The index of each shard's first sample, followed by the total number of samples.
    starts: OnceCell<Vec<u64>>,
    shard_ids: OnceLock<HashSet<ContentId>>,
    columns: OnceCell<Vec<Column>>,
}

fn kind_of(format: &Format) -> &crate::format::Dataset {
    format
        .dataset
        .as_ref()
        .expect("only such formats are in the series")
}

impl SeriesSamples {
    /// Whether shards of `format` hold samples.
    pub(crate) fn accepts(format: &Format) -> bool {
        format.dataset.is_some()
    }

    pub(crate) fn new(catalog: Arc<Catalog>, series: Arc<Series>) -> Self {
        let open = |(object, format): &(Arc<Object>, &'static Format)| {
            (kind_of(format).open)(catalog.shard(object.clone()))
        };
        Self {
            whole: catalog.shard(Arc::new(series.as_object(&catalog))),
            shards: series.shards.iter().map(open).collect(),
            starts: OnceCell::new(),
            shard_ids: OnceLock::new(),
            columns: OnceCell::new(),
            catalog,
            series,
        }
    }

    fn concurrency(&self) -> &Concurrency {
        self.catalog.fetcher.concurrency()
    }

    fn is_of_archives(&self) -> bool {
        self.series.shards[0].1.is_archive()
    }

    pub(super) fn is_of_tables(&self) -> bool {
        (self.series.shards.iter()).all(|(_, format)| SeriesColumns::accepts(format))
    }

    /// Only for a series of tables.
    pub(super) async fn open_columns(&self) -> Result<SeriesColumns> {
        // Counting also checks that the shards form a series, and pins them.
        let (starts, mut shards) = (self.starts().await?, Vec::new());
        for ((object, format), bounds) in self.series.shards.iter().zip(starts.windows(2)) {
            shards.push((
                self.catalog.shard(object.clone()),
                *format,
                bounds[1] - bounds[0],
            ));
        }
        let series = self.series.clone();
        SeriesColumns::open(&self.whole, shards, move |its, firsts| {
            series.mismatch_error(its, firsts)
        })
        .await
    }

    /// Equal on all mounts whose samples have the same numbers, which a wrong sidecar could change.
    pub(super) async fn numbering(&self) -> Result<ContentId> {
        let counts = ContentId::of(self.encoded_counts().await?);
        let sidecars = self
            .scanned_shards()
            .into_iter()
            .filter_map(|(shard, _)| shard.numbering_sidecar());
        Ok(sidecars.fold(counts, |numbering, sidecar| numbering.with(sidecar.id)))
    }

    pub(crate) fn needs_scans(&self) -> bool {
        kind_of(self.series.shards[0].1).scanned.is_some()
    }

    fn scanned_shards(&self) -> Vec<ScannedShard> {
        let scanned = |(object, format): &(Arc<Object>, &'static Format)| {
            let index = kind_of(format).scanned?;
            Some((self.catalog.shard(object.clone()), index))
        };
        self.series.shards.iter().filter_map(scanned).collect()
    }

    /// Keeps sidecars from numbering any shard that they do not number yet.
    pub(crate) fn ignore_sidecars(&self) {
        for (shard, _) in self.scanned_shards() {
            shard.number_by(None);
        }
    }

    /// Whether a sidecar numbers any shard. If so, nothing that depends on the numbering may be
    /// cached on disk under the series' id, since the next mount may number it otherwise.
    fn uses_sidecars(&self) -> bool {
        (self.scanned_shards().iter()).any(|(shard, _)| shard.numbering_sidecar().is_some())
    }

    /// Fails once a shard has contradicted the sidecar that numbers it.
    fn check_numbering(&self) -> Result<()> {
        let ids = || {
            self.series
                .shards
                .iter()
                .map(|(shard, _)| shard.id)
                .collect()
        };
        let is_own = |id: &ContentId| self.shard_ids.get_or_init(ids).contains(id);
        let contradiction = self.whole.sidecars.numbering().contradiction(is_own);
        contradiction.map_or(Ok(()), Err)
    }

    /// The number of the shard that has sample `index`, and the sample's number in it.
    async fn shard_and_offset(&self, index: u64) -> Result<(usize, u64)> {
        Ok(part_and_offset(self.starts().await?, index))
    }

    async fn locate(&self, index: u64) -> Result<(&dyn Samples, u64)> {
        let (shard, sample) = self.shard_and_offset(index).await?;
        Ok((&*self.shards[shard], sample))
    }

    /// The body of the stored index of counts.
    pub(crate) async fn encoded_counts(&self) -> Result<Vec<u8>> {
        let bounds = self.starts().await?.windows(2);
        Ok(bounds
            .flat_map(|bounds| (bounds[1] - bounds[0]).to_le_bytes())
            .collect())
    }

    /// Each shard's sample count, as a little-endian `u64`. `id` is that of their cache record.
    async fn counts(&self, id: ContentId) -> Result<Bytes> {
        // The journal spares a later process the counting, whatever the cache has dropped by then.
        let journal = self.catalog.fetcher.journal();
        if let Some(counts) = journal.get::<Vec<u64>>(Topic::SampleCounts, id) {
            return Ok(counts.into_iter().flat_map(u64::to_le_bytes).collect());
        }
        let counts = self.find_counts(id).await?;
        let numbers = counts.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        journal.put(Topic::SampleCounts, id, &Vec::from_iter(numbers));
        Ok(counts)
    }

    async fn find_counts(&self, id: ContentId) -> Result<Bytes> {
        let cache = self.catalog.fetcher.cache();
        // Another series may have numbered one of the shards by its sidecar.
        if !self.uses_sidecars()
            && let Some(counts) = self.known_counts(id).await?
        {
            self.ignore_sidecars();
            return Ok(counts);
        }
        let counts = self.count_shards().await?;
        if !self.uses_sidecars() {
            cache.write_record(id, &counts);
        }
        Ok(counts)
    }

    /// The counts in the cache or in a stored index, which never come from a sidecar.
    async fn known_counts(&self, id: ContentId) -> Result<Option<Bytes>> {
        let cache = self.catalog.fetcher.cache();
        if let Some(counts) = cache.read_record(id) {
            return Ok(Some(counts));
        }
        let is_whole = |counts: Bytes| {
            (counts.len() == size_of::<u64>() * self.shards.len()).then_some(counts)
        };
        let stored = self.whole.load_stored_index(COUNTS_TOPIC, is_whole).await?;
        Ok(stored.inspect(|counts| cache.write_record(id, counts)))
    }

    async fn count_shards(&self) -> Result<Bytes> {
        let to_scan = choose_sidecars(
            &self.whole,
            &self.scanned_shards(),
            self.catalog.options.limits_scans,
        )
        .await?;
        let describe = |position: usize| async move {
            Ok::<_, Error>((
                self.shards[position].count().await?,
                self.shards[position].schema().await?,
            ))
        };
        let at_once = if to_scan > 0 {
            self.concurrency().scans()
        } else {
            self.concurrency().small_requests
        };
        let all: Vec<_> = stream::iter(0..self.shards.len())
            .map(describe)
            .buffered(at_once)
            .try_collect()
            .await?;
        // A table with no rows may have no types.
        let mut schemas = all
            .iter()
            .zip(&self.series.shards)
            .filter(|((count, _), _)| *count > 0);
        if let Some(((_, firsts), (first, _))) = schemas.next()
            && let Some(((_, its), (shard, _))) = schemas.find(|((_, its), _)| its != firsts)
        {
            return Err(self.series.mismatch_error((shard, its), (first, firsts)));
        }
        Ok(all
            .iter()
            .flat_map(|(count, _)| count.to_le_bytes())
            .collect())
    }

    pub(crate) async fn bytes_to_scan(&self) -> Result<u64> {
        let size = |position: usize| async move {
            let (object, format) = &self.series.shards[position];
            match kind_of(format).scanned {
                Some(scanned) => {
                    scanned
                        .bytes_to_scan(&self.catalog.shard(object.clone()))
                        .await
                }
                None => Ok(0),
            }
        };
        let sizes = stream::iter(0..self.shards.len()).map(size);
        sizes
            .buffer_unordered(self.concurrency().small_requests)
            .try_fold(0, |total, size| async move { Ok(total + size) })
            .await
    }

    async fn cut_blocks(&self) -> Result<Blocks> {
        let of_shards = stream::iter(0..self.shards.len()).map(|shard| self.shards[shard].blocks());
        let blocks = Blocks::new(
            of_shards
                .buffered(self.concurrency().small_requests)
                .try_concat()
                .await?,
        );
        if blocks.samples() != self.count().await? {
            let cause = format!("has other counts than its index says; {INDEX_REMEDY}");
            return Err(Error::damaged(&self.whole.object, cause));
        }
        Ok(blocks)
    }

    /// The content of `info.json`.
    pub(super) async fn info(&self) -> Result<serde_json::Value> {
        let starts = self.starts().await?;
        let describe = |((shard, _), bounds): (&(Arc<Object>, _), &[u64])| {
            json!({
                "name": self.series.relative_name(shard),
                "samples": bounds[1] - bounds[0],
                "first_index": bounds[0],
            })
        };
        Ok(json!({
            "samples": starts[self.shards.len()],
            "fingerprint": self.series.fingerprint,
            "license": self.catalog.descriptor().await?.and_then(|descriptor| descriptor.licence.as_deref()),
            "key_column": self.key_column().await?,
            "missing_shards": self.series.missing_shards()?,
            "shards": self.series.shards.iter().zip(starts.windows(2)).map(describe).collect::<Vec<_>>(),
        }))
    }

    async fn load_singly(&self, samples: Range<u64>, groups: &[&[u8]]) -> Result<Vec<RunFiles>> {
        let load = |index| async move {
            let (shard, sample) = self.locate(index).await?;
            shard.load_one(sample, groups).await
        };
        if samples.end - samples.start == 1 {
            return load(samples.start).await;
        }
        let loaded = stream::iter(samples)
            .map(load)
            .buffered(self.concurrency().small_requests);
        let runs = loaded.map_ok(|tables| (1, tables.into_iter().map(|it| vec![it]).collect()));
        appended(&self.whole, groups.len(), runs.try_collect().await?).await
    }

    async fn key_column(&self) -> Result<Option<&str>> {
        match self.is_of_archives() {
            true => Ok(None),
            false => self.catalog.key_column(&self.series.shards[0].0.key).await,
        }
    }
}

#[async_trait]
impl BlockList for SeriesSamples {
    fn as_shard(&self) -> &Shard {
        &self.whole
    }

    async fn blocks(&self) -> Result<Arc<Blocks>> {
        // The counts are part of the id, since a sidecar may have given them.
        let id = (self.whole.object.id.child("blocks 1")).child(self.encoded_counts().await?);
        Blocks::stored_or(&self.whole, id, self.count().await?, self.cut_blocks()).await
    }

    async fn file_groups(&self) -> Result<Vec<Vec<u8>>> {
        match self.count().await? {
            0 => Ok(Vec::new()),
            _ => self.locate(0).await?.0.file_groups().await,
        }
    }

    async fn load(
        &self,
        samples: Range<u64>,
        groups: &[&[u8]],
        loading: Loading,
    ) -> Result<Vec<RunFiles>> {
        if loading == Loading::Singly {
            return self.load_singly(samples, groups).await;
        }
        let (shard, first) = self.locate(samples.start).await?;
        shard
            .load(first..first + (samples.end - samples.start), groups)
            .await
    }

    async fn sizes(&self, samples: Range<u64>) -> Result<Option<RunFiles>> {
        let (shard, first) = self.locate(samples.start).await?;
        shard
            .sizes(first..first + (samples.end - samples.start))
            .await
    }
}

#[async_trait]
impl SampleList for SeriesSamples {
    fn has_row_json(&self) -> bool {
        kind_of(self.series.shards[0].1).has_row_json
    }

    fn is_stored_in_order(&self) -> bool {
        true
    }

    async fn lookup(&self, index: u64, name: &[u8]) -> Result<Option<FileNumber>> {
        let (shard, sample) = self.locate(index).await?;
        shard.lookup(sample, name).await
    }

    async fn list(&self, index: u64) -> Result<Listing<FileNumber>> {
        let (shard, sample) = self.locate(index).await?;
        shard.list(sample).await
    }

    async fn open(&self, index: u64, file: FileNumber) -> Result<(Vec<u8>, Content)> {
        let (shard, sample) = self.locate(index).await?;
        shard.open(sample, file).await
    }

    async fn samples_per_decode(&self) -> Result<u64> {
        match self.count().await? {
            0 => Ok(1),
            _ => self.locate(0).await?.0.samples_per_decode().await,
        }
    }
}

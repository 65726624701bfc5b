//! A series as one list of samples: how many each shard has, and so where each one is.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::OnceCell;

use super::keys::KeyIndex;
use crate::error::{Error, Result};
use crate::fetch::fits_in_cache;
use crate::format::{Format, Samples, Shard};
use crate::range::GIB;
use crate::store::Object;
use crate::text::size;
use crate::tree::Catalog;
use crate::tree::series::Series;

pub(super) const COUNTS_TOPIC: &str = "sample counts";
/// About a quarter of a minute. More would pass for a hang, on every node.
const MAX_SCANNED: u64 = 8 * GIB;
const SCANS_AT_ONCE: usize = 4;
const SHARDS_AT_ONCE: usize = 64;
/// Where reading a sample decodes this many, a shuffle that outruns the cache is mostly waste.
const WASTEFUL: u64 = 8;

pub(super) struct Dataset {
    pub(super) catalog: Arc<Catalog>,
    pub(super) series: Arc<Series>,
    pub(super) object: Arc<Object>,
    pub(super) shards: Vec<Box<dyn Samples>>,
    /// Each shard's first index, and then the number of samples.
    starts: OnceCell<Vec<u64>>,
    pub(super) keys: OnceCell<KeyIndex>,
}

fn kind_of(format: &Format) -> &crate::format::Dataset {
    format
        .dataset
        .as_ref()
        .expect("only such formats are in the series")
}

impl Dataset {
    pub(super) fn new(catalog: Arc<Catalog>, series: Arc<Series>) -> Self {
        let open = |(object, format): &(Arc<Object>, &'static Format)| {
            (kind_of(format).open)(catalog.shard(object.clone()))
        };
        Self {
            object: Arc::new(series.as_object(&catalog)),
            shards: series.shards.iter().map(open).collect(),
            starts: OnceCell::new(),
            keys: OnceCell::new(),
            catalog,
            series,
        }
    }

    pub(super) fn is_of_archives(&self) -> bool {
        kind_of(self.series.shards[0].1).is_archive
    }

    pub(super) fn needs_scans(&self) -> bool {
        kind_of(self.series.shards[0].1).scanned.is_some()
    }

    pub(super) async fn starts(&self) -> Result<&[u64]> {
        let find = || async {
            let missing = self.series.missing_shards()?;
            let counts = self
                .catalog
                .fetcher
                .memoize_on_disk(self.object.id.child("sample counts 1"), || self.counts())
                .await?;
            self.series.pin(&self.catalog, &missing);
            let mut starts = vec![0_u64];
            for count in counts.as_chunks().0 {
                starts.push(starts[starts.len() - 1].saturating_add(u64::from_le_bytes(*count)));
            }
            Ok(starts)
        };
        Ok(self.starts.get_or_try_init(|| Box::pin(find())).await?)
    }

    pub(super) async fn count(&self) -> Result<u64> {
        Ok(self.starts().await?[self.shards.len()])
    }

    /// The number of the shard that has sample `index`, and the sample's number in it.
    pub(super) async fn place_of(&self, index: u64) -> Result<(usize, u64)> {
        let starts = self.starts().await?;
        let shard = starts.partition_point(|&start| start <= index) - 1;
        Ok((shard, index - starts[shard]))
    }

    pub(super) async fn locate(&self, index: u64) -> Result<(&dyn Samples, u64)> {
        let (shard, sample) = self.place_of(index).await?;
        Ok((&*self.shards[shard], sample))
    }

    /// For the series' own stored indexes.
    pub(super) fn as_shard(&self) -> Shard {
        self.catalog.shard(self.object.clone())
    }

    /// A `u64` for each shard.
    async fn counts(&self) -> Result<Bytes> {
        let is_whole = |counts: Bytes| {
            (counts.len() == size_of::<u64>() * self.shards.len()).then_some(counts)
        };
        if let Some(counts) = self.as_shard().stored(COUNTS_TOPIC, is_whole).await? {
            return Ok(counts);
        }
        let to_scan = self.bytes_to_scan().await?;
        if to_scan > MAX_SCANNED {
            return Err(
                self.needs_index(&format!("would take scanning {} of shards", size(to_scan)))
            );
        }
        let value_counts = |position: usize| async move {
            Ok::<_, Error>((
                self.shards[position].count().await?,
                self.shards[position].schema().await?,
            ))
        };
        let at_once = if to_scan > 0 {
            SCANS_AT_ONCE
        } else {
            SHARDS_AT_ONCE
        };
        let all: Vec<_> = stream::iter(0..self.shards.len())
            .map(value_counts)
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
            return Err(self.series.disagreement((shard, its), (first, firsts)));
        }
        Ok(all
            .iter()
            .flat_map(|(count, _)| count.to_le_bytes())
            .collect())
    }

    pub(super) async fn bytes_to_scan(&self) -> Result<u64> {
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
            .buffer_unordered(SHARDS_AT_ONCE)
            .try_fold(0, |total, size| async move { Ok(total + size) })
            .await
    }

    pub(super) fn needs_index(&self, why: &str) -> Error {
        let source = self.catalog.listings.store().url("");
        Error::refused(
            &self.object,
            format!("{why}; run `shardfs index {source}` once, and mount again"),
        )
    }

    pub(super) async fn warn_if_a_shuffle_thrashes(&self) -> Result<()> {
        let fetcher = &self.catalog.fetcher;
        if fits_in_cache(self.object.size(), fetcher.cache().capacity()) {
            return Ok(());
        }
        let together = self.locate(0).await?.0.samples_per_decode().await?;
        if together >= WASTEFUL {
            let cause = format!(
                "does not fit the cache, and reading one sample decodes about {together}, so a shuffle fetches it that many times over; raise --cache-size, or store it uncompressed with a page index"
            );
            fetcher.stats().warn(&Error::refused(&self.object, cause));
        }
        Ok(())
    }

    pub(super) async fn info(&self) -> Result<String> {
        let starts = self.starts().await?;
        let describe = |((shard, _), bounds): (&(Arc<Object>, _), &[u64])| {
            json!({
                "name": self.series.relative_name(shard),
                "samples": bounds[1] - bounds[0],
                "first_index": bounds[0],
            })
        };
        let info = json!({
            "samples": starts[self.shards.len()],
            "fingerprint": self.series.fingerprint,
            "license": self.catalog.descriptor().await?.and_then(|descriptor| descriptor.licence.as_deref()),
            "key_column": self.key_column().await?,
            "missing_shards": self.series.missing_shards()?,
            "shards": self.series.shards.iter().zip(starts.windows(2)).map(describe).collect::<Vec<_>>(),
        });
        Ok(format!("{info:#}\n"))
    }

    pub(super) async fn key_column(&self) -> Result<Option<&str>> {
        match self.is_of_archives() {
            true => Ok(None),
            false => self.catalog.key_column(&self.series.shards[0].0.key).await,
        }
    }

    pub(super) async fn has_keys(&self) -> Result<bool> {
        Ok(self.is_of_archives() || self.key_column().await?.is_some())
    }
}

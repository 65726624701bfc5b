//! Reads the samples of a series, a table or a view, by their indexes, keys or positions.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;

use super::corpus::{OpenCorpus, Shuffle};
use super::file_choice::SampleAt;
use super::{Entry, FileChoice, LoadedFile, Sample};
use crate::catalog::views::ViewKind;
use crate::dataset::KeyIndex;
use crate::error::{Error, Result};
use crate::order::{Access, Order, OrderedSamples, PlanFollower, SamplePrefetcher};
use crate::range::MIB;
use crate::shard::names;
use crate::text::grouped;

/// Enough to spread the cost of a call.
const SAMPLES_AT_ONCE: u64 = 16;
/// Fewer samples are read at once if they are larger than this together.
const BYTES_AT_ONCE: u64 = 16 * MIB;
/// Keeps the connections busy for a reader whose samples lie apart.
const SAMPLES_AHEAD: u64 = 128;

/// A list of samples. Its methods block.
#[derive(Clone)]
pub struct Dataset {
    opened: Arc<OpenCorpus>,
    count: u64,
    /// `None` if the samples have no keys.
    keys: Option<Arc<KeyIndex>>,
    by_index: SampleReader,
}

/// Reads chosen files of the samples of one order. Its methods block.
#[derive(Clone)]
pub struct SampleReader {
    entry: Entry,
    samples: Arc<OrderedSamples>,
    count: u64,
    mean_bytes: u64,
    /// `None` for all files.
    choices: Option<Arc<[FileChoice]>>,
    /// How many samples have been read, for the plans that keep ahead of that.
    progress: Arc<watch::Sender<u64>>,
    /// For a reader that has no plan.
    guesser: Option<Arc<SamplePrefetcher>>,
}

impl Entry {
    /// The series, table or view `datasets/<name>` below this root.
    pub fn dataset(&self, name: &str) -> Result<Dataset> {
        let opened = Arc::new(OpenCorpus::find(self, ViewKind::Dataset, name)?);
        let corpus = opened.corpus.clone();
        let (list, count, has_keys) = opened.entry.wait(|_| async move {
            let list = corpus.samples().await?;
            Ok((
                list.clone(),
                list.count().await?,
                list.key_source().await?.is_some(),
            ))
        })?;
        let by_index = SampleReader {
            entry: opened.entry.clone(),
            mean_bytes: list.as_shard().object.size() / count.max(1) + 1,
            samples: Arc::new(OrderedSamples::new(list.clone(), Order::ByIndex)),
            count,
            choices: None,
            progress: Arc::default(),
            guesser: Some(Arc::new(SamplePrefetcher::new())),
        };
        Ok(Dataset {
            keys: has_keys.then(|| Arc::new(KeyIndex::new(list))),
            opened,
            count,
            by_index,
        })
    }

    /// Says how many processes read epochs through this cache at once, each in windows of its own.
    /// This one then keeps within its share.
    pub fn share_cache_among(&self, processes: u64) {
        self.layers.catalog.scheduler().set_epoch_readers(processes);
    }
}

impl Dataset {
    /// What its `info.json` says.
    pub fn info(&self) -> String {
        self.opened.info.to_string()
    }

    /// A name that leads to this version or to nothing, also in another process.
    pub fn pinned_name(&self) -> &str {
        &self.opened.pinned_name
    }

    /// What `names` stand for. Each is that of a file, a column or a member's extension. Fails on one
    /// that none of up to 4,096 samples has.
    pub fn resolve(&self, names: Vec<Vec<u8>>) -> Result<Vec<FileChoice>> {
        let samples = self.by_index.samples.clone();
        let count = self.count;
        self.opened.entry.wait(|_| async move {
            try_join_all(
                names
                    .into_iter()
                    .map(|name| FileChoice::resolve(&samples, count, name)),
            )
            .await
        })
    }

    /// The same samples with only those of `choices` that each has. An archive's must have one.
    pub fn select(mut self, choices: Vec<FileChoice>) -> Self {
        self.by_index.choices = Some(choices.into());
        self
    }

    /// Reads these samples in parallel.
    pub fn read(&self, indexes: Vec<u64>) -> Result<Vec<Sample>> {
        self.by_index.read_at(indexes)
    }

    /// Whether its samples can be found by key.
    pub fn has_keys(&self) -> bool {
        self.keys.is_some()
    }

    /// The index of the sample that has `key`, if any has.
    pub fn index_of(&self, key: &[u8]) -> Result<Option<u64>> {
        let Some(keys) = self.keys.clone() else {
            return Ok(None);
        };
        let name = names::of_key(key);
        self.opened
            .entry
            .wait(|_| async move { keys.find(&name).await })
    }

    /// Returns at once, and fetches these samples in this order. If the cache has no room for all, it
    /// keeps a little ahead of those that are read.
    pub fn prefetch(&self, indexes: Vec<u64>) -> Result<()> {
        let reader = &self.by_index;
        reader.require(&indexes)?;
        let bytes = reader.mean_bytes.saturating_mul(indexes.len() as u64);
        let follower = reader.follower().reserving(bytes);
        reader.follow(follower, indexes.into_iter());
        Ok(())
    }

    /// A reader of the positions in `plan`, which ascend. Without a `shuffle`, they are indexes.
    pub fn reader(&self, shuffle: Option<Shuffle>, plan: Vec<Range<u64>>) -> SampleReader {
        let order = shuffle.map_or(Order::ByIndex, |shuffle| Order::Streamed(shuffle.0));
        let samples = OrderedSamples::with_plan(
            self.by_index.samples.list.clone(),
            order,
            Some(plan.as_slice().into()),
        );
        let reader = SampleReader {
            samples: Arc::new(samples),
            progress: Arc::default(),
            guesser: None,
            ..self.by_index.clone()
        };
        if !reader.samples.is_fetched_ahead(1) {
            reader.follow(
                reader.follower().at_most(SAMPLES_AHEAD),
                plan.into_iter().flatten(),
            );
        }
        reader
    }
}

impl SampleReader {
    /// The samples at the first few of `positions`, and at least one.
    pub fn read_next(&self, positions: Range<u64>) -> Result<Vec<Sample>> {
        let at_once = (BYTES_AT_ONCE / self.mean_bytes).clamp(1, SAMPLES_AT_ONCE);
        let mut samples = self.read_at(positions.take(at_once as usize).collect())?;
        // The mean says nothing of these few.
        let mut bytes = 0;
        let fits = |sample: &&Sample| {
            bytes += sample.iter().map(LoadedFile::size).sum::<u64>();
            bytes <= BYTES_AT_ONCE
        };
        samples.truncate(samples.iter().take_while(fits).count().max(1));
        Ok(samples)
    }

    fn require(&self, positions: &[u64]) -> Result<()> {
        match positions.iter().find(|&&position| position >= self.count) {
            Some(&position) => {
                let cause = format!(
                    "has no sample {} among {}",
                    grouped(position),
                    grouped(self.count)
                );
                Err(Error::usage(&self.samples.list.as_shard().object, cause))
            }
            None => Ok(()),
        }
    }

    fn read_at(&self, positions: Vec<u64>) -> Result<Vec<Sample>> {
        self.require(&positions)?;
        let reader = Arc::new(self.clone());
        let at_once = self.entry.layers.catalog.concurrency().small_requests;
        let load = move |position| reader.clone().load(position);
        let samples: Vec<_> = self.entry.wait(|_| {
            stream::iter(positions)
                .map(load)
                .buffered(at_once)
                .try_collect()
        })?;
        self.progress
            .send_modify(|read| *read += samples.len() as u64);
        Ok(samples)
    }

    async fn load(self: Arc<Self>, position: u64) -> Result<Sample> {
        // Fails if the series has turned out to be numbered wrongly.
        self.samples.list.count().await?;
        if let Some(guesser) = &self.guesser {
            if self.choices.is_none() {
                guesser.note(Access::ReadAll);
            }
            guesser.step(&self.samples, position, self.count);
        }
        let note = |name: &[u8]| {
            self.guesser
                .iter()
                .for_each(|guesser| guesser.note(Access::Read(name.to_vec())))
        };
        let sample = SampleAt {
            samples: &self.samples,
            position,
        };
        LoadedFile::all(
            &self.entry,
            sample.files(self.choices.as_deref(), &note).await?,
        )
        .await
    }

    fn follower(&self) -> PlanFollower {
        PlanFollower::new(
            self.entry.layers.catalog.scheduler().clone(),
            self.mean_bytes,
            self.progress.subscribe(),
        )
    }

    fn follow(
        &self,
        follower: PlanFollower,
        positions: impl Iterator<Item = u64> + Send + 'static,
    ) {
        let samples = self.samples.clone();
        let choices = self.choices.clone();
        let loads =
            positions.map(move |position| fetch(samples.clone(), position, choices.clone()));
        self.entry.layers.handle.spawn(follower.run(loads));
    }
}

/// Ignores errors: the reader that comes to the sample reports them.
async fn fetch(samples: Arc<OrderedSamples>, position: u64, choices: Option<Arc<[FileChoice]>>) {
    let sample = SampleAt {
        samples: &samples,
        position,
    };
    let files = sample
        .files(choices.as_deref(), &|_| ())
        .await
        .unwrap_or_default();
    let contents = Vec::from_iter(files.into_iter().map(|(_, content)| content));
    let _ = samples.list.as_shard().fetcher.fetch_ahead(&contents).await;
}

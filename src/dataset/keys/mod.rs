//! Finds a sample by key in a sorted list of key hashes, which is read page by page. The list is a
//! stored index, or else it is built on first use, in the same layout.

mod entry;
mod pages;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::sync::OnceCell;

pub(crate) use self::entry::KeyEntry;
use self::pages::{KeyDirectory, PAGE, PAGES_PER_VOLUME, entries_with, in_pages};
use super::scratch::lasting_memory;
use super::sorter::{Merge, Sorter};
use super::spool::Spool;
use super::{KeySource, SampleList, needs_index};
use crate::error::{Error, Result};
use crate::fetch::may_block;
use crate::range::ObjectRange;
use crate::shard::{INDEX_REMEDY, Shard, StoredIndex, names};
use crate::text::{grouped, printable};

/// The most keys to index on first use. More would look like a hang, and every machine would repeat it.
const MAX_KEYS_UNINDEXED: u64 = 8_000_000;
pub(crate) const MAX_KEYS_LISTED: u64 = 1_000_000;
const PAGES_PER_WRITE: usize = 128;
/// Enough to show that a key is repeated.
const MAX_PAGES_READ: usize = 3;
const MAX_OWNERS_NAMED: usize = 5;

pub(crate) struct KeyIndex {
    samples: Arc<dyn SampleList>,
    opened: OnceCell<OpenKeyIndex>,
}

struct OpenKeyIndex {
    directory: KeyDirectory,
    pages: KeyPages,
}

enum KeyPages {
    Built(Spool),
    /// Each volume is looked up when one of its pages is first needed.
    Stored(Vec<OnceCell<Arc<dyn StoredIndex>>>),
}

impl KeyIndex {
    /// Reads nothing yet.
    pub(crate) fn new(samples: Arc<dyn SampleList>) -> Self {
        Self {
            samples,
            opened: OnceCell::new(),
        }
    }

    fn whole(&self) -> &Shard {
        self.samples.as_shard()
    }

    fn damaged(&self, cause: String) -> Error {
        Error::damaged(&self.whole().object, cause)
    }

    /// The topic that names this index among the stored indexes.
    pub(crate) async fn topic(&self) -> Result<String> {
        Ok(match self.samples.key_source().await? {
            Some(KeySource::Column(column)) => format!("keys in {column}"),
            _ => "keys".to_owned(),
        })
    }

    /// Each distinct key's name, with the index of the first sample that has it, in the samples' order.
    pub(crate) async fn names(&self) -> Result<Vec<(Vec<u8>, u64)>> {
        let mut runs = self.samples.keys(None).await?;
        let mut all = Vec::new();
        while let Some((start, keys)) = runs.try_next().await? {
            all.extend(
                keys.iter()
                    .map(|(nth, key)| (names::of_key(key), start + nth)),
            );
        }
        may_block(|| {
            all.sort_unstable();
            all.dedup_by(|(name, _), (earlier, _)| name == earlier);
            all.sort_unstable_by_key(|&(_, index)| index);
        });
        Ok(all)
    }

    async fn sorted_entries(&self) -> Result<Merge<KeyEntry>> {
        let mut sorter = Sorter::new(self.whole().scheduler());
        let mut runs = self.samples.keys(None).await?;
        while let Some((start, keys)) = runs.try_next().await? {
            for (nth, key) in keys.iter() {
                sorter.push(KeyEntry::new(&names::of_key(key), start + nth))?;
            }
        }
        sorter.into_sorted()
    }

    /// Writes the index through `put`. The directory goes last, so that it never refers to a
    /// missing volume.
    pub(crate) async fn store(&self, put: impl AsyncFn(&str, &[u8]) -> Result<()>) -> Result<()> {
        let topic = self.topic().await?;
        let mut directory = KeyDirectory::default();
        for (number, volume) in in_pages(self.sorted_entries().await?, PAGES_PER_VOLUME).enumerate()
        {
            let volume = volume?;
            directory.add(&volume);
            put(&volume_topic(&topic, number), &volume).await?;
        }
        put(&topic, directory.as_bytes()).await
    }

    async fn load_or_build(&self) -> Result<OpenKeyIndex> {
        let topic = self.topic().await?;
        let Some(directory) = self
            .whole()
            .load_stored_index(&topic, KeyDirectory::parse)
            .await?
        else {
            return self.build().await;
        };
        let volumes = (0..directory.volumes()).map(|_| OnceCell::new()).collect();
        Ok(OpenKeyIndex {
            directory,
            pages: KeyPages::Stored(volumes),
        })
    }

    async fn build(&self) -> Result<OpenKeyIndex> {
        if self.samples.count().await? > MAX_KEYS_UNINDEXED {
            let why = format!(
                "has over {} keys, and no index of them",
                grouped(MAX_KEYS_UNINDEXED)
            );
            return Err(needs_index(self.whole(), &why));
        }
        let scheduler = self.whole().scheduler();
        let mut directory = KeyDirectory::default();
        let mut spool = Spool::new(
            scheduler.scratch_folder(),
            "sort keys",
            lasting_memory(scheduler),
        );
        for pages in in_pages(self.sorted_entries().await?, PAGES_PER_WRITE) {
            let pages = pages?;
            directory.add(&pages);
            spool.append(&pages)?;
            tokio::task::yield_now().await;
        }
        Ok(OpenKeyIndex {
            directory,
            pages: KeyPages::Built(spool),
        })
    }

    async fn page(&self, index: &OpenKeyIndex, number: usize) -> Result<Bytes> {
        let volumes = match &index.pages {
            KeyPages::Built(spool) => return Ok(spool.read(range_of(number))?.into_owned().into()),
            KeyPages::Stored(volumes) => volumes,
        };
        let topic = volume_topic(&self.topic().await?, number / PAGES_PER_VOLUME);
        let fetch = || async {
            let find = || self.find_volume(&topic);
            let volume = volumes[number / PAGES_PER_VOLUME]
                .get_or_try_init(find)
                .await?;
            let mut page = volume.read(range_of(number % PAGES_PER_VOLUME)).await?;
            // The last page is short, and the volume's own checksum follows it.
            page.truncate(page.len() / KeyEntry::SIZE * KeyEntry::SIZE);
            match index.directory.is_page(number, &page) {
                true => Ok(page),
                false => Err(volume.unusable("fails its checksum")),
            }
        };
        let id = self.whole().object.id.child(&topic).nth(number as u64);
        let page = self.whole().fetcher.memoize_on_disk(id, fetch).await?;
        Ok(Bytes::clone(&page))
    }

    async fn find_volume(&self, topic: &str) -> Result<Arc<dyn StoredIndex>> {
        let whole = self.whole();
        let found = whole.sidecars.stored_index(&whole.object, topic).await?;
        found.ok_or_else(|| self.damaged(format!("its index of keys lacks a part; {INDEX_REMEDY}")))
    }

    /// The index of the one sample whose key is shown as `name`.
    pub(crate) async fn find(&self, name: &[u8]) -> Result<Option<u64>> {
        let index = self
            .opened
            .get_or_try_init(|| Box::pin(self.load_or_build()))
            .await?;
        let hash = KeyEntry::new(name, 0).hash();
        let mut found = Vec::new();
        for number in index.directory.pages_with(hash).take(MAX_PAGES_READ) {
            found.extend(entries_with(&self.page(index, number).await?, hash).map(KeyEntry::index));
        }
        let count = self.samples.count().await?;
        if found.iter().any(|&index| index >= count) {
            return Err(self.damaged(format!("its index of keys does not fit it; {INDEX_REMEDY}")));
        }
        if found.len() > 1 {
            self.require_one_sample(name, &found).await?;
        }
        Ok(found.first().copied())
    }

    /// Fails unless a view has merely repeated one sample at `indexes`.
    async fn require_one_sample(&self, name: &[u8], indexes: &[u64]) -> Result<()> {
        let origins = self.samples.origins(indexes.to_vec(), None).await?;
        let mut distinct: Vec<_> = origins.iter().zip(indexes).collect();
        distinct.sort_by_key(|(origin, _)| origin.identity());
        distinct.dedup_by_key(|(origin, _)| origin.identity());
        if distinct.len() == 1 {
            return Ok(());
        }
        let mut owners = Vec::new();
        for (origin, index) in distinct.into_iter().take(MAX_OWNERS_NAMED) {
            owners.push(format!("{index} in {}", origin.place().await?.0));
        }
        Err(self.damaged(format!(
            "has the key {} more than once, at index {}; use by-index",
            printable(name),
            owners.join(" and ")
        )))
    }
}

fn volume_topic(topic: &str, number: usize) -> String {
    format!("volume {number} of {topic}")
}

fn range_of(page: usize) -> ObjectRange {
    ObjectRange::at((page * PAGE) as u64, PAGE as u64)
}

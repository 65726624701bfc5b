//! Finds a sample by key in a sorted list of key hashes. The list is read page by page from a
//! stored index, or else built in memory on first use.
//!
//! The stored layout is in docs/storage.md.

mod sorter;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::TryStreamExt;
use tokio::sync::OnceCell;
use twox_hash::XxHash3_64;

pub(crate) use self::sorter::{KeyEntry, Sorter};
use super::lineage::KeySource;
use super::{SampleList, needs_index};
use crate::error::{Error, Result};
use crate::range::ObjectRange;
use crate::shard::{INDEX_REMEDY, StoredIndex, names};
use crate::store::Object;
use crate::text::{grouped, printable};

const PAGE: usize = 512 * KeyEntry::SIZE;
/// Makes a volume (one stored object) 64 MiB, small enough to buffer and upload in one request.
const PAGES_PER_VOLUME: usize = 8192;
/// The size of a directory entry: a page's first key entry, and the page's checksum.
const DIRECTORY_ENTRY: usize = KeyEntry::SIZE + 8;
/// The most keys to index in memory when there is no stored index: 128 MiB of entries.
const MAX_KEYS_IN_MEMORY: u64 = 8_000_000;
pub(crate) const MAX_KEYS_LISTED: u64 = 1_000_000;

pub(crate) struct KeyIndex {
    samples: Arc<dyn SampleList>,
    entries: OnceCell<Entries>,
}

enum Entries {
    Built(Vec<KeyEntry>),
    Stored {
        directory: Bytes,
        /// Each volume is looked up when one of its pages is first needed.
        volumes: Vec<OnceCell<Arc<dyn StoredIndex>>>,
    },
}

impl KeyIndex {
    /// Reads nothing yet.
    pub(crate) fn new(samples: Arc<dyn SampleList>) -> Self {
        Self {
            samples,
            entries: OnceCell::new(),
        }
    }

    fn object(&self) -> &Object {
        &self.samples.as_shard().object
    }

    /// The topic that names this index among the stored indexes.
    pub(crate) async fn topic(&self) -> Result<String> {
        Ok(match self.samples.key_source().await? {
            Some(KeySource::Column(column)) => format!("keys in {column}"),
            _ => "keys".to_owned(),
        })
    }

    async fn sorted_keys(&self) -> Result<impl Iterator<Item = Result<Vec<KeyEntry>>> + use<>> {
        let mut sorter = Sorter::new(self.samples.as_shard().scheduler().scratch_folder().clone());
        let mut shards = self.samples.keys(None).await?;
        while let Some((start, keys)) = shards.try_next().await? {
            for (sample, key) in keys.iter() {
                sorter.push(KeyEntry::new(&names::of_key(key), start + sample))?;
            }
        }
        Ok(sorter.into_sorted())
    }

    /// Each distinct key's name, with the index of the first sample that has it.
    pub(crate) async fn names(&self) -> Result<Vec<(Vec<u8>, u64)>> {
        let mut shards = self.samples.keys(None).await?;
        let mut seen = HashSet::new();
        let mut all = Vec::new();
        while let Some((start, keys)) = shards.try_next().await? {
            let named = keys
                .iter()
                .map(|(sample, key)| (names::of_key(key), start + sample));
            all.extend(named.filter(|(name, _)| seen.insert(KeyEntry::new(name, 0).hash())));
        }
        Ok(all)
    }

    /// Writes the index through `put`. The directory goes last, so that it never refers to a
    /// missing volume.
    pub(crate) async fn store(&self, put: impl AsyncFn(&str, &[u8]) -> Result<()>) -> Result<()> {
        let topic = &self.topic().await?;
        let mut directory = Vec::new();
        let mut pending = Vec::new();
        let mut volumes = 0..;
        let mut parts = self.sorted_keys().await?.peekable();
        while let Some(part) = parts.next() {
            pending.extend(part?.into_iter().flat_map(KeyEntry::to_bytes));
            while pending.len() >= PAGE * PAGES_PER_VOLUME
                || (parts.peek().is_none() && !pending.is_empty())
            {
                let rest = pending.split_off(pending.len().min(PAGE * PAGES_PER_VOLUME));
                for page in pending.chunks(PAGE) {
                    directory.put_slice(&page[..KeyEntry::SIZE]);
                    directory.put_u64_le(XxHash3_64::oneshot(page));
                }
                let topic = volume_topic(topic, volumes.next().unwrap_or_default());
                put(&topic, &std::mem::replace(&mut pending, rest)).await?;
            }
        }
        put(topic, &directory).await
    }

    async fn load_or_build(&self) -> Result<Entries> {
        let is_whole = |directory: Bytes| {
            directory
                .len()
                .is_multiple_of(DIRECTORY_ENTRY)
                .then_some(directory)
        };
        if let Some(directory) = self
            .samples
            .as_shard()
            .load_stored_index(&self.topic().await?, is_whole)
            .await?
        {
            let volumes = vec![(); (directory.len() / DIRECTORY_ENTRY).div_ceil(PAGES_PER_VOLUME)];
            let volumes = volumes.into_iter().map(|()| OnceCell::new()).collect();
            return Ok(Entries::Stored { directory, volumes });
        }
        if self.samples.count().await? > MAX_KEYS_IN_MEMORY {
            return Err(needs_index(
                self.samples.as_shard(),
                &format!(
                    "has over {} keys, and no index of them",
                    grouped(MAX_KEYS_IN_MEMORY)
                ),
            ));
        }
        let mut entries = Vec::new();
        for part in self.sorted_keys().await? {
            entries.extend(part?);
        }
        Ok(Entries::Built(entries))
    }

    async fn page(
        &self,
        number: usize,
        checksum: &[u8],
        volume: &OnceCell<Arc<dyn StoredIndex>>,
    ) -> Result<Arc<Bytes>> {
        let topic = volume_topic(&self.topic().await?, number / PAGES_PER_VOLUME);
        let fetch = || async {
            let find = || async {
                let found = self
                    .samples
                    .as_shard()
                    .sidecars
                    .stored_index(self.object(), &topic)
                    .await?;
                found.ok_or_else(|| {
                    Error::damaged(
                        self.object(),
                        format!("its index of keys lacks a part; {INDEX_REMEDY}"),
                    )
                })
            };
            let index = volume.get_or_try_init(find).await?;
            let range = ObjectRange::at((number % PAGES_PER_VOLUME * PAGE) as u64, PAGE as u64);
            let mut page = index.read(range).await?;
            // The last page is short, and the volume's own checksum follows it.
            page.truncate(page.len() / KeyEntry::SIZE * KeyEntry::SIZE);
            match XxHash3_64::oneshot(&page).to_le_bytes() == checksum {
                true => Ok(page),
                false => Err(index.unusable("fails its checksum")),
            }
        };
        self.samples
            .as_shard()
            .fetcher
            .memoize_on_disk(self.object().id.child(&topic).nth(number as u64), fetch)
            .await
    }

    /// The index of the one sample whose key is shown as `name`.
    pub(crate) async fn find(&self, name: &[u8]) -> Result<Option<u64>> {
        let hash = KeyEntry::new(name, 0).hash();
        let found: Vec<_> = match self
            .entries
            .get_or_try_init(|| Box::pin(self.load_or_build()))
            .await?
        {
            Entries::Built(entries) => {
                entries[equal_range(entries, |entry| entry.hash(), hash)].to_vec()
            }
            Entries::Stored { directory, volumes } => {
                let (pages, _) = directory.as_chunks::<DIRECTORY_ENTRY>();
                let first_hash = |page: &[u8; DIRECTORY_ENTRY]| {
                    KeyEntry::all_in(page).next().map_or(0, KeyEntry::hash)
                };
                let starting_with_it = equal_range(pages, first_hash, hash);
                let mut found = Vec::new();
                // Three pages are enough to show that a key is repeated.
                for number in
                    (starting_with_it.start.saturating_sub(1)..starting_with_it.end).take(3)
                {
                    let page = self
                        .page(
                            number,
                            &pages[number][KeyEntry::SIZE..],
                            &volumes[number / PAGES_PER_VOLUME],
                        )
                        .await?;
                    found.extend(KeyEntry::all_in(&page).filter(|entry| entry.hash() == hash));
                }
                found
            }
        };
        let count = self.samples.count().await?;
        match found[..] {
            [] => Ok(None),
            _ if found.iter().any(|entry| entry.index() >= count) => Err(Error::damaged(
                self.object(),
                format!("its index of keys does not fit it; {INDEX_REMEDY}"),
            )),
            [only] => Ok(Some(only.index())),
            _ => self.repeated(name, &found).await.map(Some),
        }
    }

    /// The first of `found`, if a view has merely repeated one sample.
    async fn repeated(&self, name: &[u8], found: &[KeyEntry]) -> Result<u64> {
        let indexes: Vec<_> = found.iter().map(|entry| entry.index()).collect();
        let origins = self.samples.origins(indexes.clone(), None).await?;
        let mut distinct: Vec<_> = origins.iter().zip(&indexes).collect();
        distinct.sort_by_key(|(origin, _)| origin.identity());
        distinct.dedup_by_key(|(origin, _)| origin.identity());
        if distinct.len() == 1 {
            return Ok(indexes[0]);
        }
        let mut owners = Vec::new();
        for (origin, index) in distinct.into_iter().take(5) {
            owners.push(format!("{index} in {}", origin.place().await?.0));
        }
        let cause = format!(
            "has the key {} more than once, at index {}; use by-index",
            printable(name),
            owners.join(" and ")
        );
        Err(Error::damaged(self.object(), cause))
    }
}

fn volume_topic(topic: &str, number: usize) -> String {
    format!("volume {number} of {topic}")
}

fn equal_range<T>(sorted: &[T], hash_of: impl Fn(&T) -> u128, hash: u128) -> Range<usize> {
    sorted.partition_point(|item| hash_of(item) < hash)
        ..sorted.partition_point(|item| hash_of(item) <= hash)
}

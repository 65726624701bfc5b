//! A folder of all the samples of a dataset, in one of its orders.

use std::sync::{Arc, Once};

use async_trait::async_trait;

use crate::dataset::{KeyIndex, MAX_KEYS_LISTED, SampleList};
use crate::error::{Error, Result};
use crate::fetch::Content;
use crate::order::{Access, EpochOrder, SamplePrefetcher};
use crate::order::{Order, OrderedSamples};
use crate::shard::SampleFile;
use crate::shard::Wanted;
use crate::shard::{
    FileNumber, FolderEntry, Kind, Listing, ORDINAL_BITS, Ordinal, ROOT, Shard, Stat, StaticTree,
    names,
};
use crate::text::grouped;

/// Ordinals reserved per position. The kernel allows a folder only one name, so each zero-padded
/// spelling of a position (`7`, `007`) needs its own inode.
const FOLDER_ALIASES: u64 = 24;
/// Set in the ordinals of files.
const FILE: Ordinal = 1 << (ORDINAL_BITS - 1);

pub(super) struct SampleFolders {
    samples: Arc<OrderedSamples>,
    /// Set if samples are named by their keys. A sample's position is then its index.
    keys: Option<Arc<KeyIndex>>,
    prefetcher: SamplePrefetcher,
    first_read: Once,
}

fn folder(position: u64, name: &[u8]) -> Ordinal {
    1 + position * FOLDER_ALIASES + name.len() as u64 % FOLDER_ALIASES
}

fn position_of(folder: Ordinal) -> u64 {
    (folder - 1) / FOLDER_ALIASES
}

impl SampleFolders {
    pub(super) fn new(list: Arc<dyn SampleList>, order: Order) -> Self {
        Self {
            prefetcher: SamplePrefetcher::new(),
            samples: Arc::new(OrderedSamples::new(list, order)),
            keys: None,
            first_read: Once::new(),
        }
    }

    pub(super) fn by_key(list: Arc<dyn SampleList>, keys: Arc<KeyIndex>) -> Self {
        Self {
            keys: Some(keys),
            ..Self::new(list, Order::ByIndex)
        }
    }

    /// Whether the next samples have to be guessed from those that are opened.
    fn is_guessed(&self) -> bool {
        self.keys.is_none() && !matches!(self.samples.order, Order::Streamed(_))
    }

    fn note(&self, access: impl FnOnce() -> Access) {
        if self.is_guessed() {
            self.prefetcher.note(access());
        }
    }

    async fn count(&self) -> Result<u64> {
        let count = self.samples.list.count().await?;
        (count < FILE / FOLDER_ALIASES)
            .then_some(count)
            .ok_or_else(|| self.too_many_files())
    }

    fn too_many_files(&self) -> Error {
        let cause = format!(
            "its samples times the files in one are over the limit of 2^{}; split it with --series",
            ORDINAL_BITS - 1
        );
        Error::damaged(&self.samples.list.as_shard().object, cause)
    }

    fn file(&self, position: u64, file: FileNumber, count: u64) -> Result<Ordinal> {
        let ordinal = file
            .checked_mul(count)
            .and_then(|first| first.checked_add(position));
        Ok(FILE
            | ordinal
                .filter(|&ordinal| ordinal < FILE)
                .ok_or_else(|| self.too_many_files())?)
    }

    async fn open(&self, file: Ordinal, is_read: bool) -> Result<Content> {
        let count = self.count().await?;
        let position = (file & !FILE) % count;
        let files = self
            .samples
            .files(position, Wanted::Numbered((file & !FILE) / count))
            .await?;
        let file = files.only()?.expect("it was looked up");
        if is_read {
            self.note(|| Access::Read(file.name.listed.clone()));
        }
        Ok(self.samples.content(position, file))
    }

    async fn find_sample(&self, name: &[u8]) -> Result<Option<u64>> {
        if let Some(keys) = &self.keys {
            self.count().await?;
            return keys.find(name).await;
        }
        let Some(position) = names::to_number(name) else {
            return Ok(None);
        };
        let count = self.count().await?;
        if position >= count {
            return Ok(None);
        }
        if self.is_guessed() {
            self.prefetcher.step(&self.samples, position, count);
        }
        Ok(Some(position))
    }

    async fn list_samples(&self) -> Result<Listing> {
        let entry = |(name, position): (Vec<u8>, u64)| FolderEntry {
            node: folder(position, &name),
            name,
            kind: Kind::Folder,
        };
        let count = self.count().await?;
        let Some(keys) = &self.keys else {
            return Ok(Listing::new(count, move |position| {
                entry((names::of_number(position), position))
            }));
        };
        match count {
            ..=MAX_KEYS_LISTED => Ok(Listing::of(
                keys.names().await?.into_iter().map(entry).collect(),
            )),
            _ => {
                let cause = format!(
                    "has over {} keys, too many to list; open them by name",
                    grouped(MAX_KEYS_LISTED)
                );
                Err(Error::refused(&self.samples.list.as_shard().object, cause))
            }
        }
    }
}

/// If reading one sample decodes this many, shuffling a dataset larger than the cache wastes most
/// of what is fetched.
const WASTEFUL_SAMPLES_PER_DECODE: u64 = 8;

async fn warn_if_a_shuffle_thrashes(samples: &dyn SampleList, seed: u64) -> Result<()> {
    let Shard {
        fetcher, object, ..
    } = samples.as_shard();
    if fetcher.scheduler.cache_holds(object.size()) {
        return Ok(());
    }
    let together = samples.samples_per_decode().await?;
    if together >= WASTEFUL_SAMPLES_PER_DECODE {
        let order = EpochOrder::for_cache(seed, fetcher.scheduler.cache_capacity());
        let cause = format!(
            "does not fit the cache, and reading one sample decodes about {together}, so a shuffle fetches it that many times over; read datasets/{}/streamed/{order}, or raise --cache-size",
            object.key
        );
        samples
            .as_shard()
            .stats()
            .warn(&Error::refused(object, cause));
    }
    Ok(())
}

#[async_trait]
impl StaticTree for SampleFolders {
    async fn lookup(&self, parent: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        if parent == ROOT {
            return Ok(self
                .find_sample(name)
                .await?
                .map(|position| folder(position, name)));
        }
        let count = self.count().await?;
        let position = position_of(parent);
        self.note(|| Access::Lookup(name.to_vec()));
        let file = self
            .samples
            .files(position, Wanted::Named(name))
            .await?
            .only()?;
        file.map(|file| self.file(position, file.number, count))
            .transpose()
    }

    /// The prefetcher must see every lookup of a sample's folder, so the kernel must not cache it.
    fn needs_every_lookup(&self, node: Ordinal) -> bool {
        node & FILE == 0 && self.is_guessed()
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        match node & FILE {
            0 => Ok(Stat::FOLDER),
            _ => Ok(Stat::file(self.open(node, false).await?.len())),
        }
    }

    async fn list(&self, folder: Ordinal) -> Result<Listing> {
        if folder == ROOT {
            return self.list_samples().await;
        }
        let count = self.count().await?;
        let position = position_of(folder);
        self.note(|| Access::List);
        let files = self.samples.files(position, Wanted::Names).await?;
        let entry = |file: &SampleFile| {
            Ok(FolderEntry {
                name: file.name.listed.clone(),
                kind: Kind::File,
                node: self.file(position, file.number, count)?,
            })
        };
        let entries = files.found.iter().map(entry).collect::<Result<_>>()?;
        Ok(Listing::of(entries).with_fault(files.fault))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        let content = self.open(file, true).await?;
        if let Order::Shuffled(seed) = self.samples.order {
            self.first_read.call_once(|| {
                let samples = self.samples.list.clone();
                tokio::spawn(async move { warn_if_a_shuffle_thrashes(&*samples, seed).await });
            });
        }
        Ok(content)
    }
}

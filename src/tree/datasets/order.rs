//! A folder of all the samples of a dataset, in one of its orders.

use std::sync::{Arc, Once};

use async_trait::async_trait;

use crate::dataset::{KeyIndex, MAX_KEYS_LISTED, SampleList};
use crate::error::{Error, Result};
use crate::fetch::{Content, fits_in_cache};
use crate::order::{Access, EpochOrder, SamplePrefetcher, Streamed, sample_at};
use crate::shard::{
    Entry, FileNumber, Kind, Listing, ORDINAL_BITS, Ordinal, ROOT, Shard, Stat, StaticTree, names,
};
use crate::text::grouped;

/// Ordinals reserved per position. The kernel allows a folder only one name, so each zero-padded
/// spelling of a position (`7`, `007`) needs its own inode.
const FOLDER_ALIASES: u64 = 24;
/// Set in the ordinals of files.
const FILE: Ordinal = 1 << (ORDINAL_BITS - 1);

pub(super) enum Order {
    ByIndex,
    /// Here a sample's position is its index.
    ByKey(Arc<KeyIndex>),
    Shuffled(u64),
    Streamed(Streamed),
}

pub(super) struct SampleFolders {
    samples: Arc<dyn SampleList>,
    order: Order,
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
    pub(super) fn new(samples: Arc<dyn SampleList>, order: Order) -> Self {
        Self {
            prefetcher: SamplePrefetcher::new(samples.as_shard().concurrency()),
            samples,
            order,
            first_read: Once::new(),
        }
    }

    async fn count(&self) -> Result<u64> {
        let count = self.samples.count().await?;
        (count < FILE / FOLDER_ALIASES)
            .then_some(count)
            .ok_or_else(|| self.too_many_files())
    }

    fn too_many_files(&self) -> Error {
        let cause = format!(
            "its samples times the files in one are over the limit of 2^{}; split it with --series",
            ORDINAL_BITS - 1
        );
        Error::damaged(&self.samples.as_shard().object, cause)
    }

    /// Not for [`Order::Streamed`], which goes by position.
    fn index_at(&self, position: u64, count: u64) -> u64 {
        match self.order {
            Order::Shuffled(seed) => sample_at(position, count, seed),
            _ => position,
        }
    }

    async fn lookup_file(
        &self,
        position: u64,
        count: u64,
        name: &[u8],
    ) -> Result<Option<FileNumber>> {
        if let Order::Streamed(epoch) = &self.order {
            return epoch.lookup(position, name).await;
        }
        self.prefetcher.note(Access::Lookup(name.to_vec()));
        self.samples
            .lookup(self.index_at(position, count), name)
            .await
    }

    async fn list_files(&self, position: u64, count: u64) -> Result<Listing<FileNumber>> {
        if let Order::Streamed(epoch) = &self.order {
            return epoch.list(position).await;
        }
        self.prefetcher.note(Access::List);
        self.samples.list(self.index_at(position, count)).await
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
        let file = file & !FILE;
        let position = file % count;
        let file = file / count;
        if let Order::Streamed(epoch) = &self.order {
            return epoch.open(position, file).await;
        }
        let (name, content) = self
            .samples
            .open(self.index_at(position, count), file)
            .await?;
        if is_read {
            self.prefetcher.note(Access::Read(name));
        }
        Ok(content)
    }

    async fn find_sample(&self, name: &[u8]) -> Result<Option<u64>> {
        if let Order::ByKey(keys) = &self.order {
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
        if let Order::Streamed(_) = self.order {
            return Ok(Some(position));
        }
        // Leave sequential reads to the shard's read-ahead, which makes larger requests.
        let is_in_order = matches!(self.order, Order::ByIndex) && self.samples.is_stored_in_order();
        let index_of =
            |next, stride| (!is_in_order || stride > 1).then(|| self.index_at(next, count));
        self.prefetcher
            .step(&self.samples, position, count, index_of);
        Ok(Some(position))
    }

    async fn list_samples(&self) -> Result<Listing> {
        let entry = |(name, position): (Vec<u8>, u64)| Entry {
            node: folder(position, &name),
            name,
            kind: Kind::Folder,
        };
        let count = self.count().await?;
        let Order::ByKey(keys) = &self.order else {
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
                Err(Error::refused(&self.samples.as_shard().object, cause))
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
    if fits_in_cache(object.size(), fetcher.cache().capacity()) {
        return Ok(());
    }
    let together = samples.samples_per_decode().await?;
    if together >= WASTEFUL_SAMPLES_PER_DECODE {
        let order = EpochOrder::for_cache(seed, fetcher.cache().capacity());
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
        self.lookup_file(position, count, name)
            .await?
            .map(|file| self.file(position, file, count))
            .transpose()
    }

    /// The prefetcher must see every lookup of a sample's folder, so the kernel must not cache it.
    fn needs_every_lookup(&self, node: Ordinal) -> bool {
        node & FILE == 0 && matches!(self.order, Order::ByIndex | Order::Shuffled(_))
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        match node & FILE {
            0 => Ok(Stat::FOLDER),
            _ => Ok(Stat::file(self.open(node, false).await?.len())),
        }
    }

    async fn kind(&self, node: Ordinal) -> Result<Kind> {
        Ok(match node & FILE {
            0 => Kind::Folder,
            _ => Kind::File,
        })
    }

    async fn list(&self, folder: Ordinal) -> Result<Listing> {
        if folder == ROOT {
            return self.list_samples().await;
        }
        let count = self.count().await?;
        let position = position_of(folder);
        let files = self.list_files(position, count).await?;
        let entry = |Entry { name, kind, node }| {
            Ok(Entry {
                name,
                kind,
                node: self.file(position, node, count)?,
            })
        };
        let entries = files.entries_from(0).map(entry).collect::<Result<_>>()?;
        Ok(Listing::of(entries).with_fault(files.fault))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        let content = self.open(file, true).await?;
        if let Order::Shuffled(seed) = self.order {
            self.first_read.call_once(|| {
                let samples = self.samples.clone();
                tokio::spawn(async move { warn_if_a_shuffle_thrashes(&*samples, seed).await });
            });
            return Ok(content.out_of_order());
        }
        Ok(content)
    }
}

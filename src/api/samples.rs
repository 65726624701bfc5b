//! Reads many samples at once from a folder of samples, such as `by-index` or `streamed/7`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Entry;
use super::entry::all_names;
use crate::error::Result;
use crate::format::{Kind, names};
use crate::range::FileRange;
use crate::tree::Node;

/// The name and the bytes of each of a sample's files.
pub type Sample = Vec<(OsString, Bytes)>;

/// The name that the sample with `key` has in `by-key`.
pub fn name_of_key(key: &OsStr) -> OsString {
    OsString::from_vec(names::of_key(key.as_bytes()))
}

impl Entry {
    /// Reads the samples `names` of this folder in parallel. One that does not exist is `None`.
    ///
    /// With `files`, a sample has those of them that exist. Otherwise it has all its files.
    pub fn read_samples(
        &self,
        names: Vec<OsString>,
        files: Option<Arc<[OsString]>>,
    ) -> Result<Vec<Option<Sample>>> {
        let concurrency = self.source.layers.catalog.fetcher.concurrency();
        let at_once = concurrency.small_requests;
        self.wait_in_folder(|folder| {
            let read = move |name| read_sample(folder.clone(), name, files.clone());
            stream::iter(names)
                .map(read)
                .buffered(at_once)
                .try_collect()
        })
    }

    /// Says how many processes read epochs through this cache at once, each in windows of its own.
    /// This one then prefetches only within its share, and warns if that is too small.
    pub fn share_cache_among(&self, processes: u64) {
        (self.source.layers.catalog.fetcher.cache()).set_epoch_readers(processes);
    }

    /// Returns at once, and fills the cache with what [`Self::read_samples`] will need, in order.
    pub fn prefetch_samples(&self, names: Vec<OsString>, files: Option<Arc<[OsString]>>) {
        let (folder, slots) = (self.node.clone(), self.source.prefetch_slots.clone());
        let names = if self.is_folder() { names } else { Vec::new() };
        self.source.layers.handle.spawn(async move {
            for name in names {
                let slot = slots.clone().acquire_owned().await;
                let sample = read_sample(folder.clone(), name, files.clone());
                // The reader that comes to the sample reports any error.
                tokio::spawn(async move { drop((sample.await, slot)) });
            }
        });
    }
}

async fn read_sample(
    folder: Node,
    name: OsString,
    files: Option<Arc<[OsString]>>,
) -> Result<Option<Sample>> {
    let Some(sample) = folder.lookup(name.as_bytes()).await?.map(|it| it.node) else {
        return Ok(None);
    };
    if sample.kind().await? != Kind::Folder {
        return Ok(None);
    }
    let files = match files {
        Some(files) => files.to_vec(),
        None => all_names(sample.list().await?)?,
    };
    let read = try_join_all(files.into_iter().map(|name| read_file(&sample, name))).await?;
    Ok(Some(read.into_iter().flatten().collect()))
}

async fn read_file(sample: &Node, name: OsString) -> Result<Option<(OsString, Bytes)>> {
    let Some(file) = sample.lookup(name.as_bytes()).await?.map(|it| it.node) else {
        return Ok(None);
    };
    Ok(match file.kind().await? {
        Kind::File => Some((name, file.read(FileRange::at(0, u64::MAX)).await?)),
        _ => None,
    })
}

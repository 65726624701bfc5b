//! Reads many samples at once from a folder of samples, such as `by-index` or `streamed/7`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::entry::all_names;
use super::{Entry, wanted};
use crate::error::Result;
use crate::shard::{Kind, names};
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
    /// With `files`, a sample has those of them that exist, and an archive's must have one. Otherwise it has all its files.
    pub fn read_samples(
        &self,
        names: Vec<OsString>,
        files: Option<Arc<[OsString]>>,
    ) -> Result<Vec<Option<Sample>>> {
        let concurrency = self.source.layers.catalog.concurrency();
        let at_once = concurrency.small_requests;
        self.wait_in_folder(|folder| {
            let read = move |name| read_sample(folder.clone(), name, files.clone());
            stream::iter(names)
                .map(read)
                .buffered(at_once)
                .try_collect()
        })
    }

    /// The `files` for [`Self::read_samples`] that `names` stand for, among the `count` samples of this
    /// folder. A name may be that of a file, a column or a member's extension. Fails on one that none of
    /// up to 4,096 samples has.
    pub fn resolve_files(&self, count: u64, names: Vec<OsString>) -> Result<Vec<OsString>> {
        self.wait_in_folder(|folder| async move {
            let resolved = names
                .iter()
                .map(|name| wanted::resolve(&folder, count, name.as_bytes()));
            Ok(try_join_all(resolved)
                .await?
                .into_iter()
                .map(OsString::from_vec)
                .collect())
        })
    }

    /// Says how many processes read epochs through this cache at once, each in windows of its own.
    /// This one then prefetches only within its share, and warns if that is too small.
    pub fn share_cache_among(&self, processes: u64) {
        self.source
            .layers
            .catalog
            .scheduler()
            .set_epoch_readers(processes);
    }

    /// Returns at once, and fills the cache with what [`Self::read_samples`] will need, in order.
    pub fn prefetch_samples(&self, names: Vec<OsString>, files: Option<Arc<[OsString]>>) {
        let folder = self.node.clone();
        let slots = self.source.prefetch_slots.clone();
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
    let read = try_join_all(
        files
            .iter()
            .map(|name| wanted::read(&sample, name.as_bytes())),
    )
    .await?;
    let found =
        |(name, content): (&[u8], Option<_>)| Some((OsStr::from_bytes(name).into(), content?));
    let files = Sample::from_iter(read.into_iter().filter_map(found));
    if files.is_empty() {
        wanted::check_empty(&sample).await?;
    }
    Ok(Some(files))
}

//! Indexes kept in a store, so that a corpus is scanned once and not once on every node.
//!
//! An index's name holds a hash of its topic and of its shard's size and ETag. So none is ever
//! overwritten, and one for another version is never found.
//! The layout is in docs/storage.md.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use twox_hash::XxHash3_64;

use crate::error::{Error, Result};
use crate::id::ContentId;
use crate::range::{GIB, ObjectRange};
use crate::store::{Object, Store};
use crate::text::size;

/// Where a source keeps its own indexes.
pub(crate) const OWN_FOLDER: &str = ".shardfs";
/// A later version of the layout gets a folder of its own, so that both can be there.
const VERSION_FOLDER: &str = "index-v1";
const MAGIC: &[u8] = b"shardfs index 1\n";
/// Holds the most members that a shard may have, with names of 150 bytes.
const LARGEST_INDEX: u64 = 2 * GIB;
pub(crate) const REMEDY: &str = "delete it and run `shardfs index` again";

pub(crate) struct IndexStore {
    store: Arc<Store>,
    /// Empty, or ends in a slash.
    root: String,
}

impl IndexStore {
    pub(crate) fn in_source(store: Arc<Store>) -> Self {
        let root = format!("{OWN_FOLDER}/");
        Self { store, root }
    }

    pub(crate) fn apart(store: Arc<Store>) -> Self {
        let root = String::new();
        Self { store, root }
    }

    pub(crate) fn url(&self) -> String {
        self.store.url(&self.root)
    }

    fn key(&self, shard: &Object, topic: &str) -> String {
        let version = ContentId::of(&*shard.version.mark())
            .nth(shard.size())
            .child(topic)
            .short();
        format!("{}{VERSION_FOLDER}/{}.{version:016x}", self.root, shard.key)
    }

    /// The index of this version of `shard`, if there is one.
    pub(crate) async fn find(&self, shard: &Object, topic: &str) -> Result<Option<Object>> {
        let key = self.key(shard, topic);
        let found = self
            .store
            .list(&key, None)
            .await?
            .objects
            .into_iter()
            .find(|(own, _)| *own == key);
        Ok(found.map(|(key, version)| self.store.object(key, version)))
    }

    pub(crate) async fn put(&self, shard: &Object, topic: &str, body: &[u8]) -> Result<()> {
        let mut bytes = [&preamble(shard, topic), body].concat();
        bytes.put_u64_le(XxHash3_64::oneshot(&bytes));
        self.store
            .create(&self.key(shard, topic), bytes.into())
            .await
    }

    /// `range` of the body of `index`, for the caller to check.
    pub(crate) async fn read(
        &self,
        index: &Object,
        shard: &Object,
        topic: &str,
        range: ObjectRange,
    ) -> Result<Bytes> {
        let range = ObjectRange::at(
            preamble(shard, topic).len() as u64 + range.start,
            range.len(),
        );
        self.store
            .bytes(index, range.intersection(index.whole()))
            .await
    }

    /// What `parse` makes of the body of `index`, which `find` gave for `shard`.
    pub(crate) async fn load<T>(
        &self,
        index: &Object,
        shard: &Object,
        topic: &str,
        parse: impl FnOnce(Bytes) -> Option<T>,
    ) -> Result<T> {
        let unusable = |why: &str| Error::damaged(index, format!("{why}; {REMEDY}"));
        if index.size() > LARGEST_INDEX {
            return Err(unusable(&format!(
                "is over the limit of {}",
                size(LARGEST_INDEX)
            )));
        }
        let bytes = self.store.bytes(index, index.whole()).await?;
        let checked = bytes
            .split_last_chunk()
            .filter(|(rest, sum)| XxHash3_64::oneshot(rest).to_le_bytes() == **sum);
        let (checked, _) = checked.ok_or_else(|| unusable("fails its checksum"))?;
        let body = checked
            .strip_prefix(&preamble(shard, topic)[..])
            .ok_or_else(|| unusable("is for another shard"))?;
        parse(bytes.slice_ref(body)).ok_or_else(|| unusable("is malformed"))
    }
}

fn preamble(shard: &Object, topic: &str) -> Vec<u8> {
    let mut bytes = MAGIC.to_vec();
    bytes.put_u64_le(shard.size());
    for text in [&*shard.version.mark(), topic] {
        bytes.put_u32_le(text.len() as u32);
        bytes.put_slice(text.as_bytes());
    }
    bytes
}

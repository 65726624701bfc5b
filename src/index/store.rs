//! Indexes kept in a store, so that a corpus is scanned once and not once on every node.
//!
//! An index's name includes a hash of its topic and of its shard's size and ETag. So an index is
//! never overwritten, and a lookup never finds the index of another version of the shard. The
//! layout is in docs/storage.md.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::{BufMut, Bytes};
use twox_hash::XxHash3_64;

use crate::catalog::{INDEX_FOLDER, IndexFinder};
use crate::error::Result;
use crate::format::StoredIndex;
use crate::id::ContentId;
use crate::range::{GIB, ObjectRange};
use crate::store::{Object, Store};
use crate::text::size;

/// Each version of the layout gets its own folder, so that versions can coexist.
const VERSION_FOLDER: &str = "index-v1";
const MAGIC: &[u8] = b"shardfs index 1\n";
/// The size limit: enough for a shard with the most members allowed, with names of 150 bytes.
const LARGEST_INDEX: u64 = 2 * GIB;

pub(crate) struct IndexStore {
    store: Arc<Store>,
    /// The key prefix of all indexes, which is empty or ends in a slash.
    root: String,
}

impl IndexStore {
    pub(crate) fn in_source(store: Arc<Store>) -> Self {
        let root = format!("{INDEX_FOLDER}/");
        Self { store, root }
    }

    pub(crate) fn external(store: Arc<Store>) -> Self {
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

    pub(super) async fn put(&self, shard: &Object, topic: &str, body: &[u8]) -> Result<()> {
        let mut bytes = [&preamble(shard, topic), body].concat();
        bytes.put_u64_le(XxHash3_64::oneshot(&bytes));
        self.store
            .create(&self.key(shard, topic), bytes.into())
            .await
    }
}

#[async_trait]
impl IndexFinder for IndexStore {
    async fn find(&self, shard: &Object, topic: &str) -> Result<Option<Arc<dyn StoredIndex>>> {
        let key = self.key(shard, topic);
        let listed = self.store.list(&key, None).await?.objects;
        let found = listed.into_iter().find(|(own, _)| *own == key);
        Ok(found.map(|(key, version)| {
            Arc::new(IndexObject {
                store: self.store.clone(),
                object: self.store.object(key, version),
                preamble: preamble(shard, topic),
            }) as _
        }))
    }
}

struct IndexObject {
    store: Arc<Store>,
    object: Object,
    /// The header that the object must start with.
    preamble: Vec<u8>,
}

#[async_trait]
impl StoredIndex for IndexObject {
    fn object(&self) -> &Object {
        &self.object
    }

    async fn body(&self) -> Result<Bytes> {
        let unusable = |why: &str| <dyn StoredIndex>::unusable(self, why);
        if self.object.size() > LARGEST_INDEX {
            return Err(unusable(&format!(
                "is over the limit of {}",
                size(LARGEST_INDEX)
            )));
        }
        let bytes = self.store.bytes(&self.object, self.object.whole()).await?;
        let checked = bytes
            .split_last_chunk()
            .filter(|(rest, sum)| XxHash3_64::oneshot(rest).to_le_bytes() == **sum);
        let (checked, _) = checked.ok_or_else(|| unusable("fails its checksum"))?;
        let body = checked.strip_prefix(&self.preamble[..]);
        Ok(bytes.slice_ref(body.ok_or_else(|| unusable("is for another shard"))?))
    }

    async fn read(&self, range: ObjectRange) -> Result<Bytes> {
        let range = ObjectRange::at(self.preamble.len() as u64 + range.start, range.len());
        self.store
            .bytes(&self.object, range.intersection(self.object.whole()))
            .await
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

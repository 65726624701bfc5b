//! Finds a shard's sidecars in the listings, and its stored indexes.

use std::sync::Arc;

use async_trait::async_trait;

use super::{INDEX_FOLDER, Listings, file_name, folder_of};
use crate::error::Result;
use crate::format::{Numbering, Sidecars, StoredIndex};
use crate::store::Object;

/// Looks up stored indexes. `index` implements it, since it owns their names and layout.
#[async_trait]
pub(crate) trait IndexFinder: Send + Sync {
    /// The index on `topic` of this version of `shard`, if there is one.
    async fn find(&self, shard: &Object, topic: &str) -> Result<Option<Arc<dyn StoredIndex>>>;
}

pub(crate) enum IndexLocation {
    /// In the source's `.shardfs` folder. Searched only if the root's listing shows that folder.
    InSource(Arc<dyn IndexFinder>),
    /// In a location that is always searched, such as `--index-url`.
    Given(Arc<dyn IndexFinder>),
}

pub(super) struct SidecarResolver {
    pub(super) listings: Arc<Listings>,
    pub(super) indexes: IndexLocation,
    pub(super) numbering: Numbering,
}

#[async_trait]
impl Sidecars for SidecarResolver {
    async fn find(&self, key: &str) -> Result<Option<Arc<Object>>> {
        let name = file_name(key).as_bytes();
        let snapshot = self.listings.list_for_name(folder_of(key), name).await?;
        let item = snapshot.find_even_if_hidden(name)?;
        Ok(item.and_then(|item| self.listings.object(&snapshot, item)))
    }

    async fn stored_index(
        &self,
        shard: &Object,
        topic: &str,
    ) -> Result<Option<Arc<dyn StoredIndex>>> {
        match &self.indexes {
            IndexLocation::InSource(_) if !self.listings.may_have_folder(INDEX_FOLDER).await? => {
                Ok(None)
            }
            IndexLocation::InSource(finder) | IndexLocation::Given(finder) => {
                finder.find(shard, topic).await
            }
        }
    }

    fn numbering(&self) -> &Numbering {
        &self.numbering
    }
}

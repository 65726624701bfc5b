//! Finds what belongs to a shard: its sidecars, and its stored index.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Listings, file_name, folder_of};
use crate::error::Result;
use crate::format::{IndexStore, OWN_FOLDER, Sidecars};
use crate::store::Object;

pub(super) struct SidecarResolver {
    pub(super) listings: Arc<Listings>,
    pub(super) source_indexes: Arc<IndexStore>,
    /// From `--index-url`.
    pub(super) external_indexes: Option<Arc<IndexStore>>,
}

#[async_trait]
impl Sidecars for SidecarResolver {
    async fn find(&self, key: &str) -> Result<Option<Arc<Object>>> {
        let name = file_name(key).as_bytes();
        let snapshot = self.listings.covering(folder_of(key), name).await?;
        Ok(snapshot
            .find_even_if_hidden(name)?
            .and_then(|item| self.listings.object(&snapshot, item)))
    }

    async fn stored_index(
        &self,
        shard: &Object,
        topic: &str,
    ) -> Result<Option<(Arc<IndexStore>, Object)>> {
        let index_store = match &self.external_indexes {
            Some(index_store) => index_store,
            // The root's listing usually tells for free that there are none.
            None if self.listings.may_have_folder(OWN_FOLDER).await? => &self.source_indexes,
            None => return Ok(None),
        };
        Ok(index_store
            .find(shard, topic)
            .await?
            .map(|index| (index_store.clone(), index)))
    }
}

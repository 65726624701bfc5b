//! Finds what belongs to a shard: its sidecars, and its stored index.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Catalog, file_name, folder_of};
use crate::error::Result;
use crate::format::{OWN_FOLDER, Objects, Shelf};
use crate::store::Object;

pub(super) struct Belongings {
    pub(super) catalog: Arc<Catalog>,
    pub(super) own_shelf: Arc<Shelf>,
    /// From `--index-url`.
    pub(super) other_shelf: Option<Arc<Shelf>>,
}

#[async_trait]
impl Objects for Belongings {
    async fn find(&self, key: &str) -> Result<Option<Arc<Object>>> {
        let name = file_name(key).as_bytes();
        let snapshot = self.catalog.covering(folder_of(key), name).await?;
        Ok(snapshot
            .find_even_if_hidden(name)?
            .and_then(|item| self.catalog.object(&snapshot, item)))
    }

    async fn stored_index(
        &self,
        shard: &Object,
        topic: &str,
    ) -> Result<Option<(Arc<Shelf>, Object)>> {
        let shelf = match &self.other_shelf {
            Some(shelf) => shelf,
            // The root's listing usually tells for free that there are none.
            None if self.catalog.may_have_folder(OWN_FOLDER).await? => &self.own_shelf,
            None => return Ok(None),
        };
        Ok(shelf
            .find(shard, topic)
            .await?
            .map(|index| (shelf.clone(), index)))
    }
}

//! Finds a shard's sidecars in the listings, and its stored indexes.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Catalog, INDEX_FOLDER, Listings, file_name, folder_of};
use crate::error::{Error, Result};
use crate::id::ContentId;
use crate::journal::{Journal, Topic};
use crate::shard::{Numbering, Sidecars, StoredIndex};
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

/// The sidecars of one token series. They decide the tokens' type and the documents, so once the
/// series has been opened, the mount keeps to the versions that it found, or to their absence.
pub(crate) struct PinnedSidecars {
    series: ContentId,
    current: Arc<SidecarResolver>,
    found: Mutex<HashMap<String, Option<Arc<Object>>>>,
}

impl PinnedSidecars {
    pub(crate) fn of(catalog: &Catalog, series: ContentId) -> Arc<Self> {
        let found = catalog.journal().get(Topic::TokenSidecars, series);
        Arc::new(Self {
            series,
            current: catalog.sidecars.clone(),
            found: Mutex::new(found.unwrap_or_default()),
        })
    }

    /// Fails if the series was opened twice at once, and a sidecar changed in between.
    pub(crate) fn pin(&self, journal: &Journal) -> Result<()> {
        let found = self.found.lock().clone();
        let first = journal.get_or_put(Topic::TokenSidecars, self.series, found.clone());
        let id = |found: &Option<Arc<Object>>| found.as_ref().map(|object| object.id);
        let mut found = found.iter();
        match found.find(|(key, version)| {
            first
                .get(*key)
                .is_some_and(|first| id(first) != id(version))
        }) {
            Some((key, _)) => Err(Error::stale(key, "has just changed; open it again")),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Sidecars for PinnedSidecars {
    async fn find(&self, key: &str) -> Result<Option<Arc<Object>>> {
        if let Some(found) = self.found.lock().get(key) {
            return Ok(found.clone());
        }
        let current = self.current.find(key).await?;
        let mut found = self.found.lock();
        Ok(found.entry(key.to_owned()).or_insert(current).clone())
    }

    async fn stored_index(
        &self,
        shard: &Object,
        topic: &str,
    ) -> Result<Option<Arc<dyn StoredIndex>>> {
        self.current.stored_index(shard, topic).await
    }

    fn numbering(&self) -> &Numbering {
        self.current.numbering()
    }
}

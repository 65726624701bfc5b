//! Every shard of a source, for the commands that work through all of them.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::series::{self, Series};
use super::{Catalog, Context, Item, Node, Snapshot, file_name, folder_of};
use crate::error::{Error, Result};
use crate::fetch::Source;
use crate::format::{Format, OWN_FOLDER, Objects, Shard, Shelf};
use crate::range::MIB;
use crate::store::Object;
use crate::text::size;

const FOLDERS_AT_ONCE: usize = 32;
/// A descriptor or a list of checksums for millions of files.
const LARGEST_ROOT_FILE: u64 = 512 * MIB;

/// The whole listing of every folder but the source's own, with the folder's key.
pub(super) async fn all_folders(context: &Context) -> Result<Vec<(String, Arc<Snapshot>)>> {
    let (mut level, mut folders) = (vec![String::new()], Vec::new());
    while !level.is_empty() {
        let list = |folder: String| async move { (context.catalog.whole(&folder).await, folder) };
        let mut listings = stream::iter(std::mem::take(&mut level))
            .map(list)
            .buffered(FOLDERS_AT_ONCE);
        while let Some((snapshot, folder)) = listings.next().await {
            snapshot.require_complete()?;
            let subfolders = snapshot
                .items()
                .iter()
                .filter(|item| item.is_folder() && !is_own_folder(&folder, item));
            level.extend(subfolders.map(|item| snapshot.key_of(item)));
            folders.push((folder, snapshot));
        }
    }
    Ok(folders)
}

/// In the order of their keys.
pub(super) fn objects_in(
    context: &Context,
    folders: &[(String, Arc<Snapshot>)],
) -> Vec<Arc<Object>> {
    let mut objects = Vec::new();
    for (_, snapshot) in folders {
        objects.extend(
            snapshot
                .items()
                .iter()
                .filter_map(|item| context.catalog.object(snapshot, item)),
        );
    }
    objects.sort_by(|first, second| first.key.cmp(&second.key));
    objects
}

pub(super) async fn series_in(
    context: &Context,
    folders: &[(String, Arc<Snapshot>)],
    accepts: fn(&Format) -> bool,
) -> Result<Vec<Arc<Series>>> {
    let mut all = Vec::new();
    for (folder, snapshot) in folders {
        all.extend(
            series::in_folder(context, folder, snapshot, accepts)
                .await?
                .into_values(),
        );
    }
    Ok(all)
}

/// In the order of their keys. `root` may be any node of the source.
pub(crate) async fn all_shards(root: &Node) -> Result<Vec<(Shard, &'static Format)>> {
    let context = root.context();
    let shard = |object: Arc<Object>| {
        context
            .format_of(&object.key)
            .map(|format| (context.shard(object), format))
    };
    Ok(objects_in(context, &all_folders(context).await?)
        .into_iter()
        .filter_map(shard)
        .collect())
}

/// The first object found that is not empty.
pub(crate) async fn any_object(root: &Node) -> Result<Option<Arc<Object>>> {
    let (catalog, mut folders) = (&root.context().catalog, vec![String::new()]);
    while let Some(folder) = folders.pop() {
        let snapshot = catalog.whole(&folder).await;
        snapshot.require_complete()?;
        for item in snapshot.items() {
            match catalog.object(&snapshot, item) {
                Some(object) if object.size() > 0 => return Ok(Some(object)),
                Some(_) => {}
                None => folders.push(snapshot.key_of(item)),
            }
        }
    }
    Ok(None)
}

/// Whether `item` of `folder` is where the source keeps its indexes, which only `files/` shows.
pub(super) fn is_own_folder(folder: &str, item: &Item) -> bool {
    folder.is_empty() && item.is_folder() && item.name() == OWN_FOLDER.as_bytes()
}

/// Finds what belongs to a shard: its sidecars, and its stored index.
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

impl Context {
    /// The bytes of a small object at the source's root, if it is there.
    pub(super) async fn root_file(&self, name: &str) -> Result<Option<Bytes>> {
        match self.belongings.find(name).await? {
            Some(object) if object.size() > LARGEST_ROOT_FILE => Err(Error::damaged(
                object,
                format!("is over the limit of {}", size(LARGEST_ROOT_FILE)),
            )),
            Some(object) => self
                .fetcher
                .bytes(&Source::Object(object.clone()), object.whole())
                .await
                .map(Some),
            None => Ok(None),
        }
    }

    pub(super) fn shard(&self, object: Arc<Object>) -> Shard {
        Shard {
            object,
            fetcher: self.fetcher.clone(),
            store: self.belongings.clone(),
        }
    }
}

//! The mount's root, and the root of each tree.

use std::sync::Arc;

use async_trait::async_trait;

use super::folder::{StoreFolder, folder_node};
use super::node::Folder;
use super::views::RootWithViews;
use super::{Found, Node, NodeId, Origin, TREES, Tree};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::id::ContentId;
use crate::shard::{FolderEntry, Kind, Listing};
use crate::view::Views;

/// The mount's root, which has one folder per tree.
pub(super) struct MountRoot(Arc<Views>);

impl MountRoot {
    pub(super) fn id() -> ContentId {
        ContentId::of("top")
    }

    pub(super) fn node(catalog: Arc<Catalog>, views: Arc<Views>) -> Node {
        folder_node(&catalog, Self::id(), Origin::Name, Self(views))
    }
}

#[async_trait]
impl Folder for MountRoot {
    async fn lookup(&self, catalog: &Arc<Catalog>, name: &[u8]) -> Result<Option<Found>> {
        Ok(TREES
            .iter()
            .find(|tree| tree.name().as_bytes() == name)
            .map(|&tree| Found {
                node: tree_root(catalog, &self.0, tree),
                valid_for: None,
            }))
    }

    async fn list(&self, _: &Arc<Catalog>) -> Result<Listing<NodeId>> {
        let entry = |&tree: &&dyn Tree| FolderEntry {
            name: tree.name().into(),
            kind: Kind::Folder,
            node: StoreFolder::id(tree, "").into(),
        };
        Ok(Listing::of(TREES.iter().map(entry).collect()))
    }
}

pub(super) fn tree_root(
    catalog: &Arc<Catalog>,
    views: &Arc<Views>,
    tree: &'static dyn Tree,
) -> Node {
    match (tree.with_views(), views.clone()) {
        (Some(tree), views) => folder_node(
            catalog,
            StoreFolder::id(tree, ""),
            Origin::Name,
            RootWithViews { tree, views },
        ),
        (None, _) => StoreFolder::node(catalog, tree, String::new()),
    }
}

//! Folders within a series whose entries are subtrees of their own, such as one for each seed.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;

use super::node::{Contents, Folder, Subtree};
use super::{Found, Node, NodeId, Origin};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::id::ContentId;
use crate::shard::{FolderEntry, Kind, Listing};

/// The state that a folder within a series passes on to its child subtrees.
#[derive(Clone)]
pub(super) struct Parent {
    catalog: Arc<Catalog>,
    id: ContentId,
    listed_in: String,
    modified: SystemTime,
}

impl Parent {
    /// `id` is the id of the folder of a series or a view. The rest is as in [`Subtree`].
    pub(super) fn new(
        catalog: Arc<Catalog>,
        id: ContentId,
        listed_in: String,
        modified: SystemTime,
    ) -> Self {
        Self {
            catalog,
            id,
            listed_in,
            modified,
        }
    }

    pub(super) fn id(&self) -> ContentId {
        self.id
    }

    /// The state that the child folder `name` passes on in turn.
    pub(super) fn of_child(&self, name: &[u8]) -> Self {
        Self {
            id: self.id.child(name),
            ..self.clone()
        }
    }

    /// This folder itself.
    pub(super) fn node(&self, origin: Origin, contents: Contents) -> Node {
        Node::from(Subtree {
            id: self.id,
            catalog: self.catalog.clone(),
            listed_in: self.listed_in.clone(),
            modified: self.modified,
            origin,
            contents,
        })
    }

    pub(super) fn child(&self, name: &[u8], contents: Contents) -> Found {
        Found {
            node: self.of_child(name).node(Origin::Name, contents),
            valid_for: None,
        }
    }

    pub(super) fn entry(&self, name: &str, kind: Kind) -> FolderEntry<NodeId> {
        FolderEntry {
            name: name.into(),
            kind,
            node: self.id.child(name).into(),
        }
    }

    /// The contents of the child folder `name`, whose entries are named by a parameter such as a
    /// seed. `open` receives that child and an entry's name.
    pub(super) fn parameters(
        &self,
        name: &[u8],
        open: impl Fn(&Parent, &[u8]) -> Option<Contents> + Send + Sync + 'static,
    ) -> Contents {
        let parent = self.of_child(name);
        Contents::Dynamic(Box::new(Parameters { parent, open }))
    }
}

/// A folder with an entry for every valid parameter. It lists as empty, so that a recursive walk of
/// the mount ends.
struct Parameters<F> {
    parent: Parent,
    open: F,
}

#[async_trait]
impl<F: Fn(&Parent, &[u8]) -> Option<Contents> + Send + Sync> Folder for Parameters<F> {
    async fn lookup(&self, _: &Arc<Catalog>, name: &[u8]) -> Result<Option<Found>> {
        Ok((self.open)(&self.parent, name).map(|contents| self.parent.child(name, contents)))
    }

    async fn list(&self, _: &Arc<Catalog>) -> Result<Listing<NodeId>> {
        Ok(Listing::of(Vec::new()))
    }
}

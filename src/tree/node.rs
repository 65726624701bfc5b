//! A file or folder in any tree.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;

use super::Context;
use crate::error::Result;
use crate::format::{Interior, Listing, Ordinal, ROOT, Stat};
use crate::id::ContentId;
use crate::range::FileRange;

/// The same id always means the same size and bytes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct NodeId {
    pub(crate) branch: ContentId,
    pub(crate) ordinal: Ordinal,
}

/// A folder of the store, an object, a shard or a series: the things that have to be remembered
/// while they are in use. What lies inside one is addressed by ordinal, and needs no memory.
pub(super) struct Branch {
    pub(super) id: ContentId,
    pub(super) context: Arc<Context>,
    /// The folder whose listing it came from.
    pub(super) listed_in: String,
    pub(super) modified: SystemTime,
    pub(super) inside: Inside,
}

pub(super) enum Inside {
    /// Other branches, which come and go with the store's listing.
    Branches(Box<dyn Folder>),
    /// Nodes that never change.
    Fixed(Box<dyn Interior>),
}

#[async_trait]
pub(super) trait Folder: Send + Sync {
    async fn lookup(&self, context: &Arc<Context>, name: &[u8]) -> Result<Option<Found>>;
    async fn list(&self, context: &Arc<Context>) -> Result<Listing<NodeId>>;
}

#[derive(Clone)]
pub(crate) struct Node {
    branch: Arc<Branch>,
    ordinal: Ordinal,
}

pub(crate) struct Found {
    pub(crate) node: Node,
    /// How long the name is sure to mean this node. `None` is for ever.
    pub(crate) valid_for: Option<Duration>,
}

impl From<Branch> for Node {
    fn from(branch: Branch) -> Self {
        Self {
            branch: Arc::new(branch),
            ordinal: ROOT,
        }
    }
}

impl From<ContentId> for NodeId {
    fn from(branch: ContentId) -> Self {
        Self {
            branch,
            ordinal: ROOT,
        }
    }
}

impl Node {
    pub(crate) fn id(&self) -> NodeId {
        NodeId {
            branch: self.branch.id,
            ordinal: self.ordinal,
        }
    }

    /// Another node of the same branch, by an ordinal that a lookup has given.
    pub(crate) fn at(&self, ordinal: Ordinal) -> Self {
        let branch = self.branch.clone();
        Self { branch, ordinal }
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.branch.context
    }

    pub(crate) fn modified(&self) -> SystemTime {
        self.branch.modified
    }

    pub(crate) async fn stat(&self) -> Result<Stat> {
        match &self.branch.inside {
            Inside::Branches(_) => Ok(Stat::FOLDER),
            Inside::Fixed(interior) => interior.stat(self.ordinal).await,
        }
    }

    /// For a folder.
    pub(crate) async fn lookup(&self, name: &[u8]) -> Result<Option<Found>> {
        match &self.branch.inside {
            Inside::Branches(folder) => folder.lookup(&self.branch.context, name).await,
            Inside::Fixed(interior) => {
                Ok(interior
                    .lookup(self.ordinal, name)
                    .await?
                    .map(|ordinal| Found {
                        node: self.at(ordinal),
                        valid_for: interior.is_watched(ordinal).then_some(Duration::ZERO),
                    }))
            }
        }
    }

    /// For a folder.
    pub(crate) async fn list(&self) -> Result<Listing<NodeId>> {
        let branch = self.branch.id;
        match &self.branch.inside {
            Inside::Branches(folder) => folder.list(&self.branch.context).await,
            Inside::Fixed(interior) => Ok(interior
                .list(self.ordinal)
                .await?
                .map_nodes(move |ordinal| NodeId { branch, ordinal })),
        }
    }

    /// For a file or a symlink. Short only at the end.
    pub(crate) async fn read(&self, range: FileRange) -> Result<Bytes> {
        let Inside::Fixed(interior) = &self.branch.inside else {
            unreachable!("a folder is never read");
        };
        let content = interior.content(self.ordinal).await?;
        self.branch.context.fetcher.read(&content, range).await
    }

    /// Has the next lookup of this branch ask the store, after the node has turned out stale.
    pub(crate) fn expire(&self) {
        self.branch.context.catalog.expire(&self.branch.listed_in);
    }
}

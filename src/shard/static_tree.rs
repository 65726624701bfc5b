//! The contents of a shard as an immutable tree of files.

use async_trait::async_trait;

use crate::error::{Error, Result};
use crate::fetch::Content;

/// A node's number within its [`StaticTree`]. An ordinal is computed from the node's identity, so
/// no state is kept per file, and the same ordinal always refers to the same bytes.
pub(crate) type Ordinal = u64;

/// How many bits of an inode number hold the ordinal.
pub(crate) const ORDINAL_BITS: u32 = 38;
pub(crate) const ROOT: Ordinal = 0;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Kind {
    Folder,
    File,
    Symlink,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Stat {
    pub(crate) kind: Kind,
    pub(crate) size: u64,
}

impl Stat {
    pub(crate) const FOLDER: Self = Self {
        kind: Kind::Folder,
        size: 0,
    };

    pub(crate) fn file(size: u64) -> Self {
        Self {
            kind: Kind::File,
            size,
        }
    }
}

#[derive(Clone)]
pub(crate) struct FolderEntry<Node = Ordinal> {
    pub(crate) name: Vec<u8>,
    pub(crate) kind: Kind,
    pub(crate) node: Node,
}

/// A folder's entries, made one at a time: a table can have millions of rows.
pub(crate) struct Listing<Node = Ordinal> {
    len: u64,
    entry: Box<dyn Fn(u64) -> FolderEntry<Node> + Send + Sync>,
    /// The error that cut the listing short, if any.
    pub(crate) fault: Option<Error>,
}

impl<Node: Clone + Send + Sync + 'static> Listing<Node> {
    pub(crate) fn new(
        len: u64,
        entry: impl Fn(u64) -> FolderEntry<Node> + Send + Sync + 'static,
    ) -> Self {
        Self {
            len,
            entry: Box::new(entry),
            fault: None,
        }
    }

    pub(crate) fn of(entries: Vec<FolderEntry<Node>>) -> Self {
        Self::new(entries.len() as u64, move |index| {
            entries[index as usize].clone()
        })
    }

    pub(crate) fn with_fault(self, fault: Option<Error>) -> Self {
        Self { fault, ..self }
    }

    pub(crate) fn entries_from(&self, first: u64) -> impl Iterator<Item = FolderEntry<Node>> {
        (first..self.len).map(&self.entry)
    }

    pub(crate) fn map_nodes<Other>(
        self,
        map: impl Fn(Node) -> Other + Send + Sync + 'static,
    ) -> Listing<Other> {
        self.map(move |FolderEntry { name, kind, node }| {
            let node = map(node);
            FolderEntry { name, kind, node }
        })
    }

    pub(crate) fn map<Other>(
        self,
        map: impl Fn(FolderEntry<Node>) -> FolderEntry<Other> + Send + Sync + 'static,
    ) -> Listing<Other> {
        let entry = move |index| map((self.entry)(index));
        Listing {
            len: self.len,
            entry: Box::new(entry),
            fault: self.fault,
        }
    }
}

/// An immutable tree of files whose nodes are addressed by ordinal.
///
/// Callers pass only [`ROOT`] and ordinals that `lookup` has returned, and call only the methods
/// that suit the node's kind.
#[async_trait]
pub(crate) trait StaticTree: Send + Sync {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>>;

    /// Reads nothing for [`ROOT`], so that `ls -l` on a folder of shards is free.
    async fn stat(&self, node: Ordinal) -> Result<Stat>;

    async fn list(&self, folder: Ordinal) -> Result<Listing>;

    /// Whether the kernel must not cache the node's name, so that every use calls `lookup`.
    fn needs_every_lookup(&self, _node: Ordinal) -> bool {
        false
    }

    /// The node's path, if this is an archive.
    async fn member_path(&self, _node: Ordinal) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// A file's bytes or a symlink's target. Called for every read, so repeat calls must be cheap.
    async fn content(&self, file: Ordinal) -> Result<Content>;
}

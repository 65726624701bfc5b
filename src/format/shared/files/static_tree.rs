//! The inside of a shard, as a tree of files.

use async_trait::async_trait;

use crate::error::{Error, Result};
use crate::fetch::Content;

/// A node's number within its interior. It is computed from what the node is, so nothing has to be
/// remembered per file; and it always stands for the same bytes.
pub(crate) type Ordinal = u64;

/// The part of an inode number that is an interior's own.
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
pub(crate) struct Entry<Node = Ordinal> {
    pub(crate) name: Vec<u8>,
    pub(crate) kind: Kind,
    pub(crate) node: Node,
}

/// A folder's entries, made one at a time: a table can have millions of rows.
pub(crate) struct Listing<Node = Ordinal> {
    len: u64,
    entry: Box<dyn Fn(u64) -> Entry<Node> + Send + Sync>,
    /// Why there may be more entries than these.
    pub(crate) fault: Option<Error>,
}

impl<Node: Clone + Send + Sync + 'static> Listing<Node> {
    pub(crate) fn new(
        len: u64,
        entry: impl Fn(u64) -> Entry<Node> + Send + Sync + 'static,
    ) -> Self {
        Self {
            len,
            entry: Box::new(entry),
            fault: None,
        }
    }

    pub(crate) fn of(entries: Vec<Entry<Node>>) -> Self {
        Self::new(entries.len() as u64, move |index| {
            entries[index as usize].clone()
        })
    }

    pub(crate) fn with_fault(self, fault: Option<Error>) -> Self {
        Self { fault, ..self }
    }

    pub(crate) fn entries_from(&self, first: u64) -> impl Iterator<Item = Entry<Node>> {
        (first..self.len).map(&self.entry)
    }

    pub(crate) fn map_nodes<Other>(
        self,
        map: impl Fn(Node) -> Other + Send + Sync + 'static,
    ) -> Listing<Other> {
        let entry = move |index| {
            let Entry { name, kind, node } = (self.entry)(index);
            let node = map(node);
            Entry { name, kind, node }
        };
        Listing {
            len: self.len,
            entry: Box::new(entry),
            fault: self.fault,
        }
    }
}

/// Callers pass only [`ROOT`] and the ordinals that `lookup` has given them, each to the methods
/// that suit its kind.
#[async_trait]
pub(crate) trait StaticTree: Send + Sync {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>>;

    /// Reads nothing for [`ROOT`], so that `ls -l` on a folder of shards is free.
    async fn stat(&self, node: Ordinal) -> Result<Stat>;

    async fn list(&self, folder: Ordinal) -> Result<Listing>;

    /// Whether every use of the node's name should come here, and not only the first.
    fn is_watched(&self, _node: Ordinal) -> bool {
        false
    }

    /// A file's bytes or a symlink's target. Called for every read, so it must be cheap the second time.
    async fn content(&self, file: Ordinal) -> Result<Content>;
}

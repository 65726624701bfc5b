//! Tar shards, shown as what extracting them would leave.
//!
//! A tar has no table of contents. The `index` comes from a `scan` of its headers, or, much sooner,
//! from another tool's `sidecar`. That is only a `hint`: each member is checked against its own
//! headers as it is read, and the first mismatch brings on the scan after all.

mod extract;
mod header;
mod hint;
mod index;
mod pax;
mod scan;
mod sidecar;
mod sparse;
#[cfg(test)]
mod tests;
mod walker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::index::{Index, Node, NodeNumber};
use super::{Entry, Format, Interior, Listing, ORDINAL_BITS, Ordinal, ROOT, Shard, Stat};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Content, WHOLE_READ_LIMIT};
use crate::id::ContentId;
use crate::range::{KIB, ObjectRange};
use crate::store::Object;
use crate::text::printable;

pub(super) static FORMAT: Format = Format {
    name: "tar",
    suffixes: &[".tar"],
    whole: None,
    samples: Some(|shard| Box::new(Tar::new(shard))),
    columns: None,
    tokens: None,
};

/// Set in the ordinals that come from a sidecar, so that a corrected member gets a new inode.
const HINTED: Ordinal = 1 << (ORDINAL_BITS - 1);
/// The rest of a sample comes along with a member if it is no larger: under a millisecond's worth.
const SMALL_NEIGHBOURS: u64 = 64 * KIB;

struct Tar {
    shard: Shard,
    /// The sidecar that was there, and needed, when the shard was first looked into.
    sidecar: OnceCell<Option<Arc<Object>>>,
    is_sidecar_wrong: AtomicBool,
}

/// A node in the index that is now in force.
struct Place {
    index: Arc<Index>,
    number: NodeNumber,
    is_hinted: bool,
}

impl Place {
    fn node(&self) -> Node<'_> {
        self.index.node(self.number)
    }

    fn ordinal(&self) -> Ordinal {
        Ordinal::from(self.number) | if self.is_hinted { HINTED } else { 0 }
    }

    fn sibling(&self, number: NodeNumber) -> Self {
        Self {
            index: self.index.clone(),
            number,
            is_hinted: self.is_hinted,
        }
    }

    /// The sample that this file is part of, and what to fetch along with the file.
    fn surroundings(&self, own: ObjectRange) -> (ObjectRange, ObjectRange) {
        let sample = self.index.sample_around(self.number);
        let together = match own.len() {
            len if len > WHOLE_READ_LIMIT => ObjectRange::at(own.start, 4 * SMALL_NEIGHBOURS),
            len if sample.len() - len <= SMALL_NEIGHBOURS => sample,
            _ => own,
        };
        (sample, together)
    }
}

impl Tar {
    fn new(shard: Shard) -> Self {
        Self {
            shard,
            sidecar: OnceCell::new(),
            is_sidecar_wrong: AtomicBool::new(false),
        }
    }

    fn scan_id(&self) -> ContentId {
        self.shard.object.id.child("tar index 1")
    }

    async fn scanned(&self) -> Result<Arc<Index>> {
        let Shard { fetcher, .. } = &self.shard;
        fetcher
            .recall(self.scan_id(), || scan::index(fetcher, self.shard.source()))
            .await
    }

    async fn sidecar(&self) -> Result<Option<&Arc<Object>>> {
        let find = || async {
            if self.shard.fetcher.has_record(self.scan_id()) {
                return Ok(None);
            }
            self.shard
                .store
                .find(&format!("{}.idx", self.shard.object.key))
                .await
        };
        Ok(self.sidecar.get_or_try_init(find).await?.as_ref())
    }

    async fn hinted(&self, sidecar: &Arc<Object>) -> Result<Arc<Index>> {
        let id = self.scan_id().with(sidecar.id);
        self.shard
            .fetcher
            .recall(id, || hint::index(&self.shard, sidecar))
            .await
    }

    /// Gives up on the sidecar if `error` is its fault. Other errors are passed on.
    fn distrust(&self, sidecar: &Object, error: Error) -> Result<()> {
        if error.subject() != printable(sidecar.url.as_bytes())
            || error.kind() == ErrorKind::Unavailable
        {
            return Err(error);
        }
        if !self.is_sidecar_wrong.swap(true, Ordering::Relaxed) {
            let cause = format!("{}; scanning the shard instead", error.cause());
            self.shard
                .fetcher
                .stats()
                .warn(&Error::damaged(sidecar, cause));
        }
        Ok(())
    }

    async fn locate(&self, ordinal: Ordinal) -> Result<Place> {
        let number = (ordinal & !HINTED) as NodeNumber;
        let place = |index, number, is_hinted| Place {
            index,
            number,
            is_hinted,
        };
        let is_trusted = || !self.is_sidecar_wrong.load(Ordering::Relaxed);
        match self.sidecar().await? {
            Some(sidecar) if ordinal == ROOT && is_trusted() => match self.hinted(sidecar).await {
                Ok(index) => return Ok(place(index, number, true)),
                Err(error) => self.distrust(sidecar, error)?,
            },
            Some(sidecar) if ordinal & HINTED != 0 => {
                let hinted = place(self.hinted(sidecar).await?, number, true);
                return if is_trusted() {
                    Ok(hinted)
                } else {
                    self.corrected(&hinted).await
                };
            }
            _ => {}
        }
        Ok(place(self.scanned().await?, number, false))
    }

    /// The scan's node for one that a wrong sidecar gave, provided that it looks the same.
    async fn corrected(&self, hinted: &Place) -> Result<Place> {
        let (index, path) = (self.scanned().await?, hinted.index.path(hinted.number));
        match index.find(&path) {
            Some(number) if index.node(number).stat() == hinted.node().stat() => Ok(Place {
                index,
                number,
                is_hinted: false,
            }),
            _ => {
                let cause = format!(
                    "{} is not as its sidecar said; open it again",
                    printable(&path)
                );
                Err(Error::stale(&self.shard.object, cause))
            }
        }
    }

    /// Where a file's data really is, or `None` if the sidecar has just proved wrong.
    async fn confirm(&self, file: &Place) -> Result<Option<ObjectRange>> {
        let Node::File { region, data } = file.node() else {
            unreachable!("only files are confirmed");
        };
        let Some(sidecar) = self.sidecar().await?.filter(|_| file.is_hinted) else {
            return Ok(Some(data));
        };
        let claim = hint::Claim {
            path: file.index.path(file.number),
            size: data.len(),
            region,
        };
        let (_, together) = file.surroundings(region);
        match hint::confirm(&self.shard, sidecar, &claim, together).await {
            Ok(member) => Ok(Some(member.data)),
            Err(error) => self.distrust(sidecar, error).map(|()| None),
        }
    }

    fn fault(&self, index: &Index) -> Option<Error> {
        index
            .fault()
            .map(|cause| Error::damaged(&self.shard.object, cause))
    }
}

#[async_trait]
impl Interior for Tar {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        loop {
            let folder = self.locate(folder).await?;
            let Some(number) = folder.index.child(folder.number, name) else {
                // The member may lie beyond the damage.
                return self.fault(&folder.index).map_or(Ok(None), Err);
            };
            let found = folder.sibling(number);
            // No read will come to check an empty file, and sidecars list links as such.
            if found.node().stat() != Stat::file(0) || self.confirm(&found).await?.is_some() {
                return Ok(Some(found.ordinal()));
            }
        }
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        if node == ROOT {
            return Ok(Stat::FOLDER);
        }
        Ok(self.locate(node).await?.node().stat())
    }

    async fn list(&self, folder: Ordinal) -> Result<Listing> {
        let folder = self.locate(folder).await?;
        let (children, fault) = (
            folder.index.children(folder.number),
            self.fault(&folder.index),
        );
        let listing = Listing::new(children.len() as u64, move |position| {
            let child = folder.sibling(children.start + position as NodeNumber);
            Entry {
                name: child.index.name(child.number).to_vec(),
                kind: child.node().stat().kind,
                node: child.ordinal(),
            }
        });
        Ok(listing.with_fault(fault))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        let source = self.shard.source();
        loop {
            let file = self.locate(file).await?;
            return Ok(match file.node() {
                Node::File { region, .. } => {
                    let Some(data) = self.confirm(&file).await? else {
                        continue;
                    };
                    let (sample, together) = file.surroundings(region);
                    Content::member(source, data, sample, together)
                }
                Node::Sparse {
                    size,
                    stored_at,
                    runs,
                } => {
                    let id = source.id().child("sparse member").nth(stored_at);
                    let extents = || async {
                        Ok(Content::joined(
                            id,
                            sparse::extents(&source, stored_at, size, runs),
                        ))
                    };
                    Content::clone(&*self.shard.fetcher.memoize(id, extents).await?)
                }
                Node::Symlink(target) => Content::inline(target.to_vec()),
                Node::Folder(_) => unreachable!("a folder is never read"),
            });
        }
    }
}

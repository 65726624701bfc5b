//! Tar shards, shown as the tree that extracting them would create.
//!
//! A tar has no table of contents. Its index is built by scanning the headers (`scan`) or, much
//! faster, from another tool's index file (`sidecar`). A sidecar is only a hint (`hint`): each
//! member is checked against its own headers when it is read, and the first mismatch falls back to
//! a scan. `datasets/` cannot fall back, and asks more of a sidecar (`numbered`).

mod check;
mod fields;
mod header;
mod hint;
mod numbered;
mod pax;
mod scan;
mod sidecar;
mod sparse;
#[cfg(test)]
mod tests;
mod walker;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join;
use tokio::sync::OnceCell;

use self::hint::{Checks, Hint};
use super::Format;
use crate::archive::{Index, IndexNode, Members, NodeNumber, fetched_with};
use crate::codec::{index_seek_points, request_first_block, unpacked, unpacked_for_seeking};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Content, Extent, Persist, Source};
use crate::id::ContentId;
use crate::range::ObjectRange;
use crate::shard::{
    FolderEntry, Listing, ORDINAL_BITS, Ordinal, ROOT, Rejection, SampleFormat, ScanIndex, Shard,
    Stat, StaticTree, StoredIndex, is_caused_by, warn_of_scan,
};
use crate::text::printable;

pub(super) static FORMAT: Format = Format {
    samples: Some(|shard| Box::new(Tar::new(shard))),
    dataset: Some(SampleFormat {
        is_archive: true,
        has_row_json: false,
        scanned: Some(&SCAN_INDEX),
        open: |shard| Box::new(Members(Tar::new(shard))),
    }),
    member_ranges: Some(|shard| Box::pin(Tar::new(shard).member_ranges())),
    indexes: &[
        |shard, _| SCAN_INDEX.job(async { Ok(Tar::new(shard).scanned_whole().await?.encode()) }),
        index_seek_points,
    ],
    ..Format::new(
        "tar",
        &[
            ".tar",
            ".tar.gz",
            ".tgz",
            ".tar.zst",
            ".tar.zstd",
            ".tzst",
            ".tar.bz2",
            ".tbz2",
            ".tbz",
            ".tar.xz",
            ".txz",
        ],
    )
};

static SCAN_INDEX: ScanIndex = ScanIndex {
    topic: "tar",
    label: "tar index 1",
    sidecar: Some(numbered::SIDECAR_FORMAT),
};

/// Set in the ordinals that come from a sidecar, so that a corrected member gets a new inode.
const HINTED: Ordinal = 1 << (ORDINAL_BITS - 1);

struct Tar {
    shard: Shard,
    /// The sidecar, looked up once on first access. `None` if there is none or a scan's index
    /// exists.
    hint: OnceCell<Option<Hint>>,
    rejection: Rejection,
    stored: OnceCell<Option<Arc<dyn StoredIndex>>>,
}

/// A node, together with the index (from the sidecar or from a scan) that it belongs to.
struct IndexedNode {
    index: Arc<Index>,
    number: NodeNumber,
    is_hinted: bool,
}

impl IndexedNode {
    fn node(&self) -> IndexNode<'_> {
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

    /// The range of the sample that contains this file, and the range to fetch with the file.
    fn sample_and_fetch_ranges(&self, member: ObjectRange) -> (ObjectRange, ObjectRange) {
        let sample = self.index.sample_around(self.number);
        (sample, fetched_with(member, sample))
    }
}

impl Tar {
    fn new(shard: Shard) -> Self {
        Self {
            rejection: Rejection::of(&shard),
            shard,
            hint: OnceCell::new(),
            stored: OnceCell::new(),
        }
    }

    fn scan_id(&self) -> ContentId {
        SCAN_INDEX.id(&self.shard)
    }

    async fn scanned(&self) -> Result<Arc<Index>> {
        let Shard { fetcher, .. } = &self.shard;
        let load_or_scan = || async {
            if let Some(stored) = self.stored().await? {
                // The first read will need to know whether the shard is compressed.
                request_first_block(&self.shard);
                match stored.parse(Index::checked).await {
                    Ok(index) => return Ok(index),
                    Err(error) => self.shard.stats().warn(&error),
                }
            }
            let (unpacked, hint) = try_join(unpacked(&self.shard), self.hint()).await?;
            scan::index(fetcher, &unpacked, hint).await
        };
        fetcher.memoize_on_disk(self.scan_id(), load_or_scan).await
    }

    /// As [`Self::scanned`], but fails if damage cut the scan short.
    async fn scanned_whole(&self) -> Result<Arc<Index>> {
        let index = self.scanned().await?;
        self.fault(&index).map_or(Ok(index), Err)
    }

    /// A compressed shard has none, since its members lie in other bytes than the object's.
    async fn member_ranges(self) -> Result<Vec<ObjectRange>> {
        let (index, plain) =
            try_join(self.scanned_whole(), unpacked_for_seeking(&self.shard)).await?;
        let ranges = (0..index.len()).filter_map(|number| match index.node(number) {
            IndexNode::File { data, .. } => Some(data),
            _ => None,
        });
        Ok(ranges
            .filter(|_| matches!(plain.source, Source::Object(_)))
            .collect())
    }

    /// The index that `shardfs index` stored from an earlier scan, if any.
    async fn stored(&self) -> Result<&Option<Arc<dyn StoredIndex>>> {
        self.stored
            .get_or_try_init(|| {
                self.shard
                    .sidecars
                    .stored_index(&self.shard.object, SCAN_INDEX.topic)
            })
            .await
    }

    async fn hint(&self) -> Result<Option<&Hint>> {
        let find = async {
            if self.shard.fetcher.has_record(self.scan_id()) || self.stored().await?.is_some() {
                return Ok(None);
            }
            hint::find_sidecar(&self.shard).await
        };
        let open = || async {
            match self.shard.browsing_sidecar(find).await? {
                Some(sidecar) => Hint::open(&self.shard, sidecar).await,
                None => Ok(None),
            }
        };
        Ok(self.hint.get_or_try_init(open).await?.as_ref())
    }

    async fn hinted(&self, hint: &Hint) -> Result<Arc<Index>> {
        let fetcher = &self.shard.fetcher;
        let id = self.scan_id().with(hint.sidecar.id);
        fetcher
            .memoize_on_disk(id, || hint::index(fetcher, hint, Checks::ForBrowsing))
            .await
    }

    /// Stops trusting the sidecar if it caused `error`. Any other error is returned.
    fn reject_sidecar(&self, Hint { sidecar, .. }: &Hint, error: Error) -> Result<()> {
        if !is_caused_by(sidecar, &error) {
            return Err(error);
        }
        let is_first_rejection = self.rejection.set(&self.shard);
        if is_first_rejection && error.kind() != ErrorKind::NotFound {
            warn_of_scan(&self.shard, sidecar, &error);
        }
        Ok(())
    }

    async fn locate(&self, ordinal: Ordinal) -> Result<IndexedNode> {
        let number = (ordinal & !HINTED) as NodeNumber;
        let indexed = |index, number, is_hinted| IndexedNode {
            index,
            number,
            is_hinted,
        };
        let is_trusted = || !self.rejection.is_set();
        match self.hint().await? {
            Some(hint) if ordinal == ROOT && is_trusted() => match self.hinted(hint).await {
                Ok(index) => return Ok(indexed(index, number, true)),
                Err(error) => self.reject_sidecar(hint, error)?,
            },
            Some(hint) if ordinal & HINTED != 0 => {
                let hinted = indexed(self.hinted(hint).await?, number, true);
                return if is_trusted() {
                    Ok(hinted)
                } else {
                    self.corrected(&hinted).await
                };
            }
            _ => {}
        }
        Ok(indexed(self.scanned().await?, number, false))
    }

    /// Maps a node from a rejected sidecar to the scanned index. Fails as stale if the path is
    /// missing there or its attributes differ.
    async fn corrected(&self, hinted: &IndexedNode) -> Result<IndexedNode> {
        let index = self.scanned().await?;
        let path = hinted.index.path(hinted.number);
        match index.find(&path) {
            Some(number) if index.node(number).stat() == hinted.node().stat() => Ok(IndexedNode {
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

    /// The verified range of a file's data, or `None` if the check has just rejected the sidecar.
    async fn confirm(&self, file: &IndexedNode) -> Result<Option<ObjectRange>> {
        let IndexNode::File { region, data } = file.node() else {
            unreachable!("only files are confirmed");
        };
        let Some(hint) = self.hint().await?.filter(|_| file.is_hinted) else {
            return Ok(Some(data));
        };
        let expected = hint::ExpectedFile {
            path: file.index.path(file.number),
            size: data.len(),
            region,
        };
        let (_, together) = file.sample_and_fetch_ranges(region);
        match hint::confirm(&self.shard.fetcher, hint, &expected, together).await {
            Ok(member) => Ok(Some(member.data)),
            Err(error) => {
                self.shard.note_contradiction(&hint.sidecar, error.clone());
                self.reject_sidecar(hint, error).map(|()| None)
            }
        }
    }

    fn fault(&self, index: &Index) -> Option<Error> {
        index
            .fault()
            .map(|cause| Error::damaged(&self.shard.object, cause))
    }
}

#[async_trait]
impl StaticTree for Tar {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        loop {
            let folder = self.locate(folder).await?;
            let Some(number) = folder.index.child(folder.number, name) else {
                // The member may lie beyond the damage.
                return self.fault(&folder.index).map_or(Ok(None), Err);
            };
            let found = folder.sibling(number);
            // Check empty files now: they are never read, and sidecars list links as empty files.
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
        let children = folder.index.children(folder.number);
        let fault = self.fault(&folder.index);
        let listing = Listing::new(children.len() as u64, move |position| {
            let child = folder.sibling(children.start + position as NodeNumber);
            FolderEntry {
                name: child.index.name(child.number).to_vec(),
                kind: child.node().stat().kind,
                node: child.ordinal(),
            }
        });
        Ok(listing.with_fault(fault))
    }

    async fn member_path(&self, node: Ordinal) -> Result<Option<Vec<u8>>> {
        let node = self.locate(node).await?;
        Ok(Some(node.index.path(node.number)))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        loop {
            let file = self.locate(file).await?;
            let source = match self.hint().await? {
                Some(hint) if file.is_hinted => hint.source.clone(),
                _ => unpacked_for_seeking(&self.shard).await?.source,
            };
            return Ok(match file.node() {
                IndexNode::File { region, .. } => {
                    let Some(data) = self.confirm(&file).await? else {
                        continue;
                    };
                    if !source.whole().contains(data) {
                        return Err(Error::damaged(&source, "is shorter than its index says"));
                    }
                    let (sample, together) = file.sample_and_fetch_ranges(region);
                    Content::member(source, data, sample, together)
                }
                IndexNode::Sparse {
                    size,
                    stored_at,
                    runs,
                } => {
                    let id = source.id().child("sparse member").nth(stored_at);
                    let extents = || async {
                        Ok(Content::joined(
                            id,
                            sparse_extents(&source, stored_at, size, runs),
                        ))
                    };
                    Content::clone(&*self.shard.fetcher.memoize(id, extents).await?)
                }
                IndexNode::Symlink(target) => Content::inline(target.to_vec()),
                IndexNode::Folder(_) => unreachable!("a folder is never read"),
            });
        }
    }
}

/// The extents of a sparse file of `size` bytes, whose runs are stored back to back at `stored_at`.
fn sparse_extents(
    source: &Source,
    mut stored_at: u64,
    size: u64,
    runs: impl Iterator<Item = sparse::SparseRun>,
) -> Vec<Extent> {
    let mut extents = Vec::new();
    let mut end = 0;
    for [offset, len] in runs {
        extents.push(Extent::Zeros(offset - end));
        extents.push(Extent::Stored(
            source.clone(),
            ObjectRange::at(stored_at, len),
        ));
        stored_at += len;
        end = offset + len;
    }
    extents.push(Extent::Zeros(size - end));
    extents
}

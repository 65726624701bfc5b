//! A shard's records for `samples/`: from its sidecar, and from a scan as soon as a record is not
//! where that says.

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::record_index::RecordIndex;
use super::sidecar::{Framed, ListedRecords};
use super::{ROW_BITS, RecordRows, Records};
use crate::error::{Error, Result};
use crate::fetch::Content;
use crate::shard::{
    Listing, Ordinal, ROOT, Rejection, Shard, Stat, StaticTree, names, warn_of_scan,
};

/// Set in the ordinals that come from the sidecar, so that a corrected row gets new inodes.
const HINTED: Ordinal = 1 << ROW_BITS;

pub(crate) struct Hinted {
    format: &'static Framed,
    scanned: RecordRows<RecordIndex>,
    /// The sidecar's rows, looked up once on first access. `None` if there is no sidecar or no scan
    /// to save.
    listed: OnceCell<Option<RecordRows<ListedRecords>>>,
    rejection: Rejection,
}

impl Hinted {
    pub(crate) fn new(format: &'static Framed, shard: Shard) -> Self {
        Self {
            format,
            rejection: Rejection::of(&shard),
            scanned: RecordRows(format.framing.open(shard)),
            listed: OnceCell::new(),
        }
    }

    async fn listed(&self) -> Result<Option<&RecordRows<ListedRecords>>> {
        let shard = self.scanned.0.shard();
        let find = async {
            match self.format.find_sidecar(shard.clone()).await? {
                Some(sidecar) if self.format.framing.scanned.bytes_to_scan(shard).await? > 0 => {
                    Ok(Some(sidecar))
                }
                _ => Ok(None),
            }
        };
        let open = || async {
            let sidecar = shard.browsing_sidecar(find).await?;
            let shard = shard.clone();
            Ok::<_, Error>(sidecar.map(|sidecar| RecordRows(self.format.listed(shard, sidecar))))
        };
        Ok(self.listed.get_or_try_init(open).await?.as_ref())
    }

    /// Chooses the tree (sidecar or scan) that now serves `folder`. Returns that tree, the folder's
    /// ordinal in it, and the flag to set on its children's ordinals.
    async fn current_tree(&self, folder: Ordinal) -> Result<(&dyn StaticTree, Ordinal, Ordinal)> {
        let Some(listed) = self
            .listed()
            .await?
            .filter(|_| folder == ROOT || folder & HINTED != 0)
        else {
            return Ok((&self.scanned, folder, 0));
        };
        let folder = folder & !HINTED;
        let row = if folder == ROOT {
            None
        } else {
            Some(listed.split(folder).await?.0)
        };
        if !self.rejection.is_set() {
            let confirmed = match row {
                None => listed.0.count().await.map(drop),
                Some(row) => listed.0.row(row, false).await.map(drop),
            };
            match confirmed {
                Err(error) if listed.0.is_at_fault(&error) => {
                    self.reject_sidecar(&listed.0, &error)
                }
                outcome => return outcome.map(|()| (listed as _, folder, HINTED)),
            }
        }
        let Some(row) = row else {
            return Ok((&self.scanned, ROOT, 0));
        };
        let found = self.scanned.lookup(ROOT, &names::of_number(row)).await?;
        Ok((&self.scanned, found.ok_or_else(|| self.moved(row))?, 0))
    }

    fn reject_sidecar(&self, listed: &ListedRecords, error: &Error) {
        listed
            .shard
            .note_contradiction(&listed.sidecar, error.clone());
        if self.rejection.set(&listed.shard) {
            warn_of_scan(&listed.shard, &listed.sidecar, error);
        }
    }

    fn moved(&self, row: u64) -> Error {
        Error::stale(
            &self.scanned.0.shard().object,
            format!("row {row} is not as its sidecar said; open it again"),
        )
    }

    /// The tree that issued `node`, and the node's ordinal in it. Fails as stale for a file whose
    /// row a rejected sidecar had misplaced.
    async fn owner(&self, node: Ordinal) -> Result<(&dyn StaticTree, Ordinal)> {
        if node & HINTED == 0 {
            return Ok((&self.scanned, node));
        }
        let listed = self.listed().await?.expect("it gave the ordinal");
        let node = node & !HINTED;
        match listed.split(node).await? {
            (row, Some(_))
                if self.rejection.is_set() && !listed.0.agrees_on(row, &self.scanned.0).await? =>
            {
                Err(self.moved(row))
            }
            _ => Ok((listed, node)),
        }
    }
}

#[async_trait]
impl StaticTree for Hinted {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        let (rows, folder, mark) = self.current_tree(folder).await?;
        Ok(rows.lookup(folder, name).await?.map(|node| node | mark))
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        let (rows, node) = self.owner(node).await?;
        rows.stat(node).await
    }

    async fn list(&self, folder: Ordinal) -> Result<Listing> {
        let (rows, folder, mark) = self.current_tree(folder).await?;
        Ok(rows.list(folder).await?.map_nodes(move |node| node | mark))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        let (rows, file) = self.owner(file).await?;
        rows.content(file).await
    }
}

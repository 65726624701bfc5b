//! Locates a shard's rows with the DALI index beside it. Falls back to a scan as soon as a record
//! is not where the index says.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join;
use tokio::sync::OnceCell;

use super::{FRAMING, dali, frame, no_such_record, parse, row_at};
use crate::error::{Error, Result};
use crate::fetch::{Content, Priority, Source, Weigh};
use crate::format::shared::records::{ROW_BITS, RecordForm, RecordIndex, RecordRows, Records, Row};
use crate::format::shared::shard::numbering::{Rejection, is_caused_by, warn_of_scan};
use crate::format::{
    BLOCK_TARGET, BlockGroup, Check, Findings, Listing, Ordinal, Place, ROOT, Shard, Stat,
    StaticTree, names,
};
use crate::range::{GIB, ObjectRange};
use crate::store::Object;
use crate::text::{grouped, size};

/// Set in the ordinals that come from the sidecar, so that a corrected row gets new inodes.
const HINTED: Ordinal = 1 << ROW_BITS;
/// The index file extensions that DALI and the `tfrecord` package use.
const EXTENSIONS: [&str; 3] = ["idx", "tfindex", "index"];
const LARGEST_SIDECAR: u64 = GIB;

struct Bounds(Vec<u64>);

impl Weigh for Bounds {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}

/// A shard's rows, located by the sidecar.
pub(super) struct Listed {
    pub(super) shard: Shard,
    pub(super) sidecar: Arc<Object>,
}

impl Listed {
    pub(super) async fn find(shard: &Shard) -> Result<Option<Self>> {
        let key = &*shard.object.key;
        let stem = key
            .rsplit_once('.')
            .filter(|(_, extension)| !extension.contains(['/', '-']))
            .map(|(stem, _)| stem);
        for name in [key]
            .into_iter()
            .chain(stem)
            .filter(|_| !key.ends_with(".gz"))
        {
            for extension in EXTENSIONS {
                if let Some(sidecar) = shard.sidecars.find(&format!("{name}.{extension}")).await? {
                    return Ok(Some(Self {
                        shard: shard.clone(),
                        sidecar,
                    }));
                }
            }
        }
        Ok(None)
    }

    async fn bounds(&self) -> Result<Arc<Bounds>> {
        let (
            Shard {
                fetcher, object, ..
            },
            sidecar,
        ) = (&self.shard, &self.sidecar);
        let read = || async {
            if sidecar.size() > LARGEST_SIDECAR {
                return Err(Error::damaged(
                    sidecar,
                    format!("is over the limit of {}", size(LARGEST_SIDECAR)),
                ));
            }
            let text = fetcher
                .bytes(&Source::Object(sidecar.clone()), sidecar.whole())
                .await?;
            let parsed = fetcher.decode(
                sidecar,
                Priority::Foreground,
                2 * sidecar.size(),
                move || Ok(dali::bounds(&text)),
            );
            let bounds = parsed
                .await?
                .map_err(|cause| Error::damaged(sidecar, cause))?;
            let [listed, found] = [bounds[bounds.len() - 1], object.size()];
            let cause = || {
                format!(
                    "lists {} bytes of records where there are {}",
                    grouped(listed),
                    grouped(found)
                )
            };
            (listed == found)
                .then_some(Bounds(bounds))
                .ok_or_else(|| Error::damaged(sidecar, cause()))
        };
        fetcher
            .memoize(object.id.with(sidecar.id).child("bounds"), read)
            .await
    }

    async fn span(&self, row: u64) -> Result<ObjectRange> {
        let bounds = self.bounds().await?;
        Ok(ObjectRange::new(
            bounds.0[row as usize],
            bounds.0[row as usize + 1],
        ))
    }

    /// Checks that the records fill the shard, and that the first and the last are where they are
    /// said to be. That catches nearly every sidecar that is left over from another shard.
    pub(super) async fn check_ends(&self) -> Result<()> {
        let Some(last) = self.count().await?.0.checked_sub(1) else {
            return Ok(());
        };
        let check = |row| async move {
            let span = self.span(row).await?;
            let header = ObjectRange::at(span.start, frame::HEADER as u64);
            let header = self
                .shard
                .fetcher
                .bytes(&self.shard.source(), header)
                .await?;
            match frame::length(&header) == Some(span.len()) {
                true => Ok(()),
                false => Err(no_such_record(&self.sidecar, span)),
            }
        };
        try_join(check(0), check(last)).await.map(drop)
    }

    async fn agrees_on(&self, row: u64, scanned: &RecordIndex) -> Result<bool> {
        Ok(row < scanned.count().await?.0 && scanned.get(row).await?.1 == self.span(row).await?)
    }

    fn is_at_fault(&self, error: &Error) -> bool {
        is_caused_by(&self.sidecar, error)
    }
}

#[async_trait]
impl Records for Listed {
    fn shard(&self) -> &Shard {
        &self.shard
    }

    async fn count(&self) -> Result<(u64, Option<Error>)> {
        Ok((self.bounds().await?.0.len() as u64 - 1, None))
    }

    async fn source(&self) -> Result<Source> {
        Ok(self.shard.source())
    }

    async fn row(&self, number: u64, wants_json: bool) -> Result<Arc<Row>> {
        row_at(
            &self.shard,
            &self.shard.source(),
            self.span(number).await?,
            &self.sidecar,
            wants_json,
        )
        .await
    }

    async fn blocks(&self) -> Result<Vec<BlockGroup>> {
        let (count, size) = (self.count().await?.0, self.shard.object.size());
        Ok(vec![BlockGroup::divided(count, size, BLOCK_TARGET)])
    }

    async fn spans(&self, rows: Range<u64>) -> Result<Vec<ObjectRange>> {
        let bounds = self.bounds().await?;
        let pairs = bounds.0[rows.start as usize..=rows.end as usize].windows(2);
        Ok(pairs
            .map(|pair| ObjectRange::new(pair[0], pair[1]))
            .collect())
    }

    async fn form(&self) -> Result<RecordForm> {
        let (shard, sidecar) = (self.shard.clone(), self.sidecar.clone());
        Ok(RecordForm::Parsed(Arc::new(move |_, span, frame| {
            parse(&shard.source(), span, frame, &sidecar, true)
                .map_err(|error| shard.note_contradiction(&sidecar, error))
        })))
    }
}

pub(super) async fn check(scanned: &RecordIndex, findings: &mut Findings) -> Result<()> {
    let Some(listed) = Listed::find(&scanned.shard).await? else {
        return Ok(());
    };
    let compare = async {
        for row in 0..listed.count().await?.0 {
            if !listed.agrees_on(row, scanned).await? {
                return Err(Error::damaged(
                    &listed.sidecar,
                    format!("has row {row} in the wrong place"),
                ));
            }
        }
        Ok(())
    };
    match compare.await {
        Err(error) if listed.is_at_fault(&error) => {
            findings.found(
                Check::Shards,
                Place::default(),
                format!("its sidecar {}: {}", listed.sidecar.key, error.cause()),
            );
            Ok(())
        }
        outcome => outcome,
    }
}

pub(super) struct Hinted {
    scanned: RecordRows<RecordIndex>,
    /// The sidecar's rows, looked up once on first access. `None` if there is no sidecar or no scan
    /// to save.
    listed: OnceCell<Option<RecordRows<Listed>>>,
    rejection: Rejection,
}

impl Hinted {
    pub(super) fn new(shard: Shard) -> Self {
        Self {
            rejection: Rejection::of(&shard),
            scanned: RecordRows(FRAMING.open(shard)),
            listed: OnceCell::new(),
        }
    }

    async fn listed(&self) -> Result<Option<&RecordRows<Listed>>> {
        let shard = self.scanned.0.shard();
        let find = async {
            match Listed::find(shard).await? {
                Some(listed) if FRAMING.scanned.bytes_to_scan(shard).await? > 0 => {
                    Ok(Some(listed.sidecar))
                }
                _ => Ok(None),
            }
        };
        let open = || async {
            let (sidecar, shard) = (shard.browsing_sidecar(find).await?, shard.clone());
            Ok::<_, Error>(sidecar.map(|sidecar| RecordRows(Listed { shard, sidecar })))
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

    fn reject_sidecar(&self, listed: &Listed, error: &Error) {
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
        let (listed, node) = (
            self.listed().await?.expect("it gave the ordinal"),
            node & !HINTED,
        );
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

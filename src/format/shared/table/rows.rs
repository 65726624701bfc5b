//! A table as a folder of its rows.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;

use super::outline::Outline;
use super::slab::{Cell, Owner};
use super::{TableRef, cells};
use crate::error::{Error, Result};
use crate::fetch::{Content, Fetcher};
use crate::format::names::{self, PADDINGS, ROW_JSON};
use crate::format::{Entry, Interior, Kind, Listing, ORDINAL_BITS, Ordinal, ROOT, Stat};

pub(super) struct Rows {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) source: TableRef,
}

/// Shares the ordinals evenly among the rows, and a row's among its folder and its columns' files.
#[derive(Clone, Copy)]
pub(super) struct Numbering {
    per_row: u64,
    pub(super) owners: u64,
}

impl Numbering {
    fn new(outline: &Outline) -> Self {
        Self {
            per_row: ((1 << ORDINAL_BITS) - 1) / outline.rows().max(1),
            owners: outline.top_level.len() as u64 + 1,
        }
    }

    pub(super) fn folder(self, row: u64, name: &[u8]) -> Ordinal {
        1 + row * self.per_row + name.len() as u64 % PADDINGS
    }

    pub(super) fn file(self, row: u64, owner: Owner, nth: usize) -> Option<Ordinal> {
        let slot = PADDINGS + nth as u64 * self.owners + owner.number();
        (slot < self.per_row).then(|| 1 + row * self.per_row + slot)
    }

    /// The row, and for a file its owner and its position among the owner's.
    pub(super) fn split(self, ordinal: Ordinal) -> (u64, Option<(Owner, usize)>) {
        let (row, slot) = ((ordinal - 1) / self.per_row, (ordinal - 1) % self.per_row);
        let file = |slot: u64| {
            (
                Owner::from_number(slot % self.owners),
                (slot / self.owners) as usize,
            )
        };
        (row, slot.checked_sub(PADDINGS).map(file))
    }
}

impl Rows {
    pub(super) fn numbering(&self, outline: &Outline) -> Result<Numbering> {
        let numbering = Numbering::new(outline);
        numbering
            .file(0, Owner::RowJson, 1)
            .map(|_| numbering)
            .ok_or_else(|| self.too_many_files())
    }

    fn too_many_files(&self) -> Error {
        let cause = format!(
            "its rows times the files in a row are over the limit of 2^{ORDINAL_BITS}; split it"
        );
        Error::damaged(&self.source.object, cause)
    }

    /// The files that `columns` and `row.json` give `row`, and the first error among the columns.
    async fn files(
        &self,
        outline: &Outline,
        row: u64,
        columns: Vec<usize>,
    ) -> Result<(Vec<Entry>, Option<Error>)> {
        let numbering = self.numbering(outline)?;
        let open =
            |&column: &usize| Cell::open(&self.fetcher, &self.source, Owner::Column(column), row);
        let cells = join_all(columns.iter().map(open)).await;
        let mut wanted = vec![(ROW_JSON.as_bytes().to_vec(), Owner::RowJson, 0)];
        for (&column, cell) in columns.iter().zip(&cells) {
            for (nth, suffix) in cell.iter().flat_map(Cell::suffixes).enumerate() {
                let name = [&outline.columns[column].file_name, suffix.as_bytes()].concat();
                wanted.push((name, Owner::Column(column), nth));
            }
        }
        let granted = names::distinct(&wanted.iter().map(|(name, ..)| name).collect::<Vec<_>>());
        let entry = |((_, owner, nth), name)| {
            let node = numbering
                .file(row, owner, nth)
                .ok_or_else(|| self.too_many_files())?;
            let kind = Kind::File;
            Ok(Entry { name, kind, node })
        };
        let entries = wanted
            .into_iter()
            .zip(granted)
            .map(entry)
            .collect::<Result<_>>()?;
        Ok((entries, cells.into_iter().find_map(Result::err)))
    }

    async fn find_file(&self, outline: &Outline, row: u64, name: &[u8]) -> Result<Option<Ordinal>> {
        // Names collide only among columns whose own names they begin with, so no other is read.
        let may_own = |&column: &usize| {
            let own = &outline.columns[column].file_name;
            match name.strip_prefix(&own[..own.len().min(names::KEPT_PREFIX)]) {
                Some(rest) => {
                    name != ROW_JSON.as_bytes()
                        && (own.len() >= names::KEPT_PREFIX || matches!(rest, [] | [b'.', ..]))
                }
                None => false,
            }
        };
        let columns: Vec<_> = columns_with_files(outline).filter(may_own).collect();
        let bare = columns.iter().copied().find(|&column| {
            outline.columns[column].file_name == name
                && cells::is_blob(outline.columns[column].field.data_type())
        });
        let (entries, fault) = self.files(outline, row, columns).await?;
        if let Some(error) = fault {
            return Err(error);
        }
        let bare =
            bare.and_then(|column| Numbering::new(outline).file(row, Owner::Column(column), 0));
        let by_name = entries.iter().find(|entry| entry.name == name);
        Ok(by_name
            .or_else(|| entries.iter().find(|entry| Some(entry.node) == bare))
            .map(|entry| entry.node))
    }

    async fn file(&self, node: Ordinal) -> Result<Option<Content>> {
        let table = self.source.open(&self.fetcher).await?;
        let (row, Some((owner, nth))) = self.numbering(table.outline())?.split(node) else {
            return Ok(None);
        };
        Ok(Some(
            Cell::open(&self.fetcher, &self.source, owner, row)
                .await?
                .content(nth),
        ))
    }
}

pub(super) fn columns_with_files(outline: &Outline) -> impl Iterator<Item = usize> {
    (outline.top_level.clone())
        .filter(|&column| cells::has_files(outline.columns[column].field.data_type()))
}

#[async_trait]
impl Interior for Rows {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        let table = self.source.open(&self.fetcher).await?;
        let outline = table.outline();
        let numbering = self.numbering(outline)?;
        if folder == ROOT {
            let row = names::to_number(name).filter(|&row| row < outline.rows());
            return Ok(row.map(|row| numbering.folder(row, name)));
        }
        self.find_file(outline, numbering.split(folder).0, name)
            .await
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        if node == ROOT {
            return Ok(Stat::FOLDER);
        }
        Ok(self
            .file(node)
            .await?
            .map_or(Stat::FOLDER, |content| Stat::file(content.len())))
    }

    async fn list(&self, folder: Ordinal) -> Result<Listing> {
        let table = self.source.open(&self.fetcher).await?;
        let outline = table.outline();
        let numbering = self.numbering(outline)?;
        if folder == ROOT {
            return Ok(Listing::new(outline.rows(), move |row| {
                let (name, kind) = (names::of_number(row), Kind::Folder);
                let node = numbering.folder(row, &name);
                Entry { name, kind, node }
            }));
        }
        let columns = columns_with_files(outline).collect();
        let (entries, fault) = self
            .files(outline, numbering.split(folder).0, columns)
            .await?;
        Ok(Listing::of(entries).with_fault(fault))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        Ok(self.file(file).await?.expect("a folder is never read"))
    }
}

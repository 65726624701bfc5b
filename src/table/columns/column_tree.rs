//! A folder for each column, with its files. One table and a series of tables have the same layout, and
//! differ only in how they make the files.

use async_trait::async_trait;

use crate::error::Result;
use crate::fetch::Content;
use crate::shard::{FolderEntry, Listing, Ordinal, ROOT, Stat, StaticTree};

/// The ordinals reserved per column. An ordinal is `(column + 1) * SLOTS + slot`, where `slot` is 0
/// for the column's folder and otherwise a [`ColumnFile`].
pub(in crate::table) const SLOTS: Ordinal = 8;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::table) enum ColumnFile {
    Schema = 1,
    ValuesNpy,
    OffsetsNpy,
    ValuesJsonl,
    ValuesArrow,
    ValuesParquet,
    /// Takes the place of [`Self::ValuesNpy`] where that would lack the cells' shape.
    TensorNpy,
}

impl ColumnFile {
    pub(in crate::table) const ALL: [Self; 7] = [
        Self::Schema,
        Self::ValuesNpy,
        Self::OffsetsNpy,
        Self::ValuesJsonl,
        Self::ValuesArrow,
        Self::ValuesParquet,
        Self::TensorNpy,
    ];

    pub(in crate::table) fn name(self) -> &'static str {
        match self {
            Self::Schema => "schema.json",
            Self::ValuesNpy | Self::TensorNpy => "values.npy",
            Self::OffsetsNpy => "offsets.npy",
            Self::ValuesJsonl => "values.jsonl",
            Self::ValuesArrow => "values.arrow",
            Self::ValuesParquet => "values.parquet",
        }
    }
}

/// Decodes `ordinal` into its column (`None` at the root) and its file (`None` for a folder).
pub(in crate::table) fn split(ordinal: Ordinal) -> (Option<usize>, Option<ColumnFile>) {
    let file = ColumnFile::ALL
        .into_iter()
        .find(|&file| file as Ordinal == ordinal % SLOTS);
    (
        (ordinal / SLOTS)
            .checked_sub(1)
            .map(|column| column as usize),
        file,
    )
}

pub(in crate::table) fn folder_of(column: usize) -> Ordinal {
    (column as Ordinal + 1) * SLOTS
}

#[async_trait]
pub(crate) trait ColumnFolders: Send + Sync + 'static {
    /// A top-level column's folder, found without computing the names of thousands of others.
    async fn find_column(&self, name: &[u8]) -> Result<Option<Ordinal>>;

    /// The entries that a folder may have. Nulls can still rule out an array, for example.
    async fn candidates(&self, folder: Ordinal) -> Result<Vec<FolderEntry>>;

    /// `None` for a candidate that does not exist.
    async fn file(&self, file: Ordinal) -> Result<Option<Content>>;
}

pub(crate) struct ColumnTree<Folders>(pub(in crate::table) Folders);

impl<Folders: ColumnFolders> ColumnTree<Folders> {
    async fn exists(&self, node: Ordinal) -> Result<bool> {
        match split(node).1 {
            Some(
                ColumnFile::ValuesNpy
                | ColumnFile::OffsetsNpy
                | ColumnFile::ValuesParquet
                | ColumnFile::TensorNpy,
            ) => Ok(self.0.file(node).await?.is_some()),
            _ => Ok(true),
        }
    }
}

#[async_trait]
impl<Folders: ColumnFolders> StaticTree for ColumnTree<Folders> {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        // A column keeps its name in any collision.
        if folder == ROOT
            && let Some(column) = self.0.find_column(name).await?
        {
            return Ok(Some(column));
        }
        let candidates = self.0.candidates(folder).await?;
        match candidates.into_iter().find(|entry| entry.name == name) {
            Some(entry) if self.exists(entry.node).await? => Ok(Some(entry.node)),
            _ => Ok(None),
        }
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        match split(node).1 {
            None => Ok(Stat::FOLDER),
            Some(_) => Ok(Stat::file(self.content(node).await?.len())),
        }
    }

    async fn list(&self, folder: Ordinal) -> Result<Listing> {
        let mut entries = Vec::new();
        let mut fault = None;
        for entry in self.0.candidates(folder).await? {
            match self.exists(entry.node).await {
                Ok(true) => entries.push(entry),
                Ok(false) => {}
                Err(error) => fault = Some(error),
            }
        }
        Ok(Listing::of(entries).with_fault(fault))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        Ok((self.0.file(file).await?).expect("only files that exist are looked up"))
    }
}

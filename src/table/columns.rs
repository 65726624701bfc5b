//! A table as a folder of its columns.

use std::sync::Arc;

use async_trait::async_trait;

use super::column_files::ColumnFiles;
use super::tensor::Tensor;
use super::{Table, TableRef, arrow_file, schema_file, tensor_file};
use crate::error::Result;
use crate::fetch::{Content, Extent, Fetcher, Weigh};
use crate::shard::{Entry, Kind, Listing, Ordinal, ROOT, Stat, StaticTree, names};

/// The ordinals reserved per column. An ordinal is `(column + 1) * SLOTS + slot`, where `slot` is 0
/// for the column's folder and otherwise a [`File`].
pub(super) const SLOTS: Ordinal = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum File {
    Schema = 1,
    ValuesNpy,
    OffsetsNpy,
    ValuesJsonl,
    ValuesArrow,
    ValuesParquet,
    /// Takes the place of [`Self::ValuesNpy`] where that would lack the cells' shape.
    TensorNpy,
}

impl File {
    const ALL: [Self; 7] = [
        Self::Schema,
        Self::ValuesNpy,
        Self::OffsetsNpy,
        Self::ValuesJsonl,
        Self::ValuesArrow,
        Self::ValuesParquet,
        Self::TensorNpy,
    ];

    pub(super) fn name(self) -> &'static str {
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
pub(super) fn split(ordinal: Ordinal) -> (Option<usize>, Option<File>) {
    let file = File::ALL
        .into_iter()
        .find(|&file| file as Ordinal == ordinal % SLOTS);
    (
        (ordinal / SLOTS)
            .checked_sub(1)
            .map(|column| column as usize),
        file,
    )
}

pub(super) struct Columns {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) source: TableRef,
}

/// A file's content, if the column has that file.
struct OptionalFile(Option<Content>);

impl Weigh for OptionalFile {
    fn weight(&self) -> u64 {
        self.0.as_ref().map_or(0, Weigh::weight)
    }
}

impl Columns {
    fn files<'a>(&'a self, table: &'a dyn Table, column: usize) -> ColumnFiles<'a> {
        ColumnFiles {
            fetcher: &self.fetcher,
            source: &self.source,
            table,
            column,
        }
    }

    /// The entries that a folder may have. [`Self::exists`] filters them, since nulls can rule out
    /// an array, for example.
    pub(super) fn candidates(&self, table: &dyn Table, folder: Ordinal) -> Vec<Entry> {
        let schema = table.schema();
        let (fields, files) = match split(folder).0 {
            None => (schema.top_level.clone(), vec![File::Schema]),
            Some(column) => {
                let is_media = self.files(table, column).is_media();
                let is_tensor = Tensor::of(&schema.columns[column].field).is_some();
                let has = |file: &File| match file {
                    File::Schema => false,
                    File::ValuesParquet => schema.top_level.contains(&column),
                    File::TensorNpy => is_tensor,
                    File::ValuesNpy | File::OffsetsNpy => !is_tensor,
                    _ => !is_media,
                };
                (
                    schema.columns[column].fields.clone(),
                    File::ALL.into_iter().filter(has).collect(),
                )
            }
        };
        let folders = fields.map(|field| {
            (
                &schema.columns[field].file_name[..],
                Kind::Folder,
                (field as Ordinal + 1) * SLOTS,
            )
        });
        let files = files
            .iter()
            .map(|&file| (file.name().as_bytes(), Kind::File, folder + file as Ordinal));
        let wanted: Vec<_> = folders.chain(files).collect();
        let granted = names::distinct(&wanted.iter().map(|(name, ..)| name).collect::<Vec<_>>());
        (wanted.into_iter().zip(granted))
            .map(|((_, kind, node), name)| Entry { name, kind, node })
            .collect()
    }

    async fn exists(&self, node: Ordinal) -> Result<bool> {
        match split(node).1 {
            Some(File::ValuesNpy | File::OffsetsNpy | File::ValuesParquet | File::TensorNpy) => {
                Ok(self.build_file(node).await?.0.is_some())
            }
            _ => Ok(true),
        }
    }

    async fn build_file(&self, file: Ordinal) -> Result<Arc<OptionalFile>> {
        let id = self.source.id.child("column file").nth(file);
        let make = || async {
            let table = self.source.open(&self.fetcher).await?;
            let (column, file) = split(file);
            let files = self.files(&*table, column.unwrap_or(0));
            let extents = match file {
                Some(File::Schema) => {
                    let columns = table.schema().top_level.clone();
                    let schema = schema_file::Schema::of(&self.fetcher, &*table, columns).await?;
                    Some(vec![Extent::Inline(schema.to_json().into())])
                }
                Some(File::ValuesNpy) => files.values_npy().await?,
                Some(File::OffsetsNpy) => files.offsets_npy().await?,
                Some(File::TensorNpy) => tensor_file::extents(&files).await?,
                Some(File::ValuesJsonl) => Some(files.values_jsonl().await?),
                Some(File::ValuesArrow) => Some(arrow_file::extents(&files).await?),
                Some(File::ValuesParquet) => {
                    let column = &table.schema().columns[files.column];
                    (table.as_parquet(&self.fetcher, &column.declared, column.leaves.clone()))
                        .await?
                }
                None => None,
            };
            Ok(OptionalFile(
                extents.map(|extents| Content::joined(id, extents)),
            ))
        };
        self.fetcher.memoize(id, make).await
    }
}

#[async_trait]
impl StaticTree for Columns {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        let table = self.source.open(&self.fetcher).await?;
        let schema = table.schema();
        // Fast path: a column keeps its name in any collision, so it can be found without computing
        // the names of thousands of others.
        if folder == ROOT
            && let Some(column) = schema.find_column(name)
        {
            return Ok(Some((column as Ordinal + 1) * SLOTS));
        }
        match self
            .candidates(&*table, folder)
            .into_iter()
            .find(|entry| entry.name == name)
        {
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
        let table = self.source.open(&self.fetcher).await?;
        let mut entries = Vec::new();
        let mut fault = None;
        for entry in self.candidates(&*table, folder) {
            match self.exists(entry.node).await {
                Ok(true) => entries.push(entry),
                Ok(false) => {}
                Err(error) => fault = Some(error),
            }
        }
        Ok(Listing::of(entries).with_fault(fault))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        Ok(self
            .build_file(file)
            .await?
            .0
            .clone()
            .expect("only files that exist are looked up"))
    }
}

//! The columns of one table as folders.

pub(super) mod arrow_file;
mod chunk_head;
pub(super) mod column_files;
pub(super) mod column_tree;
pub(super) mod decoded_chunk;
pub(super) mod stored_pages;
pub(super) mod tensor_file;
mod token_pages;

use std::sync::Arc;

use async_trait::async_trait;

use self::column_files::ColumnFiles;
use self::column_tree::{ColumnFile, ColumnFolders, folder_of, split};
use super::values::tensor::Tensor;
use super::{Table, TableRef, schema_file};
use crate::error::Result;
use crate::fetch::{Content, Extent, Fetcher, Weigh};
use crate::shard::{FolderEntry, Kind, Ordinal, names};

pub(super) struct TableFolders {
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

impl TableFolders {
    fn files<'a>(&'a self, table: &'a dyn Table, column: usize) -> ColumnFiles<'a> {
        ColumnFiles {
            fetcher: &self.fetcher,
            source: &self.source,
            table,
            column,
        }
    }

    fn entries_of(&self, table: &dyn Table, folder: Ordinal) -> Vec<FolderEntry> {
        let schema = table.schema();
        let (fields, files) = match split(folder).0 {
            None => (schema.top_level.clone(), vec![ColumnFile::Schema]),
            Some(column) => {
                let is_media = self.files(table, column).is_media();
                let is_tensor = Tensor::of(&schema.columns[column].field).is_some();
                let has = |file: &ColumnFile| match file {
                    ColumnFile::Schema => false,
                    ColumnFile::ValuesParquet => schema.top_level.contains(&column),
                    ColumnFile::TensorNpy => is_tensor,
                    ColumnFile::ValuesNpy | ColumnFile::OffsetsNpy => !is_tensor,
                    _ => !is_media,
                };
                (
                    schema.columns[column].fields.clone(),
                    ColumnFile::ALL.into_iter().filter(has).collect(),
                )
            }
        };
        let folders = fields.map(|field| {
            (
                &schema.columns[field].file_name[..],
                Kind::Folder,
                folder_of(field),
            )
        });
        let files = files
            .iter()
            .map(|&file| (file.name().as_bytes(), Kind::File, folder + file as Ordinal));
        let wanted: Vec<_> = folders.chain(files).collect();
        let granted = names::distinct(&wanted.iter().map(|(name, ..)| name).collect::<Vec<_>>());
        (wanted.into_iter().zip(granted))
            .map(|((_, kind, node), name)| FolderEntry { name, kind, node })
            .collect()
    }

    async fn build_file(&self, file: Ordinal) -> Result<Arc<OptionalFile>> {
        let id = self.source.id.child("column file").nth(file);
        let make = || async {
            let table = self.source.open(&self.fetcher).await?;
            let (column, file) = split(file);
            let files = self.files(&*table, column.unwrap_or(0));
            let extents = match file {
                Some(ColumnFile::Schema) => {
                    let columns = table.schema().top_level.clone();
                    let schema =
                        schema_file::SchemaFile::of(&self.fetcher, &*table, columns).await?;
                    Some(vec![Extent::Inline(schema.to_json().into())])
                }
                Some(ColumnFile::ValuesNpy) => files.values_npy().await?,
                Some(ColumnFile::OffsetsNpy) => files.offsets_npy().await?,
                Some(ColumnFile::TensorNpy) => tensor_file::extents(&files).await?,
                Some(ColumnFile::ValuesJsonl) => Some(files.values_jsonl().await?),
                Some(ColumnFile::ValuesArrow) => Some(arrow_file::extents(&files).await?),
                Some(ColumnFile::ValuesParquet) => {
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
impl ColumnFolders for TableFolders {
    async fn find_column(&self, name: &[u8]) -> Result<Option<Ordinal>> {
        let table = self.source.open(&self.fetcher).await?;
        Ok(table.schema().find_column(name).map(folder_of))
    }

    async fn candidates(&self, folder: Ordinal) -> Result<Vec<FolderEntry>> {
        let table = self.source.open(&self.fetcher).await?;
        Ok(self.entries_of(&*table, folder))
    }

    async fn file(&self, file: Ordinal) -> Result<Option<Content>> {
        Ok(self.build_file(file).await?.0.clone())
    }
}

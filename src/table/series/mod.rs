//! A series of tables as one folder of columns, with the layout of a single table's.
//!
//! `tables` finds a column in each shard, and `part` encodes one shard's rows of it. `files`
//! measures those parts and lays them out, and `concatenation` builds the parts that a read touches.
//! So a file holds a few numbers for each shard, however many row groups they have.

mod concatenation;
mod files;
mod part;
mod tables;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::files::SeriesFiles;
use self::part::SeriesColumn;
use self::tables::{Described, SeriesTables, StoredColumn};
use super::TableRef;
use super::columns::TableFolders;
use super::columns::column_tree::{ColumnFile, ColumnFolders, ColumnTree, folder_of, split};

use super::schema_file::SchemaFile;
use crate::error::{Error, Result};
use crate::fetch::Content;
use crate::shard::{FolderEntry, Kind, Ordinal, Shard, names};

pub(crate) type SeriesColumns = ColumnTree<SeriesFolders>;

/// Columns have the names and ordinals that they have in the first table. The `key=value` folders
/// are numbered after them.
pub(crate) struct SeriesFolders {
    tables: Arc<SeriesTables>,
    /// How many columns the first table has, counting the fields of structs.
    stored_columns: usize,
    partition_keys: Vec<String>,
    /// The top-level columns, then the partition keys, then `schema.json`.
    root: Vec<FolderEntry>,
    root_by_name: HashMap<Vec<u8>, Ordinal>,
    /// These are not in the metadata cache, since making one again would open every shard.
    columns: Mutex<HashMap<usize, Arc<SeriesFiles>>>,
    schema_json: OnceCell<Content>,
}

impl SeriesColumns {
    /// As [`Self::open`].
    pub(super) async fn of_tables(
        whole: &Shard,
        shards: Vec<(TableRef, u64)>,
        mismatch: impl Fn(Described, Described) -> Error + Send + Sync + 'static,
    ) -> Result<Self> {
        SeriesFolders::new(SeriesTables::new(whole, shards, Box::new(mismatch)))
            .await
            .map(Self)
    }

    pub(super) async fn of_table(whole: &Shard, table: TableRef, rows: u64) -> Result<Self> {
        let mismatch = |_: Described, _: Described| unreachable!("a table agrees with itself");
        SeriesFolders::new(SeriesTables::new(
            whole,
            vec![(table, rows)],
            Box::new(mismatch),
        ))
        .await
        .map(Self)
    }
}

impl SeriesFolders {
    async fn new(tables: SeriesTables) -> Result<Self> {
        let tables = Arc::new(tables);
        let first = tables.open(0).await?;
        let schema = first.schema();
        let partition_keys = tables.partition_keys(schema);

        let folder = |column: usize| (Kind::Folder, folder_of(column));
        let mut wanted = Vec::new();
        for column in schema.top_level.clone() {
            wanted.push((schema.columns[column].file_name.clone(), folder(column)));
        }
        for (column, key) in (schema.columns.len()..).zip(&partition_keys) {
            wanted.push((names::encode(key).into(), folder(column)));
        }
        let schema_json = (Kind::File, ColumnFile::Schema as Ordinal);
        wanted.push((ColumnFile::Schema.name().into(), schema_json));
        let (wanted, nodes): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
        let root = (names::distinct(&wanted).into_iter().zip(nodes))
            .map(|(name, (kind, node))| FolderEntry { name, kind, node });
        let root = Vec::from_iter(root);
        Ok(Self {
            root_by_name: root
                .iter()
                .map(|entry| (entry.name.clone(), entry.node))
                .collect(),
            tables,
            stored_columns: schema.columns.len(),
            partition_keys,
            root,
            columns: Mutex::default(),
            schema_json: OnceCell::new(),
        })
    }

    fn partition_key(&self, column: usize) -> Option<&String> {
        (self.partition_keys).get(column.checked_sub(self.stored_columns)?)
    }

    async fn files(&self, number: usize) -> Result<Arc<SeriesFiles>> {
        if let Some(files) = self.columns.lock().get(&number) {
            return Ok(files.clone());
        }
        let column = match self.partition_key(number) {
            Some(key) => SeriesColumn::Partition(key.clone()),
            None => SeriesColumn::Stored(StoredColumn::of(
                self.tables.open(0).await?.schema(),
                number,
            )),
        };
        let id = self.tables.whole.id.child("columns").nth(number as u64);
        let files = Arc::new(SeriesFiles::new(id, self.tables.clone(), column));
        Ok(self.columns.lock().entry(number).or_insert(files).clone())
    }

    /// `schema.json`, which adds up what every footer says.
    async fn describe(&self) -> Result<Content> {
        let first = self.tables.open(0).await?;
        let columns: &Vec<_> = &(first.schema().top_level.clone())
            .map(|column| StoredColumn::of(first.schema(), column))
            .collect();
        let describe = |shard| async move {
            let table = self.tables.open(shard).await?;
            let find = |column| self.tables.find(column, shard, table.schema());
            let numbers: Vec<_> = columns.iter().map(find).collect::<Result<_>>()?;
            let mut schema = SchemaFile::of(&self.tables.fetcher, &*table, numbers).await?;
            for (key, entry) in self.partition_keys.iter().zip(&self.root[columns.len()..]) {
                let value = self.tables.partition_value(shard, key);
                schema.push_constant(key, &entry.name, value.as_deref());
            }
            Ok(schema)
        };
        let mut total: Option<SchemaFile> = None;
        let append = |schema| match &mut total {
            Some(total) => total.append(schema),
            None => total = Some(schema),
        };
        (self
            .tables
            .for_each(self.tables.at_once(), describe, append))
        .await?;
        Ok(Content::inline(
            total.expect("a series has a shard").to_json(),
        ))
    }
}

#[async_trait]
impl ColumnFolders for SeriesFolders {
    async fn find_column(&self, name: &[u8]) -> Result<Option<Ordinal>> {
        Ok(self.root_by_name.get(name).copied())
    }

    async fn candidates(&self, folder: Ordinal) -> Result<Vec<FolderEntry>> {
        let Some(column) = split(folder).0 else {
            return Ok(self.root.clone());
        };
        if self.partition_key(column).is_some() {
            let entry = |file: ColumnFile| FolderEntry {
                name: file.name().into(),
                kind: Kind::File,
                node: folder + file as Ordinal,
            };
            return Ok([ColumnFile::ValuesJsonl, ColumnFile::ValuesArrow]
                .map(entry)
                .into());
        }
        let first = TableFolders {
            fetcher: self.tables.fetcher.clone(),
            source: self.tables.source(0).clone(),
        };
        let mut entries = first.candidates(folder).await?;
        entries.retain(|entry| split(entry.node).1 != Some(ColumnFile::ValuesParquet));
        Ok(entries)
    }

    async fn file(&self, file: Ordinal) -> Result<Option<Content>> {
        if let (Some(column), Some(file)) = split(file) {
            return self.files(column).await?.content(file).await;
        }
        let describe = || Box::pin(self.describe());
        Ok(Some(
            self.schema_json.get_or_try_init(describe).await?.clone(),
        ))
    }
}

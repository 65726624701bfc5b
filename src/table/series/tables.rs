//! The tables of a series, and where a column is in each of them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, SchemaRef};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::encoding::partitions;
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::shard::Shard;
use crate::store::Object;
use crate::table::columns::arrow_file;
use crate::table::columns::column_files::ColumnFiles;
use crate::table::schema::{TableSchema, parts};
use crate::table::schema_file::type_name;
use crate::table::values::numbers::Shape;
use crate::table::{Table, TableRef};

/// A shard, and what it has that another lacks.
pub(super) type Described<'a> = (&'a Object, &'a str);
type Mismatch = Box<dyn Fn(Described, Described) -> Error + Send + Sync>;

pub(super) struct SeriesTables {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) whole: Arc<Object>,
    /// Each table with its number of rows. Never empty.
    shards: Vec<(TableRef, u64)>,
    mismatch: Mismatch,
}

/// A column as the first table has it. Other tables may have it at another position.
pub(super) struct StoredColumn {
    /// From the top level down: each position among its siblings, and each folder's name.
    path: Vec<(usize, Vec<u8>)>,
    exact_type: String,
    pub(super) shape: Option<Shape>,
    pub(super) arrow_schema: SchemaRef,
}

impl StoredColumn {
    pub(super) fn of(schema: &TableSchema, number: usize) -> Self {
        let mut path = Vec::new();
        let mut next = Some(number);
        while let Some(child) = next {
            let column = &schema.columns[child];
            next = (column.depth > 0)
                .then(|| (0..child).find(|&other| schema.columns[other].fields.contains(&child)))
                .flatten();
            let first_sibling = next.map_or(0, |parent| schema.columns[parent].fields.start);
            path.insert(0, (child - first_sibling, column.file_name.clone()));
        }
        let column = &schema.columns[number];
        Self {
            path,
            exact_type: exact_type(&column.field),
            shape: Shape::of(column.field.data_type()),
            arrow_schema: arrow_file::schema(column),
        }
    }

    /// The column's folder, as a path below `columns/`.
    pub(super) fn folder(&self) -> String {
        let names: Vec<_> = self.path.iter().map(|(_, name)| &name[..]).collect();
        String::from_utf8_lossy(&names.join(&b'/')).into_owned()
    }

    fn number_in(&self, schema: &TableSchema) -> Option<usize> {
        let mut siblings = schema.top_level.clone();
        let mut found = None;
        for (position, name) in &self.path {
            // Nearly always the position is the same, which saves a search of a wide table.
            let mut candidates = siblings.clone().nth(*position).into_iter().chain(siblings);
            let number = candidates.find(|&number| schema.columns[number].file_name == *name)?;
            siblings = schema.columns[number].fields.clone();
            found = Some(number);
        }
        found
    }
}

/// The type's name, with the details that the name omits but that change what the values mean.
fn exact_type(field: &FieldRef) -> String {
    fn add_details(field: &FieldRef, text: &mut String) {
        let unit = match field.data_type() {
            DataType::Date64 => Some("in milliseconds".to_owned()),
            DataType::Interval(unit) => Some(format!("in {unit:?}")),
            _ => None,
        };
        let extension = [field.extension_type_name(), field.extension_type_metadata()];
        for detail in extension.into_iter().chain([unit.as_deref()]).flatten() {
            if !detail.is_empty() {
                text.extend([" ", detail]);
            }
        }
        for part in parts(field.data_type()).unwrap_or_default() {
            add_details(part, text);
        }
    }
    let mut text = type_name(field.data_type());
    add_details(field, &mut text);
    text
}

impl SeriesTables {
    pub(super) fn new(whole: &Shard, mut shards: Vec<(TableRef, u64)>, mismatch: Mismatch) -> Self {
        // A table with no rows may have no types, so it is used only if all are like it.
        match shards.iter().any(|(_, rows)| *rows > 0) {
            true => shards.retain(|(_, rows)| *rows > 0),
            false => shards.truncate(1),
        }
        Self {
            fetcher: whole.fetcher.clone(),
            whole: whole.object.clone(),
            shards,
            mismatch,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.shards.len()
    }

    pub(super) fn source(&self, shard: usize) -> &TableRef {
        &self.shards[shard].0
    }

    pub(super) fn rows(&self, shard: usize) -> u64 {
        self.shards[shard].1
    }

    pub(super) async fn open(&self, shard: usize) -> Result<Arc<dyn Table>> {
        self.source(shard).open(&self.fetcher).await
    }

    /// How many footers to read at a time.
    pub(super) fn at_once(&self) -> usize {
        self.fetcher.scheduler.concurrency().small_requests
    }

    /// Runs `visit` on `at_once` shards at a time, and passes the results to `take` in order.
    pub(super) async fn for_each<T, F: Future<Output = Result<T>>>(
        &self,
        at_once: usize,
        visit: impl Fn(usize) -> F,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        let mut results = stream::iter(0..self.len()).map(visit).buffered(at_once);
        while let Some(result) = results.try_next().await? {
            take(result);
        }
        Ok(())
    }

    /// The number of `column` in a shard. Fails unless it has the first table's type there.
    pub(super) fn find(
        &self,
        column: &StoredColumn,
        shard: usize,
        schema: &TableSchema,
    ) -> Result<usize> {
        let found = (column.number_in(schema))
            .map(|number| (number, exact_type(&schema.columns[number].field)));
        let described = match found {
            Some((number, described)) if described == column.exact_type => return Ok(number),
            Some((_, described)) => format!("column {} of type {described}", column.folder()),
            None => format!("no column {}", column.folder()),
        };
        Err((self.mismatch)(
            (&self.source(shard).object, &described),
            (&self.source(0).object, &column.exact_type),
        ))
    }

    /// `column` in a shard whose footer is `table`.
    pub(super) fn files<'a>(
        &'a self,
        column: &StoredColumn,
        shard: usize,
        table: &'a dyn Table,
    ) -> Result<ColumnFiles<'a>> {
        Ok(ColumnFiles {
            fetcher: &self.fetcher,
            source: self.source(shard),
            table,
            column: self.find(column, shard, table.schema())?,
        })
    }

    /// The keys of the `key=value` folders above any shard, except those that `schema` has.
    pub(super) fn partition_keys(&self, schema: &TableSchema) -> Vec<String> {
        let columns = schema.columns[schema.top_level.clone()].iter();
        let mut taken: HashSet<_> = columns.map(|column| column.field.name().clone()).collect();
        (self.shards.iter())
            .flat_map(|(source, _)| partitions::fields(source.partition_url(), |_| false))
            .map(|(key, _)| key)
            .filter(|key| taken.insert(key.clone()))
            .collect()
    }

    /// `None` for a null, and for a shard that is below no such folder.
    pub(super) fn partition_value(&self, shard: usize, key: &str) -> Option<String> {
        let fields = partitions::fields(self.source(shard).partition_url(), |_| false);
        Some(fields.get(key)?.as_str()?.to_owned())
    }
}

//! The files of a run of rows, decoded together and stored end to end in the cache.
//!
//! No footer gives one cell's size, and no cell can be decoded without its page. So the first look at
//! a cell decodes all the rows that share its pages, and leaves a table of their names and sizes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, StructArray};
use arrow_schema::ArrowError;
use async_trait::async_trait;
use bytes::{Buf, BufMut, Bytes};
use percent_encoding::percent_decode_str;

use super::outline::Outline;
use super::{Part, TableRef, cells, json};
use crate::error::Result;
use crate::fetch::{Content, Fetcher, Priority, Recipe, Record, Sink, Source, Weigh};
use crate::id::ContentId;
use crate::range::ObjectRange;
use crate::store::Object;

/// What Hive writes for a null partition value.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Whose files a slab holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    RowJson,
    Column(usize),
}

impl Owner {
    pub(super) fn number(self) -> u64 {
        match self {
            Self::RowJson => 0,
            Self::Column(column) => column as u64 + 1,
        }
    }

    pub(super) fn from_number(number: u64) -> Self {
        number
            .checked_sub(1)
            .map_or(Self::RowJson, |column| Self::Column(column as usize))
    }

    fn leaves(self, outline: &Outline) -> Vec<usize> {
        match self {
            Self::Column(column) => outline.columns[column].leaves.clone().collect(),
            Self::RowJson => {
                let columns = outline.columns[outline.top_level.clone()].iter();
                let is_binary =
                    columns.flat_map(|column| cells::binary_leaves(column.field.data_type()));
                is_binary
                    .enumerate()
                    .filter_map(|(leaf, is_binary)| (!is_binary).then_some(leaf))
                    .collect()
            }
        }
    }
}

/// One row's files of one owner.
pub(super) struct Cell {
    recipe: Arc<SlabRecipe>,
    slab: Arc<Slab>,
    files: Range<usize>,
}

impl Cell {
    pub(super) async fn open(
        fetcher: &Arc<Fetcher>,
        source: &TableRef,
        owner: Owner,
        row: u64,
    ) -> Result<Self> {
        let table = source.open(fetcher).await?;
        let (group, row) = table.outline().place_of(row);
        let id = source
            .object
            .id
            .child("cells 1")
            .nth(owner.number())
            .nth(group as u64);
        let find_cuts = || async {
            table
                .cuts(fetcher, group, &owner.leaves(table.outline()))
                .await
                .map(Cuts)
        };
        let cuts = fetcher.memoize(id, find_cuts).await?;
        let next = cuts.0.partition_point(|&cut| cut <= row);
        let rows = cuts.0[next - 1]
            ..cuts
                .0
                .get(next)
                .copied()
                .unwrap_or(table.outline().rows_in(group));

        let row = (row - rows.start) as usize;
        let recipe = Arc::new(SlabRecipe {
            id: id.nth(rows.start).nth(rows.end),
            source: source.clone(),
            owner,
            group,
            rows,
        });
        let decode = || async {
            let (sink, slab) = recipe
                .decode(fetcher, fetcher.sink(recipe.id, Priority::Foreground))
                .await?;
            sink.finish();
            Ok(slab)
        };
        let slab = fetcher.recall(recipe.id.child("table"), decode).await?;
        let files = slab.row_starts[row] as usize..slab.row_starts[row + 1] as usize;
        Ok(Self {
            recipe,
            slab,
            files,
        })
    }

    /// What follows the owner's name in each file's name.
    pub(super) fn suffixes(&self) -> impl Iterator<Item = &str> {
        self.slab.files[self.files.clone()]
            .iter()
            .map(|file| &*self.slab.suffixes[file.suffix as usize])
    }

    pub(super) fn content(&self, nth: usize) -> Content {
        let range = self.slab.files[self.files.start + nth].range;
        let source = Source::Derived {
            id: self.recipe.id,
            len: self.slab.len,
            recipe: self.recipe.clone(),
        };
        Content::member(source, range, range, range)
    }
}

struct Cuts(Vec<u64>);

impl Weigh for Cuts {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}

#[derive(Default)]
struct Slab {
    len: u64,
    suffixes: Vec<String>,
    /// Each row's first file, and then the number of files.
    row_starts: Vec<u64>,
    files: Vec<SlabFile>,
}

struct SlabFile {
    range: ObjectRange,
    suffix: u32,
}

impl Weigh for Slab {
    fn weight(&self) -> u64 {
        let suffixes: usize = self
            .suffixes
            .iter()
            .map(|suffix| suffix.len() + size_of::<String>())
            .sum();
        (suffixes + size_of_val(&self.row_starts[..]) + size_of_val(&self.files[..])) as u64
    }
}

impl Record for Slab {
    fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        for number in [
            self.len,
            self.row_starts.len() as u64,
            self.files.len() as u64,
        ]
        .iter()
        .chain(&self.row_starts)
        {
            bytes.put_u64_le(*number);
        }
        for file in &self.files {
            bytes.put_u64_le(file.range.start);
            bytes.put_u64_le(file.range.end);
            bytes.put_u32_le(file.suffix);
        }
        // No name holds a slash.
        bytes.put_slice(self.suffixes.join("/").as_bytes());
        bytes.into()
    }

    fn decode(mut bytes: Bytes) -> Option<Self> {
        let mut number = || bytes.try_get_u64_le().ok();
        let (len, rows, files) = (number()?, number()?, number()?);
        let row_starts = (0..rows).map(|_| number()).collect::<Option<_>>()?;
        let file = |_| {
            let range =
                ObjectRange::new(bytes.try_get_u64_le().ok()?, bytes.try_get_u64_le().ok()?);
            let suffix = bytes.try_get_u32_le().ok()?;
            Some(SlabFile { range, suffix })
        };
        Some(Self {
            len,
            row_starts,
            files: (0..files).map(file).collect::<Option<_>>()?,
            suffixes: str::from_utf8(&bytes)
                .ok()?
                .split('/')
                .map(str::to_owned)
                .collect(),
        })
    }
}

struct SlabWriter {
    sink: Sink,
    slab: Slab,
    suffix_numbers: HashMap<String, u32>,
}

impl SlabWriter {
    fn file(&mut self, suffix: &str, parts: &[&[u8]]) {
        let suffix = self.suffix_numbers.get(suffix).copied().unwrap_or_else(|| {
            let number = self.slab.suffixes.len() as u32;
            self.slab.suffixes.push(suffix.to_owned());
            self.suffix_numbers.insert(suffix.to_owned(), number);
            number
        });
        let start = self.sink.position();
        parts.iter().for_each(|part| self.sink.push(part));
        self.slab.len = self.sink.position();
        let range = ObjectRange::new(start, self.slab.len);
        self.slab.files.push(SlabFile { range, suffix });
    }

    fn end_row(&mut self) {
        self.slab.row_starts.push(self.slab.files.len() as u64);
    }

    fn cells(&mut self, batch: &RecordBatch) -> Result<(), ArrowError> {
        for row in 0..batch.num_rows() {
            cells::emit(batch.column(0), row, &mut |suffix, parts| {
                self.file(suffix, parts)
            })?;
            self.end_row();
        }
        Ok(())
    }

    /// `partitions` is JSON for more members of each row's object.
    fn rows_as_json(&mut self, batch: &RecordBatch, partitions: &[u8]) -> Result<(), ArrowError> {
        json::for_each(&StructArray::from(batch.clone()), None, |object| {
            let members = &object[..object.len() - 1];
            let comma: &[u8] = if members.len() > 1 && !partitions.is_empty() {
                b","
            } else {
                b""
            };
            self.file("", &[members, comma, partitions, b"}\n"]);
            self.end_row();
        })
    }
}

struct SlabRecipe {
    id: ContentId,
    source: TableRef,
    owner: Owner,
    group: usize,
    rows: Range<u64>,
}

impl SlabRecipe {
    async fn decode(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<(Sink, Slab)> {
        let table = self.source.open(fetcher).await?;
        let (outline, owner, priority) = (table.outline(), self.owner, sink.priority());
        let part = Part {
            group: self.group,
            rows: self.rows.clone(),
            leaves: owner.leaves(outline),
        };
        let what = match owner {
            Owner::RowJson => "a column".to_owned(),
            Owner::Column(column) => outline.columns[column].describe(),
        };
        let partitions = partition_members(&self.source.object.url, outline);
        let mut writer = SlabWriter {
            sink,
            slab: Slab::default(),
            suffix_numbers: HashMap::new(),
        };
        writer.end_row();
        let step = move |writer: &mut SlabWriter, batch: &_| match owner {
            Owner::RowJson => writer.rows_as_json(batch, &partitions),
            Owner::Column(_) => writer.cells(batch),
        };
        let writer = self
            .source
            .fold(fetcher, (&what, part), priority, writer, step)
            .await?;
        Ok((writer.sink, writer.slab))
    }
}

#[async_trait]
impl Recipe for SlabRecipe {
    fn object(&self) -> &Object {
        &self.source.object
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<Sink> {
        Ok(self.decode(fetcher, sink).await?.0)
    }
}

/// The `key=value` folders in `url` as members of a JSON object. A column outranks a folder, and an
/// inner folder an outer.
fn partition_members(url: &str, outline: &Outline) -> Vec<u8> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = url
        .rsplit_once('/')
        .map_or("", |(folders, _)| folders)
        .split('/');
    let mut members = serde_json::Map::new();
    for (key, value) in folders.filter_map(|folder| folder.split_once('=')) {
        let key = decode(key);
        let is_column = outline
            .top_level
            .clone()
            .any(|column| *outline.columns[column].field.name() == key);
        if !key.is_empty() && !is_column {
            members.insert(key, (value != HIVE_NULL).then(|| decode(value)).into());
        }
    }
    let object = serde_json::Value::Object(members).to_string();
    object.as_bytes()[1..object.len() - 1].to_vec()
}

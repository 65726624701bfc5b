//! The files of a run of rows, decoded together and stored end to end in the cache.
//!
//! No footer gives one cell's size, and no cell can be decoded without its page. So the first look at
//! a cell decodes all the rows that share its pages, and leaves a table of their names and sizes.
//! Cells that are stored plain are then read from the object itself, and need no slab.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use super::outline::Outline;
use super::slab_table::{SlabTable, SlabWriter};
use super::{Origins, Part, Table, TableRef, cells};
use crate::error::Result;
use crate::fetch::{Content, Extent, Fetcher, Priority, Recipe, Sink, Source, Weigh};
use crate::format::shared::encoding::partitions;
use crate::id::ContentId;
use crate::store::Object;

/// Bounds a slab's table, at 32 bytes a file.
const MOST_ROWS: u64 = 1 << 18;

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
    slab: Arc<Slab>,
    table: Arc<SlabTable>,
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
        let mut from = 0;
        let rows = loop {
            let find_cuts = || async {
                let leaves = owner.leaves(table.outline());
                table.cuts(fetcher, group, &leaves, from).await.map(Cuts)
            };
            let cuts = fetcher.memoize(id.nth(from), find_cuts).await?;
            let next = cuts.0.partition_point(|&cut| cut <= row);
            from = cuts.0[next - 1];
            if let Some(&end) = cuts.0.get(next) {
                let start = row - (row - from) % MOST_ROWS;
                break start..end.min(start + MOST_ROWS);
            }
        };

        let slab = Arc::new(Slab {
            id: id.nth(rows.start).nth(rows.end),
            source: source.clone(),
            owner,
            group,
            rows,
        });
        let decode = || async {
            let sink = match slab.may_be_stored_plain(&*table) {
                true => Sink::counting(),
                false => fetcher.sink(slab.id, Priority::Foreground),
            };
            let writer = slab.decode(fetcher, sink).await?;
            writer.sink.finish();
            Ok(writer.table)
        };
        let table = fetcher.recall(slab.id.child("table"), decode).await?;
        let files = table.files_of((row - slab.rows.start) as usize);
        Ok(Self { slab, table, files })
    }

    /// What follows the owner's name in each file's name.
    pub(super) fn suffixes(&self) -> impl Iterator<Item = &str> {
        self.files.clone().map(|file| self.table.suffix(file))
    }

    /// How many rows were decoded with this one.
    pub(super) fn rows_together(&self) -> u64 {
        self.slab.rows.end - self.slab.rows.start
    }

    pub(super) fn content(&self, nth: usize) -> Content {
        let (id, file) = (self.slab.id, self.files.start + nth);
        let extent = match self.table.in_object(file) {
            Some(range) => Extent::Stored(Source::Object(self.slab.source.object.clone()), range),
            None => {
                let (len, recipe) = (self.table.slab_len(), self.slab.clone());
                Extent::Stored(
                    Source::Derived { id, len, recipe },
                    self.table.in_slab(file),
                )
            }
        };
        Content::joined(id.nth(file as u64), [extent])
    }
}

struct Cuts(Vec<u64>);

impl Weigh for Cuts {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}

struct Slab {
    id: ContentId,
    source: TableRef,
    owner: Owner,
    group: usize,
    rows: Range<u64>,
}

impl Slab {
    fn may_be_stored_plain(&self, table: &dyn Table) -> bool {
        let Owner::Column(column) = self.owner else {
            return false;
        };
        let column = &table.outline().columns[column];
        let facts = column
            .leaves
            .clone()
            .map(|leaf| table.facts(self.group, leaf));
        cells::number_list(column.field.data_type()).is_none()
            && facts
                .max_by_key(|facts| facts.stored_bytes)
                .is_some_and(|largest| !largest.is_compressed)
    }

    async fn decode(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<SlabWriter> {
        let table = self.source.open(fetcher).await?;
        let (outline, owner, priority) = (table.outline(), self.owner, sink.priority());
        let part = Part {
            group: self.group,
            rows: self.rows.clone(),
            leaves: owner.leaves(outline),
            is_of_samples: true,
            is_text_unchecked: false,
            origins: Origins::default(),
        };
        let what = match owner {
            Owner::RowJson => "a column".to_owned(),
            Owner::Column(column) => outline.columns[column].describe(),
        };
        let is_column = |name: &str| {
            outline
                .top_level
                .clone()
                .any(|column| outline.columns[column].field.name() == name)
        };
        let partitions = partitions::json_members(&self.source.object.url, is_column);
        let writer = SlabWriter::new(sink, part.origins.clone());
        let step = move |writer: &mut SlabWriter, batch: &_| match owner {
            Owner::RowJson => writer.rows_as_json(batch, &partitions),
            Owner::Column(_) => writer.cells(batch),
        };
        self.source
            .fold(fetcher, (&what, part), priority, writer, step)
            .await
    }
}

#[async_trait]
impl Recipe for Slab {
    fn object(&self) -> &Object {
        &self.source.object
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<Sink> {
        Ok(self.decode(fetcher, sink).await?.sink)
    }
}

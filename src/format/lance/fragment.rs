//! A fragment as a table: its files' columns side by side, in row groups of shardfs's own making.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields};
use futures_util::future::try_join_all;

use super::footer::DataFileFooter;
use super::pages::{self, Around, LancePage};
use super::schema::{BLOB, BLOB_V2, DICTIONARY, JSON};
use crate::error::Result;
use crate::fetch::Weigh;
use crate::range::MIB;
use crate::shard::{Mapping, Shard, SnapshotFile, TableSnapshot};
use crate::store::{Composition, Object};
use crate::table::{ChunkStats, TableSchema, ValueCounts, parts, shown_field, with_parts};

/// Lance has no row groups, and its columns' pages end at different rows. This is the size at which
/// it ends a page. The order of an epoch follows from these three.
const GROUP_BYTES: u64 = 8 * MIB;
const MAX_GROUP_ROWS: u64 = 1 << 18;
const MAX_GROUPS: u64 = 1 << 20;
/// Lance numbers a fragment's rows in 32 bits.
const MAX_ROWS: u64 = 1 << 32;

pub(super) struct Fragment {
    pub(super) object: Arc<Object>,
    pub(super) snapshot: Arc<TableSnapshot>,
    pub(super) schema: TableSchema,
    pub(super) columns: Vec<FragmentColumn>,
    /// For each leaf, the position of its column. The leaves of a packed struct share one.
    pub(super) column_of: Vec<usize>,
    footers: Vec<DataFileFooter>,
    pub(super) rows: u64,
}

pub(super) struct FragmentColumn {
    pub(super) stored: pages::PagedColumn,
    pub(super) kind: ColumnKind,
    /// As it is decoded.
    pub(super) field: FieldRef,
    pub(super) leaves: Range<usize>,
    /// The position of its file.
    file: usize,
    /// Including its blobs.
    pub(super) bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnKind {
    Values,
    Json,
    /// Each value is a position and a size in the file.
    Blobs,
    /// Each value also says which object has the blob.
    BlobsV2,
}

impl FragmentColumn {
    pub(super) fn has_blobs(&self) -> bool {
        matches!(self.kind, ColumnKind::Blobs | ColumnKind::BlobsV2)
    }
}

impl Weigh for Fragment {
    fn weight(&self) -> u64 {
        let footers: u64 = self.footers.iter().map(Weigh::weight).sum();
        footers + (self.column_of.len() * 1024 + self.schema.group_count() * 8) as u64
    }
}

/// Finds a table's fields among a fragment's columns.
struct Finder<'a> {
    footers: &'a [DataFileFooter],
    /// Each field's file, and its column there.
    places: HashMap<i32, (usize, usize)>,
    columns: Vec<FragmentColumn>,
    column_of: Vec<usize>,
}

impl Finder<'_> {
    fn pages(&self, mapping: &Mapping) -> Option<(usize, Arc<[LancePage]>)> {
        let &(file, column) = self.places.get(&mapping.id?)?;
        Some((file, self.footers[file].columns[column].clone()))
    }

    /// `field` with only what is stored of it, if anything is. `around` is from the outermost inward.
    fn stored_part(&mut self, field: &FieldRef, around: &[Around]) -> Option<FieldRef> {
        let mapping = Mapping::of(field);
        let is_vector = matches!(field.data_type(), DataType::FixedSizeList(..));
        if let Some(parts) =
            parts(field.data_type()).filter(|_| mapping.stored_as.is_none() && !is_vector)
        {
            let with_offsets = self
                .pages(&mapping)
                .filter(|(file, _)| !self.footers[*file].has_levels);
            let around = [
                around,
                &[match field.data_type() {
                    DataType::Struct(_) => Around::Struct,
                    _ => Around::List(with_offsets.map(|(_, pages)| pages)),
                }],
            ]
            .concat();
            let parts = Vec::from_iter(
                parts
                    .iter()
                    .filter_map(|part| self.stored_part(part, &around)),
            );
            return (!parts.is_empty()).then(|| Arc::new(with_parts(field, parts)));
        }
        let (file, pages) = self.pages(&mapping)?;
        let first_leaf = self.column_of.len();
        let alone = TableSchema::new(&Fields::from([shown_field(field)]));
        let leaves = alone.leaves().len();
        self.column_of
            .resize(first_leaf + leaves, self.columns.len());
        self.columns.push(FragmentColumn {
            bytes: (pages.iter().flat_map(|page| &page.buffers))
                .fold(0, |total, buffer| buffer.len().saturating_add(total)),
            stored: pages::PagedColumn {
                pages,
                around: around.iter().rev().cloned().collect(),
                has_own_keys: mapping.stored_as.as_deref() == Some(DICTIONARY),
            },
            kind: match mapping.stored_as.as_deref() {
                Some(BLOB) => ColumnKind::Blobs,
                Some(BLOB_V2) => ColumnKind::BlobsV2,
                Some(JSON) => ColumnKind::Json,
                _ => ColumnKind::Values,
            },
            field: alone.decoded_fields()[0].clone(),
            leaves: first_leaf..first_leaf + leaves,
            file,
        });
        Some(field.clone())
    }
}

impl Fragment {
    /// The fragment has no row groups yet.
    pub(super) async fn read(shard: &Shard, file: &SnapshotFile) -> Result<Self> {
        let parts = match shard.object.composition.as_deref() {
            Some(Composition::Parts(parts)) => &parts[..],
            _ => std::slice::from_ref(&shard.object),
        };
        let starts = parts.iter().scan(0, |end, file_part| {
            Some(std::mem::replace(end, *end + file_part.size()))
        });
        let read =
            |(part, start): (&Arc<Object>, u64)| DataFileFooter::read(shard, part.clone(), start);
        let footers = try_join_all(Vec::from_iter(parts.iter().zip(starts).map(read))).await?;
        let mut places = HashMap::new();
        let mut rows = None;
        for (nth, (footer, columns)) in footers.iter().zip(&file.data().columns).enumerate() {
            let lacks = |&(_, column): &(i32, u32)| column as usize >= footer.columns.len();
            if columns.iter().any(lacks) {
                return Err(shard.damaged("lacks a column that its manifest lists"));
            }
            places.extend(
                columns
                    .iter()
                    .map(|&(id, column)| (id, (nth, column as usize))),
            );
            // The first column is a top-level one in any version.
            rows = rows.or(footer
                .columns
                .first()
                .map(|file_part| file_part.last().map_or(0, |last| last.rows.end)));
        }
        let rows = file.data().stored_rows.or(rows).unwrap_or(0);
        if rows > MAX_ROWS {
            return Err(shard.damaged("has more rows than a fragment can"));
        }
        let mut finder = Finder {
            footers: &footers,
            places,
            columns: Vec::new(),
            column_of: Vec::new(),
        };
        let fields = file.snapshot.schema.fields.iter();
        let fields = fields.filter_map(|field| finder.stored_part(field, &[]));
        let fields = fields.map(|field| shown_field(&field));
        Ok(Self {
            object: shard.object.clone(),
            snapshot: file.snapshot.clone(),
            schema: TableSchema::new(&fields.collect()),
            columns: finder.columns,
            column_of: finder.column_of,
            footers,
            rows,
        })
    }

    /// Cuts the rows into groups of equal numbers, to within one.
    pub(super) fn with_groups(self) -> Self {
        let bytes =
            (self.columns.iter()).fold(0, |total, column| column.bytes.saturating_add(total));
        let groups = bytes
            .div_ceil(GROUP_BYTES)
            .max(self.rows.div_ceil(MAX_GROUP_ROWS));
        let groups = groups.min(self.rows).min(MAX_GROUPS);
        let first_row = |group: u64| group * self.rows / groups;
        let sizes = (0..groups).map(|group| first_row(group + 1) - first_row(group));
        let schema = self.schema.with_groups(sizes);
        Self { schema, ..self }
    }

    pub(super) fn file_of(&self, column: usize) -> &DataFileFooter {
        &self.footers[self.columns[column].file]
    }

    /// `rows` of `group`, numbered within the fragment.
    pub(super) fn rows_of(&self, group: usize, rows: &Range<u64>) -> Range<u64> {
        let first = group as u64 * self.rows / self.schema.group_count() as u64;
        first + rows.start..first + rows.end
    }

    fn all_rows_of(&self, group: usize) -> Range<u64> {
        self.rows_of(group, &(0..self.schema.rows_in(group)))
    }

    /// About the bytes that `rows` take in a column.
    pub(super) fn bytes_of(&self, column: usize, rows: &Range<u64>) -> u64 {
        self.scaled(self.columns[column].bytes, rows.end - rows.start)
    }

    fn scaled(&self, total: u64, rows: u64) -> u64 {
        (u128::from(total) * u128::from(rows) / u128::from(self.rows.max(1))) as u64
    }

    /// `rows` as a column's pages number them. That is an estimate for elements in version 2.0.
    pub(super) fn page_rows(&self, column: usize, rows: &Range<u64>) -> Range<u64> {
        let all = self.columns[column]
            .stored
            .pages
            .last()
            .map_or(0, |last| last.rows.end);
        self.scaled(all, rows.start)..self.scaled(all, rows.end)
    }

    /// The pages of a chunk, and its rows as they number them.
    pub(super) fn pages_of(&self, group: usize, leaf: usize) -> (&[LancePage], Range<u64>) {
        let column = self.column_of[leaf];
        let pages = &self.columns[column].stored.pages;
        let rows = self.page_rows(column, &self.all_rows_of(group));
        (&pages[pages::holding(pages, &rows)], rows)
    }

    pub(super) fn describe_chunk(&self, group: usize, leaf: usize) -> ChunkStats {
        let column = &self.columns[self.column_of[leaf]];
        let (pages, rows) = self.pages_of(group, leaf);
        let bytes = self.bytes_of(self.column_of[leaf], &self.all_rows_of(group))
            / column.leaves.len() as u64;
        let is_plain = pages.iter().all(LancePage::is_plain) && column.kind == ColumnKind::Values;
        let is_counted = column.kind == ColumnKind::Values
            && column
                .stored
                .around
                .iter()
                .all(|level| matches!(level, Around::Struct))
            && !pages.is_empty()
            && pages.iter().all(LancePage::is_all_valid);
        let entries = self
            .schema
            .rows_in(group)
            .saturating_mul(self.schema.slots(leaf)[0]);
        let size = (self.schema.leaves()[leaf].data_type().primitive_width())
            .filter(|_| is_counted && is_plain && column.leaves.len() == 1)
            .map(|width| entries.saturating_mul(width as u64));
        let plain = match pages {
            [only] => Some(only.share(only.main_buffer(), &rows)),
            _ => None,
        };
        ChunkStats {
            stored_bytes: bytes,
            decoded_bytes: bytes,
            is_compressed: !is_plain,
            entries,
            nulls: is_counted.then_some(0),
            value_counts: is_counted.then_some(ValueCounts {
                numbers: entries,
                ..ValueCounts::default()
            }),
            plain: plain.filter(|plain| Some(plain.len()) == size),
            ..ChunkStats::default()
        }
    }
}

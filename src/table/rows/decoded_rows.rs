//! The files of a run of rows, decoded together and stored end to end in the cache.
//!
//! No footer gives a cell's size, and a cell cannot be decoded without its page. So the first
//! access to a cell decodes all the rows that share its pages, and records their files' names and
//! sizes in a [`FileTable`]. Cells that are stored plain are then read from the object itself, and
//! need no decoded copy in the cache.
//!
//! Repeated values and nulls can make a run's files far larger than its pages. Such a run is split
//! as soon as that shows, so that one cell does not cost them all.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::file_table::{FileTable, RowFileWriter};
use super::stripes::{self, StripedRows};
use crate::encoding::partitions;
use crate::error::Result;
use crate::fetch::{Content, Derivation, Extent, Fetcher, Persist, Sink, Source, Weigh};
use crate::id::ContentId;
use crate::range::{MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::names::ROW_JSON;
use crate::store::Object;
use crate::table::fold::StartedScan;
use crate::table::scan::page_offsets::PageOffsets;
use crate::table::scan::stored_cells::StoredFiles;
use crate::table::schema::TableSchema;
use crate::table::values::cells;
use crate::table::values::json;
use crate::table::values::tensor::Tensor;
use crate::table::{Projection, Table, TableRef};

/// The most rows decoded together. Bounds the size of a [`FileTable`].
const MAX_ROWS: u64 = 1 << 18;
/// A run is split once its output passes this, plus [`MAX_GROWTH`] times its input.
const OUTPUT_ALLOWANCE: u64 = 16 * MIB;
/// Each part of a split run decodes the run's pages again. Its output is then as large as they are.
const MAX_GROWTH: u64 = 8;

/// What a row's file is generated from: the row as JSON, or one top-level column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileOwner {
    RowJson,
    Column(usize),
}

impl FileOwner {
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

    fn tensor(self, schema: &TableSchema) -> Option<Tensor> {
        match self {
            Self::RowJson => None,
            Self::Column(column) => Tensor::of(&schema.columns[column].field),
        }
    }

    /// For error messages.
    fn describe(self, schema: &TableSchema) -> String {
        match self {
            Self::RowJson => "a column".to_owned(),
            Self::Column(column) => schema.columns[column].describe(),
        }
    }

    /// What the names of the owner's files start with.
    pub(super) fn stem(self, schema: &TableSchema) -> &[u8] {
        match self {
            Self::RowJson => ROW_JSON.as_bytes(),
            Self::Column(column) => &schema.columns[column].file_name,
        }
    }

    /// The owner's leaf, if its cells are located and not decoded.
    pub(super) fn stored_leaf(self, table: &dyn Table) -> Option<usize> {
        let Self::Column(column) = self else {
            return None;
        };
        Some(table.schema().columns[column].leaves.start)
            .filter(|&leaf| table.has_stored_cells(leaf))
    }

    pub(super) fn may_be_stored_plain(self, table: &dyn Table, group: usize) -> bool {
        let Self::Column(column) = self else {
            return false;
        };
        let column = &table.schema().columns[column];
        let chunks = column
            .leaves
            .clone()
            .map(|leaf| table.chunk_stats(group, leaf));
        let largest = chunks.max_by_key(|chunk| chunk.stored_bytes);
        !cells::has_arrays(&column.field) && largest.is_some_and(|largest| !largest.is_compressed)
    }

    pub(super) fn leaves(self, schema: &TableSchema) -> Vec<usize> {
        match self {
            Self::Column(column) => schema.columns[column].leaves.clone().collect(),
            Self::RowJson => {
                let columns = schema.columns[schema.top_level.clone()].iter();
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

/// The files that one [`FileOwner`] contributes to one row.
pub(super) struct Cell {
    decoded: DecodedFiles,
    row: usize,
    files: Range<usize>,
}

impl Cell {
    pub(super) async fn open(
        fetcher: &Arc<Fetcher>,
        source: &TableRef,
        owner: FileOwner,
        row: u64,
    ) -> Result<Self> {
        let table = source.open(fetcher).await?;
        let schema = table.schema();
        let (group, row) = schema.place_of(row);
        if let Some(leaf) = owner.stored_leaf(&*table) {
            let run = DecodedRows::new(source, schema, owner, group, row..row + 1, None);
            let located = DecodedFiles::located(fetcher, &*table, leaf, run).await?;
            return Ok(Self::new(located, 0));
        }
        let mut rows = run_around(fetcher, source, &*table, owner, group, row).await?;
        loop {
            let run = DecodedRows::new(source, schema, owner, group, rows.clone(), None);
            match &*run.layout(fetcher, run.id.child("table"), true).await? {
                RunLayout::Files(files) => {
                    let table = RunCells::Decoded(files.clone());
                    return Ok(Self::new(
                        DecodedFiles { run, table },
                        (row - rows.start) as usize,
                    ));
                }
                &RunLayout::Split { part_rows } => rows = part_around(row, rows, part_rows),
            }
        }
    }

    fn new(decoded: DecodedFiles, row: usize) -> Self {
        Self {
            files: decoded.files_of(row),
            decoded,
            row,
        }
    }

    /// What follows the owner's name in each file's name.
    pub(super) fn suffixes(&self) -> impl Iterator<Item = &str> {
        self.files.clone().map(|file| self.decoded.suffix(file))
    }

    /// The files that were decoded together, and this cell's row among them.
    pub(super) fn into_run(self) -> (DecodedFiles, usize) {
        (self.decoded, self.row)
    }

    /// How many rows were decoded with this one.
    pub(super) fn decoded_rows(&self) -> u64 {
        let rows = &self.decoded.run.rows;
        rows.end - rows.start
    }

    pub(super) fn content(&self, nth: usize) -> Content {
        let file = self.files.start + nth;
        Content::joined(
            self.decoded.run.id.nth(file as u64),
            [self.decoded.extent(file)],
        )
    }
}

/// The rows that are decoded together with `row`, unless their run proves too large.
async fn run_around(
    fetcher: &Arc<Fetcher>,
    source: &TableRef,
    table: &dyn Table,
    owner: FileOwner,
    group: usize,
    row: u64,
) -> Result<Range<u64>> {
    let id = chunk_id(source, table.schema(), owner, group);
    let mut from = 0;
    loop {
        let find_runs = || async {
            let leaves = owner.leaves(table.schema());
            table
                .run_starts(fetcher, group, &leaves, from)
                .await
                .map(RunStarts)
        };
        let run_starts = fetcher.memoize(id.nth(from), find_runs).await?;
        let next = run_starts.0.partition_point(|&start| start <= row);
        from = run_starts.0[next - 1];
        if let Some(&end) = run_starts.0.get(next) {
            return Ok(part_around(row, from..end, MAX_ROWS));
        }
    }
}

/// The part that has `row`, when `rows` are cut into parts of `part_rows`.
fn part_around(row: u64, rows: Range<u64>, part_rows: u64) -> Range<u64> {
    let start = row - (row - rows.start) % part_rows;
    start..rows.end.min(start + part_rows)
}

fn chunk_id(source: &TableRef, schema: &TableSchema, owner: FileOwner, group: usize) -> ContentId {
    // What an earlier release has cached of a tensor lacks the file with its shape.
    let label = owner.tensor(schema).map_or("cells 1", |_| "tensor cells 1");
    let id = source.cache_id(schema).child(label);
    id.nth(owner.number()).nth(group as u64)
}

/// How the stored bytes are handled when an epoch decodes a row group.
pub(super) struct DecodePlan {
    /// Ranges to request first, each of which serves several decoders. The first decoder takes them,
    /// since asking again would bring back what has been decoded and released.
    pub(super) requests: Arc<Mutex<Vec<ObjectRange>>>,
    /// As in [`Projection`].
    pub(super) streamed_leaves: Vec<usize>,
    /// As for [`Derivation::input`].
    pub(super) input: Vec<ObjectRange>,
}

/// One owner's files for a run of rows, numbered in order.
pub(super) struct DecodedFiles {
    run: Arc<DecodedRows>,
    table: RunCells,
}

enum RunCells {
    Decoded(Arc<FileTable>),
    Stored(Arc<StoredFiles>),
}

impl DecodedFiles {
    async fn located(
        fetcher: &Arc<Fetcher>,
        table: &dyn Table,
        leaf: usize,
        run: Arc<DecodedRows>,
    ) -> Result<Self> {
        let locate = || StoredFiles::open(fetcher, table, run.group, leaf, run.rows.clone());
        let table = RunCells::Stored(fetcher.memoize(run.id.child("stored"), locate).await?);
        Ok(Self { run, table })
    }

    /// Decodes all of `rows`, however large they are, as an epoch needs them.
    pub(super) async fn open(
        fetcher: &Arc<Fetcher>,
        source: &TableRef,
        owner: FileOwner,
        group: usize,
        rows: Range<u64>,
        plan: DecodePlan,
    ) -> Result<Self> {
        let table = source.open(fetcher).await?;
        let run = DecodedRows::new(source, table.schema(), owner, group, rows, Some(plan));
        if let Some(leaf) = owner.stored_leaf(&*table) {
            return Self::located(fetcher, &*table, leaf, run).await;
        }
        // The first record is shared with reads of single cells, which may have split the run.
        for label in ["table", "unsplit table"] {
            let layout = run.layout(fetcher, run.id.child(label), false).await?;
            if let RunLayout::Files(table) = &*layout {
                let table = RunCells::Decoded(table.clone());
                return Ok(Self { run, table });
            }
        }
        unreachable!("nothing splits the second record")
    }

    pub(super) fn owner(&self) -> FileOwner {
        self.run.owner
    }

    /// The files of the run's `row`th row.
    pub(super) fn files_of(&self, row: usize) -> Range<usize> {
        match &self.table {
            RunCells::Decoded(table) => table.files_of(row),
            RunCells::Stored(files) => files.files_of(row),
        }
    }

    /// What follows the owner's name in the file's name.
    pub(super) fn suffix(&self, file: usize) -> &str {
        match &self.table {
            RunCells::Decoded(table) => table.suffix(file),
            RunCells::Stored(files) => files.suffix(file),
        }
    }

    pub(super) fn extent(&self, file: usize) -> Extent {
        let table = match &self.table {
            RunCells::Decoded(table) => table,
            RunCells::Stored(files) => return files.extent(file),
        };
        if let Some(range) = table.in_object(file) {
            return Extent::Stored(Source::Object(self.run.source.object.clone()), range);
        }
        let decoded = Source::Derived {
            id: self.run.id,
            len: table.decoded_len(),
            derivation: self.run.clone(),
        };
        Extent::Stored(decoded, table.in_decoded(file))
    }
}

enum RunLayout {
    Files(Arc<FileTable>),
    /// The run is decoded in parts, each of which is a run of its own.
    Split {
        part_rows: u64,
    },
}

impl Weigh for RunLayout {
    fn weight(&self) -> u64 {
        match self {
            Self::Files(table) => table.weight(),
            Self::Split { .. } => 0,
        }
    }
}

/// A split is a single number, which is shorter than any table.
impl Persist for RunLayout {
    fn encode(&self) -> Bytes {
        match self {
            Self::Files(table) => table.encode(),
            &Self::Split { part_rows } => [part_rows].encode(),
        }
    }

    fn decode(bytes: Bytes) -> Option<Self> {
        match bytes[..].try_into() {
            Ok(number) => Some(Self::Split {
                part_rows: u64::from_le_bytes(number),
            }),
            Err(_) => FileTable::decode(bytes).map(|table| Self::Files(table.into())),
        }
    }
}

struct RunStarts(Vec<u64>);

impl Weigh for RunStarts {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}

/// One owner's files for a run of rows in one row group, concatenated.
struct DecodedRows {
    id: ContentId,
    source: TableRef,
    owner: FileOwner,
    group: usize,
    rows: Range<u64>,
    /// Set in an epoch, which needs no read-ahead.
    plan: Option<DecodePlan>,
}

impl DecodedRows {
    fn new(
        source: &TableRef,
        schema: &TableSchema,
        owner: FileOwner,
        group: usize,
        rows: Range<u64>,
        plan: Option<DecodePlan>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: chunk_id(source, schema, owner, group)
                .nth(rows.start)
                .nth(rows.end),
            source: source.clone(),
            owner,
            group,
            rows,
            plan,
        })
    }

    /// The layout that is cached as `record`, or else the one that decoding gives.
    async fn layout(
        &self,
        fetcher: &Arc<Fetcher>,
        record: ContentId,
        may_split: bool,
    ) -> Result<Arc<RunLayout>> {
        let decode = || async {
            let priority = (self.plan.as_ref()).map_or(Priority::Foreground, |_| Priority::Planned);
            let table = self.source.open(fetcher).await?;
            let sink = match self.owner.may_be_stored_plain(&*table, self.group) {
                true => Sink::counting(),
                false => fetcher.sink(self.id, priority),
            };
            let writer = self.decode(fetcher, sink, may_split).await?;
            let done = writer.table.rows();
            if done < self.rows.end - self.rows.start {
                let part_rows = (done / MAX_GROWTH).max(1);
                return Ok(RunLayout::Split { part_rows });
            }
            writer.sink.finish();
            Ok(RunLayout::Files(writer.table.finish().into()))
        };
        fetcher.memoize_on_disk(record, decode).await
    }

    /// With `may_stop`, stops once the output is out of proportion to the input.
    async fn decode(
        &self,
        fetcher: &Arc<Fetcher>,
        sink: Sink,
        may_stop: bool,
    ) -> Result<RowFileWriter> {
        let table = self.source.open(fetcher).await?;
        let schema = table.schema();
        self.request_planned(fetcher);
        let part = self.projection(schema);
        let scan = table.clone().scan(fetcher, &part).await?;
        let priority = sink.priority();
        let writer = RowFileWriter::new(sink, part.page_offsets.clone(), self.partitions(schema));
        let should_stop = move |output: u64, input: u64| {
            may_stop && output.saturating_sub(OUTPUT_ALLOWANCE) / MAX_GROWTH > input
        };
        if let Some(stripes) = stripes::plan(
            schema,
            &part.leaves,
            &scan,
            fetcher.scheduler.shared_decoder_memory(),
        ) {
            drop(scan);
            let rows = StripedRows {
                fetcher,
                source: &self.source,
                part,
                stripes,
            };
            return Box::pin(rows.write(writer, should_stop)).await;
        }
        let owner = self.owner;
        let tensor = owner.tensor(schema);
        let fixed_row_bytes = schema.fixed_row_bytes(&part.leaves);
        let step = move |writer: &mut RowFileWriter, batch: &_, input_bytes: u64| {
            match owner {
                FileOwner::RowJson => {
                    json::for_each_row(batch, |members| writer.row_json(members))?
                }
                FileOwner::Column(_) => writer.cells(batch, tensor.as_ref())?,
            }
            // A null of a fixed size makes no file, but takes as long to decode.
            let output = (writer.sink.position() + writer.table.entry_bytes())
                .max(writer.table.rows().saturating_mul(fixed_row_bytes));
            Ok(match should_stop(output, input_bytes) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            })
        };
        let what = &owner.describe(schema);
        let started = StartedScan { what, part, scan };
        self.source
            .fold_started(fetcher, started, priority, writer, step)
            .await
    }

    fn request_planned(&self, fetcher: &Arc<Fetcher>) {
        let Some(plan) = &self.plan else { return };
        // The lock is held meanwhile, so that no other decoder asks for its own part first.
        for range in plan.requests.lock().drain(..) {
            fetcher.request_planned(&Source::Object(self.source.object.clone()), range);
        }
    }

    fn projection(&self, schema: &TableSchema) -> Projection {
        let streamed = self.plan.iter().flat_map(|plan| &plan.streamed_leaves);
        Projection {
            group: self.group,
            rows: self.rows.clone(),
            leaves: self.owner.leaves(schema),
            tracks_reads: self.plan.is_none(),
            reads_ahead: true,
            streamed_leaves: streamed.copied().collect(),
            is_text_unchecked: false,
            page_offsets: PageOffsets::default(),
            batch_size: None,
        }
    }

    /// The JSON members that the table's folders add to the owner's files.
    fn partitions(&self, schema: &TableSchema) -> Vec<u8> {
        let columns = &schema.columns[schema.top_level.clone()];
        let is_column = |name: &str| columns.iter().any(|column| column.field.name() == name);
        match self.owner {
            FileOwner::RowJson => partitions::json_members(self.source.partition_url(), is_column),
            FileOwner::Column(_) => Vec::new(),
        }
    }
}

#[async_trait]
impl Derivation for DecodedRows {
    fn object(&self) -> &Object {
        &self.source.object
    }

    fn input(&self, _: ObjectRange) -> Vec<ObjectRange> {
        self.plan
            .iter()
            .flat_map(|plan| plan.input.clone())
            .collect()
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<Sink> {
        Ok(self.decode(fetcher, sink, false).await?.sink)
    }
}

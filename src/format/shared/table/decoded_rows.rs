//! The files of a run of rows, decoded together and stored end to end in the cache.
//!
//! No footer gives a cell's size, and a cell cannot be decoded without its page. So the first
//! access to a cell decodes all the rows that share its pages, and records their files' names and
//! sizes in a [`FileTable`]. Cells that are stored plain are then read from the object itself, and
//! need no decoded copy in the cache.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::file_table::{FileTable, RowFileWriter};
use super::schema::TableSchema;
use super::{PageOffsets, Projection, Table, TableRef, cells};
use crate::error::Result;
use crate::fetch::{Content, Derivation, Extent, Fetcher, Priority, Sink, Source, Weigh};
use crate::format::names::ROW_JSON;
use crate::format::shared::encoding::partitions;
use crate::id::ContentId;
use crate::range::ObjectRange;
use crate::store::Object;

/// The most rows decoded together. Bounds the size of a [`FileTable`], at 32 bytes a file.
const MAX_ROWS: u64 = 1 << 18;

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

    /// What the names of the owner's files start with.
    pub(super) fn stem(self, schema: &TableSchema) -> &[u8] {
        match self {
            Self::RowJson => ROW_JSON.as_bytes(),
            Self::Column(column) => &schema.columns[column].file_name,
        }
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
        cells::number_list(column.field.data_type()).is_none()
            && largest.is_some_and(|largest| !largest.is_compressed)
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
        let (group, row) = table.schema().place_of(row);
        let id = chunk_id(source, owner, group);
        let mut from = 0;
        let rows = loop {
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
                let start = row - (row - from) % MAX_ROWS;
                break start..end.min(start + MAX_ROWS);
            }
        };

        let nth = (row - rows.start) as usize;
        let decoded = DecodedFiles::open(fetcher, source, owner, (group, rows), None).await?;
        let files = decoded.files_of(nth);
        Ok(Self { decoded, files })
    }

    /// What follows the owner's name in each file's name.
    pub(super) fn suffixes(&self) -> impl Iterator<Item = &str> {
        self.files.clone().map(|file| self.decoded.suffix(file))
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

fn chunk_id(source: &TableRef, owner: FileOwner, group: usize) -> ContentId {
    (source.object.id.child("cells 1").nth(owner.number())).nth(group as u64)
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
    table: Arc<FileTable>,
}

impl DecodedFiles {
    pub(super) async fn open(
        fetcher: &Arc<Fetcher>,
        source: &TableRef,
        owner: FileOwner,
        (group, rows): (usize, Range<u64>),
        plan: Option<DecodePlan>,
    ) -> Result<Self> {
        let priority = plan
            .as_ref()
            .map_or(Priority::Foreground, |_| Priority::Planned);
        let run = Arc::new(DecodedRows {
            id: chunk_id(source, owner, group).nth(rows.start).nth(rows.end),
            source: source.clone(),
            owner,
            group,
            rows,
            plan,
        });
        let decode = || async {
            let sink = match owner.may_be_stored_plain(&*source.open(fetcher).await?, group) {
                true => Sink::counting(),
                false => fetcher.sink(run.id, priority),
            };
            let writer = run.decode(fetcher, sink).await?;
            writer.sink.finish();
            Ok(writer.table)
        };
        let table = fetcher
            .memoize_on_disk(run.id.child("table"), decode)
            .await?;
        Ok(Self { run, table })
    }

    pub(super) fn owner(&self) -> FileOwner {
        self.run.owner
    }

    /// The files of the run's `row`th row.
    pub(super) fn files_of(&self, row: usize) -> Range<usize> {
        self.table.files_of(row)
    }

    /// What follows the owner's name in the file's name.
    pub(super) fn suffix(&self, file: usize) -> &str {
        self.table.suffix(file)
    }

    pub(super) fn extent(&self, file: usize) -> Extent {
        if let Some(range) = self.table.in_object(file) {
            return Extent::Stored(Source::Object(self.run.source.object.clone()), range);
        }
        let decoded = Source::Derived {
            id: self.run.id,
            len: self.table.decoded_len(),
            derivation: self.run.clone(),
        };
        Extent::Stored(decoded, self.table.in_decoded(file))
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
    async fn decode(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<RowFileWriter> {
        let table = self.source.open(fetcher).await?;
        let (schema, owner, priority) = (table.schema(), self.owner, sink.priority());
        if let Some(plan) = &self.plan {
            // The lock is held meanwhile, so that no other decoder asks for its own part first.
            for range in plan.requests.lock().drain(..) {
                fetcher.request_planned(&Source::Object(self.source.object.clone()), range);
            }
        }
        let part = Projection {
            group: self.group,
            rows: self.rows.clone(),
            leaves: owner.leaves(schema),
            tracks_reads: self.plan.is_none(),
            reads_ahead: true,
            streamed_leaves: self
                .plan
                .iter()
                .flat_map(|plan| plan.streamed_leaves.clone())
                .collect(),
            is_text_unchecked: false,
            page_offsets: PageOffsets::default(),
        };
        let what = match owner {
            FileOwner::RowJson => "a column".to_owned(),
            FileOwner::Column(column) => schema.columns[column].describe(),
        };
        let is_column = |name: &str| {
            schema
                .top_level
                .clone()
                .any(|column| schema.columns[column].field.name() == name)
        };
        let partitions = partitions::json_members(&self.source.object.url, is_column);
        let writer = RowFileWriter::new(sink, part.page_offsets.clone());
        let step = move |writer: &mut RowFileWriter, batch: &_| match owner {
            FileOwner::RowJson => writer.rows_as_json(batch, &partitions),
            FileOwner::Column(_) => writer.cells(batch),
        };
        self.source
            .fold(fetcher, (&what, part), priority, writer, step)
            .await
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
        Ok(self.decode(fetcher, sink).await?.sink)
    }
}

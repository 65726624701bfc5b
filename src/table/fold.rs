//! Runs a scan on a decoder's thread, and restarts it when a batch would be too large.

use std::fmt::Display;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::{ArrowError, DataType};

use super::scan::batch_size::LARGEST_ROW;
use super::schema::Values;
use super::{Projection, Scan, ScanError, TableRef};
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::scheduler::Priority;
use crate::store::Object;
use crate::text::size;

/// The scan of `part`, whose bytes are being fetched.
pub(super) struct StartedScan<'a> {
    /// For error messages.
    pub(super) what: &'a str,
    pub(super) part: Projection,
    pub(super) scan: Scan,
}

impl TableRef {
    /// As [`Self::fold`], for all of one column in one row group.
    pub(super) async fn fold_chunk<State: Send + 'static>(
        &self,
        fetcher: &Arc<Fetcher>,
        column: usize,
        group: usize,
        priority: Priority,
        state: State,
        mut step: impl FnMut(&mut State, Values) -> Result<(), ArrowError> + Send + 'static,
    ) -> Result<State> {
        let table = self.open(fetcher).await?;
        let mut part = table.schema().chunk(column, group);
        let column = &table.schema().columns[column];
        if priority == Priority::Planned {
            part.streamed_leaves = part.leaves.iter().copied().collect();
        }
        let depth = column.depth;
        let step = move |state: &mut State, batch: &_| step(state, Values::of(batch, depth));
        self.fold(fetcher, &column.describe(), part, priority, state, step)
            .await
    }

    /// Passes each batch of `part` to `step`, on a decoder's thread. `what` is for error messages.
    pub(super) async fn fold<State: Send + 'static>(
        &self,
        fetcher: &Arc<Fetcher>,
        what: &str,
        part: Projection,
        priority: Priority,
        state: State,
        mut step: impl FnMut(&mut State, &RecordBatch) -> Result<(), ArrowError> + Send + 'static,
    ) -> Result<State> {
        let step =
            move |state: &mut State, batch: &_, _| step(state, batch).map(ControlFlow::Continue);
        self.fold_while(fetcher, what, part, priority, state, step)
            .await
    }

    /// As [`Self::fold`], with a `step` that may stop the scan. It also gets [`Scan::input_bytes`].
    pub(super) async fn fold_while<State: Send + 'static>(
        &self,
        fetcher: &Arc<Fetcher>,
        what: &str,
        part: Projection,
        priority: Priority,
        state: State,
        step: impl FnMut(&mut State, &RecordBatch, u64) -> Flow + Send + 'static,
    ) -> Result<State> {
        let scan = self.open(fetcher).await?.scan(fetcher, &part).await?;
        let started = StartedScan { what, part, scan };
        self.fold_started(fetcher, started, priority, state, step)
            .await
    }

    /// As [`Self::fold_while`], for a caller that has had to look at the scan first.
    pub(super) async fn fold_started<State: Send + 'static>(
        &self,
        fetcher: &Arc<Fetcher>,
        started: StartedScan<'_>,
        priority: Priority,
        mut state: State,
        mut step: impl FnMut(&mut State, &RecordBatch, u64) -> Flow + Send + 'static,
    ) -> Result<State> {
        let StartedScan {
            what,
            mut part,
            mut scan,
        } = started;
        let group = part.group;
        let with_place = |error| self.with_place(what, group, error);
        let first_size = scan.batch_size;
        loop {
            let batch_size = scan.batch_size;
            let memory = scan.memory;
            let object = self.object.clone();
            let mut rows = part.rows.clone();
            let decode = move || {
                let take = |batch: &_, input_bytes| step(&mut state, batch, input_bytes);
                let outcome = run(scan, &object, &mut rows, take);
                Ok((outcome, rows, state, step))
            };
            let outcome;
            (outcome, part.rows, state, step) = fetcher
                .scheduler
                .decode(&self.object, priority, memory, decode)
                .await?;
            let needed = match outcome {
                Ok(()) => return Ok(state),
                Err(ScanError::Failed(error)) => return Err(with_place(error)),
                Err(ScanError::Overflow(needed)) => needed,
            };
            part.batch_size = batch_size.after_overflow(needed, first_size);
            if part.batch_size.is_none() || part.rows.is_empty() {
                let cause = format!("a row decodes to over the limit of {}", size(LARGEST_ROW));
                return Err(with_place(Error::damaged(&self.object, cause)));
            }
            // Read-ahead has seen this read already.
            part.tracks_reads = false;
            scan = self.open(fetcher).await?.scan(fetcher, &part).await?;
        }
    }
}

pub(super) type Flow = Result<ControlFlow<()>, ArrowError>;

/// Passes the scan's batches to `step`, and removes their rows from the front of `rows`.
fn run(
    scan: Scan,
    object: &Object,
    rows: &mut Range<u64>,
    mut step: impl FnMut(&RecordBatch, u64) -> Flow,
) -> Result<(), ScanError> {
    let damaged = |cause: &dyn Display| ScanError::from(Error::damaged(object, cause));
    for batch in (scan.start)()? {
        let batch = batch?;
        if batch.num_rows() as u64 > rows.end - rows.start {
            return Err(damaged(&"has more rows than the footer counts"));
        }
        // Views share the bytes of repeated values, but no output does.
        let copied = (batch.columns().iter())
            .map(|column| view_bytes(column))
            .sum::<u64>()
            .saturating_sub(batch.get_array_memory_size() as u64);
        if copied > scan.batch_size.limit() {
            return Err(ScanError::Overflow(copied));
        }
        let flow = step(&batch, scan.input_bytes).map_err(|error| match error {
            ArrowError::InvalidArgumentError(cause) => damaged(&cause),
            other => damaged(&other),
        })?;
        if flow.is_break() {
            return Ok(());
        }
        rows.start += batch.num_rows() as u64;
    }
    match rows.is_empty() {
        true => Ok(()),
        false => Err(damaged(&"has fewer rows than the footer counts")),
    }
}

/// The total length of all the text and binary values in `array`.
fn view_bytes(array: &dyn Array) -> u64 {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().lengths().map(u64::from).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(u64::from).sum(),
        DataType::List(_) => view_bytes(array.as_list::<i32>().values()),
        DataType::FixedSizeList(..) => view_bytes(array.as_fixed_size_list().values()),
        DataType::Map(..) => view_bytes(array.as_map().entries()),
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter();
            fields.map(|field| view_bytes(field)).sum()
        }
        _ => 0,
    }
}

//! `row.json` of a table that is too wide to decode at once.
//!
//! A scan holds a page, a dictionary and a decompressor for each of its leaves. Where those do not fit
//! a decoder's memory, the columns are divided into stripes. Each stripe's part of every row goes to a
//! temporary file, and the parts are then joined row by row.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::file_table::RowFileWriter;
use crate::cache::CacheFolder;
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::range::KIB;
use crate::table::fold::Flow;
use crate::table::values::json;
use crate::table::{Projection, Scan, TableRef, TableSchema};

/// The buffer for writing the temporary file, and for reading each stripe back.
const BUFFER: usize = 64 * KIB as usize;

/// The leaves of one top-level column, and the memory that a scan holds for them.
struct ColumnCost {
    leaves: Vec<usize>,
    memory: u64,
}

/// The leaves of each stripe, or `None` if `scan` may decode all of `leaves` at once.
pub(super) fn plan(
    schema: &TableSchema,
    leaves: &[usize],
    scan: &Scan,
    budget: u64,
) -> Option<Vec<Vec<usize>>> {
    if scan.memory <= budget {
        return None;
    }
    let position_of = |leaf: usize| leaves.partition_point(|&wanted| wanted < leaf);
    let costs = schema.columns_of(leaves).into_iter().map(|column| {
        let held = (column.leaves.clone()).filter_map(|leaf| scan.leaf_memory.get(&leaf).copied());
        ColumnCost {
            leaves: leaves[position_of(column.leaves.start)..position_of(column.leaves.end)]
                .to_vec(),
            memory: held.fold(0, u64::saturating_add),
        }
    });
    divide(costs.collect(), budget)
}

fn divide(columns: Vec<ColumnCost>, budget: u64) -> Option<Vec<Vec<usize>>> {
    let sizes = columns.iter().map(|column| column.memory);
    let largest = sizes.clone().max()?;
    // The largest column has to be held in any case.
    if sizes.fold(0, u64::saturating_add) - largest <= budget {
        return None;
    }
    let mut stripes = Vec::new();
    let mut stripe = Vec::new();
    let mut memory = 0_u64;
    for column in columns {
        if !stripe.is_empty() && memory.saturating_add(column.memory) > budget {
            stripes.push(std::mem::take(&mut stripe));
            memory = 0;
        }
        stripe.extend(column.leaves);
        memory = memory.saturating_add(column.memory);
    }
    stripes.push(stripe);
    Some(stripes)
}

/// Decodes the rows of one projection as JSON, a stripe at a time.
pub(super) struct StripedRows<'a> {
    pub(super) fetcher: &'a Arc<Fetcher>,
    pub(super) source: &'a TableRef,
    pub(super) part: Projection,
    pub(super) stripes: Vec<Vec<usize>>,
}

impl StripedRows<'_> {
    /// Writes the rows to `writer`. It writes only the first ones if `should_stop` says so, which is
    /// given a stripe's bytes of output and of input.
    pub(super) async fn write(
        mut self,
        mut writer: RowFileWriter,
        should_stop: impl Fn(u64, u64) -> bool + Copy + Send + 'static,
    ) -> Result<RowFileWriter> {
        let folder = self.fetcher.scheduler.scratch_folder();
        let object = &self.source.object;
        let priority = writer.sink.priority();
        let mut spill = Spill::new(folder).map_err(|error| no_room(folder, &error))?;
        for leaves in self.stripes {
            let stripe = Projection {
                leaves,
                // Read-ahead has seen the scan of all columns.
                tracks_reads: false,
                ..self.part.clone()
            };
            let step = move |spill: &mut Spill, batch: &_, input_bytes| {
                Ok(match spill.add(batch)? {
                    ControlFlow::Continue(()) if should_stop(spill.stripe_bytes(), input_bytes) => {
                        ControlFlow::Break(())
                    }
                    flow => flow,
                })
            };
            spill = self
                .source
                .fold_while(self.fetcher, "a column", stripe, priority, spill, step)
                .await?;
            let rows = spill
                .end_stripe()
                .map_err(|error| no_room(folder, &error))?;
            self.part.rows.end = self.part.rows.start + rows;
        }
        let rows = self.part.rows.end - self.part.rows.start;
        let memory = spill.join_memory();
        let join = move || Ok(spill.join(rows, &mut writer).map(|()| writer));
        let joined = self
            .fetcher
            .scheduler
            .decode(object, priority, memory, join)
            .await?;
        joined.map_err(|error| no_room(folder, &error))
    }
}

fn no_room(folder: &CacheFolder, error: &io::Error) -> Error {
    let cause = format!("has no room to decode a wide table in ({error}); see --cache-dir");
    Error::refused(folder.path().display(), cause)
}

/// The stripes, one after another. Each has for every row a `u64` length and that row's JSON members.
struct Spill {
    file: BufWriter<File>,
    len: u64,
    stripes: Vec<Range<u64>>,
    /// Those of the stripe that is being written.
    rows: u64,
    /// Kept apart from the decoder's errors, which count as damage to the table.
    failure: Option<io::Error>,
}

impl Spill {
    fn new(folder: &CacheFolder) -> io::Result<Self> {
        // A mount also serves without a cache folder that it can write.
        let file = folder.temporary_file().or_else(|_| tempfile::tempfile())?;
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER, file),
            len: 0,
            stripes: Vec::new(),
            rows: 0,
            failure: None,
        })
    }

    fn stripe_bytes(&self) -> u64 {
        self.len - self.stripes.last().map_or(0, |last| last.end)
    }

    fn add(&mut self, batch: &RecordBatch) -> Flow {
        json::for_each_row(batch, |members| {
            if let Err(error) = self.add_row(members) {
                self.failure.get_or_insert(error);
            }
        })?;
        Ok(match self.failure {
            Some(_) => ControlFlow::Break(()),
            None => ControlFlow::Continue(()),
        })
    }

    fn add_row(&mut self, members: &[u8]) -> io::Result<()> {
        let len = (members.len() as u64).to_le_bytes();
        self.len += (len.len() + members.len()) as u64;
        self.rows += 1;
        self.file.write_all(&len)?;
        self.file.write_all(members)
    }

    /// Returns how many rows the stripe has.
    fn end_stripe(&mut self) -> io::Result<u64> {
        self.stripes.push(self.len - self.stripe_bytes()..self.len);
        self.failure
            .take()
            .map_or(Ok(std::mem::take(&mut self.rows)), Err)
    }

    fn join_memory(&self) -> u64 {
        (self.stripes.len() * BUFFER) as u64
    }

    fn join(self, rows: u64, writer: &mut RowFileWriter) -> io::Result<()> {
        let file = self.file.into_inner()?;
        let reader = |stripe: &Range<u64>| {
            BufReader::with_capacity(
                BUFFER,
                ReaderAt {
                    file: &file,
                    position: stripe.start,
                },
            )
        };
        let mut readers = Vec::from_iter(self.stripes.iter().map(reader));
        let mut members = Vec::new();
        for _ in 0..rows {
            members.clear();
            for reader in &mut readers {
                append_members(reader, &mut members)?;
            }
            writer.row_json(&members);
        }
        Ok(())
    }
}

fn append_members(stripe: &mut impl Read, members: &mut Vec<u8>) -> io::Result<()> {
    let mut len = [0; size_of::<u64>()];
    stripe.read_exact(&mut len)?;
    if !members.is_empty() {
        members.push(b',');
    }
    let start = members.len();
    members.resize(start + u64::from_le_bytes(len) as usize, 0);
    stripe.read_exact(&mut members[start..])
}

/// One of several readers of a file, each at a position of its own.
struct ReaderAt<'a> {
    file: &'a File,
    position: u64,
}

impl Read for ReaderAt<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(out, self.position)?;
        self.position += len as u64;
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stripes_of(sizes: &[u64], budget: u64) -> Option<Vec<Vec<usize>>> {
        let column = |(leaf, &memory)| ColumnCost {
            leaves: vec![leaf],
            memory,
        };
        divide(sizes.iter().enumerate().map(column).collect(), budget)
    }

    #[test]
    fn a_stripe_takes_the_columns_that_fit_and_at_least_one() {
        let stripes = vec![vec![0, 1], vec![2], vec![3], vec![4, 5]];
        assert_eq!(stripes_of(&[5, 5, 1, 30, 4, 6], 10), Some(stripes));
    }

    #[test]
    fn one_large_column_is_no_reason_for_stripes() {
        assert_eq!(stripes_of(&[4, 500, 6], 10), None);
        assert_eq!(stripes_of(&[], 10), None);
    }
}

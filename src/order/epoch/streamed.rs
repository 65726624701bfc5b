//! The block shuffle as a list of samples, addressed by position.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::plan::EpochPlan;
use super::prefetch::{EpochPrefetcher, Readers, Visit};
use super::shuffle::EpochOrder;
use crate::dataset::BlockList;
use crate::error::Result;
use crate::fetch::Content;
use crate::shard::{Entry, FileNumber, Kind, Listing, RunFiles};

/// One sample costs its block, and the second starts the fetch of its window.
const READERS: Readers = Readers::Together { warm_up: 2 };

pub(crate) struct Streamed {
    list: Arc<dyn BlockList>,
    order: EpochOrder,
    prefetcher: OnceCell<Arc<EpochPrefetcher>>,
}

/// The sample at one position, with the groups of files that were asked for.
struct Sample {
    visit: Visit,
    run: usize,
    index: u64,
}

impl Sample {
    async fn at(
        prefetcher: &Arc<EpochPrefetcher>,
        position: u64,
        groups: &[usize],
    ) -> Result<Self> {
        let window = prefetcher.plan().shuffle.window_at(position);
        let visit = prefetcher.visit(window, position..position + 1, groups);
        let (run, index) = visit.window.order.sample_at(position);
        visit.prepare(run, groups).await?;
        Ok(Self { visit, run, index })
    }

    fn table(&self, group: usize) -> (&RunFiles, usize) {
        self.visit.window.table(self.run, group, self.index)
    }
}

fn file_number(plan: &EpochPlan, group: usize, nth: usize) -> FileNumber {
    (nth * plan.groups.len() + group) as FileNumber
}

/// The methods are those of a [`crate::dataset::SampleList`].
impl Streamed {
    /// Reads nothing yet.
    pub(crate) fn new(list: Arc<dyn BlockList>, order: EpochOrder) -> Self {
        Self {
            list,
            order,
            prefetcher: OnceCell::new(),
        }
    }

    async fn prefetcher(&self) -> Result<&Arc<EpochPrefetcher>> {
        let start = || async {
            let plan = Box::pin(EpochPlan::new(self.list.clone(), self.order)).await?;
            EpochPrefetcher::new(plan, READERS, 1)
        };
        self.prefetcher.get_or_try_init(start).await
    }

    pub(crate) async fn lookup(&self, position: u64, name: &[u8]) -> Result<Option<FileNumber>> {
        let prefetcher = self.prefetcher().await?;
        let Some(group) = prefetcher.plan().group_of(name) else {
            return Ok(None);
        };
        let sample = Sample::at(prefetcher, position, &[group]).await?;
        let (table, row) = sample.table(group);
        let found = table.find(row, name)?;
        Ok(found.map(|(nth, _)| file_number(prefetcher.plan(), group, nth)))
    }

    pub(crate) async fn list(&self, position: u64) -> Result<Listing<FileNumber>> {
        let prefetcher = self.prefetcher().await?;
        let groups = prefetcher.plan().all_groups();
        let sample = Sample::at(prefetcher, position, &groups).await?;
        let mut entries = Vec::new();
        let mut fault = None;
        for group in groups {
            let (table, row) = sample.table(group);
            match table.files(row) {
                Ok(files) => entries.extend(files.enumerate().map(|(nth, file)| Entry {
                    name: file.name().listed.clone(),
                    kind: Kind::File,
                    node: file_number(prefetcher.plan(), group, nth),
                })),
                Err(error) => fault = fault.or(Some(error)),
            }
        }
        Ok(Listing::of(entries).with_fault(fault))
    }

    pub(crate) async fn open(&self, position: u64, file: FileNumber) -> Result<Content> {
        let prefetcher = self.prefetcher().await?;
        let plan = prefetcher.plan();
        let number = file as usize;
        let nth = number / plan.groups.len();
        let group = number % plan.groups.len();
        let sample = Sample::at(prefetcher, position, &[group]).await?;
        let (table, row) = sample.table(group);
        let extents = table
            .files(row)?
            .nth(nth)
            .expect("it was looked up")
            .extents();
        Ok(Content::joined(plan.id.nth(position).nth(file), extents))
    }
}

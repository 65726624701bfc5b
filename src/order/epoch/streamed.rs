//! The block shuffle as a list of samples, addressed by position.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::plan::EpochPlan;
use super::prefetch::Plan;
use super::prefetch::{EpochPrefetcher, Readers};
use super::shuffle::EpochOrder;
use crate::dataset::BlockList;
use crate::error::Result;
use crate::shard::FileNumber;
use crate::shard::{SampleFiles, Wanted};

/// One sample costs its block, and the second starts the fetch of its window.
const READERS: Readers = Readers::Together { warm_up: 2 };

pub(crate) struct Streamed {
    list: Arc<dyn BlockList>,
    order: EpochOrder,
    readers: Readers,
    prefetcher: OnceCell<Arc<EpochPrefetcher>>,
}

impl Streamed {
    /// Reads nothing yet. A `plan` has all positions that will be read.
    pub(crate) fn new(list: Arc<dyn BlockList>, order: EpochOrder, plan: Option<Plan>) -> Self {
        Self {
            list,
            order,
            readers: plan.map_or(READERS, Readers::Planned),
            prefetcher: OnceCell::new(),
        }
    }

    async fn prefetcher(&self) -> Result<&Arc<EpochPrefetcher>> {
        let start = || async {
            let plan = Box::pin(EpochPlan::new(self.list.clone(), self.order)).await?;
            EpochPrefetcher::new(plan, self.readers.clone())
        };
        self.prefetcher.get_or_try_init(start).await
    }

    pub(crate) async fn files(&self, position: u64, wanted: Wanted<'_>) -> Result<SampleFiles> {
        let prefetcher = self.prefetcher().await?;
        let plan = prefetcher.plan();
        let group_count = plan.groups.len();
        let groups = match wanted {
            Wanted::Named(name) => Vec::from_iter(plan.group_of(name)),
            Wanted::Numbered(number) => vec![number as usize % group_count],
            _ => plan.all_groups(),
        };
        let mut all = SampleFiles::default();
        if groups.is_empty() {
            return Ok(all);
        }
        let visit = prefetcher.visit(
            plan.shuffle.window_at(position),
            position..position + 1,
            &groups,
        );
        for (mut files, group) in visit
            .files(position, &groups)
            .await?
            .into_iter()
            .zip(groups)
        {
            for (nth, file) in files.found.iter_mut().enumerate() {
                file.number = (nth * group_count + group) as FileNumber;
            }
            all.append(files);
        }
        match wanted {
            Wanted::Named(name) => all.keep_named(name),
            Wanted::Numbered(number) => all.found.retain(|file| file.number == number),
            _ => {}
        }
        Ok(all)
    }
}

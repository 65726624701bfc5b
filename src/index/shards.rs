//! Scans shards, and writes the results as stored indexes.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{IndexStore, Observer, Summary, cannot_write};
use crate::catalog::walk::all_shards;
use crate::catalog::{Catalog, IndexFinder};
use crate::error::{Error, Result};
use crate::format::PlanIndex;
use crate::part::Part;
use crate::range::MIB;
use crate::shard::{IndexJob, Shard};
use crate::store::Object;

/// Smaller shards than this are scanned several in the place of one, or they would not fill the link.
const USUAL_SHARD: u64 = 256 * MIB;
const MAX_SHARDS_PER_SCAN: u64 = 8;

pub(crate) async fn index_shards(
    catalog: &Catalog,
    store: &IndexStore,
    part: Part,
    observer: &Observer<'_>,
) -> Result<Summary> {
    let shards = all_shards(catalog).await?.into_iter();
    let shards = shards.filter(|(_, format)| !format.indexes.is_empty());
    let of_part = shards.skip(part.index).step_by(part.count);
    let plans = of_part.flat_map(|(shard, format)| {
        format
            .indexes
            .iter()
            .map(move |&plan| (shard.clone(), plan))
    });
    let plan = |(shard, plan): (Shard, PlanIndex)| {
        task_for(
            store,
            shard.object.clone(),
            plan(shard, catalog.options.tokens.clone()),
        )
    };
    let tasks: Vec<_> = stream::iter(plans)
        .map(plan)
        .buffered(catalog.concurrency().small_requests)
        .try_collect()
        .await?;

    let mut jobs = Vec::new();
    let mut already_done = 0;
    for task in tasks {
        match task {
            ShardTask::Needless => {}
            ShardTask::Done => already_done += 1,
            ShardTask::Due(object, job) => jobs.push((object, job)),
        }
    }
    let due = jobs.len();
    let failed = index_all(store, jobs, catalog.concurrency().scans() as u64, observer).await?;
    Ok(Summary {
        indexed: due - failed,
        already_done,
        waiting: 0,
        failed,
    })
}

enum ShardTask {
    Needless,
    Done,
    /// A shard to index, with its job or the error from planning that job.
    Due(Arc<Object>, Result<IndexJob>),
}

async fn task_for(
    store: &IndexStore,
    shard: Arc<Object>,
    plan: impl Future<Output = Result<Option<IndexJob>>>,
) -> Result<ShardTask> {
    Ok(match plan.await.transpose() {
        None => ShardTask::Needless,
        Some(Ok(job)) if store.find(&shard, &job.topic).await?.is_some() => ShardTask::Done,
        Some(job) => ShardTask::Due(shard, job),
    })
}

/// Runs `jobs`, and returns how many shards could not be read. A failure to write an index ends the
/// run, since later writes would fail too.
async fn index_all(
    store: &IndexStore,
    jobs: Vec<(Arc<Object>, Result<IndexJob>)>,
    scans: u64,
    observer: &Observer<'_>,
) -> Result<usize> {
    let progress = observer.progress;
    progress.set_length(jobs.len() as u64);
    let index_one = |(shard, job): (Arc<Object>, Result<IndexJob>)| async move {
        let built = async {
            let IndexJob { topic, body } = job?;
            Ok::<_, Error>((topic, body.await?))
        };
        let outcome = match built.await {
            Ok((topic, body)) => store
                .put(&shard, &topic, &body)
                .await
                .map(|()| 0)
                .map_err(cannot_write),
            Err(error) => {
                (observer.on_failure)(&error);
                Ok(1)
            }
        };
        progress.inc(1);
        outcome
    };
    let largest = jobs.iter().map(|(shard, _)| shard.size()).fold(1, u64::max);
    let at_once = (scans * USUAL_SHARD / largest).clamp(scans, scans * MAX_SHARDS_PER_SCAN);
    let outcomes = stream::iter(jobs)
        .map(index_one)
        .buffer_unordered(at_once as usize);
    let failed = outcomes
        .try_fold(0, |total, failed| async move { Ok(total + failed) })
        .await;
    progress.finish_and_clear();
    failed
}

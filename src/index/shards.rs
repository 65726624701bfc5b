//! Scans shards, and writes the results as stored indexes.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{IndexStore, Observer, Summary, cannot_write};
use crate::catalog::walk::all_shards;
use crate::catalog::{Catalog, IndexFinder};
use crate::error::{Error, Result};
use crate::format::{IndexJob, PlanIndex, Shard};
use crate::part::Part;
use crate::range::GIB;
use crate::store::Object;

/// The shard bytes to scan concurrently. One large shard's scan already uses many connections, but
/// it takes several small shards to fill the link.
const BYTES_AT_ONCE: u64 = GIB;
const SCANS_AT_ONCE: RangeInclusive<u64> = 4..=32;
const LOOKUPS_AT_ONCE: usize = 64;

pub(crate) async fn index_shards(
    catalog: &Catalog,
    store: &IndexStore,
    part: Part,
    observer: &Observer<'_>,
) -> Result<Summary> {
    let shards = all_shards(catalog).await?.into_iter();
    let shards = shards.filter(|(_, format)| !format.indexes.is_empty());
    let own = shards.skip(part.index).step_by(part.count);
    let plans = own.flat_map(|(shard, format)| {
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
        .buffered(LOOKUPS_AT_ONCE)
        .try_collect()
        .await?;

    let (mut jobs, mut already_done) = (Vec::new(), 0);
    for task in tasks {
        match task {
            Task::Needless => {}
            Task::Done => already_done += 1,
            Task::Due(object, job) => jobs.push((object, job)),
        }
    }
    let (due, failed) = (jobs.len(), index_all(store, jobs, observer).await?);
    Ok(Summary {
        indexed: due - failed,
        already_done,
        waiting: 0,
        failed,
    })
}

enum Task {
    Needless,
    Done,
    /// A shard to index, with its job or the error from planning that job.
    Due(Arc<Object>, Result<IndexJob>),
}

async fn task_for(
    store: &IndexStore,
    shard: Arc<Object>,
    plan: impl Future<Output = Result<Option<IndexJob>>>,
) -> Result<Task> {
    Ok(match plan.await.transpose() {
        None => Task::Needless,
        Some(Ok(job)) if store.find(&shard, &job.topic).await?.is_some() => Task::Done,
        Some(job) => Task::Due(shard, job),
    })
}

/// Runs `jobs`, and returns how many shards could not be read. A failure to write an index ends the
/// run, since later writes would fail too.
async fn index_all(
    store: &IndexStore,
    jobs: Vec<(Arc<Object>, Result<IndexJob>)>,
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
    let at_once = (BYTES_AT_ONCE / largest).clamp(*SCANS_AT_ONCE.start(), *SCANS_AT_ONCE.end());
    let outcomes = stream::iter(jobs)
        .map(index_one)
        .buffer_unordered(at_once as usize);
    let failed = outcomes
        .try_fold(0, |total, failed| async move { Ok(total + failed) })
        .await;
    progress.finish_and_clear();
    failed
}

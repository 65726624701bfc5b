//! `index`: scans shards once, and stores the results for every node to use.

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;

use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};

use super::options::Options;
use super::stack::Stack;
use super::values::{self, Part};
use super::{log_to_stderr, print};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{IndexJob, IndexStore, PlanIndex, Shard, TokenOptions};
use crate::range::GIB;
use crate::store::Object;
use crate::text::printable;
use crate::tree::{SeriesIndexed, all_shards, index_series};

/// One large shard's scan already uses many connections; small ones need company to fill the link.
const BYTES_AT_ONCE: u64 = GIB;
const SCANS_AT_ONCE: RangeInclusive<u64> = 4..=32;
const LOOKUPS_AT_ONCE: usize = 64;

#[derive(Args)]
pub(super) struct IndexCommand {
    /// s3://BUCKET/PREFIX, gs://…, az://… or a local folder
    source: String,
    /// Write to this prefix or folder, which mounts then need as --index-url [default: SOURCE/.shardfs]
    #[arg(long, env = "SHARDFS_TO", value_name = "URL")]
    to: Option<String>,
    /// Do the Ith of N equal parts; I may count from 0 or from 1
    #[arg(long, env = "SHARDFS_PART", value_name = "I/N", default_value = "0/1", value_parser = values::part)]
    part: Part,
    #[command(flatten)]
    options: Options,
}

impl IndexCommand {
    pub(super) fn run(mut self) -> Result<()> {
        log_to_stderr();
        // With SHARDFS_INDEX_URL set for a whole cluster, indexes go where its mounts will look.
        self.options.index_url = self.to.or(self.options.index_url);
        let tokens = self.options.tokens();
        let stack = Stack::open_to_index(&self.source, self.options)?;
        stack.handle.block_on(async {
            let shards = complete_shards(&stack, self.part, &tokens).await?;
            let series = complete_series(&stack, self.part).await?;
            if shards + series == 0 {
                return Ok(());
            }
            let cause =
                format!("{shards} of its shards and {series} of its series could not be indexed");
            Err(Error::damaged(&self.source, cause))
        })
    }
}

/// Prints a summary, and returns how many failed.
async fn complete_shards(stack: &Stack, part: Part, tokens: &Arc<TokenOptions>) -> Result<usize> {
    let index_store = &*stack.index_store;
    let shards = all_shards(&stack.root).await?.into_iter();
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
            index_store,
            shard.object.clone(),
            plan(shard, tokens.clone()),
        )
    };
    let tasks: Vec<_> = stream::iter(plans)
        .map(plan)
        .buffered(LOOKUPS_AT_ONCE)
        .try_collect()
        .await?;
    let (mut jobs, mut done) = (Vec::new(), 0);
    for task in tasks {
        match task {
            Task::Needless => {}
            Task::Done => done += 1,
            Task::Due(object, job) => jobs.push((object, job)),
        }
    }
    let (due, failed) = (jobs.len(), index_all(index_store, jobs).await?);
    let summary = format!(
        "{} indexed, {done} already done, {failed} failed; the indexes are in {}\n",
        due - failed,
        printable(index_store.url().as_bytes())
    );
    print(summary.as_bytes())?;
    Ok(failed)
}

/// Prints a summary, and returns how many failed.
async fn complete_series(stack: &Stack, part: Part) -> Result<usize> {
    let is_own = |position| position % part.count == part.index;
    let (mut now, mut already, mut waiting, mut failed) = (0, 0, 0, 0);
    for outcome in index_series(&stack.root, &stack.index_store, is_own).await? {
        match outcome {
            Ok(SeriesIndexed::Now) => now += 1,
            Ok(SeriesIndexed::Already) => already += 1,
            Ok(SeriesIndexed::NotYet) => waiting += 1,
            Err(error) => {
                failed += 1;
                let _ = writeln!(io::stderr(), "shardfs: {}", cannot_write(error));
            }
        }
    }
    let summary = format!(
        "series: {now} indexed, {already} already done, {waiting} waiting for other shards, \
         {failed} failed\n"
    );
    print(summary.as_bytes())?;
    Ok(failed)
}

enum Task {
    Needless,
    Done,
    /// Or it has failed already.
    Due(Arc<Object>, Result<IndexJob>),
}

async fn task_for(
    index_store: &IndexStore,
    shard: Arc<Object>,
    plan: impl Future<Output = Result<Option<IndexJob>>>,
) -> Result<Task> {
    Ok(match plan.await.transpose() {
        None => Task::Needless,
        Some(Ok(job)) if index_store.find(&shard, &job.topic).await?.is_some() => Task::Done,
        Some(job) => Task::Due(shard, job),
    })
}

/// Goes on past a shard that cannot be read, and returns how many there were. An index that cannot
/// be written ends it, since the next would fare no better.
async fn index_all(
    index_store: &IndexStore,
    jobs: Vec<(Arc<Object>, Result<IndexJob>)>,
) -> Result<usize> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} shards, {eta} left");
    let progress =
        &ProgressBar::new(jobs.len() as u64).with_style(style.expect("the template is fixed"));
    let index_one = |(shard, job): (Arc<Object>, Result<IndexJob>)| async move {
        let built = async {
            let IndexJob { topic, body } = job?;
            Ok::<_, Error>((topic, body.await?))
        };
        let outcome = match built.await {
            Ok((topic, body)) => index_store
                .put(&shard, &topic, &body)
                .await
                .map(|()| 0)
                .map_err(cannot_write),
            Err(error) => {
                let _ = progress.suspend(|| writeln!(io::stderr(), "shardfs: {error}"));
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

fn cannot_write(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Denied => Error::denied(
            error.subject(),
            "may not be written; allow that (in S3, s3:PutObject), or pass --to a place that you can write",
        ),
        _ => error,
    }
}

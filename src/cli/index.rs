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
use crate::format::{Format, Shard, Shelf};
use crate::range::GIB;
use crate::store::Store;
use crate::text::printable;
use crate::tree::all_shards;

/// One large shard's scan already uses many connections; small ones need company to fill the link.
const BYTES_AT_ONCE: u64 = GIB;
const SCANS_AT_ONCE: RangeInclusive<u64> = 4..=32;
const LOOKUPS_AT_ONCE: usize = 64;

#[derive(Args)]
pub(super) struct IndexCommand {
    /// s3://BUCKET/PREFIX or a local folder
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
        let to = self.to.or(self.options.index_url.take());
        let (s3, retry_for) = (self.options.s3(), self.options.retry_for);
        let stack = Stack::open(&self.source, self.options)?;
        stack.handle.block_on(async {
            let shelf = match to {
                Some(url) => Shelf::apart(Arc::new(
                    Store::connect_to_write(&url, &s3, retry_for).await?,
                )),
                None => Shelf::in_source(stack.store.clone()),
            };
            let shards = all_shards(&stack.root)
                .await?
                .into_iter()
                .filter(|(_, format)| format.index.is_some());
            let own: Vec<_> = shards
                .skip(self.part.index)
                .step_by(self.part.count)
                .collect();
            let (total, wanted) = (own.len(), not_yet_indexed(&shelf, own).await?);
            let failed = index_all(&shelf, &wanted).await?;
            let summary = format!(
                "{} indexed, {} already done, {failed} failed; the indexes are in {}",
                wanted.len() - failed,
                total - wanted.len(),
                printable(shelf.url().as_bytes())
            );
            print(format!("{summary}\n").as_bytes())?;
            match failed {
                0 => Ok(()),
                _ => Err(Error::damaged(
                    &self.source,
                    format!("{failed} of its shards could not be indexed"),
                )),
            }
        })
    }
}

type Job = (Shard, &'static Format);

async fn not_yet_indexed(shelf: &Shelf, jobs: Vec<Job>) -> Result<Vec<Job>> {
    let unless_done =
        |job: Job| async move { Ok(shelf.find(&job.0.object).await?.is_none().then_some(job)) };
    let wanted: Vec<_> = stream::iter(jobs)
        .map(unless_done)
        .buffered(LOOKUPS_AT_ONCE)
        .try_collect()
        .await?;
    Ok(wanted.into_iter().flatten().collect())
}

/// Goes on past a shard that cannot be read, and returns how many there were. An index that cannot
/// be written ends it, since the next would fare no better.
async fn index_all(shelf: &Shelf, jobs: &[Job]) -> Result<usize> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} shards, {eta} left");
    let progress =
        &ProgressBar::new(jobs.len() as u64).with_style(style.expect("the template is fixed"));
    let index_one = |(shard, format): &Job| {
        let (object, name) = (shard.object.clone(), format.name);
        let built = format.index.expect("only such formats are jobs")(shard.clone());
        async move {
            let outcome = match built.await {
                Ok(body) => shelf
                    .put(&object, name, &body)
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
        }
    };
    let largest = jobs.iter().map(|(shard, _)| shard.object.size()).fold(1, u64::max);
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
            "may not be written; allow s3:PutObject, or pass --to a place that you can write",
        ),
        _ => error,
    }
}

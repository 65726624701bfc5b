//! Stored indexes: their layout in a store, and the work of `shardfs index`.

mod series;
mod shards;
mod store;
mod views;

use indicatif::ProgressBar;

pub(crate) use self::series::index_series;
pub(crate) use self::shards::index_shards;
pub(crate) use self::store::IndexStore;
pub(crate) use self::views::index_views;
use crate::ErrorKind;
use crate::error::Error;

/// Receives the progress and failures of a run of `index`.
pub(crate) struct Observer<'a> {
    /// Counts shards.
    pub(crate) progress: &'a ProgressBar,
    /// Called for each shard or series that cannot be indexed. The run goes on.
    pub(crate) on_failure: &'a dyn Fn(&Error),
}

/// How many shards, series or views had each outcome.
#[derive(Default, PartialEq)]
pub(crate) struct Summary {
    pub(crate) indexed: usize,
    pub(crate) already_done: usize,
    /// Series with shards that another task has yet to scan. The last task to finish indexes them.
    pub(crate) waiting: usize,
    pub(crate) failed: usize,
}

fn cannot_write(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Denied => Error::denied(
            error.subject(),
            format!(
                "may not be written; allow that (in S3, s3:PutObject), or pass --to a place that \
                 you can write: {}",
                error.cause()
            ),
        ),
        _ => error,
    }
}

//! The orders in which a dataset is read, and what is fetched ahead of their readers.

mod epoch;
mod permutation;
mod prefetch;

pub(crate) use self::epoch::{
    EpochOrder, Resharded, SequenceOrder, Sequences, ShardKind, Streamed,
};
pub(crate) use self::permutation::sample_at;
pub(crate) use self::prefetch::{Access, SamplePrefetcher, prefetch_after};

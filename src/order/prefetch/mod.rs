//! Prefetches upcoming samples by repeating on them the accesses (list, lookup, read) that readers
//! made to recent samples. `stride` predicts which samples come next. `objects` prefetches the
//! plain objects of a folder by the same policy.

mod follower;
mod objects;
mod stride;

use std::num::NonZeroUsize;
use std::sync::Arc;

use futures_util::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) use self::follower::PlanFollower;
pub(crate) use self::objects::prefetch_after;
use self::stride::StridePredictor;
use super::OrderedSamples;
use crate::shard::Wanted;

const MAX_AHEAD: u64 = 1024;
/// Bounds the queue, since a reader that only looks up names can outrun the store.
const MAX_QUEUED: usize = 4096;
const MAX_ACCESSES: NonZeroUsize = NonZeroUsize::new(16).unwrap();
/// An access is no longer repeated once this many samples have gone by without a reader making it.
const ACCESS_LIFETIME: u64 = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    List,
    ReadAll,
    /// For a table, the lookup alone decodes the cell.
    Lookup(Vec<u8>),
    Read(Vec<u8>),
}

pub(crate) struct SamplePrefetcher {
    state: Mutex<RecentAccesses>,
    queued: Arc<Semaphore>,
}

struct RecentAccesses {
    strides: StridePredictor,
    /// Recent accesses, each with the value of `prefetch_steps` when it was last seen.
    accesses: LruCache<Access, u64>,
    /// How many opened positions have triggered a prefetch. The clock that ages `accesses`.
    prefetch_steps: u64,
}

impl SamplePrefetcher {
    pub(crate) fn new() -> Self {
        Self {
            state: Mutex::new(RecentAccesses {
                strides: StridePredictor::default(),
                accesses: LruCache::new(MAX_ACCESSES),
                prefetch_steps: 0,
            }),
            queued: Arc::new(Semaphore::new(MAX_QUEUED)),
        }
    }

    pub(crate) fn note(&self, access: Access) {
        let state = &mut *self.state.lock();
        state.accesses.put(access, state.prefetch_steps);
    }

    /// Records that `position` is being opened, and prefetches the positions predicted to follow.
    pub(crate) fn step(&self, samples: &Arc<OrderedSamples>, position: u64, count: u64) {
        let whole = samples.list.as_shard();
        // Samples prefetched for all the ranks on this machine must stay cached until they are
        // read.
        let sample_bytes = whole.object.size() / count + 1;
        let room = (whole.scheduler().allowance(samples.id) / sample_bytes).min(MAX_AHEAD);
        let mut state = self.state.lock();
        let (stride, due) = state.strides.step(position, room);
        let is_alive =
            |(_, seen): &(&Access, &u64)| state.prefetch_steps - **seen <= ACCESS_LIFETIME;
        let accesses: Arc<[Access]> = state
            .accesses
            .iter()
            .filter(is_alive)
            .map(|(access, _)| access.clone())
            .collect();
        state.prefetch_steps += u64::from(!due.is_empty());
        drop(state);
        let due = Vec::from_iter(due.into_iter().filter(|&next| next < count));
        if due.is_empty() || accesses.is_empty() || samples.is_fetched_ahead(stride) {
            return;
        }
        let Ok(queued) = self.queued.clone().try_acquire_many_owned(due.len() as u32) else {
            return;
        };
        whole.scheduler().lease(samples.id, room * sample_bytes);
        let samples = samples.clone();
        tokio::spawn(async move {
            for position in due {
                let load = visit(samples.clone(), position, accesses.clone());
                samples.list.as_shard().scheduler().start_ahead(load).await;
            }
            drop(queued);
        });
    }
}

/// Ignores errors: the reader that reaches this sample will hit them and report them.
async fn visit(samples: Arc<OrderedSamples>, position: u64, accesses: Arc<[Access]>) {
    let samples = &samples;
    let accesses = &accesses;
    let repeat = |nth: usize| async move {
        let (wanted, is_read) = match &accesses[nth] {
            Access::List => (Wanted::Names, false),
            Access::ReadAll => (Wanted::All, true),
            Access::Lookup(name) => (Wanted::Named(name), false),
            Access::Read(name) => (Wanted::Named(name), true),
        };
        let found = samples
            .files(position, wanted)
            .await
            .unwrap_or_default()
            .found;
        Vec::from_iter(
            found
                .into_iter()
                .filter(|_| is_read)
                .map(|file| samples.content(position, file)),
        )
    };
    let files = join_all((0..accesses.len()).map(repeat)).await.concat();
    let _ = samples.list.as_shard().fetcher.fetch_ahead(&files).await;
}

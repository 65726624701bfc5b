//! Prefetches upcoming samples by repeating on them the accesses (list, lookup, read) that readers
//! made to recent samples. `stride` predicts which samples come next. `objects` prefetches the
//! plain objects of a folder by the same policy.

mod objects;
mod stride;

use std::num::NonZeroUsize;
use std::sync::Arc;

use futures_util::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) use self::objects::prefetch_after;
use self::stride::StridePredictor;
use crate::dataset::SampleList;
use crate::error::Result;
use crate::scheduler::Concurrency;

const MAX_AHEAD: u64 = 1024;
/// Bounds the queue, since a reader that only looks up names can outrun the store.
const MAX_QUEUED: usize = 4096;
const MAX_ACCESSES: NonZeroUsize = NonZeroUsize::new(16).unwrap();
/// An access is no longer repeated once this many samples have gone by without a reader making it.
const ACCESS_LIFETIME: u64 = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    List,
    /// For a table, the lookup alone decodes the cell.
    Lookup(Vec<u8>),
    Read(Vec<u8>),
}

pub(crate) struct SamplePrefetcher {
    state: Mutex<State>,
    queued: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

struct State {
    strides: StridePredictor,
    /// Recent accesses, each with the value of `prefetch_steps` when it was last seen.
    accesses: LruCache<Access, u64>,
    /// How many opened positions have triggered a prefetch. The clock that ages `accesses`.
    prefetch_steps: u64,
}

impl SamplePrefetcher {
    pub(crate) fn new(concurrency: &Concurrency) -> Self {
        Self {
            state: Mutex::new(State {
                strides: StridePredictor::default(),
                accesses: LruCache::new(MAX_ACCESSES),
                prefetch_steps: 0,
            }),
            queued: Arc::new(Semaphore::new(MAX_QUEUED)),
            running: Arc::new(Semaphore::new(concurrency.small_requests)),
        }
    }

    pub(crate) fn note(&self, access: Access) {
        let state = &mut *self.state.lock();
        state.accesses.put(access, state.prefetch_steps);
    }

    /// Records that `position` is being opened, and prefetches the positions predicted to follow.
    /// `index_of(position, stride)` gives a position's sample index, or `None` to skip it.
    pub(crate) fn step(
        &self,
        samples: &Arc<dyn SampleList>,
        position: u64,
        count: u64,
        index_of: impl Fn(u64, u64) -> Option<u64>,
    ) {
        // Samples prefetched for all the ranks on this machine must stay cached until they are
        // read.
        let room = samples.as_shard().fetcher.cache().capacity()
            / 8
            / (samples.as_shard().object.size() / count + 1);
        let mut state = self.state.lock();
        let (stride, due) = state.strides.step(position, room.min(MAX_AHEAD));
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
        let indexes = due
            .into_iter()
            .filter(|&next| next < count && !accesses.is_empty())
            .filter_map(|next| index_of(next, stride));
        for index in indexes {
            let Ok(queued) = self.queued.clone().try_acquire_owned() else {
                return;
            };
            let samples = samples.clone();
            let accesses = accesses.clone();
            let running = self.running.clone();
            tokio::spawn(async move {
                let _permits = (queued, running.acquire().await);
                // Ignore errors: the reader that reaches this sample will hit them and report them.
                let _ = visit(&*samples, index, &accesses).await;
            });
        }
    }
}

async fn visit(samples: &dyn SampleList, index: u64, accesses: &[Access]) -> Result<()> {
    let act = |access: Access| async move {
        match &access {
            Access::List => samples.list(index).await.ok().and(None),
            Access::Lookup(name) => samples.lookup(index, name).await.ok().and(None),
            Access::Read(name) => {
                let file = samples.lookup(index, name).await.ok()??;
                Some(samples.open(index, file).await.ok()?.1)
            }
        }
    };
    let pending: Vec<_> = accesses.iter().cloned().map(act).collect();
    let files: Vec<_> = join_all(pending).await.into_iter().flatten().collect();
    samples.as_shard().fetcher.fetch_ahead(&files).await
}

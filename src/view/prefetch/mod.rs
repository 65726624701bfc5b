//! Does ahead of time, to the samples that come next, what readers have been doing to theirs.

mod stride;

use std::num::NonZeroUsize;
use std::sync::Arc;

use futures_util::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::stride::Strides;
use super::SampleList;
use crate::error::Result;

/// At 30 ms each, enough for thousands of samples a second, and few enough to leave readers their slots.
const AT_ONCE: usize = 64;
const MAX_AHEAD: u64 = 1024;
/// A reader that only looks at names can outrun the store.
const MAX_QUEUED: usize = 4096;
const MAX_ACCESSES: NonZeroUsize = NonZeroUsize::new(16).unwrap();
/// A habit ends when this many samples have gone by without it.
const ACCESS_LIFETIME: u64 = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    List,
    /// For a table, this alone decodes the cell.
    Lookup(Vec<u8>),
    Read(Vec<u8>),
}

pub(crate) struct SamplePrefetcher {
    state: Mutex<State>,
    queued: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

struct State {
    strides: Strides,
    /// Each with the number of samples ordered when it was last seen.
    accesses: LruCache<Access, u64>,
    ordered: u64,
}

impl Default for SamplePrefetcher {
    fn default() -> Self {
        Self {
            state: Mutex::new(State {
                strides: Strides::default(),
                accesses: LruCache::new(MAX_ACCESSES),
                ordered: 0,
            }),
            queued: Arc::new(Semaphore::new(MAX_QUEUED)),
            running: Arc::new(Semaphore::new(AT_ONCE)),
        }
    }
}

impl SamplePrefetcher {
    pub(crate) fn note(&self, access: Access) {
        let state = &mut *self.state.lock();
        state.accesses.put(access, state.ordered);
    }

    /// Notes that `position` is being opened. `index_of` says which sample a position on a stride
    /// holds, if it is one to fetch.
    pub(crate) fn step(
        &self,
        samples: &Arc<dyn SampleList>,
        position: u64,
        count: u64,
        index_of: impl Fn(u64, u64) -> Option<u64>,
    ) {
        // What is fetched ahead for all the ranks of a node has to stay cached until it is read.
        let room = samples.as_shard().fetcher.cache().capacity()
            / 8
            / (samples.as_shard().object.size() / count + 1);
        let mut state = self.state.lock();
        let (stride, due) = state.strides.step(position, room.min(MAX_AHEAD));
        let is_alive = |(_, seen): &(&Access, &u64)| state.ordered - **seen <= ACCESS_LIFETIME;
        let accesses: Arc<[Access]> = state
            .accesses
            .iter()
            .filter(is_alive)
            .map(|(access, _)| access.clone())
            .collect();
        state.ordered += u64::from(!due.is_empty());
        drop(state);
        let indexes = due
            .into_iter()
            .filter(|&next| next < count && !accesses.is_empty())
            .filter_map(|next| index_of(next, stride));
        for index in indexes {
            let Ok(queued) = self.queued.clone().try_acquire_owned() else {
                return;
            };
            let (samples, accesses, running) =
                (samples.clone(), accesses.clone(), self.running.clone());
            tokio::spawn(async move {
                let _permits = (queued, running.acquire().await);
                // A failure is left for the reader that gets there to meet and report.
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

//! All keys of one shard, for a view that needs them in an order of its own. One shard may have more
//! than fit in memory.

use futures_util::TryStreamExt;

use super::scratch::scratch_memory;
use super::spool::Spool;
use crate::error::Result;
use crate::fetch::Weigh;
use crate::range::ObjectRange;
use crate::scheduler::Scheduler;
use crate::shard::{KeyPieces, Keys};

/// A read of any one key decodes this many.
const KEYS_PER_PAGE: u64 = 1024;
const LEN_SIZE: usize = size_of::<u32>();

pub(super) struct ShardKeys {
    /// Each key's length, and then its bytes.
    spool: Spool,
    /// Where each page starts in `spool`, and where the last ends.
    page_starts: Vec<u64>,
    memory_limit: u64,
}

impl ShardKeys {
    pub(super) async fn collect(scheduler: &Scheduler, mut pieces: KeyPieces<'_>) -> Result<Self> {
        let memory_limit = scratch_memory(scheduler) / scheduler.concurrency().decodes() as u64;
        let mut spool = Spool::new(scheduler.scratch_folder(), "compute a view", memory_limit);
        let mut page_starts = Vec::new();
        let mut count = 0;
        while let Some(keys) = pieces.try_next().await? {
            let mut bytes = Vec::new();
            for key in (0..keys.len()).map(|nth| keys.get(nth)) {
                if count % KEYS_PER_PAGE == 0 {
                    page_starts.push(spool.len() + bytes.len() as u64);
                }
                bytes.extend_from_slice(&(key.len() as u32).to_ne_bytes());
                bytes.extend_from_slice(key);
                count += 1;
            }
            spool.append(&bytes)?;
        }
        page_starts.push(spool.len());
        Ok(Self {
            spool,
            page_starts,
            memory_limit,
        })
    }

    /// The keys of `rows`, which do not descend.
    pub(super) fn at(&self, rows: &[u64]) -> Result<Keys> {
        let mut picked = Keys::default();
        for rows in rows.chunk_by(|first, second| first / KEYS_PER_PAGE == second / KEYS_PER_PAGE) {
            let page = (rows[0] / KEYS_PER_PAGE) as usize;
            let range = ObjectRange::new(self.page_starts[page], self.page_starts[page + 1]);
            let bytes = self.spool.read(range)?;
            let keys = Vec::from_iter(split_keys(&bytes));
            for row in rows {
                picked.push(keys[(row % KEYS_PER_PAGE) as usize]);
            }
        }
        Ok(picked)
    }
}

fn split_keys(mut page: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (len, rest) = page.split_first_chunk::<LEN_SIZE>()?;
        let (key, rest) = rest.split_at(u32::from_ne_bytes(*len) as usize);
        page = rest;
        Some(key)
    })
}

impl Weigh for ShardKeys {
    /// Keys on disk count as the most that memory would hold, which bounds the open files.
    fn weight(&self) -> u64 {
        self.spool.len().min(self.memory_limit) + size_of_val(&self.page_starts[..]) as u64
    }
}

//! Notices programs that walk the whole mount. Listing a shard opens it, so such a walk scans or
//! downloads the corpus.

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

use super::process::Process;

/// Desktop search and `locate` index every mount unasked. The kernel cuts names to 15 bytes.
const INDEXERS: [&str; 7] = [
    "updatedb",
    "updatedb.mlocat",
    "updatedb.plocat",
    "baloo_file",
    "tracker-miner-f",
    "localsearch-3",
    "recollindex",
];
/// More shards than a person who has listed the root then opens by hand in one program.
pub(super) const SHARDS_IN_A_CRAWL: u32 = 8;
const PROCESSES_TRACKED: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub(super) fn is_indexer(process: &Process) -> bool {
    INDEXERS.contains(&process.name().as_str())
}

/// The processes that have listed the root, and how many shards each has listed since.
pub(super) struct Crawlers(Mutex<LruCache<u32, u32>>);

impl Default for Crawlers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(PROCESSES_TRACKED)))
    }
}

impl Crawlers {
    pub(super) fn note_root_listing(&self, process: &Process) {
        self.0.lock().get_or_insert(process.id, || 0);
    }

    /// Returns the caller's process, once, when it turns out to be crawling.
    pub(super) fn note_shard_listing(&self, thread: u32) -> Option<Process> {
        if self.0.lock().is_empty() {
            return None;
        }
        let process = Process::of_thread(thread)?;
        let mut processes = self.0.lock();
        let shards = processes.get_mut(&process.id)?;
        *shards = shards.saturating_add(1);
        (*shards == SHARDS_IN_A_CRAWL).then_some(process)
    }
}

//! Keeps the cache folder within its size limit, at a cost to each write that does not grow with
//! the cache.
//!
//! A *survey* walks the folder, measures its real usage and collects the oldest segments as
//! candidates. Writers then evict candidates one by one, as they need room, and start the next
//! survey when none is left. The writer itself looks at the first few hundred files, which is all
//! of a small cache. A background thread does the rest, and meanwhile writers evict the oldest of
//! those seen so far.
//!
//! Unlinking a file takes no lock, so any number of processes evict side by side.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::folder::CacheFolder;
use super::ledger::Ledger;
use super::segment::SEGMENT;
use super::walk::{SegmentFile, walk};
use super::{BLOCK, free_space};
use crate::range::{GIB, MIB};

/// The cap on the default cache size. Users would not expect a default to take more disk.
const LARGEST_DEFAULT_SIZE: u64 = 100 * GIB;
/// The most headroom kept below the limit. It covers writes that were counted but not yet on disk
/// when usage was last measured.
const LARGEST_MARGIN: u64 = 64 * MIB;
/// A survey misses a segment that another process has unlinked but not yet subtracted, and one that
/// it writes behind the walk.
const LARGEST_SURVEY_ERROR: u64 = 2 * SEGMENT;
/// The most files that a writer examines in a row: about 50 ms if each is read from an SSD.
pub(super) const FILES_PER_WRITE: usize = 512;
/// A write frees its own size. In a cache that is far over its limit it evicts at least this many
/// files, and leaves the rest to later writes.
pub(super) const EVICTIONS_PER_WRITE: u64 = 32;
/// About 10 MB of memory, which only a cache of small objects reaches.
const MAX_CANDIDATES: usize = 64 * 1024;

pub(super) struct Evictor {
    folder: Arc<CacheFolder>,
    limit: u64,
    ledger: Ledger,
    /// Held while making room, so that two writers do not both evict for one excess.
    evicting: Mutex<()>,
    candidates: Mutex<Candidates>,
    is_surveying: AtomicBool,
}

#[derive(Default)]
struct Candidates {
    files: BTreeSet<SegmentFile>,
    bytes: u64,
}

impl Candidates {
    /// Adds `file`, and keeps only the oldest files that make up `wanted` bytes.
    fn offer(&mut self, file: SegmentFile, wanted: u64) {
        let bytes = file.bytes;
        if self.files.insert(file) {
            self.bytes += bytes;
        }
        while let Some(newest) = self.files.last()
            && (self.files.len() > MAX_CANDIDATES || self.bytes - newest.bytes >= wanted)
        {
            self.bytes -= newest.bytes;
            self.files.pop_last();
        }
    }

    fn pop_oldest(&mut self) -> Option<SegmentFile> {
        (self.files.pop_first()).inspect(|file| self.bytes -= file.bytes)
    }
}

impl Evictor {
    /// Without a `size`, the limit is half of the available space, which includes what the cache
    /// already uses. A given size is saved, and later overrides a smaller default, so that a command
    /// run without a size does not evict a large cache.
    pub(super) fn open(folder: &Arc<CacheFolder>, size: Option<u64>) -> io::Result<Arc<Self>> {
        let ledger = Ledger::open(folder)?;
        let half = (free_space(folder.path())? + ledger.used().unwrap_or(0)) / 2;
        let default = (ledger.given_size().unwrap_or(0)).max(half.min(LARGEST_DEFAULT_SIZE));
        if let Some(size) = size {
            ledger.save_given_size(size);
        }
        Ok(Arc::new(Self {
            folder: folder.clone(),
            limit: size.unwrap_or(default),
            ledger,
            evicting: Mutex::default(),
            candidates: Mutex::default(),
            is_surveying: AtomicBool::new(false),
        }))
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn used(&self) -> u64 {
        self.ledger.used().unwrap_or(0)
    }

    /// Counts `bytes` that are about to be written, and makes room for them.
    ///
    /// Room comes first from `drop_released`, which returns the disk that it has freed.
    pub(super) fn charge(
        self: &Arc<Self>,
        bytes: u64,
        drop_released: impl Fn() -> Option<u64>,
    ) -> io::Result<()> {
        let ceiling = self.limit - (self.limit / 16).min(LARGEST_MARGIN);
        let fits = |used: Option<u64>| used.is_some_and(|used| used <= ceiling);
        if bytes == 0 || fits(self.ledger.add(bytes as i64)?) {
            return Ok(());
        }
        let _evicting = self.evicting.lock();
        let mut freed = 0;
        for step in 0..EVICTIONS_PER_WRITE + bytes / BLOCK {
            let used = self.ledger.used();
            if fits(used) || (freed >= bytes && step >= EVICTIONS_PER_WRITE) {
                break;
            }
            // With no count, nothing goes before a survey has shown that room is short.
            let evict = || self.next_victim().map(|file| file.remove(&self.folder));
            let evicted = used.and_then(|_| drop_released().map(Ok).or_else(evict));
            let evicted = evicted.transpose()?;
            if let Some(evicted) = evicted {
                freed += evicted;
                self.ledger.add(-(evicted as i64))?;
            } else if !self.is_surveying.load(Ordering::Acquire) {
                // Collecting a tenth at a time spreads the cost of a survey over many writes.
                let excess = used.unwrap_or(0).saturating_sub(ceiling);
                self.survey(ceiling / 10 + excess, bytes)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn next_victim(&self) -> Option<SegmentFile> {
        let oldest = std::iter::from_fn(|| self.candidates.lock().pop_oldest());
        let victim = oldest
            .take(FILES_PER_WRITE)
            .find(|file| file.is_unchanged(&self.folder));
        if victim.is_none() {
            // Any that are left are likely stale too, as when another mount has evicted them.
            *self.candidates.lock() = Candidates::default();
        }
        victim
    }

    /// Collects `wanted` bytes of candidates, and corrects the ledger. `unwritten` bytes have been
    /// counted but are not on disk yet.
    fn survey(self: &Arc<Self>, wanted: u64, unwritten: u64) -> io::Result<()> {
        let changes_before = self.ledger.own_changes();
        let (overhead, mut files) = walk(&self.folder)?;
        let (count, first) = self.offer(files.by_ref().take(FILES_PER_WRITE), wanted)?;
        let measured = overhead + unwritten + first;
        let evictor = self.clone();
        let finish = move || {
            let outcome = (evictor.offer(files, wanted))
                .and_then(|(_, rest)| evictor.correct_ledger(measured + rest, changes_before));
            evictor.is_surveying.store(false, Ordering::Release);
            outcome
        };
        if count < FILES_PER_WRITE {
            return finish();
        }
        self.is_surveying.store(true, Ordering::Release);
        let thread = std::thread::Builder::new().name("cache survey".into());
        let spawned = thread.spawn(finish).map(drop);
        spawned.inspect_err(|_| self.is_surveying.store(false, Ordering::Release))
    }

    /// Offers `files` as candidates, and returns their number and the disk that they take.
    fn offer(
        &self,
        files: impl Iterator<Item = io::Result<SegmentFile>>,
        wanted: u64,
    ) -> io::Result<(usize, u64)> {
        let mut count = 0;
        let mut bytes = 0;
        for file in files {
            let file = file?;
            count += 1;
            bytes += file.bytes;
            self.candidates.lock().offer(file, wanted);
        }
        Ok((count, bytes))
    }

    /// A walk misses some of the files written meanwhile, and counts some that are then evicted. In
    /// a full cache the two cancel out.
    fn correct_ledger(&self, measured: u64, changes_before: i64) -> io::Result<()> {
        let used = measured.saturating_add_signed(self.ledger.own_changes() - changes_before);
        let tolerance = LARGEST_SURVEY_ERROR.min(self.limit / 4);
        self.ledger.set(used, tolerance)
    }

    /// Walks the whole folder, and returns the disk that it takes.
    pub(super) fn measure(&self) -> io::Result<u64> {
        let (overhead, files) = walk(&self.folder)?;
        let used = overhead + files.map(|file| Ok(file?.bytes)).sum::<io::Result<u64>>()?;
        self.ledger.set(used, 0).map(|()| used)
    }

    /// Evicts every segment, and returns the disk that this frees.
    pub(super) fn clear(&self) -> io::Result<u64> {
        let (_, files) = walk(&self.folder)?;
        let freed = files
            .map(|file| file?.remove(&self.folder))
            .sum::<io::Result<u64>>()?;
        self.measure().map(|_| freed)
    }

    #[cfg(test)]
    pub(super) fn wait_for_survey(&self) {
        while self.is_surveying.load(Ordering::Acquire) {
            std::thread::yield_now();
        }
    }
}

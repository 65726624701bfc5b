//! An in-memory LRU cache for blocks that cannot be written to disk.

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

use super::BLOCK;
use crate::id::ContentId;
use crate::range::ObjectRange;

/// A block's content id, and its offset within that content.
type BlockKey = (ContentId, u64);

pub(super) struct MemoryFallback(Mutex<LruCache<BlockKey, Box<[u8]>>>);

impl MemoryFallback {
    pub(super) fn new(memory: u64) -> Self {
        let blocks = NonZeroUsize::new((memory / BLOCK) as usize).unwrap_or(NonZeroUsize::MIN);
        Self(Mutex::new(LruCache::sparse(blocks)))
    }

    pub(super) fn capacity(&self) -> u64 {
        self.0.lock().cap().get() as u64 * BLOCK
    }

    pub(super) fn read(&self, id: ContentId, offset: u64, out: &mut [u8]) -> bool {
        let mut blocks = self.0.lock();
        let block = blocks.get(&(id, offset)).filter(|b| b.len() == out.len());
        block.map(|block| out.copy_from_slice(block)).is_some()
    }

    /// Removes from `blocks` every block that is held in memory.
    pub(super) fn retain_missing(&self, id: ContentId, blocks: &mut Vec<ObjectRange>) {
        let held = self.0.lock();
        if !held.is_empty() {
            blocks.retain(|block| !held.contains(&(id, block.start)));
        }
    }

    /// Has `blocks` evicted next.
    pub(super) fn demote(&self, id: ContentId, blocks: ObjectRange) {
        let mut held = self.0.lock();
        if !held.is_empty() {
            for block in blocks.pieces(BLOCK) {
                held.demote(&(id, block.start));
            }
        }
    }

    pub(super) fn write(&self, id: ContentId, offset: u64, bytes: &[u8]) {
        let range = ObjectRange::at(offset, bytes.len() as u64);
        let mut held = self.0.lock();
        for block in range.pieces(BLOCK) {
            held.put((id, block.start), bytes[block.within(range)].into());
        }
    }
}

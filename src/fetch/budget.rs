//! The memory limit, divided among the things that grow with the load.
//!
//! Each has a fixed share. With a single pool, decoders could take all the memory and then deadlock
//! waiting for transfers that cannot get any.

use std::num::NonZeroUsize;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::range::{KIB, MIB};

/// The memory for one transfer: the HTTP connection's read buffer plus the sink's buffer.
const TRANSFER_MEMORY: u64 = MIB;
/// The cap on concurrent transfers. Far more would hit S3's limit on requests per second.
const MAX_TRANSFERS: u64 = 512;
/// At 90 MB/s each, this many large requests bring more than a core can checksum, cache and serve.
const LARGE_REQUESTS_PER_CORE: usize = 12;
/// Background slots per large request. New streams make small, latency-bound requests, so many such
/// streams need more slots.
const SLOTS_PER_LARGE_REQUEST: usize = 3;

/// Foreground decoder slots beyond one per core, for decoders that are blocked on the store.
const WAITING_DECODERS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Priority {
    /// A reader is blocked on the result.
    Foreground,
    /// Part of a window of an epoch. Its decoders release the stored bytes that they have read.
    Planned,
    ReadAhead,
    Fill,
}

pub(crate) struct Budget {
    /// Footers, indexes and the tables of decoded cells.
    pub(super) metadata: u64,
    /// Blocks that the disk cache cannot take.
    pub(crate) memory_fallback: u64,
    /// Listings of the store's folders.
    pub(crate) listings: u64,
    /// The objects for which the kernel holds an inode.
    pub(crate) inodes: u64,
    /// The file tables of an epoch's windows.
    pub(super) windows: u64,
    transfers: u64,
    decoding: u64,
    cores: usize,
}

impl Budget {
    pub(crate) fn new(memory_limit: u64) -> Self {
        let sixteenth = memory_limit / 16;
        // The remaining sixteenth covers allocator overhead.
        Self {
            metadata: 2 * sixteenth,
            memory_fallback: 2 * sixteenth,
            listings: sixteenth,
            inodes: sixteenth,
            // The memory fallback is empty while the disk works, so this share overlaps it.
            windows: 3 * sixteenth,
            transfers: 3 * sixteenth,
            decoding: 6 * sixteenth,
            cores: cores(),
        }
    }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// A reservation of slots and memory, held until the work is done.
pub(super) struct Permit {
    _held: Vec<OwnedSemaphorePermit>,
}

/// Admission control for transfers and decoders. Foreground work has its own slots, so it never
/// queues behind read-ahead. Fill may use only part of the background slots, so it cannot starve
/// read-ahead.
pub(super) struct Slots {
    foreground: Arc<Semaphore>,
    background: Arc<Semaphore>,
    fill: Arc<Semaphore>,
    large_requests: usize,
    foreground_decoders: Arc<Semaphore>,
    background_decoders: Arc<Semaphore>,
    decoding_kib: Arc<Semaphore>,
    decoding_limit_kib: u32,
    oversized_decoders: Arc<Semaphore>,
}

impl Slots {
    pub(super) fn new(budget: &Budget) -> Self {
        let transfers = (budget.transfers / TRANSFER_MEMORY).clamp(4, MAX_TRANSFERS) as usize;
        let background =
            (transfers / 2).min(budget.cores * LARGE_REQUESTS_PER_CORE * SLOTS_PER_LARGE_REQUEST);
        let large_requests = (budget.cores * LARGE_REQUESTS_PER_CORE).min(background);
        let decoding_limit_kib = (budget.decoding / KIB).clamp(1, u32::MAX.into()) as u32;
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            foreground: semaphore(transfers - background),
            background: semaphore(background),
            fill: semaphore(large_requests * 2 / 3),
            large_requests,
            // Decoders can block for as long as one object is unavailable. The extra slots keep
            // other objects readable meanwhile.
            foreground_decoders: semaphore(budget.cores + WAITING_DECODERS),
            background_decoders: semaphore(budget.cores),
            decoding_kib: semaphore(decoding_limit_kib as usize),
            decoding_limit_kib,
            oversized_decoders: semaphore(1),
        }
    }

    /// How many requests of the largest size are worth having in flight.
    pub(super) fn large_requests(&self) -> u64 {
        self.large_requests as u64
    }

    pub(super) async fn transfer(&self, priority: Priority) -> Permit {
        match priority {
            Priority::Foreground => acquire(&[(&self.foreground, 1)]).await,
            Priority::Planned | Priority::ReadAhead => acquire(&[(&self.background, 1)]).await,
            Priority::Fill => acquire(&[(&self.fill, 1), (&self.background, 1)]).await,
        }
    }

    /// Reserves a decoder thread and `memory` bytes. Large jobs run one at a time and reserve at
    /// most three quarters of the decoding budget, so that small jobs can still run.
    pub(super) async fn decoder(&self, priority: Priority, memory: u64) -> Permit {
        let threads = match priority {
            Priority::Foreground => &self.foreground_decoders,
            Priority::Planned | Priority::ReadAhead | Priority::Fill => &self.background_decoders,
        };
        let (kib, max_kib) = (memory.div_ceil(KIB), self.decoding_limit_kib / 4 * 3);
        let oversized = (
            &self.oversized_decoders,
            u32::from(kib > u64::from(max_kib / 2)),
        );
        acquire(&[
            oversized,
            (threads, 1),
            (&self.decoding_kib, kib.min(max_kib.into()) as u32),
        ])
        .await
    }
}

async fn acquire(needs: &[(&Arc<Semaphore>, u32)]) -> Permit {
    let mut held = Vec::with_capacity(needs.len());
    for &(semaphore, permits) in needs.iter().filter(|(_, permits)| *permits > 0) {
        let permit = semaphore.clone().acquire_many_owned(permits).await;
        held.push(permit.expect("the semaphores are never closed"));
    }
    Permit { _held: held }
}

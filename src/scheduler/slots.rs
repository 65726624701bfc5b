//! Admission of transfers and decoders.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinError;

use super::{Budget, Concurrency};
use crate::range::KIB;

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

/// A reservation of slots and memory, held until the work is done.
pub(crate) struct Permit {
    _held: Vec<OwnedSemaphorePermit>,
}

/// Admission control for transfers and decoders. Foreground work has its own slots, so it never
/// queues behind read-ahead. Fill may use only part of the background slots, so it cannot starve
/// read-ahead. Samples that are loaded ahead may borrow half of the foreground's slots.
pub(crate) struct Slots {
    foreground: Arc<Semaphore>,
    background: Arc<Semaphore>,
    fill: Arc<Semaphore>,
    /// The samples that are being loaded ahead, and the foreground slots that they may borrow.
    samples_ahead: Arc<Semaphore>,
    borrowed_transfers: Arc<Semaphore>,
    borrowed_decoders: Arc<Semaphore>,
    writers: Arc<Semaphore>,
    concurrency: Concurrency,
    large_requests: AtomicUsize,
    foreground_decoders: Arc<Semaphore>,
    background_decoders: Arc<Semaphore>,
    decoding_kib: Arc<Semaphore>,
    decoding_limit_kib: u32,
    oversized_decoders: Arc<Semaphore>,
}

impl Slots {
    pub(crate) fn new(budget: &Budget) -> Self {
        let concurrency = budget.concurrency;
        let large_requests = concurrency.large_requests();
        let decoding_limit_kib = (budget.decoding / KIB).clamp(1, u32::MAX.into()) as u32;
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            foreground: semaphore(concurrency.small_requests),
            background: semaphore(concurrency.background_requests),
            fill: semaphore(large_requests * 2 / 3),
            samples_ahead: semaphore(concurrency.small_requests),
            borrowed_transfers: semaphore(concurrency.small_requests / 2),
            borrowed_decoders: semaphore(concurrency.cores + WAITING_DECODERS / 2),
            writers: semaphore(concurrency.threads()),
            large_requests: large_requests.into(),
            concurrency,
            // Decoders can block for as long as one object is unavailable. The extra slots keep
            // other objects readable meanwhile.
            foreground_decoders: semaphore(concurrency.cores + WAITING_DECODERS),
            background_decoders: semaphore(concurrency.cores),
            decoding_kib: semaphore(decoding_limit_kib as usize),
            decoding_limit_kib,
            oversized_decoders: semaphore(1),
        }
    }

    /// How many requests of the largest size are worth having in flight.
    pub(crate) fn large_requests(&self) -> u64 {
        self.large_requests.load(Ordering::Relaxed) as u64
    }

    /// Adjusts [`Self::large_requests`] to the store's time to the first byte.
    pub(crate) fn note_latency(&self, latency: Duration) {
        let requests = self.concurrency.large_requests_at(latency);
        self.large_requests.store(requests, Ordering::Relaxed);
    }

    pub(crate) async fn transfer(&self, priority: Priority) -> Permit {
        match priority {
            Priority::Foreground => acquire(&[(&self.foreground, 1)]).await,
            Priority::Planned | Priority::ReadAhead => acquire(&[(&self.background, 1)]).await,
            Priority::Fill => acquire(&[(&self.fill, 1), (&self.background, 1)]).await,
        }
    }

    pub(super) async fn sample_ahead(&self) -> Permit {
        acquire(&[(&self.samples_ahead, 1)]).await
    }

    /// A slot for a transfer of a sample that is loaded ahead. It counts as a reader's once `wanted` ends.
    pub(crate) async fn transfer_ahead(&self, wanted: impl Future<Output = ()>) -> Permit {
        let borrowed = [(&self.borrowed_transfers, 1), (&self.foreground, 1)];
        tokio::select! {
            biased;
            permit = self.transfer(Priority::ReadAhead) => permit,
            permit = acquire(&borrowed) => permit,
            () = wanted => self.transfer(Priority::Foreground).await,
        }
    }

    /// Runs `write`, which writes to the cache, on one of a few blocking threads.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let _permit = self.writers.acquire().await;
        let outcome = tokio::task::spawn_blocking(write).await;
        match outcome.map_err(JoinError::try_into_panic) {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    pub(super) fn shared_decoder_memory(&self) -> u64 {
        u64::from(self.decoding_limit_kib / 8 * 3) * KIB
    }

    /// Reserves a decoder thread and `memory` bytes. Large jobs run one at a time and reserve at
    /// most three quarters of the decoding budget, so that small jobs can still run.
    pub(crate) async fn decoder(&self, priority: Priority, memory: u64) -> Permit {
        let threads = match priority {
            Priority::Foreground => &self.foreground_decoders,
            Priority::Planned | Priority::ReadAhead | Priority::Fill => &self.background_decoders,
        };
        let kib = memory.div_ceil(KIB);
        let max_kib = self.decoding_limit_kib / 4 * 3;
        let oversized = (
            &self.oversized_decoders,
            u32::from(kib > u64::from(max_kib / 2)),
        );
        let is_borrowed = priority == Priority::Foreground && super::is_ahead();
        acquire(&[
            (&self.borrowed_decoders, is_borrowed.into()),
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::range::GIB;

    #[tokio::test]
    async fn samples_that_are_loaded_ahead_leave_slots_for_readers() {
        let budget = Budget::new(GIB, None);
        let slots = Slots::new(&budget);
        let unconstrained = tokio::task::coop::unconstrained;
        let ahead = || unconstrained(slots.transfer_ahead(std::future::pending())).now_or_never();
        let taken = Vec::from_iter(std::iter::from_fn(ahead));
        let concurrency = budget.concurrency;
        assert_eq!(
            taken.len(),
            concurrency.background_requests + concurrency.small_requests / 2
        );
        assert!(
            slots
                .transfer(Priority::Foreground)
                .now_or_never()
                .is_some()
        );
        assert!(
            slots
                .transfer_ahead(std::future::ready(()))
                .now_or_never()
                .is_some()
        );
    }
}

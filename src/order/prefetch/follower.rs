//! Loads the samples of a plan ahead of its reader, as far as the scheduler has room for them.

use std::sync::Arc;

use tokio::sync::watch;

use crate::id::ContentId;
use crate::scheduler::{Reservation, Scheduler};

pub(crate) struct PlanFollower {
    scheduler: Arc<Scheduler>,
    sample_bytes: u64,
    /// How many samples the reader has read, and how many of those before the plan.
    progress: watch::Receiver<u64>,
    read_before: u64,
    max_ahead: u64,
    /// Set if the whole plan has room.
    reservation: Option<Reservation>,
}

impl PlanFollower {
    pub(crate) fn new(
        scheduler: Arc<Scheduler>,
        sample_bytes: u64,
        progress: watch::Receiver<u64>,
    ) -> Self {
        let read_before = *progress.borrow();
        Self {
            scheduler,
            sample_bytes,
            progress,
            read_before,
            max_ahead: u64::MAX,
            reservation: None,
        }
    }

    /// Loads the whole plan without waiting for the reader, if the cache has room for its `bytes`.
    pub(crate) fn reserving(self, bytes: u64) -> Self {
        Self {
            reservation: self.scheduler.reserve_cache(bytes),
            ..self
        }
    }

    pub(crate) fn at_most(self, max_ahead: u64) -> Self {
        Self { max_ahead, ..self }
    }

    /// `loads` has one for each sample of the plan. Ends early if the reader is gone.
    pub(crate) async fn run<F: Future<Output = ()> + Send + 'static>(
        mut self,
        loads: impl Iterator<Item = F>,
    ) {
        let guess = ContentId::of("plan").nth(fastrand::u64(..));
        for (nth, load) in (0..).zip(loads) {
            while !self.has_room_for(guess, nth) {
                if self.progress.changed().await.is_err() {
                    return;
                }
            }
            self.scheduler.start_ahead(load).await;
        }
    }

    fn has_room_for(&mut self, guess: ContentId, nth: u64) -> bool {
        self.reservation
            .take_if(|reservation| reservation.take_revocation());
        let read = *self.progress.borrow_and_update() - self.read_before;
        self.reservation.is_some()
            || nth
                < read
                    + self
                        .scheduler
                        .lease_items(guess, self.sample_bytes, self.max_ahead)
    }
}

//! Decides what may run and what may be held: connections, decoders, memory and the cache's space.

mod budget;
mod concurrency;
mod slots;

use std::fmt::Display;
use std::sync::Arc;

pub(crate) use self::budget::Budget;
pub(crate) use self::concurrency::{Concurrency, LARGEST_REQUEST};
use self::slots::Slots;
pub(crate) use self::slots::{Permit, Priority};
use crate::cache::{Cache, Folder};
use crate::error::{Error, Result};

pub(crate) struct Scheduler {
    pub(crate) budget: Budget,
    pub(crate) slots: Slots,
    cache: Arc<Cache>,
}

impl Scheduler {
    pub(crate) fn new(budget: Budget, cache: Arc<Cache>) -> Self {
        Self {
            slots: Slots::new(&budget),
            budget,
            cache,
        }
    }

    pub(crate) fn concurrency(&self) -> &Concurrency {
        &self.budget.concurrency
    }

    /// Where work that does not fit in memory keeps its temporary files.
    pub(crate) fn scratch_folder(&self) -> &Arc<Folder> {
        self.cache.folder()
    }

    /// The most memory that a decoder can take and still run beside others.
    pub(crate) fn shared_decoder_memory(&self) -> u64 {
        self.slots.shared_decoder_memory()
    }

    /// Runs `work`, which may block and may hold about `memory` bytes at once.
    ///
    /// Libraries can panic on malformed input, so a panic counts as damage to `subject`.
    pub(crate) async fn decode<T: Send + 'static>(
        &self,
        subject: impl Display,
        priority: Priority,
        memory: u64,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.slots.decoder(priority, memory).await;
        let outcome = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        outcome.await.unwrap_or_else(|failure| {
            let panic = failure.try_into_panic().ok();
            let message = panic.as_ref().and_then(|panic| {
                let formatted = panic.downcast_ref::<String>().map(String::as_str);
                formatted.or(panic.downcast_ref::<&str>().copied())
            });
            let cause = format!(
                "cannot be decoded ({})",
                message.unwrap_or("the decoder stopped")
            );
            Err(Error::damaged(subject, cause))
        })
    }
}

//! Runs parsers and decoders off the network's threads, within the budget.

use std::fmt::Display;

use super::{Fetcher, Priority};
use crate::error::{Error, Result};

impl Fetcher {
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

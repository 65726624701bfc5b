//! When to try a failed request again, and when to give up.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result};
use crate::id::ContentId;
use crate::stats::Stats;

/// The retry budget before the mount serves. It is short because the user is waiting, and a wrong
/// endpoint is likelier than an outage.
pub(super) const FIRST_CONTACT_RETRIES: Duration = Duration::from_secs(2);
/// The first backoff delay. It is short because most failures are a single bad connection.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// The cap on the backoff delay, and so on how long readers stay blocked after the store recovers.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A request that has been failing this long logs a warning. Shorter failures are routine, and only
/// counted.
const WARN_AFTER: Duration = Duration::from_secs(5);
/// After giving up on a request, repeats within this time get no retries. The kernel repeats a
/// failed read within milliseconds.
const REPEAT_WINDOW: Duration = Duration::from_secs(2);
const OUTAGES_KEPT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// Exponential backoff with jitter for one request.
pub(super) struct Backoff {
    retry_budget: Duration,
    first_failure: Option<Instant>,
    pause: Duration,
    warned: bool,
}

impl Backoff {
    pub(super) fn new(retry_budget: Duration) -> Self {
        Self {
            retry_budget,
            first_failure: None,
            pause: FIRST_PAUSE,
            warned: false,
        }
    }

    /// Sleeps until the next attempt, or returns `error` if it is permanent or the retry budget is
    /// spent.
    pub(super) async fn wait(&mut self, error: Error, stats: &Stats) -> Result<()> {
        let failing_for = self
            .first_failure
            .get_or_insert_with(Instant::now)
            .elapsed();
        if error.kind() != ErrorKind::Unavailable || failing_for >= self.retry_budget {
            return Err(error);
        }
        if failing_for >= WARN_AFTER && !self.warned {
            self.warned = true;
            let cause = format!("{} (still trying)", error.cause());
            stats.warn(&Error::unavailable(error.subject(), cause));
        }
        // Jitter keeps the nodes of a cluster from all retrying at once.
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        tokio::time::sleep(pause.min(self.retry_budget - failing_for)).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        stats.retried_requests.add(1);
        Ok(())
    }
}

/// Repeats `attempt` until it succeeds, fails for good, or has failed for `retry_budget`.
pub(super) async fn retried<T, F: Future<Output = Result<T>>>(
    retry_budget: Duration,
    stats: &Stats,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut backoff = Backoff::new(retry_budget);
    loop {
        match attempt().await {
            Err(error) => backoff.wait(error, stats).await?,
            done => return done,
        }
    }
}

/// The objects and listings whose retries recently ran out.
///
/// The kernel repeats a failed read two or three times, and several lookups can queue for one
/// listing. Without this record, each would wait out `--retry-for` again.
pub(super) struct Outages(Mutex<LruCache<ContentId, Instant>>);

impl Default for Outages {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(OUTAGES_KEPT)))
    }
}

impl Outages {
    pub(super) fn note(&self, id: ContentId, error: &Error) {
        if error.kind() == ErrorKind::Unavailable {
            self.0.lock().put(id, Instant::now());
        }
    }

    /// Returns `usual`, or zero if retries for `id` have just run out.
    pub(super) fn retry_budget(&self, id: ContentId, usual: Duration) -> Duration {
        match self.0.lock().peek(&id) {
            Some(gave_up) if gave_up.elapsed() < REPEAT_WINDOW => Duration::ZERO,
            _ => usual,
        }
    }
}

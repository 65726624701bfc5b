//! When to try a failed request again, and when to give up.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result};
use crate::id::ContentId;
use crate::stats::Stats;

/// Most failures are one bad connection, so the first retry comes at once.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Also the longest that readers stay blocked after the store is back.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Failures that pass sooner are routine, and only counted.
const WARN_AFTER: Duration = Duration::from_secs(5);
/// The kernel repeats a failed read within milliseconds.
const REPEAT_WINDOW: Duration = Duration::from_secs(2);
const OUTAGES_KEPT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// The pauses between the attempts at one request.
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

    /// Returns when the next attempt is due, or with `error` if there is to be none.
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
        // Jitter keeps the nodes of a cluster from coming back all at once.
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        tokio::time::sleep(pause.min(self.retry_budget - failing_for)).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        stats.retried_requests.add(1);
        Ok(())
    }
}

/// The objects and listings that were just given up on.
///
/// The kernel tries a failed read two or three times more, and lookups queue for one listing. Without
/// this, each would wait out `--retry-for` anew.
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

    /// `usual`, or none right after giving up.
    pub(super) fn retry_budget(&self, id: ContentId, usual: Duration) -> Duration {
        match self.0.lock().peek(&id) {
            Some(gave_up) if gave_up.elapsed() < REPEAT_WINDOW => Duration::ZERO,
            _ => usual,
        }
    }
}

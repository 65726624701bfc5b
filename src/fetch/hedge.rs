//! Sends a slow request a second time, since on another connection it is likely to be fast.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;

use crate::stats::Stats;

/// Each request earns this part of a hedge, which caps the extra load on a store that is slow for all.
const EARNED_PER_REQUEST: f64 = 0.05;
/// Slow requests come in bursts.
const MAX_SAVED: f64 = 8.0;
/// Below this, a busy machine's own delays would pass for the store's.
const SHORTEST_DELAY: Duration = Duration::from_millis(25);

pub(super) struct Hedge {
    saved: Mutex<f64>,
}

impl Default for Hedge {
    fn default() -> Self {
        Self {
            saved: Mutex::new(0.0),
        }
    }
}

/// How long a request may go without a first byte before it counts as slow.
fn delay(median: Duration, p90: Duration) -> Duration {
    (2 * median).max(p90 + median / 2).max(SHORTEST_DELAY)
}

impl Hedge {
    /// The outcome of `start()`, or of a second `start()` if that comes first.
    pub(super) async fn race<F: Future>(&self, stats: &Stats, start: impl Fn() -> F) -> F::Output {
        self.earn();
        let mut first = pin!(start());
        let recent = |percent| stats.first_byte.percentile(percent);
        let Some((median, p90)) = recent(50).zip(recent(90)) else {
            return first.await;
        };
        if let Ok(outcome) = tokio::time::timeout(delay(median, p90), &mut first).await {
            return outcome;
        }
        if !self.spend() {
            return first.await;
        }
        stats.hedged_requests.add(1);
        tokio::select! {
            biased;
            outcome = first => outcome,
            outcome = start() => outcome,
        }
    }

    fn earn(&self) {
        let mut saved = self.saved.lock();
        *saved = (*saved + EARNED_PER_REQUEST).min(MAX_SAVED);
    }

    fn spend(&self) -> bool {
        let mut saved = self.saved.lock();
        let can_afford = *saved >= 1.0;
        if can_afford {
            *saved -= 1.0;
        }
        can_afford
    }
}

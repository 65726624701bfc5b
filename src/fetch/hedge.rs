//! Hedged requests: a slow request is sent again, since it is likely to be fast on another
//! connection.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;

use crate::stats::Stats;

/// Tokens earned per request; a hedge costs one token. This caps the extra load at 5% when the
/// whole store is slow.
const TOKENS_PER_REQUEST: f64 = 0.05;
/// The capacity of the token bucket. Slow requests come in bursts, so several hedges can be saved
/// up.
const MAX_TOKENS: f64 = 8.0;
/// The minimum wait before hedging. Shorter delays may come from a busy machine, not the store.
const SHORTEST_DELAY: Duration = Duration::from_millis(25);

pub(super) struct Hedge {
    tokens: Mutex<f64>,
}

impl Default for Hedge {
    fn default() -> Self {
        Self {
            tokens: Mutex::new(0.0),
        }
    }
}

/// How long a request may go without a first byte before it counts as slow.
fn delay(median: Duration, p90: Duration) -> Duration {
    (2 * median).max(p90 + median / 2).max(SHORTEST_DELAY)
}

impl Hedge {
    /// Runs `start()`, and runs it again if it is slow and a token is available. Returns whichever
    /// finishes first.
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
        let mut tokens = self.tokens.lock();
        *tokens = (*tokens + TOKENS_PER_REQUEST).min(MAX_TOKENS);
    }

    fn spend(&self) -> bool {
        let mut tokens = self.tokens.lock();
        let can_afford = *tokens >= 1.0;
        if can_afford {
            *tokens -= 1.0;
        }
        can_afford
    }
}

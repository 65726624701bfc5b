//! Holds requests back for as long as a server has asked.

use std::time::Duration;

use http::HeaderMap;
use http::header::RETRY_AFTER;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::header;
use crate::error::Error;
use crate::stats::Stats;

/// The Hub's windows are 5 minutes long. A longer wait is taken in parts, so that `--retry-for` holds.
const LONGEST_WAIT: u64 = 300;

#[derive(Default)]
pub(in crate::store) struct RateLimit(Mutex<Option<Instant>>);

impl RateLimit {
    pub(in crate::store) async fn wait(&self) {
        let until = *self.0.lock();
        if let Some(until) = until {
            tokio::time::sleep_until(until).await;
        }
    }

    /// Takes the headers of a refusal.
    pub(in crate::store) fn note(&self, subject: &str, headers: &HeaderMap, stats: &Stats) {
        let Some(seconds) = seconds_to_wait(headers) else {
            return;
        };
        let now = Instant::now();
        let seconds = seconds.min(LONGEST_WAIT);
        // The server may have rounded down.
        let until = now + Duration::from_secs(seconds + 1);
        let earlier = self.0.lock().replace(until);
        if earlier.is_none_or(|until| until <= now) {
            let cause = format!("has met the server's rate limit; waiting {seconds} seconds");
            stats.warn(&Error::unavailable(subject, cause));
        }
    }
}

/// `RateLimit` is sent with every answer, and is the reason only if no requests remain.
fn seconds_to_wait(headers: &HeaderMap) -> Option<u64> {
    let of_policy = |policy: &str| {
        let mut parameters = policy.split(';').map(str::trim);
        let seconds = parameters
            .clone()
            .find_map(|parameter| parameter.strip_prefix("t="));
        seconds
            .filter(|_| parameters.any(|parameter| parameter == "r=0"))?
            .parse()
            .ok()
    };
    let policies = header(headers, "ratelimit").unwrap_or_default().split(',');
    (policies.filter_map(of_policy).max()).or_else(|| header(headers, RETRY_AFTER)?.parse().ok())
}

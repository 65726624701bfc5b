//! How much work runs at once, from the cores, the link and the memory for transfers.
//!
//! A link is full when the bytes in flight equal its bandwidth times the time that one request
//! takes. Nothing here does I/O.

use std::time::Duration;

use crate::range::MIB;

/// The largest read-ahead request, within the range that AWS advises. At this size, three quarters
/// of a request's time is transfer.
pub(crate) const LARGEST_REQUEST: u64 = 8 * MIB;
/// The bytes a second that one core can receive, checksum and cache.
const BANDWIDTH_PER_CORE: f64 = 0.8e9;
/// 100 Gb/s. A faster link has to be named.
const HIGHEST_DEFAULT_BANDWIDTH: f64 = 12.5e9;
/// What AWS documents for one connection to S3 within a region.
const CONNECTION_BANDWIDTH: f64 = 90e6;
const USUAL_LATENCY: Duration = Duration::from_millis(30);
/// The memory for one transfer: the HTTP connection's read buffer plus the sink's buffer.
const TRANSFER_MEMORY: u64 = MIB;
/// Background slots per large request. The others serve a store with up to ten times the usual
/// latency, and new streams, whose requests are small.
const SLOTS_PER_LARGE_REQUEST: usize = 3;
/// At the usual latency these make 2,000 requests a second, which take about half of a core.
const SMALL_REQUESTS_PER_CORE: usize = 64;
/// More would pass the 5,500 requests a second that S3 allows a prefix.
const MAX_SMALL_REQUESTS: usize = 192;
/// Cached reads do not depend on the link, so a large machine has this many threads in any case.
const THREADS_FOR_CACHED_READS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Concurrency {
    pub(crate) cores: usize,
    /// Bytes a second.
    bandwidth: f64,
    /// Requests that readers wait for, and so also the footers, indexes or samples to ask for at
    /// once.
    pub(crate) small_requests: usize,
    pub(crate) background_requests: usize,
}

impl Concurrency {
    pub(super) fn new(cores: usize, bandwidth: Option<f64>, memory: u64) -> Self {
        let default = (cores as f64 * BANDWIDTH_PER_CORE).min(HIGHEST_DEFAULT_BANDWIDTH);
        let bandwidth = bandwidth.unwrap_or(default);
        let transfers = (memory / TRANSFER_MEMORY).max(4) as usize;
        let background = SLOTS_PER_LARGE_REQUEST * requests_to_fill(bandwidth, USUAL_LATENCY);
        let background_requests = background.min(transfers / 2);
        let small = (cores * SMALL_REQUESTS_PER_CORE).min(MAX_SMALL_REQUESTS);
        Self {
            cores,
            bandwidth,
            small_requests: small.min(transfers - background_requests),
            background_requests,
        }
    }

    /// The requests of the largest size that fill the link, as far as memory allows.
    pub(crate) fn large_requests(&self) -> usize {
        self.large_requests_at(USUAL_LATENCY)
    }

    pub(super) fn large_requests_at(&self, latency: Duration) -> usize {
        requests_to_fill(self.bandwidth, latency.max(USUAL_LATENCY)).min(self.background_requests)
    }

    /// How many times the memory it would take to fill the link; 1 if there is enough.
    pub(crate) fn memory_shortfall(&self) -> usize {
        requests_to_fill(self.bandwidth, USUAL_LATENCY).div_ceil(self.background_requests)
    }

    /// Jobs that fetch and then decode, such as one row group each. Most of them are waiting.
    pub(crate) fn decodes(&self) -> usize {
        (8 * self.cores).min(self.small_requests)
    }

    /// Shards to read through at once. Each scan has several large requests in flight, and may take
    /// a sixteenth of the cache.
    pub(crate) fn scans(&self) -> usize {
        (self.large_requests() / 6).clamp(2, 12)
    }

    /// The size of the runtime's pool, and of the FUSE pool. Other cores are left to the dataloaders.
    pub(crate) fn threads(&self) -> usize {
        let for_link = (2.0 * self.bandwidth / BANDWIDTH_PER_CORE).ceil() as usize;
        (for_link.max(THREADS_FOR_CACHED_READS).min(self.cores)).max(2)
    }
}

/// At least two, so that one request is under way while another starts.
fn requests_to_fill(bandwidth: f64, latency: Duration) -> usize {
    let request = LARGEST_REQUEST as f64;
    let seconds = latency.as_secs_f64() + request / CONNECTION_BANDWIDTH;
    ((bandwidth * seconds / request).ceil() as usize).max(2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::range::GIB;

    const GIGABIT: f64 = 125e6;

    #[test]
    fn requests_in_flight_follow_the_bandwidth_and_the_latency() {
        // A request of 8 MiB takes 30 ms and then 93 ms, so one slot brings 68 MB/s.
        let of = |gigabits| Concurrency::new(8, Some(gigabits * GIGABIT), GIB);
        let requests = [0.1, 10.0, 100.0].map(|gigabits| of(gigabits).large_requests());
        assert_eq!(requests, [2, 19, 184]);
        let at = |ms| of(10.0).large_requests_at(Duration::from_millis(ms));
        assert_eq!([1, 30, 200, 5000].map(at), [19, 19, 44, 3 * 19]);
    }

    #[test]
    fn the_default_follows_the_cores_up_to_100_gigabits() {
        let of = |cores| Concurrency::new(cores, None, GIB);
        let figures = |at_once: Concurrency| {
            (
                at_once.large_requests(),
                at_once.small_requests,
                at_once.threads(),
            )
        };
        let expected = [(12, 64, 2), (24, 128, 2), (94, 192, 8), (184, 192, 32)];
        assert_eq!([1, 2, 8, 192].map(of).map(figures), expected);
    }

    #[test]
    fn transfers_stay_within_their_memory() {
        let at_once = Concurrency::new(192, Some(400.0 * GIGABIT), 192 * MIB);
        assert_eq!(
            (at_once.small_requests, at_once.background_requests),
            (96, 96)
        );
        assert_eq!(
            (at_once.large_requests(), at_once.memory_shortfall()),
            (96, 8)
        );
    }
}

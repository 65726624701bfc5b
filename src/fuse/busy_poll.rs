//! Busy-polls `/dev/fuse` briefly after a reply, in case the next request follows at once.
//!
//! A loader that reads small files waits for each reply before its next request. Waking an idle
//! core then takes far longer than replying does, especially in a virtual machine. The polling lasts
//! as long as recent gaps between requests did, and stops when they are too long to bridge.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

/// After a longer gap, a wake-up is a small part of the caller's time.
const LONGEST_POLL: Duration = Duration::from_millis(1);

pub(super) struct BusyPoll {
    device: OwnedFd,
    /// When the last poll began, and its limit. Locked meanwhile: one thread is enough to catch the
    /// next request.
    last: Mutex<(Instant, Duration)>,
}

impl BusyPoll {
    pub(super) fn new(device: OwnedFd) -> Self {
        let last = Mutex::new((Instant::now(), Duration::ZERO));
        Self { device, last }
    }

    pub(super) fn until_next_request(&self) {
        let Some(mut last) = self.last.try_lock() else {
            return;
        };
        let started = Instant::now();
        let limit = next_limit(last.1, started - last.0);
        *last = (started, limit);
        let mut device = [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)];
        while started.elapsed() < limit && poll(&mut device, PollTimeout::ZERO) == Ok(0) {
            // Let any other runnable thread have this core.
            std::thread::yield_now();
        }
    }
}

fn next_limit(limit: Duration, gap: Duration) -> Duration {
    match gap < LONGEST_POLL {
        true => (2 * gap).clamp(limit * 7 / 8, LONGEST_POLL),
        false => limit / 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_after(gaps: &[u64]) -> u128 {
        let gaps = gaps.iter().map(|&gap| Duration::from_micros(gap));
        gaps.fold(Duration::ZERO, next_limit).as_micros()
    }

    #[test]
    fn polling_covers_the_longest_recent_gap_and_ends_when_gaps_are_long() {
        assert_eq!(limit_after(&[400]), 800);
        assert_eq!(limit_after(&[400, 10]), 700);
        assert_eq!(limit_after(&[900]), 1000);
        assert_eq!(limit_after(&[[400].as_slice(), &[5000; 10]].concat()), 0);
    }
}

//! How long the supervisor waits before it starts another serving process. Does no I/O.

use std::time::Duration;

use crate::fuse::MAX_CRASHES;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// For processes that do serve, if briefly. Readers make progress between such crashes, so this
/// keeps their pause under a second.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// For processes that cannot start at all.
const LONGEST_PAUSE_UNSERVED: Duration = Duration::from_secs(5);
/// A process that has served this long was healthy, and its crash is the first of a new run.
const HEALTHY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct CrashBackoff {
    pause: Duration,
    failed_starts: u64,
}

impl CrashBackoff {
    /// The pause after a process that had served for `served`, or had failed to start if `None`.
    pub(super) fn after_crash(&mut self, served: Option<Duration>) -> Duration {
        let doubled = (2 * self.pause).max(FIRST_PAUSE);
        (self.pause, self.failed_starts) = match served {
            Some(served) if served >= HEALTHY => (Duration::ZERO, 0),
            Some(_) => (doubled.min(LONGEST_PAUSE), 0),
            None => (doubled.min(LONGEST_PAUSE_UNSERVED), self.failed_starts + 1),
        };
        self.pause
    }

    /// Whether requests should fail, and no longer wait for a process that may never come.
    pub(super) fn has_given_up(&self) -> bool {
        self.failed_starts >= MAX_CRASHES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_their_limit_and_end_with_a_healthy_process() {
        let mut backoff = CrashBackoff::default();
        let mut pauses = |served: Option<u64>, crashes| {
            let mut pause = || backoff.after_crash(served.map(Duration::from_secs));
            let pauses = Vec::from_iter((0..crashes).map(|_| pause().as_millis()));
            (pauses, backoff.has_given_up())
        };
        assert_eq!(pauses(Some(1), 8).0, [10, 20, 40, 80, 160, 320, 500, 500]);
        assert_eq!(pauses(None, 4), (vec![1000, 2000, 4000, 5000], false));
        assert_eq!(pauses(None, 6), (vec![5000; 6], true));
        assert_eq!(pauses(Some(60), 1), (vec![0], false));
    }
}

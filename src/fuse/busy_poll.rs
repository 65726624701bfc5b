//! Busy-polls `/dev/fuse` briefly after a reply, in case the next request follows at once.
//!
//! A loader that reads small files waits for each reply before its next request. Waking an idle
//! core then takes far longer than replying does, especially in a virtual machine.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// About the time that a caller takes to wake, read a small file and ask for the next.
const POLL_FOR: Duration = Duration::from_micros(200);

pub(super) struct BusyPoll {
    device: OwnedFd,
    /// Set while a thread is polling. One thread is enough to catch the next request.
    is_polling: AtomicBool,
}

impl BusyPoll {
    pub(super) fn new(device: OwnedFd) -> Self {
        let is_polling = AtomicBool::new(false);
        Self { device, is_polling }
    }

    pub(super) fn until_next_request(&self) {
        if self.is_polling.swap(true, Ordering::Acquire) {
            return;
        }
        let started = Instant::now();
        let mut device = [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)];
        while poll(&mut device, PollTimeout::ZERO) == Ok(0) && started.elapsed() < POLL_FOR {
            // Let any other runnable thread have this core.
            std::thread::yield_now();
        }
        self.is_polling.store(false, Ordering::Release);
    }
}

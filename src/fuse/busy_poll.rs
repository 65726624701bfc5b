//! Keeps a FUSE thread awake for a moment after an answer, in case the next request follows at once.
//!
//! A loader that reads small files waits for each answer before it asks again. Waking an idle core
//! then takes far longer than answering does, above all in a virtual machine.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// About the time that a caller takes to wake, read a small file and ask for the next.
const POLL_FOR: Duration = Duration::from_micros(200);

pub(super) struct BusyPoll {
    device: OwnedFd,
    /// One thread is enough to catch the next request.
    is_taken: AtomicBool,
}

impl BusyPoll {
    pub(super) fn new(device: OwnedFd) -> Self {
        let is_taken = AtomicBool::new(false);
        Self { device, is_taken }
    }

    pub(super) fn until_next_request(&self) {
        if self.is_taken.swap(true, Ordering::Acquire) {
            return;
        }
        let started = Instant::now();
        let mut device = [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)];
        while poll(&mut device, PollTimeout::ZERO) == Ok(0) && started.elapsed() < POLL_FOR {
            // Anything else that wants this core gets it.
            std::thread::yield_now();
        }
        self.is_taken.store(false, Ordering::Release);
    }
}

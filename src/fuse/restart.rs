//! `shardfs restart`, which reaches the serving process by ioctls, and the draining that it needs
//! where the kernel cannot resend requests.
//!
//! The command asks once, and then polls until another process answers. To drain, each FUSE thread
//! that gets one of those polls stops taking requests. There is no other way to stop a thread that is
//! blocked on the device without losing what it may just have read.

use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::control::{self, IOCTL_TYPE, REPLY_SIZE};
use super::pending::PendingRequests;
use crate::error::{Error, Result};

pub(super) const START_COMMAND: u32 = nix::request_code_read!(IOCTL_TYPE, 2, REPLY_SIZE) as u32;
pub(super) const POLL_COMMAND: u32 = nix::request_code_read!(IOCTL_TYPE, 3, REPLY_SIZE) as u32;
nix::ioctl_read!(start_restart, IOCTL_TYPE, 2, [u8; REPLY_SIZE]);
nix::ioctl_read!(poll_restart, IOCTL_TYPE, 3, [u8; REPLY_SIZE]);

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// New requests wait during a drain, so it is given up after this long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Status {
    pid: u32,
    failure: Option<Error>,
}

/// Has the serving process of the mount at `folder` replaced. Returns the old and the new process's id.
pub(crate) fn restart(folder: &Path) -> Result<[u32; 2]> {
    let opened = control::open(folder)?;
    let ask = |command: unsafe fn(_, _) -> _| {
        // SAFETY: the descriptor is open, and the buffer has the size that the request code states.
        let reply = control::ask(|buffer| unsafe { command(opened.as_raw_fd(), buffer) });
        let status: Status = reply.map_err(|errno| {
            let cause = match errno {
                Errno::EPERM => "can be restarted only by root or the user who mounted it",
                _ => errno.desc(),
            };
            Error::refused(folder.display(), cause)
        })?;
        status.failure.map_or(Ok(status.pid), Err)
    };
    let old = ask(start_restart)?;
    loop {
        match ask(poll_restart)? {
            pid if pid == old => std::thread::sleep(POLL_INTERVAL),
            new => return Ok([old, new]),
        }
    }
}

/// The serving process's side of a restart.
pub(crate) struct Restarts {
    ask_supervisor: Box<dyn Fn() + Send + Sync>,
    pub(super) pending: PendingRequests,
    state: Mutex<RestartState>,
    drain_ended: Condvar,
}

#[derive(Default)]
struct RestartState {
    is_requested: bool,
    failure: Option<Error>,
    is_draining: bool,
    stopped_threads: usize,
}

impl Restarts {
    pub(crate) fn new(ask_supervisor: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            ask_supervisor: Box::new(ask_supervisor),
            pending: PendingRequests::default(),
            state: Mutex::default(),
            drain_ended: Condvar::new(),
        }
    }

    pub(super) fn start(&self) {
        let mut state = self.state.lock();
        state.failure = None;
        if !std::mem::replace(&mut state.is_requested, true) {
            (self.ask_supervisor)();
        }
    }

    pub(super) fn encoded_status(&self) -> Vec<u8> {
        let status = Status {
            pid: std::process::id(),
            failure: self.state.lock().failure.clone(),
        };
        serde_json::to_vec(&status).expect("a status is plain data")
    }

    /// Blocks a FUSE thread for as long as a drain lasts.
    pub(super) fn stop_thread_if_draining(&self) {
        let mut state = self.state.lock();
        state.stopped_threads += 1;
        (self.drain_ended).wait_while(&mut state, |state| state.is_draining);
        state.stopped_threads -= 1;
    }

    /// Stops all `threads`, and waits for the requests in flight. Returns whether none is left.
    pub(crate) fn drain(&self, threads: usize) -> bool {
        self.state.lock().is_draining = true;
        let started = Instant::now();
        while self.state.lock().stopped_threads < threads || !self.pending.is_empty() {
            if started.elapsed() > DRAIN_TIMEOUT {
                return false;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        true
    }

    /// Goes on serving, and has the command report `failure`.
    pub(crate) fn cancel(&self, failure: Error) {
        let mut state = self.state.lock();
        state.is_requested = false;
        state.is_draining = false;
        state.failure = Some(failure);
        self.drain_ended.notify_all();
    }
}

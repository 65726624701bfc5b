//! The signals that ask a command to stop, and those that a child process starts with.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Error, Result};

/// Installs the handlers now, and returns a future that completes on SIGTERM or SIGINT. Must be
/// called inside the runtime.
pub(crate) fn stop_requested() -> Result<impl Future<Output = ()>> {
    let listen =
        |kind| signal(kind).map_err(|error| Error::unavailable("listening for signals", error));
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Has `command` start with just `blocked` blocked. It would inherit the supervisor's mask otherwise.
pub(super) fn set_mask_before_exec(command: &mut Command, blocked: SigSet) {
    // SAFETY: this makes one system call, and takes no lock and no memory.
    unsafe { command.pre_exec(move || Ok(blocked.thread_set_mask()?)) };
}

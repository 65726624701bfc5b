//! The command of `mount SOURCE DIR -- COMMAND`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use super::signals::set_mask_before_exec;

/// Slurm can warn a job of its time limit with any of these.
pub(super) const FORWARDED_SIGNALS: [Signal; 8] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGXCPU,
];

pub(super) struct Job(Child);

/// Exit codes are a shell's.
impl Job {
    pub(super) fn start(words: &[OsString]) -> io::Result<Self> {
        let mut command = Command::new(&words[0]);
        set_mask_before_exec(&mut command, SigSet::empty());
        // SAFETY: this makes one system call. The data goes with a killed supervisor, so the command
        // is told to stop.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGTERM)?)) };
        command.args(&words[1..]).spawn().map(Self)
    }

    pub(super) fn code_for_failed_start(error: &io::Error) -> u8 {
        match error.kind() {
            io::ErrorKind::NotFound => 127,
            _ => 126,
        }
    }

    pub(super) fn code_for_signal(signal: i32) -> u8 {
        128 + signal as u8
    }

    pub(super) fn send(&self, signal: Signal) {
        let _ = kill(Pid::from_raw(self.0.id() as i32), signal);
    }

    /// `None` while it runs.
    pub(super) fn exit_code(&mut self) -> Option<u8> {
        let status = self.0.try_wait().ok()??;
        (status.code().map(|code| code as u8)).or(status.signal().map(Self::code_for_signal))
    }
}

//! Waits for a serving process's messages, and meanwhile acts on signals and watches the command.

use std::os::fd::AsFd;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::job::{FORWARDED_SIGNALS, Job};
use super::launcher::Server;
use super::protocol::ToSupervisor;
use crate::error::Error;

pub(super) const STOP_SIGNALS: [Signal; 2] = [Signal::SIGTERM, Signal::SIGINT];

/// Why a mount ends.
pub(super) enum End {
    Unmounted,
    Signalled(Signal),
    /// With this exit code.
    CommandEnded(u8),
    Failed(Error),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) enum Event {
    Message(ToSupervisor),
    ServerEnded,
    TimedOut,
}

pub(super) struct Events {
    signals: SignalFd,
    /// While there is one, signals go to it, and only its end ends the mount.
    pub(super) job: Option<Job>,
}

impl Events {
    /// From here on no signal that a user would send can orphan the mount.
    pub(super) fn new(has_command: bool) -> nix::Result<Self> {
        let handled = match has_command {
            true => &FORWARDED_SIGNALS[..],
            false => &STOP_SIGNALS,
        };
        let set = SigSet::from_iter(handled.iter().copied()) | Signal::SIGCHLD;
        set.thread_block()?;
        // SAFETY: this installs no handler. If SIGCHLD stayed ignored, no exit code could be had.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(Self {
            signals: SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            job: None,
        })
    }

    pub(super) fn next(
        &mut self,
        mut server: Option<&mut Server>,
        deadline: Option<Instant>,
    ) -> Result<Event, End> {
        loop {
            self.take_signals()?;
            let has_exited = server.as_mut().is_some_and(|server| server.has_exited());
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = match left {
                _ if has_exited => PollTimeout::ZERO,
                Some(left) => left.try_into().unwrap_or(PollTimeout::MAX),
                None => PollTimeout::NONE,
            };
            let channel = server.as_ref().map(|server| &server.channel);
            let sources = [Some(self.signals.as_fd()), channel.map(AsFd::as_fd)];
            let sources = sources.into_iter().flatten();
            let mut sources =
                Vec::from_iter(sources.map(|source| PollFd::new(source, PollFlags::POLLIN)));
            let ready = poll(&mut sources, timeout);
            if let Some(channel) = channel.filter(|_| sources[1].any() == Some(true)) {
                let message = channel.receive();
                return Ok(
                    message.map_or(Event::ServerEnded, |(message, _)| Event::Message(message))
                );
            } else if has_exited {
                return Ok(Event::ServerEnded);
            } else if ready == Ok(0) {
                return Ok(Event::TimedOut);
            }
        }
    }

    fn take_signals(&mut self) -> Result<(), End> {
        while let Ok(Some(info)) = self.signals.read_signal() {
            match (Signal::try_from(info.ssi_signo as i32), &self.job) {
                (Ok(Signal::SIGCHLD) | Err(_), _) => {}
                (Ok(signal), None) => return Err(End::Signalled(signal)),
                // A terminal sends Ctrl-C and Ctrl-\ to the command too.
                (Ok(Signal::SIGINT | Signal::SIGQUIT), _) if info.ssi_code == libc::SI_KERNEL => {}
                (Ok(signal), Some(job)) => job.send(signal),
            }
        }
        let code = self.job.as_mut().and_then(Job::exit_code);
        code.map_or(Ok(()), |code| Err(End::CommandEnded(code)))
    }
}

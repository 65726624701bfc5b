//! What `/proc` says about the caller of a request.

pub(super) struct Process {
    pub(super) id: u32,
    /// The kernel turns every fatal signal into a SIGKILL for each thread.
    pub(super) is_being_killed: bool,
}

impl Process {
    /// `None` if the thread has ended, or is outside the mount's PID namespace.
    pub(super) fn of_thread(thread: u32) -> Option<Self> {
        let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| {
            Some(
                status
                    .lines()
                    .find_map(|line| line.strip_prefix(name))?
                    .trim(),
            )
        };
        let masks = ["SigPnd:", "ShdPnd:"].into_iter().filter_map(field);
        Some(Self {
            id: field("Tgid:")?.parse().ok()?,
            is_being_killed: masks
                .filter_map(|mask| u128::from_str_radix(mask, 16).ok())
                .any(|mask| mask & 1 << (libc::SIGKILL - 1) != 0),
        })
    }

    /// The main thread's name, since workers often have their own. Empty if the process has ended.
    pub(super) fn name(&self) -> String {
        let name = std::fs::read(format!("/proc/{}/comm", self.id)).unwrap_or_default();
        String::from_utf8_lossy(&name).trim_end().to_owned()
    }
}

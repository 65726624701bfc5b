//! A private mount namespace, for a command whose mount cannot be made in the shared one.

use std::{fs, io};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};

/// Moves this process, which must have one thread, and its later children. A user who may not mount
/// also gets a user namespace, and keeps their ids in it. The mount vanishes with its last process.
pub(super) fn enter_private() -> io::Result<()> {
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        let user = geteuid();
        let group = getegid();
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // The node's mounts and unmounts still arrive, as an automounted home needs. None goes out.
    let nothing = None::<&str>;
    let flags = MsFlags::MS_REC | MsFlags::MS_SLAVE;
    Ok(mount(nothing, "/", nothing, flags, nothing)?)
}

//! A mount's processes, and the work behind `warm` and `doctor`.
//!
//! A mount has a `supervisor`, which holds `/dev/fuse`, and one `server` process at a time. Both run
//! this program with the same arguments.

mod background;
mod backoff;
pub(crate) mod doctor;
mod events;
mod job;
mod launcher;
mod lifecycle;
mod metrics;
mod namespace;
mod protocol;
mod server;
mod signals;
mod supervisor;
mod systemd;
mod warm;

use std::ffi::OsString;
use std::path::PathBuf;

pub(crate) use self::background::{is_background, launch_in_background};
pub(crate) use self::lifecycle::supervise;
pub(crate) use self::server::{is_server, serve};
pub(crate) use self::signals::stop_requested;
pub(crate) use self::warm::Warmer;
use crate::api::Options;
use crate::fuse::Permissions;

/// What to mount, where and how.
pub(crate) struct MountRequest {
    pub(crate) source: String,
    pub(crate) dir: PathBuf,
    /// What to run while it is mounted, if anything.
    pub(crate) command: Vec<OsString>,
    pub(crate) permissions: Permissions,
    pub(crate) metrics_addr: Option<String>,
    pub(crate) options: Options,
}

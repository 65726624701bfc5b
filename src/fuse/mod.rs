//! The trees as a kernel filesystem: inode numbers, errno and the kernel's settings.

mod adapter;
mod busy_poll;
mod control;
mod crawlers;
mod inodes;
mod mount_point;
mod pending;
mod process;

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use fuser::{Config, MountOption, Session, SessionACL};
use tokio::runtime::Handle;

use self::adapter::{Adapter, Connection};
use self::busy_poll::BusyPoll;
pub(crate) use self::control::{Report, Reporter};
pub(crate) use self::mount_point::{MountPoint, unmount};
use crate::error::{Error, Result};
use crate::tree::Node;

/// What the mount table calls the filesystem, after `fuse.`.
const SUBTYPE: &str = "shardfs";

#[derive(Clone, Copy)]
pub(crate) struct Permissions {
    pub(crate) allow_other: bool,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

/// A mount that the kernel has accepted.
pub(crate) struct Mount(Session<Adapter>);

impl Mount {
    /// Mounts `root` on `point`. Requests that have to wait are finished on `runtime`.
    pub(crate) fn new(
        point: &MountPoint,
        root: Node,
        reporter: Reporter,
        permissions: Permissions,
        runtime: Handle,
    ) -> Result<Self> {
        let mut config = Config::default();
        config.mount_options = vec![
            MountOption::RO,
            MountOption::NoAtime,
            MountOption::FSName(reporter.source.clone()),
            // `MountOption::Subtype` reaches the mount table only by way of fusermount.
            MountOption::CUSTOM(format!("subtype={SUBTYPE}")),
        ];
        config.acl = if permissions.allow_other {
            SessionACL::All
        } else {
            SessionACL::Owner
        };

        config.n_threads = Some(reporter.fetcher.concurrency().threads());

        let connection = Arc::new(OnceLock::new());
        let adapter = Adapter::new(root, reporter, permissions, runtime, connection.clone());
        let session = match point.device() {
            None => Session::new(adapter, point.path(), &config),
            Some(device) => device
                .try_clone()
                .and_then(|device| Session::from_fd(adapter, device, config.acl, config)),
        };
        let session =
            session.map_err(|error| refused(point.path(), &error, permissions.allow_other))?;
        let device = session.as_fd().try_clone_to_owned();
        let device =
            device.map_err(|error| refused(point.path(), &error, permissions.allow_other))?;
        connection.get_or_init(|| Connection {
            notifier: session.notifier(),
            busy_poll: BusyPoll::new(device),
        });
        Ok(Self(session))
    }

    /// Serves requests until the filesystem is unmounted.
    pub(crate) fn serve(self) -> Result<()> {
        self.0
            .run()
            .map_err(|error| Error::unavailable("the FUSE session", error))
    }
}

/// Mounts an empty filesystem on `point` and unmounts it, to test whether this user may mount.
pub(crate) fn try_mounting(point: &MountPoint) -> Result<()> {
    struct Nothing;
    impl fuser::Filesystem for Nothing {}
    let session = Session::new(Nothing, point.path(), &Config::default());
    session
        .map(drop)
        .map_err(|error| refused(point.path(), &error, false))
}

fn refused(path: &Path, error: &std::io::Error, allow_other: bool) -> Error {
    let remedy = if allow_other {
        "install fuse3 and put user_allow_other in /etc/fuse.conf, or mount as root"
    } else {
        "install fuse3, see that /dev/fuse is open to you, and mount on a folder that you own; a container needs --cap-add SYS_ADMIN"
    };
    Error::denied(
        path.display(),
        format!(
            "cannot be mounted on ({}); {remedy}",
            error.to_string().trim()
        ),
    )
}

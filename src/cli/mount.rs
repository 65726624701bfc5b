//! `mount`, in the foreground or in the background.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;

use super::log_to_stderr;
use crate::api::Options;
use crate::error::Result;
use crate::fuse::{MountPoint, Permissions};
use crate::mount::{MountRequest, ParentChannel, launch_in_background};
use crate::text::printable;

#[derive(Args)]
pub(super) struct MountCommand {
    /// s3://BUCKET/PREFIX, gs://…, az://… or a local folder; or one object or file
    source: String,
    /// An empty folder to mount on, or /dev/fd/N for a /dev/fuse that is already mounted
    dir: PathBuf,
    /// Stay in the foreground and log to standard error
    #[arg(short, long, env = "SHARDFS_FOREGROUND", value_parser = BoolishValueParser::new())]
    foreground: bool,
    /// Let other users read the mount
    #[arg(long, env = "SHARDFS_ALLOW_OTHER", value_parser = BoolishValueParser::new())]
    allow_other: bool,
    /// The owner that files are shown with [default: yours]
    #[arg(long, env = "SHARDFS_UID")]
    uid: Option<u32>,
    /// The group that files are shown with [default: yours]
    #[arg(long, env = "SHARDFS_GID")]
    gid: Option<u32>,
    /// Serve Prometheus metrics at /metrics on this address
    #[arg(long, env = "SHARDFS_METRICS_ADDR", value_name = "HOST:PORT")]
    metrics_addr: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl MountCommand {
    /// `arguments` are the raw command line, which is passed on to the background process.
    pub(super) fn run(self, arguments: &[OsString]) -> Result<()> {
        let parent = ParentChannel::of_this_process();
        if parent.is_none() && !self.foreground {
            let log = launch_in_background(&MountPoint::check(&self.dir)?, arguments)?;
            let message = format!(
                "mounted {} on {}; the log is {}",
                self.source,
                self.dir.display(),
                log.display()
            );
            let _ = writeln!(io::stderr(), "{}", printable(message.as_bytes()));
            return Ok(());
        }
        log_to_stderr();
        let permissions = Permissions {
            allow_other: self.allow_other,
            uid: self.uid.unwrap_or(nix::unistd::getuid().as_raw()),
            gid: self.gid.unwrap_or(nix::unistd::getgid().as_raw()),
        };
        let request = MountRequest {
            source: self.source,
            dir: self.dir,
            permissions,
            metrics_addr: self.metrics_addr,
            options: self.options,
        };
        request.serve(parent)
    }
}

//! `mount`: in the foreground, in the background, or around a command. Also `restart`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::BoolishValueParser;

use super::{log_to_stderr, print};
use crate::api::Options;
use crate::error::{Error, Result};
use crate::fuse::{MountPoint, Permissions};
use crate::mount::{self, MountRequest, launch_in_background};
use crate::text::printable;

#[derive(Args)]
pub(super) struct MountCommand {
    /// s3://BUCKET/PREFIX, gs://…, az://…, hf://…, https://… or a local folder; or one object or file
    source: String,
    /// An empty folder to mount on, or /dev/fd/N for a /dev/fuse that is already mounted
    dir: PathBuf,
    /// After `--`: a command to run. The mount lasts as long as it does, and exits with its code
    command: Vec<OsString>,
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
    /// `arguments` are the raw command line, which is passed on to the mount's other processes.
    /// Returns the exit code.
    pub(super) fn run(self, arguments: &[OsString]) -> Result<u8> {
        // clap could require the dashes, but would then refuse `mount -- SOURCE DIR`.
        if let Some(first) = self.command.first()
            && !arguments[..arguments.len() - self.command.len()].contains(&"--".into())
        {
            let cause = "is one argument too many; put -- before a command to run";
            return Err(Error::usage(first.display(), cause));
        }
        let stays = self.foreground || !self.command.is_empty();
        if !stays && !mount::is_background() && !mount::is_server() {
            let log = launch_in_background(&MountPoint::check(&self.dir)?, arguments)?;
            let message = format!(
                "mounted {} on {}; the log is {}",
                self.source,
                self.dir.display(),
                log.display()
            );
            let hint = format!("`shardfs inspect {}` says which paths to use", self.source);
            for line in [message, hint] {
                let _ = writeln!(io::stderr(), "{}", printable(line.as_bytes()));
            }
            return Ok(0);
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
            command: self.command,
            permissions,
            metrics_addr: self.metrics_addr,
            options: self.options,
        };
        match mount::is_server() {
            true => mount::serve(request).map(|()| 0),
            false => mount::supervise(&request, arguments),
        }
    }
}

pub(super) fn restart(dir: &Path) -> Result<()> {
    let [old, new] = crate::fuse::restart(dir)?;
    print(format!("process {new} has taken over from {old}\n").as_bytes()).map(drop)
}

//! `mount`: checks what it can, mounts, and serves until it is unmounted or told to stop.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use clap::builder::BoolishValueParser;

use super::background::{self, Launcher};
use super::options::Options;
use super::signals::stop_requested;
use super::stack::Stack;
use super::{log_to_stderr, metrics};
use crate::error::{Error, Result};
use crate::fuse::{Mount, MountPoint, Permissions, Reporter};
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

struct Mounted {
    stack: Stack,
    mount: Mount,
}

impl MountCommand {
    /// `arguments` are those that this was parsed from, for the process in the background.
    pub(super) fn run(self, arguments: &[OsString]) -> Result<()> {
        let launcher = Launcher::of_this_process();
        if launcher.is_none() && !self.foreground {
            let log = background::launch(&MountPoint::check(&self.dir)?, arguments)?;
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
        let mounted = self.mount();
        if let Some(launcher) = launcher {
            launcher.report(
                mounted
                    .as_ref()
                    .map(|mounted| mounted.stack.fetcher.stats()),
            );
        }
        let Mounted {
            stack: _stack,
            mount,
        } = mounted?;
        if let Err(error) = tell_systemd_of_readiness() {
            tracing::warn!("NOTIFY_SOCKET: {error}");
        }
        mount.serve()?;
        tracing::info!("unmounted");
        Ok(())
    }

    fn mount(self) -> Result<Mounted> {
        let point = MountPoint::check(&self.dir)?;
        if Path::new(&self.source)
            .canonicalize()
            .is_ok_and(|source| point.path().starts_with(source))
        {
            let cause = "is inside the source, so the mount would contain itself; choose a folder outside it";
            return Err(Error::refused(self.dir.display(), cause));
        }
        let memory_limit = self.options.memory_limit;
        let stack = Stack::open(&self.source, self.options)?;
        let reporter = Reporter {
            source: self.source.clone(),
            fetcher: stack.fetcher.clone(),
            memory_limit,
            started: Instant::now(),
        };
        if let Some(address) = &self.metrics_addr {
            stack
                .handle
                .block_on(metrics::serve(address, reporter.clone()))?;
        }
        let permissions = Permissions {
            allow_other: self.allow_other,
            uid: self.uid.unwrap_or(nix::unistd::getuid().as_raw()),
            gid: self.gid.unwrap_or(nix::unistd::getgid().as_raw()),
        };
        // Listening first leaves no moment in which a signal would orphan the mount.
        let stop_requested = {
            let _in_runtime = stack.handle.enter();
            stop_requested()?
        };
        let mount = Mount::new(
            &point,
            stack.root.clone(),
            reporter,
            permissions,
            stack.handle.clone(),
        )?;
        tracing::info!(
            "{}",
            printable(format!("mounted {} on {}", self.source, point.path().display()).as_bytes())
        );
        stack.handle.spawn(async move {
            stop_requested.await;
            let outcome = point
                .detach()
                .inspect_err(|error| tracing::error!("{error}"));
            tracing::info!("stopped by a signal");
            // Open files would keep the session going, and a stop must not wait for them.
            std::process::exit(i32::from(outcome.is_err()));
        });
        Ok(Mounted { stack, mount })
    }
}

fn tell_systemd_of_readiness() -> io::Result<()> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else {
        return Ok(());
    };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    UnixDatagram::unbound()?
        .send_to_addr(b"READY=1", &address)
        .map(drop)
}

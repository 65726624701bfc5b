//! The lifecycle of a mount's process, and the work behind `warm` and `doctor`.

mod background;
pub(crate) mod doctor;
mod metrics;
mod signals;
mod systemd;
mod warm;

use std::path::{Path, PathBuf};
use std::time::Instant;

pub(crate) use self::background::{ParentChannel, launch_in_background};
pub(crate) use self::signals::stop_requested;
pub(crate) use self::warm::Warmer;
use crate::api::{Layers, Options};
use crate::error::{Error, Result};
use crate::fuse::{Mount, MountPoint, Permissions, Reporter};
use crate::text::printable;

/// What to mount, where and how.
pub(crate) struct MountRequest {
    pub(crate) source: String,
    pub(crate) dir: PathBuf,
    pub(crate) permissions: Permissions,
    pub(crate) metrics_addr: Option<String>,
    pub(crate) options: Options,
}

impl MountRequest {
    /// Mounts, and serves until unmounted or stopped by a signal. Reports to `parent` whether
    /// mounting succeeded.
    pub(crate) fn serve(self, parent: Option<ParentChannel>) -> Result<()> {
        let mounted = self.mount();
        if let Some(parent) = parent {
            parent.report(
                mounted
                    .as_ref()
                    .map(|(layers, _)| layers.catalog.fetcher.stats()),
            );
        }
        let (_layers, mount) = mounted?;
        if let Err(error) = systemd::notify_ready() {
            tracing::warn!("NOTIFY_SOCKET: {error}");
        }
        mount.serve()?;
        tracing::info!("unmounted");
        Ok(())
    }

    fn mount(self) -> Result<(Layers, Mount)> {
        let point = MountPoint::check(&self.dir)?;
        if Path::new(&self.source)
            .canonicalize()
            .is_ok_and(|source| point.path().starts_with(source))
        {
            let cause = "is inside the source, so the mount would contain itself; choose a folder outside it";
            return Err(Error::refused(self.dir.display(), cause));
        }
        let memory_limit = self.options.memory_limit;
        let layers = Layers::open(&self.source, self.options)?;
        let reporter = Reporter {
            source: self.source.clone(),
            fetcher: layers.catalog.fetcher.clone(),
            memory_limit,
            started: Instant::now(),
        };
        if let Some(address) = &self.metrics_addr {
            layers
                .handle
                .block_on(metrics::serve(address, reporter.clone()))?;
        }
        // Install the handlers before mounting, so that a signal can never orphan the mount.
        let stop_requested = {
            let _in_runtime = layers.handle.enter();
            stop_requested()?
        };
        let mount = Mount::new(
            &point,
            layers.root.clone(),
            reporter,
            self.permissions,
            layers.handle.clone(),
        )?;
        tracing::info!(
            "{}",
            printable(format!("mounted {} on {}", self.source, point.path().display()).as_bytes())
        );
        layers.handle.spawn(async move {
            stop_requested.await;
            let outcome = point
                .detach()
                .inspect_err(|error| tracing::error!("{error}"));
            tracing::info!("stopped by a signal");
            // Open files would keep the session going, and a stop must not wait for them.
            std::process::exit(i32::from(outcome.is_err()));
        });
        Ok((layers, mount))
    }
}

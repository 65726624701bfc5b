//! `doctor`: tries each thing that a mount needs, and says what is in the way.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;

use super::options::Options;
use super::print;
use super::stack::{Stack, cache_folder};
use crate::cache::{BLOCK, Cache};
use crate::error::{Error, Result};
use crate::fuse::{MountPoint, try_mounting};
use crate::id::ContentId;
use crate::range::ObjectRange;
use crate::stats::Stats;
use crate::text::{printable, size};
use crate::tree::any_object;

/// Someone is waiting for the verdict.
const TIMEOUT: Duration = Duration::from_secs(2);
const FUSE_CONF: &str = "/etc/fuse.conf";

#[derive(Args)]
pub(super) struct DoctorCommand {
    /// A source whose credentials and reach to check too
    source: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl DoctorCommand {
    pub(super) fn run(self) -> Result<()> {
        let mut failures = 0;
        let mut show = |name: &str, outcome: Result<String>| {
            failures += usize::from(outcome.is_err());
            let (verdict, detail) =
                outcome.map_or_else(|error| ("FAIL", error.to_string()), |detail| ("ok", detail));
            print(format!("{verdict:<5} {name:<7} {}\n", printable(detail.as_bytes())).as_bytes())
        };
        show("fuse", check_fuse())?;
        show("cache", check_cache(&self.options))?;
        if let Some(source) = &self.source {
            show("source", check_source(source, self.options))?;
        }
        match failures {
            0 => Ok(()),
            _ => Err(Error::refused(
                "doctor",
                format!("{failures} of the checks failed"),
            )),
        }
    }
}

fn check_fuse() -> Result<String> {
    let folder =
        tempfile::tempdir().map_err(|error| Error::refused("a temporary folder", error))?;
    try_mounting(&MountPoint::check(folder.path())?)?;
    let settings = fs::read_to_string(FUSE_CONF).unwrap_or_default();
    let may_share = nix::unistd::geteuid().is_root()
        || settings
            .lines()
            .any(|line| line.trim() == "user_allow_other");
    Ok(match may_share {
        true => "you can mount, also with --allow-other".to_owned(),
        false => format!("you can mount; --allow-other would need user_allow_other in {FUSE_CONF}"),
    })
}

fn check_cache(options: &Options) -> Result<String> {
    let stats = Arc::<Stats>::default();
    let cache = Cache::open(
        &cache_folder(options.cache_dir.clone())?,
        None,
        0,
        stats.clone(),
    );
    cache.write(ContentId::of("doctor"), 0, &[0; BLOCK as usize]);
    if let Some(problem) = stats.warnings.latest().pop() {
        return Err(Error::refused(problem.path, problem.cause));
    }
    let [used, limit] = [
        cache.disk_used(),
        options.cache_size.unwrap_or(cache.disk_limit()),
    ]
    .map(size);
    Ok(format!(
        "{} can be written, and holds {used} of {limit}",
        cache.folder().display()
    ))
}

fn check_source(source: &str, options: Options) -> Result<String> {
    let stack = Stack::open(
        source,
        Options {
            retry_for: TIMEOUT,
            ..options
        },
    )?;
    stack.handle.block_on(async {
        let Some(object) = any_object(&stack.root).await? else {
            return Ok(format!("{source} can be listed, but has nothing to read"));
        };
        let started = Instant::now();
        stack.store.bytes(&object, ObjectRange::at(0, 1)).await?;
        Ok(format!(
            "{source} can be listed, and a byte of {} came in {} ms",
            object.key,
            started.elapsed().as_millis()
        ))
    })
}

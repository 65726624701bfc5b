//! How `shardfs stats` asks a mount about itself: an ioctl on any file or folder in it.
//!
//! That needs no socket and no hidden file, and whoever can read the mount can ask.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::mount_point;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::stats::{Problem, Progress};

/// The largest buffer size that an ioctl request code can encode on every architecture.
pub(super) const REPLY_SIZE: usize = (1 << 13) - 1;
pub(super) const IOCTL_TYPE: u8 = 0xD5;
pub(super) const REPORT_COMMAND: u32 = nix::request_code_read!(IOCTL_TYPE, 1, REPLY_SIZE) as u32;

nix::ioctl_read!(ask_for_report, IOCTL_TYPE, 1, [u8; REPLY_SIZE]);

/// The output of `stats --json`. Fields may be added, and none may change.
#[derive(Serialize, Deserialize)]
pub(crate) struct MountReport {
    pub(crate) source: String,
    pub(crate) pid: u32,
    pub(crate) uptime_seconds: u64,
    pub(crate) list_requests: u64,
    pub(crate) get_requests: u64,
    pub(crate) retried_requests: u64,
    pub(crate) hedged_requests: u64,
    pub(crate) bytes_fetched: u64,
    pub(crate) bytes_served: u64,
    pub(crate) reads: u64,
    pub(crate) cache_hits: u64,
    pub(crate) hit_rate: Option<f64>,
    pub(crate) latency_p50_ms: Option<f64>,
    pub(crate) latency_p99_ms: Option<f64>,
    pub(crate) memory_bytes: u64,
    pub(crate) memory_limit_bytes: u64,
    pub(crate) cache_bytes: u64,
    pub(crate) cache_limit_bytes: u64,
    pub(crate) errors: u64,
    pub(crate) warnings: u64,
    pub(crate) last_errors: Vec<Problem>,
    pub(crate) last_warnings: Vec<Problem>,
    pub(crate) in_progress: Vec<Progress>,
    pub(crate) supervisor_pid: u32,
    pub(crate) restarts: u64,
    pub(crate) crashes: u64,
    pub(crate) last_restart: Option<LastRestart>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LastRestart {
    /// In RFC 3339.
    pub(crate) time: String,
    pub(crate) cause: String,
}

/// What has happened to a mount before one serving process started.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) uptime: Duration,
    /// The serving processes before this one.
    pub(crate) restarts: u64,
    /// Those of them that `restart` did not end.
    pub(crate) crashes: u64,
    pub(crate) last_restart: Option<LastRestart>,
    pub(crate) is_after_crash: bool,
}

impl MountReport {
    /// Asks the mount that `folder` is in.
    pub(crate) fn of_mount(folder: &Path) -> Result<Self> {
        let opened = open(folder)?;
        // SAFETY: the descriptor is open, and the buffer has the size that the request code states.
        ask(|buffer| unsafe { ask_for_report(opened.as_raw_fd(), buffer) })
            .map_err(|error| Error::unavailable(folder.display(), error))
    }
}

pub(super) fn open(folder: &Path) -> Result<File> {
    // Another filesystem could mistake a request code for an ioctl of its own.
    mount_point::require_inside_mount(folder)?;
    File::open(folder).map_err(|error| mount_point::unusable(folder, &error))
}

/// Parses the JSON that `ioctl` puts in a buffer, and whose length it returns.
pub(super) fn ask<T: DeserializeOwned>(
    ioctl: impl FnOnce(*mut [u8; REPLY_SIZE]) -> nix::Result<i32>,
) -> nix::Result<T> {
    let mut buffer = [0; REPLY_SIZE];
    let len = ioctl(&mut buffer)?;
    serde_json::from_slice(&buffer[..(len as usize).min(REPLY_SIZE)]).map_err(|_| Errno::EBADMSG)
}

#[derive(Clone)]
pub(crate) struct Reporter {
    pub(crate) source: String,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) memory_limit: u64,
    pub(crate) started: Instant,
    pub(crate) history: History,
}

impl Reporter {
    pub(crate) fn report(&self) -> MountReport {
        let stats = self.catalog.stats();
        let cache = self.catalog.fetcher.cache();
        let latency = |percent| {
            stats
                .first_byte
                .percentile(percent)
                .map(|time| time.as_micros() as f64 / 1e3)
        };
        let reads = stats.reads.get();
        MountReport {
            source: self.source.clone(),
            pid: std::process::id(),
            uptime_seconds: (self.history.uptime + self.started.elapsed()).as_secs(),
            list_requests: stats.list_requests.get(),
            get_requests: stats.get_requests.get(),
            retried_requests: stats.retried_requests.get(),
            hedged_requests: stats.hedged_requests.get(),
            bytes_fetched: stats.bytes_fetched.get(),
            bytes_served: stats.bytes_served.get(),
            reads,
            cache_hits: stats.cache_hits.get(),
            hit_rate: (reads > 0).then(|| stats.cache_hits.get() as f64 / reads as f64),
            latency_p50_ms: latency(50),
            latency_p99_ms: latency(99),
            memory_bytes: resident_bytes().unwrap_or(0),
            memory_limit_bytes: self.memory_limit,
            cache_bytes: cache.disk_used(),
            cache_limit_bytes: cache.disk_limit(),
            errors: stats.errors.total.get(),
            warnings: stats.warnings.total.get(),
            last_errors: stats.errors.latest(),
            last_warnings: stats.warnings.latest(),
            in_progress: stats.in_progress(),
            supervisor_pid: std::os::unix::process::parent_id(),
            restarts: self.history.restarts,
            crashes: self.history.crashes,
            last_restart: self.history.last_restart.clone(),
        }
    }

    /// The report as JSON, with the oldest errors and warnings dropped until it fits
    /// [`REPLY_SIZE`].
    pub(super) fn encoded_report(&self) -> Vec<u8> {
        let mut report = self.report();
        loop {
            let encoded = serde_json::to_vec(&report).expect("a report is plain data");
            let errors = &mut report.last_errors;
            let warnings = &mut report.last_warnings;
            let longer = if errors.len() > warnings.len() {
                errors
            } else {
                warnings
            };
            if encoded.len() <= REPLY_SIZE || longer.pop().is_none() {
                return encoded;
            }
        }
    }
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(kib.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

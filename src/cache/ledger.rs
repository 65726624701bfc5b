//! The disk usage counter that all processes share, and the eviction that enforces the limit.
//!
//! The counter may overestimate, such as after a crash or when someone deletes files. That only
//! triggers the next eviction early, and every eviction starts by measuring the real usage.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::create_private;
use super::segment::disk_use;
use crate::range::MIB;

/// The most headroom kept below the limit. It covers writes that were charged but not yet on disk
/// when usage was last measured.
const LARGEST_MARGIN: u64 = 64 * MIB;
/// The offset in the ledger file of the disk usage counter.
const USAGE_OFFSET: u64 = 0;
/// The offset in the ledger file of the last explicitly configured cache size.
const GIVEN_SIZE_OFFSET: u64 = 16;

pub(super) struct Ledger {
    folder: PathBuf,
    /// The file lock excludes other processes, and the mutex other threads.
    file: Mutex<File>,
    limit: u64,
}

struct SegmentFile {
    path: PathBuf,
    used_at: SystemTime,
    bytes: u64,
}

impl Ledger {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            file: Mutex::new(open_file(folder)?),
            limit: u64::MAX,
        })
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    /// Sets the size limit, which takes effect at the next write. A `given` size is saved and later
    /// overrides a smaller `default`, so that a command run without a size does not evict a large
    /// cache.
    pub(super) fn set_limit(&mut self, given: Option<u64>, default: u64) {
        let file = self.file.get_mut();
        self.limit = given.unwrap_or(read(file, GIVEN_SIZE_OFFSET).unwrap_or(0).max(default));
        if let Some(size) = given {
            // A full disk is reported when the cache is written to.
            let _ = write(file, GIVEN_SIZE_OFFSET, size);
        }
    }

    pub(super) fn used(&self) -> u64 {
        read(&self.file.lock(), USAGE_OFFSET).unwrap_or(0)
    }

    /// Adds `bytes` to the usage counter, first evicting if they would not fit.
    ///
    /// Room comes first from `drop_released`, which returns the disk that it has freed.
    pub(super) fn charge(
        &self,
        bytes: u64,
        drop_released: impl Fn() -> Option<u64>,
    ) -> io::Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let ceiling = self.limit - (self.limit / 16).min(LARGEST_MARGIN);
        let without_released = |mut used: u64| {
            while used.saturating_add(bytes) > ceiling
                && let Some(freed) = drop_released()
            {
                used = used.saturating_sub(freed);
            }
            used
        };
        let add = |count: Option<u64>| match count.map(without_released) {
            Some(used) if used.saturating_add(bytes) <= ceiling => Ok(used + bytes),
            // Freeing a tenth at a time spreads the cost of listing the cache over many writes.
            _ => Ok(self.evict_to((ceiling - ceiling / 10).saturating_sub(bytes))? + bytes),
        };
        self.update(add).map(drop)
    }

    pub(super) fn shrink_to(&self, most: u64) -> io::Result<u64> {
        self.update(|_| self.evict_to(most))
    }

    /// Updates the counter under the file lock. `change` gets `None` if the counter is missing or
    /// corrupt.
    fn update(&self, change: impl FnOnce(Option<u64>) -> io::Result<u64>) -> io::Result<u64> {
        let mut file = self.file.lock();
        // The cache folder was cleared. Reopen the ledger, to share the file that new processes
        // use.
        if file.metadata()?.nlink() == 0 {
            create_private(&self.folder)?;
            *file = open_file(&self.folder)?;
        }
        file.lock()?;
        let outcome = change(read(&file, USAGE_OFFSET))
            .and_then(|used| write(&file, USAGE_OFFSET, used).map(|()| used));
        file.unlock().and(outcome)
    }

    /// Unlinks the least recently used segments until usage is at most `target`, and returns the
    /// usage.
    fn evict_to(&self, target: u64) -> io::Result<u64> {
        let (mut segments, mut used) = self.scan()?;
        segments.sort_unstable_by_key(|segment| segment.used_at);
        for segment in segments {
            if used <= target {
                break;
            }
            match fs::remove_file(&segment.path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => used -= segment.bytes,
            }
        }
        Ok(used)
    }

    /// Lists all segment files, and totals the disk space that they and their folders use.
    fn scan(&self) -> io::Result<(Vec<SegmentFile>, u64)> {
        let (mut segments, mut used) = (Vec::new(), 0);
        for subfolder in fs::read_dir(&self.folder)?.flatten() {
            let Ok(metadata) = subfolder.metadata() else {
                continue;
            };
            used += disk_use(&metadata);
            if !metadata.is_dir() {
                continue;
            }
            for entry in fs::read_dir(subfolder.path())?.flatten() {
                let Some(metadata) = entry.metadata().ok().filter(fs::Metadata::is_file) else {
                    continue;
                };
                let bytes = disk_use(&metadata);
                used += bytes;
                segments.push(SegmentFile {
                    path: entry.path(),
                    used_at: metadata.modified()?,
                    bytes,
                });
            }
        }
        Ok((segments, used))
    }
}

fn open_file(folder: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false);
    options.mode(0o600).open(folder.join("ledger"))
}

/// Reads a number, or `None` if it is corrupt. Each is stored with its bitwise complement as a
/// check.
fn read(file: &File, offset: u64) -> Option<u64> {
    let mut words = [[0; 8]; 2];
    file.read_exact_at(words.as_flattened_mut(), offset).ok()?;
    let [number, complement] = words.map(u64::from_le_bytes);
    (number == !complement).then_some(number)
}

fn write(file: &File, offset: u64, number: u64) -> io::Result<()> {
    file.write_all_at(
        [number, !number].map(u64::to_le_bytes).as_flattened(),
        offset,
    )
}

//! Lists the segments in a cache folder, a file at a time. Whatever else lies there is not the
//! cache's to evict.

use std::io;
use std::sync::Arc;

use rustix::fs::{FileType, Stat};

use super::folder::CacheFolder;
use super::segment::{SECTOR, is_segment_name};

/// Ordered by age, the oldest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentFile {
    used_at: i128,
    name: String,
    pub(super) bytes: u64,
}

fn modified(status: &Stat) -> i128 {
    i128::from(status.st_mtime) * 1_000_000_000 + i128::from(status.st_mtime_nsec)
}

fn disk_use(status: &Stat) -> u64 {
    status.st_blocks as u64 * SECTOR
}

impl SegmentFile {
    fn of(name: String, status: &Stat) -> Option<Self> {
        let is_file = FileType::from_raw_mode(status.st_mode).is_file();
        (is_file && is_segment_name(&name)).then(|| Self {
            used_at: modified(status),
            bytes: disk_use(status),
            name,
        })
    }

    /// Whether the file is still there, and has not been used since it was listed.
    pub(super) fn is_unchanged(&self, folder: &CacheFolder) -> bool {
        (folder.stat(&self.name)).is_ok_and(|now| modified(&now) == self.used_at)
    }

    /// Returns the disk that this frees, which is none if another process was first.
    pub(super) fn remove(self, folder: &CacheFolder) -> io::Result<u64> {
        match folder.remove(&self.name) {
            Ok(()) => Ok(self.bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            Err(error) => Err(error),
        }
    }
}

/// The disk that the ledger and the subfolders themselves take, and the segment files.
pub(super) fn walk(
    folder: &Arc<CacheFolder>,
) -> io::Result<(
    u64,
    impl Iterator<Item = io::Result<SegmentFile>> + Send + use<>,
)> {
    let top = Vec::from_iter(folder.list(".")?);
    let overhead = top.iter().map(|(_, status)| disk_use(status)).sum();
    let subfolders = top.into_iter().filter(|(name, status)| {
        name.len() == 1 && FileType::from_raw_mode(status.st_mode).is_dir()
    });
    let folder = folder.clone();
    let files = subfolders.flat_map(move |(name, _)| files_in(&folder, name));
    Ok((overhead, files))
}

fn files_in(
    folder: &CacheFolder,
    subfolder: String,
) -> impl Iterator<Item = io::Result<SegmentFile>> + use<> {
    let (entries, error) = match folder.list(&subfolder) {
        Ok(entries) => (Some(entries), None),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (None, None),
        Err(error) => (None, Some(Err(error))),
    };
    let segment = move |(name, status)| SegmentFile::of(format!("{subfolder}/{name}"), &status);
    (entries.into_iter().flatten().filter_map(segment).map(Ok)).chain(error)
}

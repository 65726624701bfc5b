//! Lists what is in a cache folder, a file at a time.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::segment::disk_use;

/// Ordered by age, the oldest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentFile {
    used_at: SystemTime,
    path: PathBuf,
    pub(super) bytes: u64,
}

impl SegmentFile {
    fn of(entry: DirEntry) -> Option<Self> {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some(Self {
            used_at: metadata.modified().ok()?,
            path: entry.path(),
            bytes: disk_use(&metadata),
        })
    }

    /// Whether the file is still there, and has not been used since it was listed.
    pub(super) fn is_unchanged(&self) -> bool {
        let modified = self.path.metadata().and_then(|now| now.modified());
        modified.is_ok_and(|modified| modified == self.used_at)
    }

    /// Returns the disk that this frees, which is none if another process was first.
    pub(super) fn remove(self) -> io::Result<u64> {
        match fs::remove_file(&self.path) {
            Ok(()) => Ok(self.bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            Err(error) => Err(error),
        }
    }
}

/// The disk that the ledger and the subfolders themselves take, and the segment files.
pub(super) fn walk(
    folder: &Path,
) -> io::Result<(
    u64,
    impl Iterator<Item = io::Result<SegmentFile>> + Send + use<>,
)> {
    let top: Vec<_> = fs::read_dir(folder)?.flatten().collect();
    let overhead = top.iter().flat_map(DirEntry::metadata);
    let overhead = overhead.map(|metadata| disk_use(&metadata)).sum();
    // A symbolic link is not followed, since what it leads to is not the cache's to evict.
    let is_folder = |entry: &DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    Ok((
        overhead,
        top.into_iter().filter(is_folder).flat_map(files_in),
    ))
}

fn files_in(subfolder: DirEntry) -> impl Iterator<Item = io::Result<SegmentFile>> {
    let (entries, error) = match fs::read_dir(subfolder.path()) {
        Ok(entries) => (Some(entries), None),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (None, None),
        Err(error) => (None, Some(Err(error))),
    };
    let files = entries.into_iter().flatten().flatten();
    files.filter_map(SegmentFile::of).map(Ok).chain(error)
}

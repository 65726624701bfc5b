//! Checks a folder before mounting on it, and unmounts.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};

use super::SUBTYPE;
use crate::error::{Error, Result};

const DEVICE: &str = "/dev/fuse";

/// A folder that is fit to mount on.
pub(crate) struct MountPoint(PathBuf);

impl MountPoint {
    /// Clears a mount there whose process has died.
    pub(crate) fn check(folder: &Path) -> Result<Self> {
        let path = resolve(folder);
        let refuse = |cause: &str| Err(Error::refused(folder.display(), cause));
        if is_mounted(&path) {
            if !is_dead(&path) {
                return refuse(
                    "is already mounted; run `shardfs unmount` on it, or choose another folder",
                );
            }
            detach(&path, true)?;
        }
        let mut entries = path.read_dir().map_err(|error| unusable(folder, &error))?;
        if entries.next().is_some() {
            return refuse(
                "is not empty, and mounting would hide what is in it; choose an empty folder",
            );
        }
        if !Path::new(DEVICE).exists() {
            let cause = "is missing; run `modprobe fuse`, or start the container with --device /dev/fuse \
                         (`shardfs ls` and `shardfs cat` work without it)";
            return Err(Error::unavailable(DEVICE, cause));
        }
        Ok(Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Takes the mount out of the tree now, even if files in it are open.
    pub(crate) fn detach(&self) -> Result<()> {
        detach(&self.0, true)
    }
}

pub(crate) fn unmount(folder: &Path) -> Result<()> {
    let path = resolve(folder);
    if !is_mounted(&path) {
        return Err(Error::not_found(folder.display(), "is not a shardfs mount"));
    }
    // Nothing can be read from a dead mount, so nobody loses by its going at once.
    detach(&path, is_dead(&path))
}

pub(super) fn require_inside_mount(folder: &Path) -> Result<()> {
    if resolve(folder).ancestors().any(is_mounted) {
        return Ok(());
    }
    Err(Error::not_found(
        folder.display(),
        "is not in a shardfs mount",
    ))
}

pub(super) fn unusable(folder: &Path, error: &io::Error) -> Error {
    let cause = match error.kind() {
        io::ErrorKind::NotFound => "does not exist; create it with `mkdir -p`".to_owned(),
        io::ErrorKind::NotADirectory => "is not a folder; choose an empty folder".to_owned(),
        io::ErrorKind::NotConnected => "is a mount whose process has died; unmount it".to_owned(),
        _ => error.to_string(),
    };
    Error::not_found(folder.display(), cause)
}

/// The path as the mount table has it, also when the folder itself no longer answers.
fn resolve(folder: &Path) -> PathBuf {
    let by_parent = || {
        let absolute = std::path::absolute(folder).ok()?;
        Some(
            absolute
                .parent()?
                .canonicalize()
                .ok()?
                .join(absolute.file_name()?),
        )
    };
    folder
        .canonicalize()
        .ok()
        .or_else(by_parent)
        .unwrap_or_else(|| folder.to_owned())
}

/// `statfs` always reaches the process, where `stat` may be answered from the kernel's cache.
fn is_dead(path: &Path) -> bool {
    nix::sys::statvfs::statvfs(path).err() == Some(Errno::ENOTCONN)
}

/// Whether the uppermost mount on `path` is ours.
fn is_mounted(path: &Path) -> bool {
    let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
    let mut types = table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ').skip(1);
        (unescape(fields.next()?) == path).then(|| fields.next())?
    });
    types
        .next_back()
        .is_some_and(|name| name == format!("fuse.{SUBTYPE}").as_bytes())
}

/// The mount table writes spaces and the like as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        let (byte, rest) = match field {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                rest @ ..,
            ] => (
                (high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'),
                rest,
            ),
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        field = rest;
    }
}

fn detach(path: &Path, even_if_busy: bool) -> Result<()> {
    let flags = if even_if_busy {
        MntFlags::MNT_DETACH
    } else {
        MntFlags::empty()
    };
    let failure = match umount2(path, flags) {
        Ok(()) => return Ok(()),
        // Other users than root go through the setuid helper.
        Err(Errno::EPERM) => {
            let options = if even_if_busy { "-uz" } else { "-u" };
            match Command::new("fusermount3")
                .args([options, "--"])
                .arg(path)
                .output()
            {
                Ok(output) if output.status.success() => return Ok(()),
                Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
                Err(error) => format!("fusermount3: {error}"),
            }
        }
        Err(errno) => errno.desc().to_owned(),
    };
    let cause = if failure.contains("busy") {
        "is in use; close its files and leave its folders (`fuser -vm` lists who has them)"
            .to_owned()
    } else {
        format!("cannot be unmounted ({failure})")
    };
    Err(Error::unavailable(path.display(), cause))
}

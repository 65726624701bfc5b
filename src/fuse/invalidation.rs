//! Makes the kernel look up a name again. The supervisor does this for the serving process.
//!
//! Invalidating a dentry waits, unkillably, for the lookups in its folder. A serving process that was
//! killed during that wait could never exit, since those lookups would wait for its successor.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use fuser::{INodeNo, Notifier};
use parking_lot::Mutex;

/// A folder, and a name in it.
pub(super) type Dentry = (INodeNo, Box<[u8]>);

pub(super) type Relay = std::thread::JoinHandle<io::Result<()>>;

/// Starts the supervisor's thread, which runs until the returned socket is closed. It takes a line
/// of JSON with a list of dentries, and answers with a byte once they are invalidated.
pub(super) fn relay(notifier: Notifier) -> io::Result<(OwnedFd, Relay)> {
    let (ours, theirs) = UnixStream::pair()?;
    let serve = move || -> io::Result<()> {
        for line in BufReader::new(&ours).lines() {
            for (folder, name) in serde_json::from_str::<Vec<(u64, Vec<u8>)>>(&line?)? {
                let _ = notifier.inval_entry(INodeNo(folder), OsStr::from_bytes(&name));
            }
            (&ours).write_all(b"\n")?;
        }
        Ok(())
    };
    Ok((theirs.into(), std::thread::Builder::new().spawn(serve)?))
}

/// The serving process's end of [`relay`].
pub(super) struct Invalidator(Mutex<UnixStream>);

impl Invalidator {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self(Mutex::new(socket.into()))
    }

    /// Blocks until it is done. Open files are not affected.
    pub(super) fn invalidate(&self, dentries: &[Dentry]) -> io::Result<()> {
        let dentries = dentries.iter().map(|(folder, name)| (folder.0, name));
        let line = serde_json::to_string(&Vec::from_iter(dentries))? + "\n";
        let mut socket = self.0.lock();
        socket.write_all(line.as_bytes())?;
        socket.read_exact(&mut [0])
    }
}

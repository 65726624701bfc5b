//! Answers the kernel's requests from the trees.
//!
//! Each answer is a future. It is polled once on the FUSE thread, which is enough when everything
//! is cached, and otherwise continues on the runtime. So no FUSE thread waits on the network.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, InitFlags,
    IoctlFlags, KernelConfig, LockOwner, Notifier, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory,
    ReplyEmpty, ReplyEntry, ReplyIoctl, ReplyOpen, Request, RequestId,
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::busy_poll::BusyPoll;
use super::crawlers::{self, Crawlers, SHARDS_IN_A_CRAWL};
use super::inodes::{Dentry, Inodes};
use super::pending::{LONG_WAIT, PendingRequests};
use super::process::Process;
use super::{Permissions, Reporter, control};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Kind, Listing, Stat};
use crate::range::{FileRange, KIB};
use crate::tree::{Node, NodeId, has_all_trees};

/// The TTL for what never changes: an inode's attributes, and the entries inside a shard.
const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// `st_blksize`, which tools size their buffers by. Matches what the kernel reads at a time.
const BLOCK_SIZE: u32 = 128 * KIB as u32;
/// `.` and `..`.
const DOT_ENTRIES: u64 = 2;
/// Bounds the wait to invalidate a dentry. That takes the parent folder's lock, which a slow lookup
/// may hold.
const INVALIDATION_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Adapter {
    state: Arc<State>,
    runtime: Handle,
    pending: PendingRequests,
}

/// What exists only once the kernel has accepted the mount.
pub(super) struct Connection {
    pub(super) notifier: Notifier,
    pub(super) busy_poll: BusyPoll,
}

struct State {
    inodes: Inodes,
    /// One listing per open folder handle, so that a refresh cannot make `readdir` skip or repeat
    /// an entry.
    listings: Mutex<HashMap<FileHandle, Arc<Listing<NodeId>>>>,
    next_handle: AtomicU64,
    crawlers: Crawlers,
    reporter: Reporter,
    permissions: Permissions,
    connection: Arc<OnceLock<Connection>>,
}

impl Adapter {
    pub(super) fn new(
        root: Node,
        reporter: Reporter,
        permissions: Permissions,
        runtime: Handle,
        connection: Arc<OnceLock<Connection>>,
    ) -> Self {
        let state = Arc::new(State {
            inodes: Inodes::new(root, reporter.fetcher.budget().inodes),
            listings: Mutex::default(),
            next_handle: AtomicU64::new(0),
            crawlers: Crawlers::default(),
            reporter,
            permissions,
            connection,
        });
        Self {
            state,
            runtime,
            pending: PendingRequests::default(),
        }
    }

    /// Polls `answer` once on this thread, and moves it to the runtime if it is not ready. If it
    /// drops its reply, as in a panic, the caller gets EIO.
    fn answer<F: Future<Output = ()> + Send + 'static>(
        &self,
        (request, inode): (&Request, INodeNo),
        answer: impl FnOnce(Arc<State>) -> F,
    ) {
        let _in_runtime = self.runtime.enter();
        let mut answer = Box::pin(
            AssertUnwindSafe(answer(self.state.clone()))
                .catch_unwind()
                .map(drop),
        );
        if answer.as_mut().now_or_never().is_none() {
            let (state, caller) = (self.state.clone(), request.pid());
            let note = move || state.note_long_wait(inode, caller);
            self.runtime.spawn(
                self.pending
                    .enter(request.request_id(), caller, answer, note),
            );
        } else {
            self.busy_poll();
        }
    }

    fn busy_poll(&self) {
        if let Some(connection) = self.state.connection.get() {
            connection.busy_poll.until_next_request();
        }
    }
}

impl State {
    /// Runs `operation` on `inode`'s node. This is the only place that maps errors to errno.
    async fn with_node<T, F: Future<Output = Result<T>>>(
        &self,
        inode: INodeNo,
        operation: impl FnOnce(Node) -> F,
    ) -> Result<T, Errno> {
        let node = self.inodes.node(inode).ok_or(Errno::ESTALE)?;
        let error = match operation(node.clone()).await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        self.reporter.fetcher.stats().error(&error);
        Err(match error.kind() {
            ErrorKind::Denied => Errno::EACCES,
            ErrorKind::Stale => {
                node.expire();
                self.invalidate(inode).await;
                Errno::ESTALE
            }
            // ENOENT here would make a vanished bucket look like a missing file.
            ErrorKind::NotFound
            | ErrorKind::Refused
            | ErrorKind::Unavailable
            | ErrorKind::Damaged
            | ErrorKind::Usage => Errno::EIO,
        })
    }

    /// Drops a stale inode's dentry. Otherwise the kernel would keep resolving the name to that
    /// inode, and ESTALE would persist.
    async fn invalidate(&self, inode: INodeNo) {
        if let Some(dropping) =
            self.invalidate_dentries(self.inodes.retire(inode).into_iter().collect())
        {
            let _ = tokio::time::timeout(INVALIDATION_TIMEOUT, dropping).await;
        }
    }

    /// Makes the kernel look up `dentries` again. Open files are not affected.
    fn invalidate_dentries(&self, dentries: Vec<Dentry>) -> Option<JoinHandle<()>> {
        let notifier = self
            .connection
            .get()
            .filter(|_| !dentries.is_empty())?
            .notifier
            .clone();
        Some(tokio::task::spawn_blocking(move || {
            for (folder, name) in dentries {
                let _ = notifier.inval_entry(folder, OsStr::from_bytes(&name));
            }
        }))
    }

    fn note_long_wait(&self, inode: INodeNo, caller: u32) {
        let cause = format!(
            "process {caller} has waited {} seconds for it, and is still waiting",
            LONG_WAIT.as_secs()
        );
        let path = self.inodes.path_of_subtree(inode);
        self.reporter
            .fetcher
            .stats()
            .warn(&Error::unavailable(String::from_utf8_lossy(&path), cause));
    }

    /// Refuses the root to indexers, and warns of any other program that walks the whole mount.
    fn admit_listing(&self, inode: INodeNo, caller: u32) -> Result<(), Errno> {
        let Some(node) = self.inodes.node(inode) else {
            return Ok(());
        };
        if inode == INodeNo::ROOT {
            match Process::of_thread(caller) {
                Some(process) if crawlers::is_indexer(&process) => return Err(Errno::EACCES),
                // With one tree mounted alone, a loop over the root's shards is ordinary use.
                Some(process) if has_all_trees(&node) => self.crawlers.note_root_listing(&process),
                _ => {}
            }
        } else if node.is_shard()
            && let Some(process) = self.crawlers.note_shard_listing(caller)
        {
            let (id, name) = (process.id, process.name());
            let cause = format!(
                "{name} (process {id}) is walking the whole mount and has opened {SHARDS_IN_A_CRAWL} shards, \
                 so it may download them all; stop it, or point it at files/"
            );
            let warning = Error::usage(&self.reporter.source, cause);
            self.reporter.fetcher.stats().warn(&warning);
        }
        Ok(())
    }

    fn attributes(&self, inode: INodeNo, node: &Node, stat: Stat) -> FileAttr {
        let time = node.modified();
        FileAttr {
            ino: inode,
            size: stat.size,
            // Fewer blocks would make `cp` and `tar` treat the file as sparse.
            blocks: stat.size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: file_type(stat.kind),
            perm: if stat.kind == Kind::File {
                0o444
            } else {
                0o555
            },
            // For a folder, 1 tells `find` that the number of subfolders is unknown.
            nlink: 1,
            uid: self.permissions.uid,
            gid: self.permissions.gid,
            rdev: 0,
            blksize: BLOCK_SIZE,
            flags: 0,
        }
    }

    async fn read(&self, inode: INodeNo, range: FileRange, reply: ReplyData) {
        match self
            .with_node(inode, |file| async move { file.read(range).await })
            .await
        {
            Ok(bytes) => reply.data(&bytes),
            Err(errno) => reply.error(errno),
        }
    }

    async fn fill_directory(
        &self,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        reply: &mut ReplyDirectory,
    ) -> Result<(), Errno> {
        let kept = self
            .listings
            .lock()
            .get(&handle)
            .filter(|_| offset > 0)
            .cloned();
        let listing = match kept {
            Some(listing) => listing,
            None => {
                let listing = Arc::new(
                    self.with_node(inode, |folder| async move { folder.list().await })
                        .await?,
                );
                self.listings.lock().insert(handle, listing.clone());
                listing
            }
        };
        // `..` gets this folder's inode number: the kernel resolves the parent itself, and nothing
        // uses the number.
        let dots = [".", ".."]
            .map(|name| (inode, FileType::Directory, Vec::from(name)))
            .into_iter()
            .skip(offset as usize);
        let entries = listing.entries_from(offset.saturating_sub(DOT_ENTRIES));
        let entries = entries.map(|entry| {
            (
                self.inodes.number(entry.node),
                file_type(entry.kind),
                entry.name,
            )
        });
        let mut rest = dots.chain(entries).zip(offset + 1..).peekable();
        if let Some(fault) = listing.fault.clone().filter(|_| rest.peek().is_none()) {
            return self.with_node(inode, |_| async { Err(fault) }).await;
        }
        for ((number, kind, name), next_offset) in rest {
            let is_full = reply.add(number, next_offset, kind, OsStr::from_bytes(&name));
            if is_full {
                break;
            }
        }
        Ok(())
    }
}

fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::Folder => FileType::Directory,
        Kind::File => FileType::RegularFile,
        Kind::Symlink => FileType::Symlink,
    }
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        // Use the maximum: once this many reads are waiting, reads of every other file wait too.
        let _ = config.set_max_background(u16::MAX);
        // Without `FUSE_PARALLEL_DIROPS`, one slow lookup blocks its whole folder. Older kernels
        // may lack these capabilities, which is not an error.
        for capability in [
            InitFlags::FUSE_PARALLEL_DIROPS,
            InitFlags::FUSE_CACHE_SYMLINKS,
        ] {
            let _ = config.add_capabilities(capability);
        }
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = name.as_bytes().to_vec();
        self.answer((request, parent), |state| async move {
            let name = &name;
            let find = |folder: Node| async move {
                let Some(found) = folder.lookup(name).await? else {
                    return Ok(None);
                };
                Ok(Some((found.node.stat().await?, found)))
            };
            match state.with_node(parent, find).await {
                Ok(Some((stat, found))) => {
                    let inode = state.inodes.remember(&found.node, stat.kind, parent, name);
                    let attributes = state.attributes(inode, &found.node, stat);
                    reply.entry_with_ttls(
                        &FOR_EVER,
                        &found.valid_for.unwrap_or(FOR_EVER),
                        &attributes,
                        Generation(0),
                    );
                    state.invalidate_dentries(state.inodes.take_evictable());
                }
                Ok(None) => reply.error(Errno::ENOENT),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.pending.interrupt(request)
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        self.state.inodes.forget(inode, lookups);
    }

    fn getattr(&self, request: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.answer((request, inode), |state| async move {
            match state
                .with_node(inode, |node| async move { Ok((node.stat().await?, node)) })
                .await
            {
                Ok((stat, node)) => reply.attr(&FOR_EVER, &state.attributes(inode, &node, stat)),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn readlink(&self, request: &Request, inode: INodeNo, reply: ReplyData) {
        self.answer((request, inode), |state| async move {
            state.read(inode, FileRange::new(0, u64::MAX), reply).await
        });
    }

    /// ENOSYS makes the kernel stop sending `open`, and keep a file's cached pages between opens.
    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn read(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.answer((request, inode), |state| async move {
            state
                .read(inode, FileRange::at(offset, size.into()), reply)
                .await
        });
    }

    fn opendir(&self, request: &Request, inode: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        if let Err(errno) = self.state.admit_listing(inode, request.pid()) {
            return reply.error(errno);
        }
        let handle = self.state.next_handle.fetch_add(1, Ordering::Relaxed);
        reply.opened(FileHandle(handle), FopenFlags::empty());
    }

    fn readdir(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        self.answer((request, inode), |state| async move {
            match state
                .fill_directory(inode, handle, offset, &mut reply)
                .await
            {
                Ok(()) => reply.ok(),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.state.listings.lock().remove(&handle);
        reply.ok();
    }

    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        command: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        if command == control::REPORT_COMMAND {
            let report = self.state.reporter.encoded_report();
            reply.ioctl(report.len() as i32, &report);
        } else {
            // Python before 3.14 asks whether each file that it opens is a terminal.
            reply.error(Errno::ENOTTY);
            self.busy_poll();
        }
    }
}

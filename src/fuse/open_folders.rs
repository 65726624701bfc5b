//! The listings in progress: one for each open folder, so that a refresh cannot make `readdir` skip
//! or repeat an entry.
//!
//! A later process has to list the folder anew, and entries may have come or gone by then. So the
//! journal has hashes of the names in each folder's last reply, by which it finds its place again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fuser::FileHandle;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::id::ContentId;
use crate::journal::{Journal, Topic};
use crate::shard::{FolderEntry, Listing};
use crate::tree::NodeId;

/// The bits of a handle that count within one process. Those above tell the processes apart.
const HANDLE_BITS: u32 = 40;

pub(super) struct OpenFolders {
    next_handle: AtomicU64,
    cursors: Mutex<HashMap<FileHandle, ListingCursor>>,
}

/// A listing, and how the kernel's count of entries maps to it.
#[derive(Clone)]
pub(super) struct ListingCursor {
    pub(super) listing: Arc<Listing<NodeId>>,
    /// What to add to the kernel's count for a position in `listing`.
    shift: i64,
}

/// The kernel may use only the start of a reply, so it can go on from any of these entries.
#[derive(Serialize, Deserialize)]
struct LastReply {
    /// The kernel's count of entries before `names`, which start one before the reply.
    first: u64,
    names: Vec<u64>,
    shift: i64,
}

fn key(handle: FileHandle) -> ContentId {
    ContentId::of(handle.0.to_le_bytes())
}

fn hash(entry: FolderEntry<NodeId>) -> u64 {
    XxHash3_64::oneshot(&entry.name)
}

impl OpenFolders {
    pub(super) fn new(process_number: u64) -> Self {
        Self {
            next_handle: AtomicU64::new(process_number << HANDLE_BITS),
            cursors: Mutex::default(),
        }
    }

    pub(super) fn open(&self) -> FileHandle {
        FileHandle(self.next_handle.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn cursor(&self, handle: FileHandle) -> Option<ListingCursor> {
        self.cursors.lock().get(&handle).cloned()
    }

    /// Gives `handle` a listing, of which the kernel has had `count` entries. `None` if an earlier
    /// process gave it those, and the place cannot be found again.
    pub(super) fn start(
        &self,
        journal: &Journal,
        handle: FileHandle,
        listing: Arc<Listing<NodeId>>,
        count: u64,
    ) -> Option<ListingCursor> {
        let last = (count > 0).then(|| journal.get(Topic::OpenFolder, key(handle)));
        let shift = match last.flatten() {
            Some(last) => find_shift(&last, &listing, count)?,
            None => 0,
        };
        let cursor = ListingCursor { listing, shift };
        self.cursors.lock().insert(handle, cursor.clone());
        Some(cursor)
    }

    pub(super) fn close(&self, journal: &Journal, handle: FileHandle) {
        self.cursors.lock().remove(&handle);
        journal.remove(Topic::OpenFolder, key(handle));
    }
}

impl ListingCursor {
    pub(super) fn entries_after(&self, count: u64) -> impl Iterator<Item = FolderEntry<NodeId>> {
        (self.listing).entries_from(count.saturating_add_signed(self.shift))
    }

    /// Passes the entries after the first `count` to `add`, until it returns that the reply is full.
    pub(super) fn fill(
        &self,
        journal: &Journal,
        handle: FileHandle,
        count: u64,
        mut add: impl FnMut(&FolderEntry<NodeId>) -> bool,
    ) {
        let has_previous = count > 0 && count.saturating_add_signed(self.shift) > 0;
        let first = count - u64::from(has_previous);
        let mut entries = self.entries_after(first);
        let mut names = Vec::from_iter(entries.by_ref().take(has_previous.into()).map(hash));
        names.extend(entries.take_while(|entry| !add(entry)).map(hash));
        if first + names.len() as u64 > count {
            let shift = self.shift;
            let reply = LastReply {
                first,
                names,
                shift,
            };
            journal.put(Topic::OpenFolder, key(handle), &reply);
        }
    }
}

/// Goes on after the last entry that the kernel has had and that is still there, or else at the first
/// that it was offered.
fn find_shift(last: &LastReply, listing: &Listing<NodeId>, count: u64) -> Option<i64> {
    let within = count.checked_sub(last.first);
    // After a `seekdir` to another reply, nothing more is known.
    let Some((had, offered)) = within.and_then(|at| last.names.split_at_checked(at as usize))
    else {
        return Some(last.shift);
    };
    let previous = (count - 1).saturating_add_signed(last.shift);
    if !had.is_empty() && listing.entries_from(previous).next().map(hash) == had.last().copied() {
        return Some(last.shift);
    }
    let positions = |names: &[u64]| {
        let names: HashSet<_> = names.iter().copied().collect();
        let hashes = listing.entries_from(0).map(hash).zip(0_i64..);
        hashes.filter_map(move |(name, position)| names.contains(&name).then_some(position))
    };
    let after_had = positions(had).last().map(|position| position + 1);
    Some(after_had.or_else(|| positions(offered).next())? - count as i64)
}

//! Inode numbers: a subtree's slot in the high bits, and an ordinal within it in the low bits.
//!
//! Only subtrees are stored, for as long as the kernel knows any inode in them, so a million
//! members of a shard cost one entry. Each plain object is a subtree of its own. The kernel may
//! never forget these unprompted, so past a limit their dentries are invalidated.

use std::collections::{HashMap, VecDeque};

use fuser::INodeNo;
use parking_lot::RwLock;

use crate::format::{Kind, ORDINAL_BITS, ROOT};
use crate::id::ContentId;
use crate::tree::{Node, NodeId};

/// The number of slots. Slot 0 is reserved for the root, whose inode number the kernel fixes.
const SLOTS: u64 = 1 << (u64::BITS - ORDINAL_BITS);

/// The memory that a plain object takes while the kernel knows it.
const OBJECT_WEIGHT: u64 = 1024;

/// A folder, and a name in it.
pub(super) type Dentry = (INodeNo, Box<[u8]>);

pub(super) struct Inodes {
    root: Node,
    max_objects: usize,
    table: RwLock<Table>,
}

#[derive(Default)]
struct Table {
    subtrees: HashMap<u64, Slot>,
    slots: HashMap<ContentId, u64>,
    /// The slots given to plain objects, oldest first.
    objects: VecDeque<u64>,
}

struct Slot {
    top: Node,
    is_object: bool,
    /// The kernel's lookup count, summed over the subtree's inodes.
    lookups: u64,
    parent: INodeNo,
    name: Box<[u8]>,
}

fn slot_of(inode: INodeNo) -> u64 {
    inode.0 >> ORDINAL_BITS
}

impl Table {
    /// The slot that `subtree` has, or else a free slot. Probing starts from a hash of its id, so a
    /// file has the same inode number in every mount, barring collisions.
    fn slot_for(&self, subtree: ContentId) -> u64 {
        let is_free = |slot: &u64| *slot != 0 && !self.subtrees.contains_key(slot);
        let mut candidates = (0..SLOTS).map(|step| subtree.short().wrapping_add(step) % SLOTS);
        let slot = self
            .slots
            .get(&subtree)
            .copied()
            .or_else(|| candidates.find(is_free));
        slot.expect("the kernel holds fewer than 2^26 objects at once")
    }

    /// Unmaps `subtree` from `slot`. While `slot` is still occupied, the next lookup gets another.
    fn release(&mut self, subtree: ContentId, slot: u64) {
        if self.slots.get(&subtree) == Some(&slot) {
            self.slots.remove(&subtree);
        }
    }
}

impl Inodes {
    pub(super) fn new(root: Node, memory: u64) -> Self {
        let (max_objects, table) = ((memory / OBJECT_WEIGHT) as usize, RwLock::default());
        Self {
            root,
            max_objects,
            table,
        }
    }

    pub(super) fn node(&self, inode: INodeNo) -> Option<Node> {
        if inode == INodeNo::ROOT {
            return Some(self.root.clone());
        }
        let table = self.table.read();
        Some(
            table
                .subtrees
                .get(&slot_of(inode))?
                .top
                .at(inode.0 % (1 << ORDINAL_BITS)),
        )
    }

    /// The path, within the mount, of the subtree (folder, object, shard or series) that holds
    /// `inode`.
    pub(super) fn path_of_subtree(&self, inode: INodeNo) -> Vec<u8> {
        let table = self.table.read();
        let held = |inode| table.subtrees.get(&slot_of(inode));
        let upwards = std::iter::successors(held(inode), |below| held(below.parent));
        let mut names: Vec<_> = upwards
            .take(table.subtrees.len())
            .map(|held| &*held.name)
            .collect();
        names.reverse();
        [b"/", &names.join(&b'/')[..]].concat()
    }

    /// The number that `node` has, or would get now.
    pub(super) fn number(&self, node: NodeId) -> INodeNo {
        INodeNo(self.table.read().slot_for(node.subtree) << ORDINAL_BITS | node.ordinal)
    }

    /// Counts a lookup that is about to be answered, and returns the node's inode number.
    pub(super) fn remember(
        &self,
        node: &Node,
        kind: Kind,
        parent: INodeNo,
        name: &[u8],
    ) -> INodeNo {
        let NodeId { subtree, ordinal } = node.id();
        let mut table = self.table.write();
        let slot = table.slot_for(subtree);
        table.slots.insert(subtree, slot);
        let is_object = kind == Kind::File && ordinal == ROOT;
        if is_object && !table.subtrees.contains_key(&slot) {
            table.objects.push_back(slot);
        }
        let held = table.subtrees.entry(slot).or_insert_with(|| Slot {
            top: node.at(ROOT),
            is_object,
            lookups: 0,
            parent,
            name: name.into(),
        });
        held.lookups += 1;
        INodeNo(slot << ORDINAL_BITS | ordinal)
    }

    /// The dentries of the oldest plain objects, to invalidate. Empty unless over the limit.
    pub(super) fn take_evictable(&self) -> Vec<Dentry> {
        if self.table.read().objects.len() <= self.max_objects {
            return Vec::new();
        }
        let Table {
            objects, subtrees, ..
        } = &mut *self.table.write();
        let oldest = objects.drain(..objects.len().saturating_sub(self.max_objects / 16 * 15));
        let held = oldest
            .filter_map(|slot| subtrees.get(&slot))
            .filter(|held| held.is_object);
        held.map(|held| (held.parent, held.name.clone())).collect()
    }

    pub(super) fn forget(&self, inode: INodeNo, lookups: u64) {
        let mut table = self.table.write();
        let Some(held) = table.subtrees.get_mut(&slot_of(inode)) else {
            return;
        };
        held.lookups = held.lookups.saturating_sub(lookups);
        if held.lookups == 0 {
            let subtree = held.top.id().subtree;
            table.release(subtree, slot_of(inode));
            table.subtrees.remove(&slot_of(inode));
        }
    }

    /// Gives `inode`'s subtree new inode numbers from its next lookup on, so that the kernel cannot
    /// reuse what it cached under the old numbers. Returns the subtree's dentry.
    pub(super) fn retire(&self, inode: INodeNo) -> Option<Dentry> {
        let mut table = self.table.write();
        let held = table.subtrees.get(&slot_of(inode))?;
        let (subtree, entry) = (held.top.id().subtree, (held.parent, held.name.clone()));
        table.release(subtree, slot_of(inode));
        Some(entry)
    }
}

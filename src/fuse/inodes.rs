//! Inode numbers: a subtree's slot in the high bits, and an ordinal within it in the low bits.
//!
//! Only subtrees are stored, for as long as the kernel knows any inode in them, so a million
//! members of a shard cost one entry. Each plain object is a subtree of its own. The kernel may
//! never forget these unprompted, so past a limit their dentries are invalidated.
//!
//! Each slot is in the journal before the kernel hears of it. A later process reads the slots, and
//! builds each subtree again when a request first needs it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use fuser::INodeNo;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::invalidation::Dentry;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::id::ContentId;
use crate::journal::{Journal, Topic};
use crate::shard::{Kind, ORDINAL_BITS, ROOT};
use crate::tree::{Node, NodeId, Origin};

/// The number of slots. Slot 0 is reserved for the root, whose inode number the kernel fixes.
const SLOTS: u64 = 1 << (u64::BITS - ORDINAL_BITS);

/// The memory that a plain object takes while the kernel knows it, here and in the journal.
const OBJECT_WEIGHT: u64 = 1024;

pub(super) struct Inodes {
    root: Node,
    max_objects: usize,
    catalog: Arc<Catalog>,
    table: RwLock<SlotTable>,
}

#[derive(Default)]
struct SlotTable {
    subtrees: HashMap<u64, Slot>,
    slots: HashMap<ContentId, u64>,
    /// The slots given to plain objects, oldest first.
    objects: VecDeque<u64>,
}

struct Slot {
    record: SlotRecord,
    /// `None` until a subtree from an earlier process is needed.
    top: Option<Node>,
    /// The kernel's lookup count, summed over the subtree's inodes. It is the record's number.
    lookups: u64,
    /// The slots that have this one as their parent, and need it to be restored.
    children: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct SlotRecord {
    slot: u64,
    subtree: ContentId,
    origin: Origin,
    /// The inode number of the folder that has the subtree.
    parent: u64,
    name: Box<[u8]>,
    is_object: bool,
    /// Set once new lookups of the subtree get another slot.
    is_retired: bool,
}

fn slot_of(inode: INodeNo) -> u64 {
    inode.0 >> ORDINAL_BITS
}

fn journal_key(slot: u64) -> ContentId {
    ContentId::from_bytes(u128::from(slot).to_le_bytes())
}

impl Slot {
    fn parent(&self) -> INodeNo {
        INodeNo(self.record.parent)
    }

    fn dentry(&self) -> Dentry {
        (self.parent(), self.record.name.clone())
    }

    fn save(&self, journal: &Journal) {
        let key = journal_key(self.record.slot);
        journal.put_numbered(Topic::Inode, key, self.lookups, &self.record);
    }

    fn set_lookups(&mut self, journal: &Journal, lookups: u64) {
        self.lookups = lookups;
        journal.set_number(Topic::Inode, journal_key(self.record.slot), lookups);
    }
}

impl SlotTable {
    fn inherited(journal: &Journal) -> Self {
        let mut table = Self::default();
        for (lookups, record) in journal.all(Topic::Inode) {
            table.insert(record, None).lookups = lookups;
        }
        let parents = Vec::from_iter(table.subtrees.values().map(Slot::parent));
        parents
            .into_iter()
            .for_each(|parent| table.add_child(parent));
        table
    }

    fn insert(&mut self, record: SlotRecord, top: Option<Node>) -> &mut Slot {
        if !record.is_retired {
            self.slots.insert(record.subtree, record.slot);
        }
        if record.is_object {
            self.objects.push_back(record.slot);
        }
        self.subtrees.entry(record.slot).or_insert(Slot {
            record,
            top,
            lookups: 0,
            children: 0,
        })
    }

    fn add_child(&mut self, parent: INodeNo) {
        if let Some(parent) = self.subtrees.get_mut(&slot_of(parent)) {
            parent.children += 1;
        }
    }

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

    /// Frees `slot` if nothing needs it, and then its ancestors likewise.
    fn free_unused(&mut self, journal: &Journal, mut slot: u64) {
        let is_unused = |held: &Slot| held.lookups == 0 && held.children == 0;
        while self.subtrees.get(&slot).is_some_and(is_unused)
            && let Some(freed) = self.subtrees.remove(&slot)
        {
            journal.remove(Topic::Inode, journal_key(slot));
            if !freed.record.is_retired {
                self.slots.remove(&freed.record.subtree);
            }
            slot = slot_of(freed.parent());
            (self.subtrees.entry(slot)).and_modify(|parent| parent.children -= 1);
        }
    }
}

impl Inodes {
    pub(super) fn new(root: Node, catalog: Arc<Catalog>) -> Self {
        Self {
            root,
            max_objects: (catalog.scheduler().budget.inodes / OBJECT_WEIGHT) as usize,
            table: RwLock::new(SlotTable::inherited(catalog.journal())),
            catalog,
        }
    }

    /// `None` if the subtree is unknown, or has not been restored yet.
    pub(super) fn built_node(&self, inode: INodeNo) -> Option<Node> {
        if inode == INodeNo::ROOT {
            return Some(self.root.clone());
        }
        let table = self.table.read();
        let top = table.subtrees.get(&slot_of(inode))?.top.as_ref()?;
        Some(top.at(inode.0 % (1 << ORDINAL_BITS)))
    }

    pub(super) async fn node(&self, inode: INodeNo) -> Result<Node> {
        if let Some(node) = self.built_node(inode) {
            return Ok(node);
        }
        Box::pin(self.restore(slot_of(inode))).await?;
        self.built_node(inode).ok_or_else(|| {
            let cause = "has changed since the mount's last process looked it up; open it again";
            Error::stale(self.path_of_subtree(inode), cause)
        })
    }

    /// Builds the slot's subtree, if that version can still be had.
    async fn restore(&self, slot: u64) -> Result<()> {
        let record = (self.table.read().subtrees.get(&slot)).map(|held| held.record.clone());
        let Some(record) = record else { return Ok(()) };
        let parent = self.node(INodeNo(record.parent)).await?;
        let top = parent.restore_child(&record.name, &record.origin, record.subtree);
        let top = top.await?;
        if let Some(held) = self.table.write().subtrees.get_mut(&slot)
            && held.record.subtree == record.subtree
        {
            held.top = held.top.take().or(top);
        }
        Ok(())
    }

    /// The path, within the mount, of the subtree (folder, object, shard or series) that holds
    /// `inode`.
    pub(super) fn path_of_subtree(&self, inode: INodeNo) -> String {
        let table = self.table.read();
        let held = |inode| table.subtrees.get(&slot_of(inode));
        let upwards = std::iter::successors(held(inode), |below| held(below.parent()));
        let mut names: Vec<_> = upwards.map(|held| &*held.record.name).collect();
        names.reverse();
        format!("/{}", String::from_utf8_lossy(&names.join(&b'/')))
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
        let journal = self.catalog.journal();
        let mut table = self.table.write();
        let slot = table.slot_for(subtree);
        if let Some(held) = table.subtrees.get_mut(&slot) {
            held.top.get_or_insert_with(|| node.at(ROOT));
            held.set_lookups(journal, held.lookups + 1);
        } else {
            // A lookup within a retired subtree gives the same subtree a new slot.
            let (parent, name) = match table.subtrees.get(&slot_of(parent)) {
                Some(retired) if retired.record.subtree == subtree => retired.dentry(),
                _ => (parent, name.into()),
            };
            let record = SlotRecord {
                slot,
                subtree,
                origin: node.origin().clone(),
                parent: parent.0,
                name,
                is_object: kind == Kind::File && ordinal == ROOT,
                is_retired: false,
            };
            table.add_child(parent);
            let held = table.insert(record, Some(node.at(ROOT)));
            held.lookups = 1;
            held.save(journal);
        }
        INodeNo(slot << ORDINAL_BITS | ordinal)
    }

    /// The dentries of the oldest plain objects, to invalidate. Empty unless over the limit.
    pub(super) fn take_evictable(&self) -> Vec<Dentry> {
        if self.table.read().objects.len() <= self.max_objects {
            return Vec::new();
        }
        let SlotTable {
            objects, subtrees, ..
        } = &mut *self.table.write();
        let oldest = objects.drain(..objects.len().saturating_sub(self.max_objects / 16 * 15));
        let held = oldest
            .filter_map(|slot| subtrees.get(&slot))
            .filter(|held| held.record.is_object);
        held.map(Slot::dentry).collect()
    }

    pub(super) fn forget(&self, inode: INodeNo, lookups: u64) {
        let mut table = self.table.write();
        let journal = self.catalog.journal();
        if let Some(held) = table.subtrees.get_mut(&slot_of(inode)) {
            held.set_lookups(journal, held.lookups.saturating_sub(lookups));
            table.free_unused(journal, slot_of(inode));
        }
    }

    /// Gives `inode`'s subtree new inode numbers from its next lookup on, so that the kernel cannot
    /// reuse what it cached under the old numbers. Returns the subtree's dentry.
    pub(super) fn retire(&self, inode: INodeNo) -> Option<Dentry> {
        let SlotTable {
            subtrees, slots, ..
        } = &mut *self.table.write();
        let held = subtrees.get_mut(&slot_of(inode))?;
        if !std::mem::replace(&mut held.record.is_retired, true) {
            slots.remove(&held.record.subtree);
            held.save(self.catalog.journal());
        }
        Some(held.dentry())
    }
}

//! Builds the tree that GNU tar would leave on disk after extracting the members in order.

use std::collections::{BTreeMap, VecDeque};

use super::index::{DataRun, Index, IndexWriter, NodeNumber};
use super::path::components;
use crate::range::ObjectRange;
use crate::shard::names::shorten;
use crate::shard::split_key;
use crate::text::printable;

/// Linux's limit on the symlinks followed in resolving one path.
const MAX_SYMLINKS_FOLLOWED: u32 = 40;
/// A symlink's target must fit in a page.
pub(crate) const LONGEST_TARGET: usize = 4095;
/// How many omitted members of a shard get their own warning. The rest are only counted.
const MAX_WARNINGS: usize = 5;
/// A path implies a folder for every two bytes, and each takes about 400 bytes of memory. So the
/// folders are limited to this many, plus [`FOLDERS_PER_MEMBER`] for each member.
pub(super) const SPARE_FOLDERS: usize = 250_000;
pub(super) const FOLDERS_PER_MEMBER: usize = 8;

/// A member's type and content.
pub(crate) enum ArchiveItem {
    /// `region` is `data` and the headers before it.
    File {
        region: ObjectRange,
        data: ObjectRange,
    },
    Folder,
    HardLink(Vec<u8>),
    Symlink(Vec<u8>),
    Sparse {
        size: u64,
        stored_at: u64,
        runs: Vec<DataRun>,
    },
    Special,
}

type PendingNumber = usize;
const TOP: PendingNumber = 0;

#[derive(Clone, PartialEq)]
enum PendingNode {
    Folder(BTreeMap<Box<[u8]>, PendingNumber>),
    File {
        region: ObjectRange,
        data: ObjectRange,
    },
    Sparse {
        size: u64,
        stored_at: u64,
        runs: Vec<DataRun>,
    },
    Symlink(Vec<u8>),
}

pub(crate) struct TreeBuilder {
    /// Each node, preceded by its parent's number.
    nodes: Vec<(PendingNumber, PendingNode)>,
    warnings: Vec<String>,
    left_out: usize,
    /// How many files were replaced by a later member of the same name, and the first such path.
    replaced: Option<(usize, String)>,
    /// Whether one of those belonged to a sample, and had other data than what replaced it.
    hides_samples: bool,
}

impl Default for TreeBuilder {
    fn default() -> Self {
        Self {
            nodes: vec![(TOP, PendingNode::Folder(BTreeMap::new()))],
            warnings: Vec::new(),
            left_out: 0,
            replaced: None,
            hides_samples: false,
        }
    }
}

impl TreeBuilder {
    pub(super) fn add(&mut self, path: &[u8], item: ArchiveItem) {
        let node = match item {
            ArchiveItem::File { region, data } => Ok(PendingNode::File { region, data }),
            ArchiveItem::Folder => Ok(PendingNode::Folder(BTreeMap::new())),
            ArchiveItem::Sparse {
                size,
                stored_at,
                runs,
            } => Ok(PendingNode::Sparse {
                size,
                stored_at,
                runs,
            }),
            ArchiveItem::Symlink(target) if (1..=LONGEST_TARGET).contains(&target.len()) => {
                Ok(PendingNode::Symlink(target))
            }
            ArchiveItem::Symlink(_) => Err("its link is empty or too long"),
            ArchiveItem::HardLink(target) => {
                self.linked(&target).ok_or("it links to no earlier file")
            }
            ArchiveItem::Special => {
                Err("it is a device, a pipe or part of a file from another volume")
            }
        };
        if let Err(why) = node.and_then(|node| self.place(path, node)) {
            self.leave_out(path, why);
        }
    }

    /// Whether the paths of the `members` added so far imply more folders than the limit.
    pub(super) fn has_too_many_folders(&self, members: usize) -> bool {
        self.nodes.len() > 1 + members + SPARE_FOLDERS + FOLDERS_PER_MEMBER * members
    }

    fn leave_out(&mut self, path: &[u8], why: &str) {
        self.left_out += 1;
        if self.left_out <= MAX_WARNINGS {
            self.warnings
                .push(format!("member {} is left out: {why}", printable(path)));
        }
    }

    fn child(&self, folder: PendingNumber, name: &[u8]) -> Option<PendingNumber> {
        match &self.nodes[folder].1 {
            PendingNode::Folder(children) => children.get(&*shorten(name)).copied(),
            _ => None,
        }
    }

    fn insert(&mut self, folder: PendingNumber, name: &[u8], node: PendingNode) -> PendingNumber {
        let number = self.nodes.len();
        self.nodes.push((folder, node));
        if let PendingNode::Folder(children) = &mut self.nodes[folder].1 {
            children.insert(shorten(name).into(), number);
        }
        number
    }

    /// Copies a hard link's current target, so that replacing the target later leaves the link
    /// unchanged.
    fn linked(&self, target: &[u8]) -> Option<PendingNode> {
        let names: Vec<_> = components(target).collect();
        let (name, folders) = names.split_last()?;
        let Resolved::Node(folder) = self.resolve(TOP, &folders.join(&b'/'), &mut 0) else {
            return None;
        };
        let (_, node) = &self.nodes[self.child(folder, name)?];
        (!matches!(node, PendingNode::Folder(_))).then(|| node.clone())
    }

    fn place(&mut self, path: &[u8], node: PendingNode) -> Result<(), &'static str> {
        let names: Vec<_> = components(path).collect();
        if names.contains(&&b".."[..]) {
            return Err("its path has .. in it");
        }
        let is_folder = matches!(node, PendingNode::Folder(_));
        let Some((name, folders)) = names.split_last() else {
            return if is_folder {
                Ok(())
            } else {
                Err("it has no name")
            };
        };
        let mut folder = TOP;
        for name in folders {
            folder = match self.child(folder, name) {
                None => self.insert(folder, name, PendingNode::Folder(BTreeMap::new())),
                Some(_) => match self.resolve(folder, name, &mut 0) {
                    Resolved::Node(found)
                        if matches!(self.nodes[found].1, PendingNode::Folder(_)) =>
                    {
                        found
                    }
                    _ => return Err("an earlier member on its path is not a folder"),
                },
            };
        }
        match self
            .child(folder, name)
            .map(|earlier| &self.nodes[earlier].1)
        {
            Some(PendingNode::Folder(_)) if is_folder => {}
            Some(PendingNode::Folder(children)) if !children.is_empty() => {
                return Err("an earlier folder has its name");
            }
            earlier => {
                if let Some(PendingNode::File { .. } | PendingNode::Sparse { .. }) = earlier {
                    // GNU tar stores a file that it is given twice as a link to itself.
                    self.hides_samples |=
                        earlier != Some(&node) && split_key(&names.join(&b'/')).is_some();
                    self.replaced.get_or_insert_with(|| (0, printable(path))).0 += 1;
                }
                self.insert(folder, name, node);
            }
        }
        Ok(())
    }

    /// Where `path` leads from `folder`, following symlinks as the kernel will.
    fn resolve(&self, mut folder: PendingNumber, path: &[u8], followed: &mut u32) -> Resolved {
        if path.starts_with(b"/") {
            return Resolved::Outside;
        }
        for name in components(path) {
            let next = match name {
                b".." if folder == TOP => return Resolved::Outside,
                b".." => Some(self.nodes[folder].0),
                _ => self.child(folder, name),
            };
            let Some(next) = next else {
                return Resolved::Nowhere;
            };
            folder = match &self.nodes[next].1 {
                PendingNode::Symlink(_) if *followed >= MAX_SYMLINKS_FOLLOWED => {
                    return Resolved::Nowhere;
                }
                PendingNode::Symlink(target) => {
                    *followed += 1;
                    match self.resolve(folder, target, followed) {
                        Resolved::Node(found) => found,
                        dead_end => return dead_end,
                    }
                }
                _ => next,
            };
        }
        Resolved::Node(folder)
    }

    /// The finished index, and warnings about the members that were left out.
    pub(crate) fn into_index(mut self, fault: Option<String>) -> (Index, Vec<String>) {
        let mut writer = IndexWriter::default();
        let mut escaping = Vec::new();
        // Breadth first, which numbers each folder's children consecutively.
        let mut queue: VecDeque<(NodeNumber, &[u8], PendingNumber)> = [(0, &[][..], TOP)].into();
        while let Some((parent, name, number)) = queue.pop_front() {
            match &self.nodes[number].1 {
                PendingNode::Folder(children) => {
                    let folder_number = writer.next_number();
                    let first = folder_number + 1 + queue.len() as NodeNumber;
                    for (name, &child) in children {
                        match &self.nodes[child].1 {
                            PendingNode::Symlink(target)
                                if self.resolve(number, target, &mut 0) == Resolved::Outside =>
                            {
                                escaping.push(name.clone());
                            }
                            _ => queue.push_back((folder_number, name, child)),
                        }
                    }
                    let children = first..folder_number + 1 + queue.len() as NodeNumber;
                    writer.folder(parent, name, children, number == TOP && self.hides_samples);
                }
                PendingNode::File { region, data } => writer.file(parent, name, *region, *data),
                PendingNode::Sparse {
                    size,
                    stored_at,
                    runs,
                } => writer.sparse(parent, name, *size, *stored_at, runs),
                PendingNode::Symlink(target) => writer.symlink(parent, name, target),
            }
        }
        for name in escaping {
            self.leave_out(&name, "it links to a place outside the shard");
        }
        if self.left_out > MAX_WARNINGS {
            self.warnings
                .push(format!("{} members in all are left out", self.left_out));
        }
        if let Some((count, first)) = self.replaced {
            self.warnings.push(format!(
                "later members of the same name hide {count} earlier ones, the first being {first}"
            ));
        }
        (writer.finish(fault), self.warnings)
    }
}

#[derive(PartialEq, Eq)]
enum Resolved {
    Node(PendingNumber),
    Nowhere,
    Outside,
}

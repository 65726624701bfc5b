//! Plays members, in order, into the tree that GNU tar would leave on disk.

use std::collections::{BTreeMap, VecDeque};

use super::components;
use super::index::{Index, IndexWriter, NodeNumber, Run};
use crate::format::names::shorten;
use crate::range::ObjectRange;
use crate::text::printable;

/// As in Linux.
const MOST_SYMLINKS_FOLLOWED: u32 = 40;
/// A symlink's target must fit in a page.
pub(in crate::format) const LONGEST_TARGET: usize = 4095;
/// Past these, the members left out of one shard are only counted.
const MOST_WARNINGS: usize = 5;

/// What a member is.
pub(in crate::format) enum Item {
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
        runs: Vec<Run>,
    },
    Special,
}

type DraftNumber = usize;
const TOP: DraftNumber = 0;

#[derive(Clone)]
enum Draft {
    Folder(BTreeMap<Box<[u8]>, DraftNumber>),
    File {
        region: ObjectRange,
        data: ObjectRange,
    },
    Sparse {
        size: u64,
        stored_at: u64,
        runs: Vec<Run>,
    },
    Symlink(Vec<u8>),
}

pub(in crate::format) struct Extraction {
    /// Each with its parent.
    drafts: Vec<(DraftNumber, Draft)>,
    warnings: Vec<String>,
    left_out: usize,
    /// How many files a later member has taken the name of, and the first.
    replaced: Option<(usize, String)>,
}

impl Default for Extraction {
    fn default() -> Self {
        Self {
            drafts: vec![(TOP, Draft::Folder(BTreeMap::new()))],
            warnings: Vec::new(),
            left_out: 0,
            replaced: None,
        }
    }
}

impl Extraction {
    pub(super) fn add(&mut self, path: &[u8], item: Item) {
        let draft = match item {
            Item::File { region, data } => Ok(Draft::File { region, data }),
            Item::Folder => Ok(Draft::Folder(BTreeMap::new())),
            Item::Sparse {
                size,
                stored_at,
                runs,
            } => Ok(Draft::Sparse {
                size,
                stored_at,
                runs,
            }),
            Item::Symlink(target) if (1..=LONGEST_TARGET).contains(&target.len()) => {
                Ok(Draft::Symlink(target))
            }
            Item::Symlink(_) => Err("its link is empty or too long"),
            Item::HardLink(target) => self.linked(&target).ok_or("it links to no earlier file"),
            Item::Special => Err("it is a device, a pipe or part of a file from another volume"),
        };
        if let Err(why) = draft.and_then(|draft| self.place(path, draft)) {
            self.leave_out(path, why);
        }
    }

    fn leave_out(&mut self, path: &[u8], why: &str) {
        self.left_out += 1;
        if self.left_out <= MOST_WARNINGS {
            self.warnings
                .push(format!("member {} is left out: {why}", printable(path)));
        }
    }

    fn child(&self, folder: DraftNumber, name: &[u8]) -> Option<DraftNumber> {
        match &self.drafts[folder].1 {
            Draft::Folder(children) => children.get(&*shorten(name)).copied(),
            _ => None,
        }
    }

    fn insert(&mut self, folder: DraftNumber, name: &[u8], draft: Draft) -> DraftNumber {
        let number = self.drafts.len();
        self.drafts.push((folder, draft));
        if let Draft::Folder(children) = &mut self.drafts[folder].1 {
            children.insert(shorten(name).into(), number);
        }
        number
    }

    /// A copy of what a hard link points to now, whatever replaces that later.
    fn linked(&self, target: &[u8]) -> Option<Draft> {
        let names: Vec<_> = components(target).collect();
        let (name, folders) = names.split_last()?;
        let Resolved::Node(folder) = self.resolve(TOP, &folders.join(&b'/'), &mut 0) else {
            return None;
        };
        let (_, draft) = &self.drafts[self.child(folder, name)?];
        (!matches!(draft, Draft::Folder(_))).then(|| draft.clone())
    }

    fn place(&mut self, path: &[u8], draft: Draft) -> Result<(), &'static str> {
        let names: Vec<_> = components(path).collect();
        if names.contains(&&b".."[..]) {
            return Err("its path has .. in it");
        }
        let is_folder = matches!(draft, Draft::Folder(_));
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
                None => self.insert(folder, name, Draft::Folder(BTreeMap::new())),
                Some(_) => match self.resolve(folder, name, &mut 0) {
                    Resolved::Node(found) if matches!(self.drafts[found].1, Draft::Folder(_)) => {
                        found
                    }
                    _ => return Err("an earlier member on its path is not a folder"),
                },
            };
        }
        match self
            .child(folder, name)
            .map(|earlier| &self.drafts[earlier].1)
        {
            Some(Draft::Folder(_)) if is_folder => {}
            Some(Draft::Folder(children)) if !children.is_empty() => {
                return Err("an earlier folder has its name");
            }
            earlier => {
                if let Some(Draft::File { .. } | Draft::Sparse { .. }) = earlier {
                    self.replaced.get_or_insert_with(|| (0, printable(path))).0 += 1;
                }
                self.insert(folder, name, draft);
            }
        }
        Ok(())
    }

    /// Where `path` leads from `folder`, following symlinks as the kernel will.
    fn resolve(&self, mut folder: DraftNumber, path: &[u8], followed: &mut u32) -> Resolved {
        if path.starts_with(b"/") {
            return Resolved::Outside;
        }
        for name in components(path) {
            let next = match name {
                b".." if folder == TOP => return Resolved::Outside,
                b".." => Some(self.drafts[folder].0),
                _ => self.child(folder, name),
            };
            let Some(next) = next else {
                return Resolved::Nowhere;
            };
            folder = match &self.drafts[next].1 {
                Draft::Symlink(_) if *followed >= MOST_SYMLINKS_FOLLOWED => {
                    return Resolved::Nowhere;
                }
                Draft::Symlink(target) => {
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

    /// The finished tree, and a warning for the members that are not in it.
    pub(in crate::format) fn into_index(mut self, fault: Option<String>) -> (Index, Vec<String>) {
        let mut writer = IndexWriter::default();
        let mut escaping = Vec::new();
        // Breadth first, which numbers each folder's children consecutively.
        let mut queue: VecDeque<(NodeNumber, &[u8], DraftNumber)> = [(0, &[][..], TOP)].into();
        while let Some((parent, name, number)) = queue.pop_front() {
            match &self.drafts[number].1 {
                Draft::Folder(children) => {
                    let own = writer.next_number();
                    let first = own + 1 + queue.len() as NodeNumber;
                    for (name, &child) in children {
                        match &self.drafts[child].1 {
                            Draft::Symlink(target)
                                if self.resolve(number, target, &mut 0) == Resolved::Outside =>
                            {
                                escaping.push(name.clone());
                            }
                            _ => queue.push_back((own, name, child)),
                        }
                    }
                    writer.folder(parent, name, first..own + 1 + queue.len() as NodeNumber);
                }
                Draft::File { region, data } => writer.file(parent, name, *region, *data),
                Draft::Sparse {
                    size,
                    stored_at,
                    runs,
                } => writer.sparse(parent, name, *size, *stored_at, runs),
                Draft::Symlink(target) => writer.symlink(parent, name, target),
            }
        }
        for name in escaping {
            self.leave_out(&name, "it links to a place outside the shard");
        }
        if self.left_out > MOST_WARNINGS {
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
    Node(DraftNumber),
    Nowhere,
    Outside,
}

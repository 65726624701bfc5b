//! Reads the trees by path, without a mount. Used by `ls` and `cat`, and exported by the library.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use clap::Parser;

use super::{Layers, Options};
use crate::error::{Error, Result};
use crate::format::{Kind, Listing, Stat};
use crate::range::FileRange;
use crate::text::printable;
use crate::tree::{Node, NodeId};

/// As in Linux.
const MAX_SYMLINKS_FOLLOWED: u32 = 40;

/// Reads the paths that a mount of a source would have.
///
/// Its methods block, so asynchronous code calls them from a blocking thread.
pub struct Reader(pub(crate) Layers);

/// One version of one file of a [`Reader`].
pub struct File<'a> {
    reader: &'a Reader,
    node: Node,
    size: u64,
}

#[derive(Parser)]
#[command(name = "shardfs", no_binary_name = true)]
struct OptionsAlone {
    #[command(flatten)]
    options: Options,
}

impl Reader {
    /// Opens an `s3://`, `gs://`, `az://`, `hf://` or `https://` URL, or a local folder.
    /// `options` are spelled as for
    /// `shardfs cat`.
    pub fn open(
        source: &str,
        options: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Self> {
        let parsed = OptionsAlone::try_parse_from(options.into_iter().map(Into::<OsString>::into));
        let parsed = parsed.map_err(|error| {
            Error::usage(
                "the options",
                error.to_string().lines().next().unwrap_or_default(),
            )
        })?;
        Layers::open(source, parsed.options).map(Self)
    }

    /// The names in a folder.
    pub fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<OsString>> {
        let (node, stat) = self.resolve(folder.as_ref())?;
        if stat.kind != Kind::Folder {
            return Err(Error::not_found(
                folder.as_ref().display(),
                "is a file, not a folder",
            ));
        }
        let listing = self.listing(&node)?;
        let names = listing
            .entries_from(0)
            .map(|entry| OsString::from_vec(entry.name))
            .collect();
        listing.fault.map_or(Ok(names), Err)
    }

    /// The file at `path`.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<File<'_>> {
        match self.resolve(path.as_ref())? {
            (
                _,
                Stat {
                    kind: Kind::Folder, ..
                },
            ) => Err(Error::not_found(
                path.as_ref().display(),
                "is a folder; `shardfs ls` lists it",
            )),
            (node, Stat { size, .. }) => Ok(File {
                reader: self,
                node,
                size,
            }),
        }
    }

    /// Blocks on `operation`. If `node` turns out stale, expires it so that the next lookup asks
    /// the store.
    fn wait<T>(&self, node: &Node, operation: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.handle.block_on(operation).inspect_err(|error| {
            if error.kind() == crate::ErrorKind::Stale {
                node.expire();
            }
        })
    }

    pub(crate) fn listing(&self, folder: &Node) -> Result<Listing<NodeId>> {
        self.wait(folder, folder.list())
    }

    pub(crate) fn child(&self, folder: &Node, name: &[u8]) -> Result<Option<(Node, Stat)>> {
        let Some(found) = self.wait(folder, folder.lookup(name))? else {
            return Ok(None);
        };
        let stat = self.wait(&found.node, found.node.stat())?;
        Ok(Some((found.node, stat)))
    }

    /// The file or folder at `path`, following symlinks.
    pub(crate) fn resolve(&self, path: &Path) -> Result<(Node, Stat)> {
        let split = |path: &[u8]| {
            path.split(|&byte| byte == b'/')
                .map(Vec::from)
                .collect::<Vec<_>>()
        };
        let missing = |name: &[u8]| {
            let cause = format!(
                "no such file or folder as {}; `shardfs ls` on the folder before it shows what there is",
                printable(name)
            );
            Error::not_found(path.display(), cause)
        };
        let mut names = VecDeque::from(split(path.as_os_str().as_bytes()));
        let (mut above, mut current, mut followed) =
            (Vec::new(), (self.0.root.clone(), Stat::FOLDER), 0);
        while let Some(name) = names.pop_front() {
            match &name[..] {
                _ if current.1.kind != Kind::Folder => return Err(missing(&name)),
                b"" | b"." => {}
                b".." => current = above.pop().unwrap_or(current),
                _ => match self
                    .child(&current.0, &name)?
                    .ok_or_else(|| missing(&name))?
                {
                    (
                        link,
                        Stat {
                            kind: Kind::Symlink,
                            size,
                        },
                    ) => {
                        followed += 1;
                        if followed > MAX_SYMLINKS_FOLLOWED {
                            return Err(Error::damaged(path.display(), "its symlinks form a loop"));
                        }
                        let target = self.wait(&link, link.read(FileRange::at(0, size)))?;
                        split(&target)
                            .into_iter()
                            .rev()
                            .for_each(|name| names.push_front(name));
                    }
                    child => above.push(std::mem::replace(&mut current, child)),
                },
            }
        }
        Ok(current)
    }
}

impl File<'_> {
    /// Its exact size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// `len` bytes from `offset`, or fewer at the end of the file.
    pub fn read_at(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let range = FileRange::at(offset, len as u64);
        self.reader
            .wait(&self.node, self.node.read(range))
            .map(Vec::from)
    }
}

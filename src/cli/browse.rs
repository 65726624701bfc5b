//! `ls` and `cat`, for machines that have no FUSE.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::Args;

use super::{log_to_stderr, print};
use crate::api::{Entry, Layers, Options, Reader};
use crate::error::Result;
use crate::range::{FileRange, KIB};
use crate::shard::{Kind, Stat};
use crate::text::printable;

/// How many bytes are written to standard output at a time.
const CHUNK: u64 = 256 * KIB;

#[derive(Args)]
pub(super) struct ListCommand {
    /// s3://BUCKET/PREFIX, gs://…, az://…, hf://…, https://… or a local folder
    source: String,
    /// A path as it would be in a mount
    #[arg(default_value = "/")]
    path: PathBuf,
    /// Show each entry's kind and size too
    #[arg(short, long)]
    long: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub(super) struct CatCommand {
    /// s3://BUCKET/PREFIX, gs://…, az://…, hf://…, https://… or a local folder
    source: String,
    /// A path as it would be in a mount
    path: PathBuf,
    #[command(flatten)]
    options: Options,
}

impl ListCommand {
    pub(super) fn run(self) -> Result<()> {
        log_to_stderr();
        let folder = Entry::root(Layers::open(&self.source, self.options)?).find(&self.path)?;
        let is_terminal = io::stdout().is_terminal();
        if !folder.is_folder() {
            let name = self.path.as_os_str().as_bytes();
            return print(&line(name, self.long.then_some(folder.stat), is_terminal)).map(drop);
        }
        let listing = folder.listing()?;
        let mut lines = Vec::new();
        let mut fault = None;
        for entry in listing.entries_from(0) {
            // An entry that fails is still listed, by its name alone.
            let found = self.long.then(|| folder.child(&entry.name));
            let found = found.and_then(|found| {
                found.unwrap_or_else(|error| {
                    fault.get_or_insert(error);
                    None
                })
            });
            lines.extend(line(&entry.name, found.map(|file| file.stat), is_terminal));
            if lines.len() as u64 >= CHUNK && !print(&std::mem::take(&mut lines))? {
                return Ok(());
            }
        }
        print(&lines)?;
        listing.fault.or(fault).map_or(Ok(()), Err)
    }
}

/// One line of output. As in `ls`, the name is escaped only for a terminal.
fn line(name: &[u8], stat: Option<Stat>, is_terminal: bool) -> Vec<u8> {
    let details = stat.map_or(String::new(), |Stat { kind, size }| {
        let kind = match kind {
            Kind::Folder => 'd',
            Kind::File => '-',
            Kind::Symlink => 'l',
        };
        format!("{kind} {size:>14} ")
    });
    let escaped = is_terminal.then(|| printable(name));
    [
        details.as_bytes(),
        escaped.as_ref().map_or(name, String::as_bytes),
        b"\n",
    ]
    .concat()
}

impl CatCommand {
    pub(super) fn run(self) -> Result<()> {
        log_to_stderr();
        let reader = Reader(Entry::root(Layers::open(&self.source, self.options)?));
        let file = reader.file(&self.path)?;
        for chunk in FileRange::at(0, file.size()).pieces(CHUNK) {
            if !print(&file.read_at(chunk.start, chunk.len() as usize)?)? {
                break;
            }
        }
        Ok(())
    }
}

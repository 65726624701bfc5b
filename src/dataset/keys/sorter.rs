//! An external sort of key entries, in bounded memory.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use twox_hash::XxHash3_128;

use crate::cache::Folder;
use crate::error::{Error, Result};
use crate::fetch::may_block;
use crate::range::ObjectRange;

/// Bits for the sample's index: enough for a trillion samples. The other 88 hold the hash, which
/// makes a collision negligible.
const INDEX_BITS: u32 = 40;
/// How many entries are held in memory (32 MiB) before they spill to disk.
const MAX_HELD: usize = 2 << 20;
/// Partitions, each sorted in memory. Hashes are uniform, so a billion keys make 64 MiB each.
const PARTS: usize = 256;

/// The hash of a key's name in the high bits, and its sample's index in the low bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyEntry(u128);

impl KeyEntry {
    pub(super) const SIZE: usize = size_of::<Self>();

    pub(crate) fn new(name: &[u8], index: u64) -> Self {
        Self(XxHash3_128::oneshot(name) >> INDEX_BITS << INDEX_BITS | u128::from(index))
    }

    pub(crate) fn hash(self) -> u128 {
        self.0 >> INDEX_BITS
    }

    pub(crate) fn index(self) -> u64 {
        self.0 as u64 % (1 << INDEX_BITS)
    }

    pub(super) fn to_bytes(self) -> [u8; Self::SIZE] {
        self.0.to_le_bytes()
    }

    pub(super) fn all_in(bytes: &[u8]) -> impl Iterator<Item = Self> {
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|entry| Self(u128::from_le_bytes(*entry)))
    }
}

/// A partition: the entries whose hashes have the same top bits.
#[derive(Clone, Default)]
struct Part {
    held: Vec<KeyEntry>,
    spilled: Vec<ObjectRange>,
}

pub(crate) struct Sorter {
    parts: Vec<Part>,
    held: usize,
    max_held: usize,
    /// Where to create `spill`, an unnamed temporary file.
    folder: Arc<Folder>,
    spill: Option<File>,
}

impl Sorter {
    pub(crate) fn new(folder: Arc<Folder>) -> Self {
        Self {
            parts: vec![Part::default(); PARTS],
            held: 0,
            max_held: MAX_HELD,
            folder,
            spill: None,
        }
    }

    pub(crate) fn push(&mut self, entry: KeyEntry) -> Result<()> {
        self.parts[(entry.0 >> (u128::BITS - PARTS.ilog2())) as usize]
            .held
            .push(entry);
        self.held += 1;
        if self.held >= self.max_held {
            may_block(|| self.spill()).map_err(|error| self.failed(&error))?;
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(self.folder.temporary_file()?),
        };
        for part in &mut self.parts {
            let bytes: Vec<_> = part.held.drain(..).flat_map(KeyEntry::to_bytes).collect();
            part.spilled
                .push(ObjectRange::at(file.stream_position()?, bytes.len() as u64));
            file.write_all(&bytes)?;
        }
        self.held = 0;
        Ok(())
    }

    fn failed(&self, error: &io::Error) -> Error {
        Error::refused(
            self.folder.path().display(),
            format!("has no room to sort keys in ({error}); see --cache-dir"),
        )
    }

    /// All entries in order, in runs that never split a key.
    pub(crate) fn into_sorted(mut self) -> impl Iterator<Item = Result<Vec<KeyEntry>>> {
        std::mem::take(&mut self.parts)
            .into_iter()
            .map(move |Part { mut held, spilled }| {
                for (range, file) in spilled.into_iter().zip(self.spill.iter().cycle()) {
                    let mut bytes = vec![0; range.len() as usize];
                    may_block(|| file.read_exact_at(&mut bytes, range.start))
                        .map_err(|error| self.failed(&error))?;
                    held.extend(KeyEntry::all_in(&bytes));
                }
                held.sort_unstable();
                Ok(held)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_spilled_comes_back_in_order() {
        let root = tempfile::tempdir().unwrap();
        let mut sorter = Sorter {
            max_held: 300,
            ..Sorter::new(Arc::new(Folder::in_root(root.path())))
        };
        let mut entries: Vec<_> = (0..1000_u64)
            .map(|index| KeyEntry::new(&(index % 900).to_le_bytes(), index))
            .collect();
        entries
            .iter()
            .for_each(|&entry| sorter.push(entry).unwrap());
        assert!(sorter.spill.is_some());
        entries.sort_unstable();
        assert!(sorter.into_sorted().flat_map(Result::unwrap).eq(entries));
    }
}

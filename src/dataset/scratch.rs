//! An array with an entry for each sample, in bounded memory. A large one is a mapped temporary file.

use std::io;

use bytes::Bytes;
use memmap2::MmapMut;
use rustix::fs::{FallocateFlags, fallocate};

use crate::error::{Error, Result};
use crate::fetch::{Fetcher, may_block};

const WORD: usize = size_of::<u64>();

/// Using it may wait for the disk.
pub(super) struct Scratch(MmapMut);

impl Scratch {
    /// `count` zeros.
    pub(super) fn of_numbers(fetcher: &Fetcher, count: u64) -> Result<Self> {
        let len = count.max(1).saturating_mul(WORD as u64);
        Self::new(fetcher, len, len <= Self::memory(fetcher))
    }

    pub(super) fn of_bits(fetcher: &Fetcher, count: u64) -> Result<Self> {
        Self::of_numbers(fetcher, count.div_ceil(64))
    }

    /// The most that is held in memory. No epoch of the view has started yet, so this is part of the
    /// windows' share.
    pub(super) fn memory(fetcher: &Fetcher) -> u64 {
        fetcher.scheduler.budget.windows / 2
    }

    /// A copy of `bytes` that takes no memory.
    pub(super) fn spilled(fetcher: &Fetcher, bytes: &[u8]) -> Result<Bytes> {
        let Self(mut pages) = Self::new(fetcher, bytes.len() as u64, false)?;
        may_block(|| pages.copy_from_slice(bytes));
        Ok(Bytes::from_owner(pages))
    }

    fn new(fetcher: &Fetcher, len: u64, is_in_memory: bool) -> Result<Self> {
        let folder = fetcher.scheduler.scratch_folder();
        let map = || -> io::Result<_> {
            if is_in_memory {
                return MmapMut::map_anon(len as usize);
            }
            let file = folder.temporary_file()?;
            // A write to a hole in a full disk would be a SIGBUS.
            match fallocate(&file, FallocateFlags::empty(), 0, len) {
                Err(rustix::io::Errno::OPNOTSUPP) => {
                    _ = io::copy(&mut io::Read::take(io::repeat(0), len), &mut &file)?
                }
                outcome => outcome?,
            }
            // SAFETY: the file has no name, so nothing else can change or shorten it.
            unsafe { MmapMut::map_mut(&file) }
        };
        let cause = |error| format!("has no room to compute a view in ({error}); see --cache-dir");
        may_block(map)
            .map(Self)
            .map_err(|error| Error::refused(folder.path().display(), cause(error)))
    }

    pub(super) fn get(&self, position: u64) -> u64 {
        u64::from_ne_bytes(self.0.as_chunks().0[position as usize])
    }

    pub(super) fn set(&mut self, position: u64, number: u64) {
        self.0.as_chunks_mut().0[position as usize] = number.to_ne_bytes();
    }

    pub(super) fn bit(&self, position: u64) -> bool {
        self.0[(position / 8) as usize] >> (position % 8) & 1 == 1
    }

    pub(super) fn set_bit(&mut self, position: u64) {
        self.0[(position / 8) as usize] |= 1 << (position % 8);
    }
}

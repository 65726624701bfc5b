//! The memory in which views and indexes of keys are computed, and a bit for each sample within that.

use std::fs::File;
use std::io;

use memmap2::MmapMut;
use rustix::fs::{FallocateFlags, fallocate};

use crate::error::{Error, Result};
use crate::fetch::may_block;
use crate::scheduler::Scheduler;

/// What a computation may hold. No epoch of the view has started yet, so this is part of the windows'
/// share.
pub(super) fn scratch_memory(scheduler: &Scheduler) -> u64 {
    scheduler.budget.windows / 2
}

/// What one result may hold for as long as the mount runs. A larger one stays on disk.
pub(super) fn lasting_memory(scheduler: &Scheduler) -> u64 {
    scratch_memory(scheduler) / 8
}

/// A bit for each sample. A large mask is a mapped temporary file, so using it may wait for the disk.
pub(super) struct SampleMask(MmapMut);

impl SampleMask {
    /// No bit is set.
    pub(super) fn new(scheduler: &Scheduler, count: u64) -> Result<Self> {
        let len = count.div_ceil(8).max(1);
        let folder = scheduler.scratch_folder();
        let map = || match len <= scratch_memory(scheduler) {
            true => MmapMut::map_anon(len as usize),
            false => map_zeros(&folder.temporary_file()?, len),
        };
        let cause = |error| format!("has no room to compute a view in ({error}); see --cache-dir");
        may_block(map)
            .map(Self)
            .map_err(|error| Error::refused(folder.path().display(), cause(error)))
    }

    pub(super) fn bit(&self, position: u64) -> bool {
        self.0[(position / 8) as usize] >> (position % 8) & 1 == 1
    }

    pub(super) fn set_bit(&mut self, position: u64) {
        self.0[(position / 8) as usize] |= 1 << (position % 8);
    }

    /// `operation` is given eight bits of each mask.
    pub(super) fn combine(&mut self, other: &Self, operation: fn(u8, u8) -> u8) {
        for (bits, &other_bits) in self.0.iter_mut().zip(other.0.iter()) {
            *bits = operation(*bits, other_bits);
        }
    }
}

/// `file` is empty, and has no name.
fn map_zeros(mut file: &File, len: u64) -> io::Result<MmapMut> {
    // A write to a hole in a full disk would be a SIGBUS.
    match fallocate(file, FallocateFlags::empty(), 0, len) {
        Err(rustix::io::Errno::OPNOTSUPP) => {
            _ = io::copy(&mut io::Read::take(io::repeat(0), len), &mut file)?
        }
        outcome => outcome?,
    }
    // SAFETY: the file has no name, so nothing else can change or shorten it.
    unsafe { MmapMut::map_mut(file) }
}

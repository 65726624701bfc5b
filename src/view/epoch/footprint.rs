//! How much of the cache and of memory a set of windows takes. Does no I/O.
//!
//! What a block counts toward a window is only an estimate of its decoded size, and readers may want
//! just some of its files. So each group of files is measured as it is loaded.

use std::iter::Sum;
use std::ops::{Add, Range};

use super::shuffle::{Run, WindowOrder};
use crate::view::blocks::share;

/// An amount of samples, and what they count toward a window.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(super) struct Amount {
    pub(super) samples: u64,
    pub(super) bytes: u64,
}

impl Amount {
    /// The part `samples` of the block that `run` is in.
    pub(super) fn of(run: &Run, samples: Range<u64>) -> Self {
        let (whole, samples) = (&run.block.samples, samples.end - samples.start);
        let bytes = share(run.block.bytes, samples, whole.end - whole.start);
        Self { samples, bytes }
    }

    /// What must be held to read `windows`, which are in ascending order.
    ///
    /// A block that cannot be divided is held from the first window that needs it to its own end,
    /// since the windows that follow need the rest.
    pub(super) fn to_hold<'a>(windows: impl Iterator<Item = &'a WindowOrder>) -> Self {
        let mut held_up_to = None;
        let needed = |run: &Run| {
            let end = run.loaded_samples().end;
            match held_up_to.replace(end) == Some(end) {
                true => Self::default(),
                false => Self::of(run, run.samples.start..end),
            }
        };
        windows.flat_map(|window| &window.runs).map(needed).sum()
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            samples: self.samples + other.samples,
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    pub(super) cache: u64,
    pub(super) memory: u64,
}

impl Footprint {
    pub(super) fn fits_in(self, room: Self) -> bool {
        self.cache <= room.cache && self.memory <= room.memory
    }
}

/// For each group of files, how much has been loaded and what that took.
pub(super) struct Measurements(Vec<(Amount, Footprint)>);

impl Measurements {
    pub(super) fn new(groups: usize) -> Self {
        Self(vec![Default::default(); groups])
    }

    pub(super) fn add(&mut self, group: usize, loaded: Amount, took: Footprint) {
        let (amount, footprint) = &mut self.0[group];
        *amount = *amount + loaded;
        footprint.cache += took.cache;
        footprint.memory += took.memory;
    }

    /// A group that has not been loaded yet counts as nothing.
    pub(super) fn estimate(&self, amount: Amount, groups: &[usize]) -> Footprint {
        let mut total = Footprint::default();
        for (loaded, took) in groups.iter().map(|&group| self.0[group]) {
            total.cache += share(took.cache, amount.bytes, loaded.bytes.max(1));
            total.memory += share(took.memory, amount.samples, loaded.samples.max(1));
        }
        total
    }
}

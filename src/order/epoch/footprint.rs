//! How much of the cache and of memory a set of windows takes. Does no I/O.
//!
//! A block's weight in a window is only an estimate of its decoded size, and readers may want
//! just some of its files. So each group of files is measured as it is loaded.

use crate::dataset::{Amount, share};
use crate::scheduler::Footprint;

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

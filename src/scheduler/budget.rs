//! The memory limit, divided among the things that grow with the load.
//!
//! Each has a fixed share. With a single pool, decoders could take all the memory and then deadlock
//! waiting for transfers that cannot get any.

use std::num::NonZeroUsize;

use super::Concurrency;

#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// Footers, indexes and the tables of decoded cells.
    pub(crate) metadata: u64,
    /// Blocks that the disk cache cannot take.
    pub(crate) memory_fallback: u64,
    /// Listings of the store's folders.
    pub(crate) listings: u64,
    /// The objects for which the kernel holds an inode.
    pub(crate) inodes: u64,
    /// The file tables of an epoch's windows.
    pub(crate) windows: u64,
    pub(super) decoding: u64,
    pub(crate) concurrency: Concurrency,
    /// The link's bytes a second, if the user has given them.
    pub(crate) bandwidth: Option<f64>,
}

impl Budget {
    pub(crate) fn new(memory_limit: u64, bandwidth: Option<f64>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let sixteenth = memory_limit / 16;
        // The remaining sixteenth covers allocator overhead.
        Self {
            metadata: 2 * sixteenth,
            memory_fallback: 2 * sixteenth,
            listings: sixteenth,
            inodes: sixteenth,
            // The memory fallback is empty while the disk works, so this share overlaps it.
            windows: 3 * sixteenth,
            decoding: 6 * sixteenth,
            concurrency: Concurrency::new(cores, bandwidth, 3 * sixteenth),
            bandwidth,
        }
    }
}

//! Whether windows fit the cache and the memory limit, and what to tell the user if they do not.

use super::footprint::Footprint;
use super::shuffle::EpochOrder;
use super::window::Loader;
use crate::dataset::Amount;
use crate::error::{Error, Result};
use crate::fetch::{fits_in_cache, usable_capacity};
use crate::text::size;

/// The least memory that a sample takes in the table of one group of files.
const MIN_ENTRY_MEMORY: u64 = 36;
/// Tables may exceed their share of memory this many times with only a warning. That is already
/// over half of the limit.
const MAX_EXCESS: u64 = 3;

impl Loader {
    /// Fails, before anything is loaded, if one window's tables of `groups` groups of files would
    /// take far too much memory.
    pub(super) fn require_memory(&self, groups: usize) -> Result<()> {
        let least = |amount: Amount| Footprint {
            cache: 0,
            memory: (amount.samples).saturating_mul(groups as u64 * MIN_ENTRY_MEMORY),
        };
        let shuffle = &self.plan.shuffle;
        let window = shuffle.mean_window;
        let block = shuffle.largest_indivisible_block;
        let needed = least(std::cmp::max_by_key(window, block, |it| it.samples));
        match needed.memory / MAX_EXCESS <= self.room().memory {
            true => Ok(()),
            false => Err(self.too_large(1, needed, least(block))),
        }
    }

    /// Whether there is room for the files of `groups` in `amount`.
    pub(super) fn fits(&self, amount: Amount, groups: &[usize]) -> bool {
        self.estimate(amount, groups).fits_in(self.room())
    }

    /// The warning for `windows` windows, which hold an `amount` that does not fit.
    pub(super) fn warning(&self, windows: usize, amount: Amount, groups: &[usize]) -> Error {
        let block = self.estimate(self.plan.shuffle.largest_indivisible_block, groups);
        self.too_large(windows, self.estimate(amount, groups), block)
    }

    fn estimate(&self, amount: Amount, groups: &[usize]) -> Footprint {
        self.measurements.lock().estimate(amount, groups)
    }

    /// The processes that divide the cache. They need not, if it holds the whole epoch.
    fn sharers(&self) -> u64 {
        let cache = self.fetcher().cache();
        let shuffle = &self.plan.shuffle;
        let whole = shuffle.mean_window.bytes.saturating_mul(shuffle.windows());
        match fits_in_cache(whole, cache.capacity()) {
            true => 1,
            false => cache.epoch_readers(),
        }
    }

    fn room(&self) -> Footprint {
        Footprint {
            cache: usable_capacity(self.fetcher().cache().capacity()) / self.sharers(),
            memory: self.fetcher().scheduler.budget.windows,
        }
    }

    /// However small a window is, it may need a whole `block`.
    fn too_large(&self, windows: usize, needed: Footprint, block: Footprint) -> Error {
        let plan = &self.plan;
        let room = self.room();
        let cache = match self.sharers() {
            1 => "the cache".to_owned(),
            workers => format!("the cache's share for each of {workers} workers"),
        };
        let (what, option, [needed, block, room]) = match needed.cache > room.cache {
            true => (
                &*cache,
                "--cache-size",
                [needed, block, room].map(|it| it.cache),
            ),
            false => (
                "memory",
                "--memory-limit",
                [needed, block, room].map(|it| it.memory),
            ),
        };
        let subject = match windows {
            1 => format!("a window of order {} needs", plan.order),
            _ => format!(
                "the {windows} windows of order {} that are being read need",
                plan.order
            ),
        };
        let remedy = match room.saturating_sub(block.saturating_mul(windows as u64)) {
            0 => format!("raise {option}, or write smaller row groups or compressed shards"),
            beside_blocks => {
                // Half of the room is left for the next windows.
                let window = plan.shuffle.mean_window.bytes;
                let target = beside_blocks.min(room / 2);
                let order = EpochOrder::shrunk(plan.order.seed, window, needed, target);
                format!("use the order {order}, or raise {option}")
            }
        };
        let needed = size(needed);
        let room = size(room);
        let cause = format!("{subject} {needed} of {what}, which has room for {room}; {remedy}");
        Error::refused(&plan.list.as_shard().object, cause)
    }
}

//! The volumes of a computed table, which a mount keeps for as long as it runs. The cache could evict
//! them, and a reader would then wait for the whole view to be computed again.

use std::borrow::Cow;

use crate::dataset::scratch::lasting_memory;
use crate::dataset::spool::Spool;
use crate::error::Result;
use crate::range::ObjectRange;
use crate::scheduler::Scheduler;

pub(super) struct HeldVolumes {
    spool: Spool,
    places: Vec<ObjectRange>,
}

impl HeldVolumes {
    pub(super) fn new(scheduler: &Scheduler) -> Self {
        Self {
            spool: Spool::new(
                scheduler.scratch_folder(),
                "compute a view",
                lasting_memory(scheduler),
            ),
            places: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, volume: &[u8]) -> Result<()> {
        self.places.push(self.spool.append(volume)?);
        Ok(())
    }

    pub(super) fn read(&self, volume: usize, range: ObjectRange) -> Result<Cow<'_, [u8]>> {
        self.spool.read(ObjectRange::at(
            self.places[volume].start + range.start,
            range.len(),
        ))
    }

    /// Reads one at a time.
    pub(super) fn iter(&self) -> impl Iterator<Item = Result<Cow<'_, [u8]>>> {
        self.places.iter().map(|&place| self.spool.read(place))
    }
}

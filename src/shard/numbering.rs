//! Which shards have their samples numbered by a sidecar, and not by a scan.
//!
//! A wrong sidecar can shift the index of every later sample in a series. So the choice is made
//! once for each shard and holds until the mount ends. If the shard then contradicts its sidecar,
//! its series fails, and a marker in the cache makes the next mount scan the shard.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

use super::{Pending, Shard};
use crate::error::{Error, ErrorKind, Result};
use crate::id::ContentId;
use crate::journal::{Journal, Topic};
use crate::store::Object;
use crate::text::printable;

/// A mount's choices. Both maps are keyed by the shard's id.
#[derive(Default)]
pub(crate) struct Numbering {
    /// `None` for a shard that is numbered by a scan.
    sidecars: RwLock<HashMap<ContentId, Option<Arc<Object>>>>,
    contradictions: RwLock<HashMap<ContentId, Error>>,
}

impl Numbering {
    /// Choices are read from `journal` as they are needed.
    pub(crate) fn new(journal: &Journal) -> Self {
        let contradictions = journal.all(Topic::Contradiction).into_iter();
        Self {
            sidecars: RwLock::default(),
            contradictions: RwLock::new(contradictions.map(|(_, entry)| entry).collect()),
        }
    }

    /// The error for a contradicted sidecar that numbers one of the shards that `is_wanted` accepts.
    pub(crate) fn contradiction(&self, is_wanted: impl Fn(&ContentId) -> bool) -> Option<Error> {
        let contradictions = self.contradictions.read();
        let found = contradictions.iter().find(|(shard, _)| is_wanted(shard));
        found.map(|(_, error)| error.clone())
    }
}

type FindSidecar = fn(Shard) -> Pending<Result<Option<Arc<Object>>>>;

/// How a format uses other tools' index files in place of a scan.
pub(crate) struct SidecarFormat {
    /// Finds the shard's sidecar, from listings alone.
    pub(crate) find: FindSidecar,
    /// Checks that the sidecar's entries cover the shard with no gap. If they do not, the error's
    /// subject is the sidecar. Its kind is `NotFound` for a valid sidecar that is of no use.
    pub(crate) check_coverage: fn(Shard, Arc<Object>) -> Pending<Result<()>>,
}

impl SidecarFormat {
    /// The sidecar to try, unless the choice is already made or the shard has contradicted it.
    pub(crate) async fn candidate(&self, shard: &Shard) -> Result<Option<Arc<Object>>> {
        if shard.numbering_choice().is_some() {
            return Ok(None);
        }
        let found = (self.find)(shard.clone()).await?;
        Ok(found.filter(|sidecar| !shard.fetcher.has_record(marker_id(shard, sidecar))))
    }

    /// Whether `sidecar` lists all of `shard`. Warns if it is wrong or cannot be read.
    pub(crate) async fn covers(&self, shard: &Shard, sidecar: &Arc<Object>) -> Result<bool> {
        match (self.check_coverage)(shard.clone(), sidecar.clone()).await {
            Ok(()) => Ok(true),
            Err(error) if is_caused_by(sidecar, &error) => {
                if error.kind() != ErrorKind::NotFound {
                    warn_of_scan(shard, sidecar, &error);
                }
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

impl Shard {
    /// Numbers the samples by `sidecar`, or by a scan if it is `None`. Only the first call counts.
    pub(crate) fn number_by(&self, sidecar: Option<Arc<Object>>) {
        let journal = self.journal();
        let id = self.object.id;
        let mut choices = self.sidecars.numbering().sidecars.write();
        (choices.entry(id))
            .or_insert_with(|| journal.get_or_put(Topic::NumberingSidecar, id, sidecar));
    }

    fn numbering_choice(&self) -> Option<Option<Arc<Object>>> {
        let choices = &self.sidecars.numbering().sidecars;
        let id = self.object.id;
        if let Some(choice) = choices.read().get(&id) {
            return Some(choice.clone());
        }
        let inherited = self.journal().get(Topic::NumberingSidecar, id)?;
        Some(choices.write().entry(id).or_insert(inherited).clone())
    }

    /// The sidecar that numbers the samples, if one does.
    pub(crate) fn numbering_sidecar(&self) -> Option<Arc<Object>> {
        self.numbering_choice()?
    }

    /// The sidecar whose entries have ordinals in `samples/`. The first that `find` gives holds until
    /// the mount ends, since the kernel may still have inodes from it.
    pub(crate) async fn browsing_sidecar(
        &self,
        find: impl Future<Output = Result<Option<Arc<Object>>>>,
    ) -> Result<Option<Arc<Object>>> {
        let journal = self.journal();
        let id = self.object.id;
        Ok(match journal.get(Topic::BrowsingSidecar, id) {
            None => {
                (find.await?).map(|sidecar| journal.get_or_put(Topic::BrowsingSidecar, id, sidecar))
            }
            earlier => earlier,
        })
    }

    /// Takes the `error` from reading a sample where `sidecar` puts it, and records it if it shows
    /// the sidecar to be wrong. Returns the error to report.
    pub(crate) fn note_contradiction(&self, sidecar: &Object, error: Error) -> Error {
        if error.kind() != ErrorKind::Damaged || !is_caused_by(sidecar, &error) {
            return error;
        }
        self.fetcher.mark(marker_id(self, sidecar));
        if self.numbering_sidecar().map(|chosen| chosen.id) != Some(sidecar.id) {
            return error;
        }
        let cause = format!(
            "{}, so its series may be misnumbered; mount again to scan the shard, and correct or delete the sidecar",
            error.cause()
        );
        let mut contradictions = self.sidecars.numbering().contradictions.write();
        let id = self.object.id;
        let error = Error::damaged(sidecar, cause);
        let first = || (self.journal()).get_or_put(Topic::Contradiction, id, (id, error));
        contradictions
            .entry(id)
            .or_insert_with(|| first().1)
            .clone()
    }
}

/// Whether `samples/` has found a shard's sidecar to be wrong, in this process or an earlier one.
pub(crate) struct Rejection(AtomicBool);

impl Rejection {
    pub(crate) fn of(shard: &Shard) -> Self {
        let journal = shard.journal();
        Self((journal.contains(Topic::RejectedSidecar, shard.object.id)).into())
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Returns whether this is the first time.
    pub(crate) fn set(&self, shard: &Shard) -> bool {
        (shard.journal()).set_number(Topic::RejectedSidecar, shard.object.id, 0);
        !self.0.swap(true, Ordering::Relaxed)
    }
}

/// Marks `sidecar` as contradicted by this version of `shard`.
fn marker_id(shard: &Shard, sidecar: &Object) -> ContentId {
    shard.object.id.with(sidecar.id).child("contradicted")
}

/// Whether `error` is a lasting fault of `sidecar`, which a scan would avoid.
pub(crate) fn is_caused_by(sidecar: &Object, error: &Error) -> bool {
    error.kind() != ErrorKind::Unavailable && error.subject() == printable(sidecar.url.as_bytes())
}

pub(crate) fn warn_of_scan(shard: &Shard, sidecar: &Object, error: &Error) {
    let cause = format!("{}; scanning the shard instead", error.cause());
    shard.stats().warn(&Error::damaged(sidecar, cause));
}

//! Which shards have their samples numbered by a sidecar, and not by a scan.
//!
//! A wrong sidecar can shift the index of every later sample in a series. So the choice is made
//! once for each shard and holds until the mount ends. If the shard then contradicts its sidecar,
//! its series fails, and a marker in the cache makes the next mount scan the shard.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::error::{Error, ErrorKind, Result};
use crate::format::{Pending, Shard};
use crate::id::ContentId;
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
    pub(in crate::format) find: FindSidecar,
    /// Checks that the sidecar's entries cover the shard with no gap. If they do not, the error's
    /// subject is the sidecar. Its kind is `NotFound` for a valid sidecar that is of no use.
    pub(in crate::format) check_coverage: fn(Shard, Arc<Object>) -> Pending<Result<()>>,
}

impl SidecarFormat {
    /// The sidecar to try, unless the choice is already made or the shard has contradicted it.
    pub(crate) async fn candidate(&self, shard: &Shard) -> Result<Option<Arc<Object>>> {
        let choices = &shard.sidecars.numbering().sidecars;
        if choices.read().contains_key(&shard.object.id) {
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
        let mut choices = self.sidecars.numbering().sidecars.write();
        choices.entry(self.object.id).or_insert(sidecar);
    }

    /// The sidecar that numbers the samples, if one does.
    pub(crate) fn numbering_sidecar(&self) -> Option<Arc<Object>> {
        let choices = self.sidecars.numbering().sidecars.read();
        choices.get(&self.object.id)?.clone()
    }

    /// Takes the `error` from reading a sample where `sidecar` puts it, and records it if it shows
    /// the sidecar to be wrong. Returns the error to report.
    pub(in crate::format) fn note_contradiction(&self, sidecar: &Object, error: Error) -> Error {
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
        let first = contradictions.entry(self.object.id);
        first.or_insert(Error::damaged(sidecar, cause)).clone()
    }
}

/// Marks `sidecar` as contradicted by this version of `shard`.
fn marker_id(shard: &Shard, sidecar: &Object) -> ContentId {
    shard.object.id.with(sidecar.id).child("contradicted")
}

/// Whether `error` is a lasting fault of `sidecar`, which a scan would avoid.
pub(in crate::format) fn is_caused_by(sidecar: &Object, error: &Error) -> bool {
    error.kind() != ErrorKind::Unavailable && error.subject() == printable(sidecar.url.as_bytes())
}

pub(in crate::format) fn warn_of_scan(shard: &Shard, sidecar: &Object, error: &Error) {
    let cause = format!("{}; scanning the shard instead", error.cause());
    shard.fetcher.stats().warn(&Error::damaged(sidecar, cause));
}

//! The series that have been used, which keep their shards and versions until the mount ends.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::Series;
use crate::id::ContentId;
use crate::journal::{Journal, Topic};

#[derive(Default)]
pub(crate) struct PinnedSeries {
    by_folder: Mutex<HashMap<String, Vec<Arc<Series>>>>,
    /// Those that came from the journal, so that each is decoded and held once.
    restored: Mutex<HashMap<ContentId, Arc<Series>>>,
}

impl PinnedSeries {
    /// `series` must be in the journal already. The first to be pinned under a name keeps it.
    pub(super) fn pin(&self, journal: &Journal, series: &Arc<Series>) {
        let mut pinned = self.lock_folder(journal, &series.folder);
        if !pinned.iter().any(|pinned| pinned.name == series.name) {
            pinned.push(series.clone());
            let ids = Vec::from_iter(pinned.iter().map(|series| series.id()));
            journal.put(Topic::PinnedSeries, ContentId::of(&series.folder), &ids);
        }
    }

    pub(super) fn in_folder(&self, journal: &Journal, folder: &str) -> Vec<Arc<Series>> {
        let has_any = self.by_folder.lock().contains_key(folder)
            || journal.contains(Topic::PinnedSeries, ContentId::of(folder));
        match has_any {
            true => self.lock_folder(journal, folder).clone(),
            false => Vec::new(),
        }
    }

    /// The folder's pinned series, starting with those that earlier processes pinned.
    fn lock_folder(
        &self,
        journal: &Journal,
        folder: &str,
    ) -> MappedMutexGuard<'_, Vec<Arc<Series>>> {
        let inherited = || {
            let ids: Option<Vec<_>> = journal.get(Topic::PinnedSeries, ContentId::of(folder));
            let ids = ids.into_iter().flatten();
            ids.filter_map(|id| self.restore(journal, id)).collect()
        };
        MutexGuard::map(self.by_folder.lock(), |all| {
            all.entry(folder.to_owned()).or_insert_with(inherited)
        })
    }

    pub(super) fn restore(&self, journal: &Journal, id: ContentId) -> Option<Arc<Series>> {
        let mut restored = self.restored.lock();
        let series = match restored.get(&id) {
            Some(series) => series.clone(),
            None => journal.get(Topic::Series, id)?,
        };
        restored.insert(id, series.clone());
        Some(series)
    }
}

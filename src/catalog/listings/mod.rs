//! The store's listings, each trusted for `--refresh` and kept while memory allows.

mod snapshot;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

pub(crate) use self::snapshot::{Item, Snapshot};
use self::snapshot::{SnapshotBuilder, shared_prefix};
use crate::error::{Error, Result};
use crate::store::{Object, Page, Root, Store};

/// An expired entry blocks `open` even of a cached file, so an old listing soon has to do.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);
/// A few names are found in a large folder sooner than it is listed. After these, it is listed too.
const PROBES_BEFORE_LISTING: u32 = 8;
/// The bookkeeping for a folder.
const FOLDER_WEIGHT: u64 = 1024;

pub(crate) struct Listings {
    store: Arc<Store>,
    /// The one object to show, when the source is an object.
    only: Option<String>,
    refresh: Duration,
    memory: u64,
    folders: Mutex<Folders>,
}

struct Folders {
    known: LruCache<String, FolderState>,
    weight: u64,
}

/// A listing under way, and when it began.
type Loading = (Instant, Shared<BoxFuture<'static, Arc<Snapshot>>>);

#[derive(Default)]
struct FolderState {
    snapshot: Option<Arc<Snapshot>>,
    is_expired: bool,
    loading: Option<Loading>,
    /// Tells a small folder from a large one, and is the start of its first snapshot.
    first_page: Arc<OnceCell<(Instant, Page)>>,
    probes: u32,
    /// Until there is a snapshot of all of a large folder: those of some names, by their prefix.
    probed: HashMap<String, Arc<Snapshot>>,
    weight: u64,
}

impl Listings {
    pub(crate) fn new(store: Arc<Store>, root: Root, refresh: Duration, memory: u64) -> Arc<Self> {
        let mut known = LruCache::unbounded();
        let only = match root {
            Root::Object(name) => Some(name),
            Root::Folder(page) => {
                let first_page = Arc::new(OnceCell::from((Instant::now(), page)));
                known.put(
                    String::new(),
                    FolderState {
                        first_page,
                        ..FolderState::default()
                    },
                );
                None
            }
        };
        Arc::new(Self {
            store,
            only,
            refresh,
            memory,
            folders: Mutex::new(Folders { known, weight: 0 }),
        })
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// `None` for a folder.
    pub(crate) fn object(&self, snapshot: &Snapshot, item: &Item) -> Option<Arc<Object>> {
        Some(Arc::new(
            self.store
                .object(snapshot.key_of(item), item.version.clone()?),
        ))
    }

    pub(crate) fn expire(&self, folder: &str) {
        self.with_known(folder, |known| {
            known.is_expired = true;
            known.probed.clear();
            known.first_page = Arc::default();
        });
    }

    fn with_known<T>(&self, folder: &str, act: impl FnOnce(&mut FolderState) -> T) -> T {
        let mut folders = self.folders.lock();
        let known = folders
            .known
            .get_or_insert_mut_ref(folder, FolderState::default);
        let outcome = act(known);
        let snapshots = known.snapshot.iter().chain(known.probed.values());
        let first_page = known.first_page.get().map_or(0, |(_, page)| page.weight());
        let weight =
            FOLDER_WEIGHT + first_page + snapshots.map(|snapshot| snapshot.weight).sum::<u64>();
        // Else a listing over the share would be dropped, and fetched again, whenever another is used.
        let weight = weight.min(self.memory / 4 * 3);
        let old_weight = std::mem::replace(&mut known.weight, weight);
        folders.weight = folders.weight - old_weight + weight;
        while folders.weight > self.memory {
            folders.weight -= folders.known.pop_lru().map_or(0, |(_, known)| known.weight);
        }
        outcome
    }

    /// All of `folder`, or as much as could be had.
    pub(crate) async fn whole(self: &Arc<Self>, folder: &str) -> Arc<Snapshot> {
        let state = self.with_known(folder, |known| match &known.snapshot {
            Some(snapshot) if !known.is_expired && !snapshot.valid_for().is_zero() => {
                Ok(snapshot.clone())
            }
            old => Err((old.clone(), self.start_loading(folder, known))),
        });
        match state {
            Ok(fresh) => fresh,
            Err((None, (_, loading))) => loading.await,
            Err((Some(old), loading)) => refreshed(old, loading).await,
        }
    }

    /// Enough of `folder` to say what `name` is in it.
    pub(crate) async fn covering(
        self: &Arc<Self>,
        folder: &str,
        name: &[u8],
    ) -> Result<Arc<Snapshot>> {
        let unlisted = self.with_known(folder, |known| {
            known.snapshot.is_none().then(|| known.first_page.clone())
        });
        if let Some(first_page) = unlisted.filter(|_| self.only.is_none()) {
            let list =
                || async { Ok::<_, Error>((Instant::now(), self.store.list(folder, None).await?)) };
            if first_page.get_or_try_init(list).await?.1.next.is_some() {
                return Ok(self.probe(folder, shared_prefix(name)).await);
            }
        }
        Ok(self.whole(folder).await)
    }

    /// The entries that start with `prefix`, of a large folder that has not been listed.
    async fn probe(self: &Arc<Self>, folder: &str, prefix: &str) -> Arc<Snapshot> {
        let earlier = self.with_known(folder, |known| match known.probed.get(prefix).cloned() {
            Some(old) if old.valid_for().is_zero() => {
                Some((old, Some(self.start_loading(folder, known))))
            }
            Some(fresh) => Some((fresh, None)),
            None => {
                known.probes += 1;
                if known.probes > PROBES_BEFORE_LISTING && known.snapshot.is_none() {
                    drop(self.start_loading(folder, known));
                }
                None
            }
        });
        match earlier {
            Some((fresh, None)) => fresh,
            Some((old, Some(loading))) => refreshed(old, loading).await,
            None => {
                let snapshot = Arc::new(self.load(folder, prefix, None).await);
                self.with_known(folder, |known| {
                    if snapshot.fault.is_none() && known.snapshot.is_none() {
                        known.probed.insert(prefix.to_owned(), snapshot.clone());
                    }
                });
                snapshot
            }
        }
    }

    /// A source that is one object shows nothing of its folder, so there the answer is always yes.
    pub(crate) async fn may_have_folder(self: &Arc<Self>, name: &str) -> Result<bool> {
        let root = self.covering("", name.as_bytes()).await?;
        Ok(self.only.is_some() || root.find(name.as_bytes())?.is_some_and(Item::is_folder))
    }

    fn start_loading(self: &Arc<Self>, folder: &str, known: &mut FolderState) -> Loading {
        let start = || {
            let (listings, folder) = (self.clone(), folder.to_owned());
            let first_page = known
                .first_page
                .get()
                .filter(|(at, _)| at.elapsed() < self.refresh)
                .cloned();
            let load = async move {
                let prefix = listings
                    .only
                    .as_deref()
                    .map_or("", |name| shared_prefix(name.as_bytes()));
                let snapshot = Arc::new(listings.load(&folder, prefix, first_page).await);
                listings.with_known(&folder, |known| {
                    known.loading = None;
                    match &snapshot.fault {
                        None => {
                            (known.snapshot, known.is_expired) = (Some(snapshot.clone()), false);
                            (known.probed, known.first_page) = Default::default();
                        }
                        Some(error) if known.snapshot.is_some() || !known.probed.is_empty() => {
                            listings.store.stats().warn(error)
                        }
                        Some(_) => known.first_page = Arc::default(),
                    }
                });
                snapshot
            };
            // It goes on when those who asked for it have settled for the old listing.
            let load = load.boxed().shared();
            tokio::spawn(load.clone());
            (Instant::now(), load)
        };
        known.loading.get_or_insert_with(start).clone()
    }

    /// The entries of `folder` whose names start with `prefix`.
    async fn load(
        &self,
        folder: &str,
        prefix: &str,
        first_page: Option<(Instant, Page)>,
    ) -> Snapshot {
        let mut builder = SnapshotBuilder::new(folder, &self.store);
        let prefix = format!("{folder}{prefix}");
        let (listed_at, mut page) = match first_page {
            Some((at, page)) => (at, Ok(page)),
            None => (Instant::now(), self.store.list(&prefix, None).await),
        };
        let fault = loop {
            match page.map(|page| builder.add(page)) {
                Ok(Some(next)) => page = self.store.list(&prefix, Some(&next)).await,
                Ok(None) => break None,
                Err(error) => break Some(error),
            }
        };
        builder.finish(listed_at + self.refresh, fault, self.only.as_deref())
    }
}

/// The new listing if it comes in time and whole, or else the old.
async fn refreshed(old: Arc<Snapshot>, (started, loading): Loading) -> Arc<Snapshot> {
    let loaded = tokio::time::timeout_at(started + REFRESH_TIMEOUT, loading).await;
    loaded
        .ok()
        .filter(|loaded| loaded.fault.is_none())
        .unwrap_or(old)
}

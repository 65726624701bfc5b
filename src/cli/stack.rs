//! Builds the layers for one source, from the store up to the trees.

use std::path::PathBuf;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{self, Handle, Runtime};

use super::options::{Fill, Options};
use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::fetch::{Budget, Fetcher, cores};
use crate::format::IndexStore;
use crate::stats::Stats;
use crate::store::Store;
use crate::tree::{self, Node, TreeOptions};

/// Enough to fill a 100 Gbit link, and the rest of the cores are the dataloaders'.
const MAX_THREADS: usize = 32;

pub(super) struct Stack {
    pub(super) root: Node,
    pub(super) store: Arc<Store>,
    /// Where indexes are.
    pub(super) index_store: Arc<IndexStore>,
    pub(super) fetcher: Arc<Fetcher>,
    /// Taken only to be shut down.
    runtime: Option<Runtime>,
    pub(super) handle: Handle,
}

impl Stack {
    pub(super) fn open(source: &str, options: Options) -> Result<Self> {
        Self::build(source, options, false)
    }

    /// With an `--index-url` that need not have anything in it yet.
    pub(super) fn open_to_index(source: &str, options: Options) -> Result<Self> {
        Self::build(source, options, true)
    }

    fn build(source: &str, options: Options, writes_indexes: bool) -> Result<Self> {
        // Each transfer has a socket and a cache file open.
        if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        }

        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(cores().clamp(2, MAX_THREADS))
            .enable_all()
            .build()
            .map_err(|error| Error::unavailable("starting threads", error))?;

        let (cloud, tokens, stats) = (
            options.cloud(),
            options.tokens(),
            Arc::new(Stats::default()),
        );
        let connect = |url| Store::connect(url, &cloud, options.retry_for, stats.clone());
        let connected = runtime.block_on(async {
            let (store, source) = connect(source).await?;
            let index_store = match options.index_url.as_deref() {
                Some(url) if writes_indexes => {
                    Some(Store::connect_to_write(url, &cloud, options.retry_for).await?)
                }
                Some(url) => Some(connect(url).await?.0),
                None => None,
            };
            let index_store = index_store.map(|store| Arc::new(IndexStore::apart(Arc::new(store))));
            Ok((Arc::new(store), source, index_store))
        });
        let (store, source, index_store) = match connected {
            Ok(connected) => connected,
            Err(error) => {
                // A name lookup that hangs must not hold up the error.
                runtime.shutdown_background();
                return Err(error);
            }
        };

        let budget = Budget::new(options.memory_limit);
        let cache = Cache::open(
            &cache_folder(options.cache_dir)?,
            options.cache_size,
            budget.memory_fallback,
            stats.clone(),
        );
        let fetcher = Fetcher::new(
            store.clone(),
            cache,
            &budget,
            options.fill == Fill::Auto,
            stats,
        );
        let source_indexes = Arc::new(IndexStore::in_source(store.clone()));
        let trees = TreeOptions {
            tree: options.tree,
            refresh: options.refresh,
            formats: options.formats,
            series: options.series,
            key_columns: options.key_columns,
            // Other tasks may make the source's folder of indexes after its root has been listed.
            index_store: index_store
                .clone()
                .or(writes_indexes.then(|| source_indexes.clone())),
            tokens,
        };
        Ok(Self {
            root: tree::root(
                store.clone(),
                source,
                fetcher.clone(),
                trees,
                budget.listings,
            ),
            fetcher,
            index_store: index_store.unwrap_or(source_indexes),
            store,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }
}

impl Drop for Stack {
    /// Read-ahead that is still under way is of no use to anyone.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) fn cache_folder(given: Option<PathBuf>) -> Result<PathBuf> {
    let folder = given.unwrap_or_else(|| user_folder("XDG_CACHE_HOME", ".cache"));
    std::path::absolute(folder).map_err(|error| Error::usage("--cache-dir", error))
}

/// shardfs's folder under an XDG base directory, given by its variable and its default in the home.
pub(super) fn user_folder(variable: &str, in_home: &str) -> PathBuf {
    let base = std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(std::env::home_dir()?.join(in_home)));
    // With no home, as in some containers, this cannot be made and the callers do without.
    base.unwrap_or_else(|| PathBuf::from("/var").join(in_home.trim_start_matches('.')))
        .join("shardfs")
}

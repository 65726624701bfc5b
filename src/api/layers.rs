//! Builds the layers for one source, from the store up to the trees.

use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{self, Handle, Runtime};

use super::options::Fill;
use super::{Options, cache_folder};
use crate::cache::Cache;
use crate::catalog::views::ViewFiles;
use crate::catalog::{Catalog, CatalogOptions, IndexLocation, Listings};
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::id::ContentId;
use crate::index::IndexStore;
use crate::journal::{Journal, Topic};
use crate::scheduler::Budget;
use crate::scheduler::Scheduler;
use crate::stats::Stats;
use crate::store::Store;
use crate::text::size;
use crate::tree::{self, Node};
use crate::view::Views;

pub(crate) struct Layers {
    pub(crate) root: Node,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) views: Arc<Views>,
    /// `--index-url` if given, or else the source's index folder.
    pub(crate) index_store: Arc<IndexStore>,

    /// An `Option` only so that `drop` can take it and shut it down.
    runtime: Option<Runtime>,
    pub(crate) handle: Handle,
}

impl Layers {
    pub(crate) fn open(source: &str, options: Options) -> Result<Self> {
        Self::build(source, options, Journal::default(), false)
    }

    /// Like `open`, for a process that goes on from what others have left in `journal`. If there
    /// were any, it makes no request to the store.
    pub(crate) fn open_with_journal(
        source: &str,
        options: Options,
        journal: Journal,
    ) -> Result<Self> {
        Self::build(source, options, journal, false)
    }

    /// Like `open`, but for writing indexes, so `--index-url` may still be empty.
    pub(crate) fn open_to_index(source: &str, options: Options) -> Result<Self> {
        Self::build(source, options, Journal::default(), true)
    }

    fn build(
        source: &str,
        options: Options,
        journal: Journal,
        writes_indexes: bool,
    ) -> Result<Self> {
        // Raise the limit on open files: each transfer holds a socket and a cache file.
        if let Ok((_, hard_limit)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit);
        }

        let budget = Budget::new(options.memory_limit, options.bandwidth);
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(budget.concurrency.threads())
            .enable_all()
            .build()
            .map_err(|error| Error::unavailable("starting threads", error))?;

        let cloud = options.cloud();
        let tokens = options.tokens();
        let stats = Arc::new(Stats::default());
        let is_successor = journal.contains(Topic::Source, ContentId::of(source));
        if !is_successor {
            options.check_repeats()?;
            journal.record_revision();
        }
        let read_views = |path| match is_successor {
            true => ViewFiles::open_leniently(path, options.refresh, stats.clone()),
            false => ViewFiles::open(path, options.refresh, stats.clone()),
        };
        let view_files = options.views.as_deref().map(read_views).transpose()?;
        let connect = async |url: &str| {
            let key = ContentId::of(url);
            let retry_for = options.retry_for;
            let cloud = cloud.beside(source, url);
            if let Some(resolved) = journal.get(Topic::Source, key) {
                return Store::reconnect(resolved, &cloud, retry_for, stats.clone()).await;
            }
            let (store, root, resolved) =
                Store::connect(url, &cloud, retry_for, stats.clone()).await?;
            journal.put(Topic::Source, key, &resolved);
            Ok((store, root))
        };
        let connected = runtime.block_on(async {
            let (store, root) = connect(source).await?;
            let index_store = match options.index_url.as_deref() {
                Some(url) if writes_indexes => {
                    let cloud = cloud.beside(source, url);
                    Some(Store::connect_to_write(url, &cloud, options.retry_for).await?)
                }
                Some(url) => Some(connect(url).await?.0),
                None => None,
            };
            let index_store =
                index_store.map(|store| Arc::new(IndexStore::external(Arc::new(store))));
            Ok((Arc::new(store), root, index_store))
        });
        let (store, root, index_store) = match connected {
            Ok(connected) => connected,
            Err(error) => {
                // A hung DNS lookup must not delay the error.
                runtime.shutdown_background();
                return Err(error);
            }
        };

        if let shortfall @ 2.. = budget.concurrency.memory_shortfall()
            && options.bandwidth.is_some()
        {
            let needed = size(options.memory_limit * shortfall as u64);
            let cause = format!(
                "needs more connections than fit in memory; raise --memory-limit to {needed}"
            );
            stats.warn(&Error::usage("--bandwidth", cause));
        }
        let cache = Cache::open(
            &cache_folder(options.cache_dir)?,
            options.cache_size,
            budget.memory_fallback,
            stats.clone(),
        );
        let cache = Arc::new(cache);
        let scheduler = Arc::new(Scheduler::new(budget, cache.clone()));
        let may_fill = options.fill == Fill::Auto;
        let fetcher = Fetcher::new(store.clone(), cache, scheduler, may_fill, stats.clone());
        let listings = Listings::new(store.clone(), root, options.refresh, &budget);
        // While indexing, other tasks may create the index folder after the source was listed.
        let is_always_asked = index_store.is_some() || writes_indexes;
        let index_store = index_store.unwrap_or_else(|| Arc::new(IndexStore::in_source(store)));
        let indexes = match is_always_asked {
            true => IndexLocation::Given(index_store.clone()),
            false => IndexLocation::InSource(index_store.clone()),
        };
        let catalog_options = CatalogOptions {
            formats: options.formats,
            series: options.series,
            key_columns: options.key_columns,
            key_ends: options.key_ends,
            is_nested: options.nested,
            limits_scans: !options.reads_everything,
            tokens,
        };
        let catalog = Catalog::new(listings, fetcher, journal, stats, indexes, catalog_options);
        let views = Arc::new(Views::new(catalog.clone(), view_files, options.refresh));
        Ok(Self {
            root: tree::root(catalog.clone(), views.clone(), options.tree.as_deref()),
            catalog,
            views,
            index_store,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }
}

impl Drop for Layers {
    /// Does not wait for read-ahead in flight, since nobody will use it.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

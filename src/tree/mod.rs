//! The trees that a mount shows: lookup, list and read, with no kernel involved.
//!
//! Every tree repeats the store's folders, which `folder` does once for all of them from the
//! `listings` of listings. A tree's own file says only what it makes of a folder's objects.

mod braces;
mod columns;
mod croissant;
mod datasets;
mod files;
mod folder;
mod listings;
mod node;
mod samples;
mod series;
mod sidecars;
mod survey;
mod tokens;
mod verify;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use globset::GlobMatcher;
use tokio::sync::OnceCell;

use self::croissant::Descriptor;
pub(crate) use self::datasets::{SeriesIndexed, index_series};
use self::folder::{StoreFolder, Top};
use self::listings::{Item, Listings, Snapshot};
use self::node::Subtree;
pub(crate) use self::node::{Found, Node, NodeId};
pub(crate) use self::series::NamedSeries;
use self::series::PinnedSeries;
use self::sidecars::SidecarResolver;
pub(crate) use self::survey::{all_shards, any_object};
pub(crate) use self::verify::{Verdict, VerifyOptions, verify};
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Source};
use crate::format::{Format, IndexStore, Listing, Shard, Sidecars, TokenOptions, names};
use crate::store::{Object, Root, Store};
use crate::text::size;

static TREES: &[&dyn Tree] = &[
    &files::FILES,
    &samples::SAMPLES,
    &columns::COLUMNS,
    &tokens::TOKENS,
    &datasets::DATASETS,
];

pub(crate) fn tree_names() -> impl Iterator<Item = &'static str> {
    TREES.iter().map(|tree| tree.name())
}

#[derive(Default)]
pub(crate) struct TreeOptions {
    /// The one tree to show at the root.
    pub(crate) tree: Option<String>,
    /// How long a listing is trusted.
    pub(crate) refresh: Duration,
    /// The formats of objects whose names do not tell.
    pub(crate) formats: Vec<(GlobMatcher, &'static Format)>,
    pub(crate) series: Vec<NamedSeries>,
    pub(crate) tokens: Arc<TokenOptions>,
    pub(crate) key_columns: Vec<(Option<GlobMatcher>, String)>,
    /// Where indexes are, if not in the source.
    pub(crate) index_store: Option<Arc<IndexStore>>,
}

/// What one tree makes of the objects in a folder.
#[async_trait]
trait Tree: Sync {
    fn name(&self) -> &'static str;

    /// The entry called `name` in `folder`. Reads no more of the store than it must.
    async fn lookup(
        &'static self,
        catalog: &Arc<Catalog>,
        folder: &str,
        name: &[u8],
    ) -> Result<Option<Found>>;

    async fn list(&'static self, catalog: &Arc<Catalog>, folder: &str) -> Result<Listing<NodeId>>;
}

/// What all the trees of a mount share.
struct Catalog {
    fetcher: Arc<Fetcher>,
    listings: Arc<Listings>,
    sidecars: Arc<SidecarResolver>,
    options: TreeOptions,
    pinned: PinnedSeries,
    descriptor: OnceCell<Option<Descriptor>>,
    /// Stores keep no times for folders.
    started: SystemTime,
}

/// The root of a mount. `listing_memory` bounds the listings that are kept.
pub(crate) fn root(
    store: Arc<Store>,
    source: Root,
    fetcher: Arc<Fetcher>,
    options: TreeOptions,
    listing_memory: u64,
) -> Node {
    let alone = TREES
        .iter()
        .find(|tree| Some(tree.name()) == options.tree.as_deref());
    let listings = Listings::new(store.clone(), source, options.refresh, listing_memory);
    let catalog = Arc::new(Catalog {
        sidecars: Arc::new(SidecarResolver {
            listings: listings.clone(),
            source_indexes: Arc::new(IndexStore::in_source(store)),
            external_indexes: options.index_store.clone(),
        }),
        listings,
        fetcher,
        options,
        pinned: PinnedSeries::default(),
        descriptor: OnceCell::new(),
        started: SystemTime::now(),
    });
    match alone {
        Some(&tree) => StoreFolder::node(&catalog, tree, String::new()),
        None => Top::node(catalog),
    }
}

impl Catalog {
    fn shard(&self, object: Arc<Object>) -> Shard {
        Shard {
            object,
            fetcher: self.fetcher.clone(),
            sidecars: self.sidecars.clone(),
        }
    }

    /// The bytes of an object at the source's root, if it is there.
    async fn root_file(&self, name: &str, largest: u64) -> Result<Option<Bytes>> {
        let Some(object) = self.sidecars.find(name).await? else {
            return Ok(None);
        };
        if object.size() > largest {
            return Err(Error::damaged(
                object,
                format!("is over the limit of {}", size(largest)),
            ));
        }
        self.fetcher
            .bytes(&Source::Object(object.clone()), object.whole())
            .await
            .map(Some)
    }

    fn format_of(&self, key: &str) -> Option<&'static Format> {
        let declared = self
            .options
            .formats
            .iter()
            .find(|(glob, _)| names::matches(glob, key));
        declared
            .map(|(_, format)| *format)
            .or_else(|| Format::of(file_name(key)))
    }
}

fn file_name(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

/// Empty, or ends in a slash.
fn folder_of(key: &str) -> &str {
    &key[..key.len() - file_name(key).len()]
}

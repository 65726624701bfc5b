//! The trees that a mount shows: lookup, list and read, with no kernel involved.
//!
//! Every tree repeats the store's folders, which `folder` does once for all of them from the
//! `catalog` of listings. A tree's own file says only what it makes of a folder's objects.

mod belongings;
mod braces;
mod catalog;
mod columns;
mod croissant;
mod datasets;
mod files;
mod folder;
mod node;
mod samples;
mod series;
mod survey;
mod tokens;
mod verify;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use globset::GlobMatcher;
use tokio::sync::OnceCell;

use self::belongings::Belongings;
use self::catalog::{Catalog, Item, Snapshot};
use self::croissant::Descriptor;
pub(crate) use self::datasets::{SeriesIndexed, index_series};
use self::folder::{StoreFolder, Top};
use self::node::Branch;
pub(crate) use self::node::{Found, Node, NodeId};
pub(crate) use self::series::NamedSeries;
use self::series::Pins;
pub(crate) use self::survey::{all_shards, any_object};
pub(crate) use self::verify::{Verdict, VerifyOptions, verify};
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Source};
use crate::format::{Format, Listing, Objects, Shard, Shelf, TokenOptions, names};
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
    pub(crate) shelf: Option<Arc<Shelf>>,
}

/// What one tree makes of the objects in a folder.
#[async_trait]
trait Tree: Sync {
    fn name(&self) -> &'static str;

    /// The entry called `name` in `folder`. Reads no more of the store than it must.
    async fn lookup(
        &'static self,
        context: &Arc<Context>,
        folder: &str,
        name: &[u8],
    ) -> Result<Option<Found>>;

    async fn list(&'static self, context: &Arc<Context>, folder: &str) -> Result<Listing<NodeId>>;
}

/// What all the trees of a mount share.
struct Context {
    fetcher: Arc<Fetcher>,
    catalog: Arc<Catalog>,
    belongings: Arc<Belongings>,
    options: TreeOptions,
    pins: Pins,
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
    let catalog = Catalog::new(store.clone(), source, options.refresh, listing_memory);
    let context = Arc::new(Context {
        belongings: Arc::new(Belongings {
            catalog: catalog.clone(),
            own_shelf: Arc::new(Shelf::in_source(store)),
            other_shelf: options.shelf.clone(),
        }),
        catalog,
        fetcher,
        options,
        pins: Pins::default(),
        descriptor: OnceCell::new(),
        started: SystemTime::now(),
    });
    match alone {
        Some(&tree) => StoreFolder::node(&context, tree, String::new()),
        None => Top::node(context),
    }
}

impl Context {
    fn shard(&self, object: Arc<Object>) -> Shard {
        Shard {
            object,
            fetcher: self.fetcher.clone(),
            store: self.belongings.clone(),
        }
    }

    /// The bytes of an object at the source's root, if it is there.
    async fn root_file(&self, name: &str, largest: u64) -> Result<Option<Bytes>> {
        let Some(object) = self.belongings.find(name).await? else {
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

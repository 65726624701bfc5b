//! `files/`: every object, byte for byte.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::folder::{ObjectTree, ShownAs};
use crate::catalog::{Catalog, file_name};
use crate::error::Result;
use crate::fetch::Content;
use crate::format::Format;
use crate::order::prefetch_after;
use crate::shard::{Listing, Ordinal, Stat, StaticTree};
use crate::store::Object;

pub(super) static FILES: ObjectTree = ObjectTree {
    name: "files",
    shown_as: ShownAs::File(|catalog, object| {
        Box::new(WholeObject {
            catalog,
            object,
            content: OnceCell::new(),
        })
    }),
};

struct WholeObject {
    catalog: Arc<Catalog>,
    object: Arc<Object>,
    content: OnceCell<Content>,
}

#[async_trait]
impl StaticTree for WholeObject {
    async fn lookup(&self, _: Ordinal, _: &[u8]) -> Result<Option<Ordinal>> {
        Ok(None)
    }

    async fn stat(&self, _: Ordinal) -> Result<Stat> {
        Ok(Stat::file(self.object.size()))
    }

    async fn list(&self, _: Ordinal) -> Result<Listing> {
        Ok(Listing::of(Vec::new()))
    }

    async fn content(&self, _: Ordinal) -> Result<Content> {
        // A large object counts once. Its later reads would look like the start of another epoch.
        if self.content.get().is_none_or(Content::is_fetched_whole) {
            prefetch_after(&self.catalog, &self.object).await?;
        }
        let open = || async {
            match Format::of(file_name(&self.object.key)).and_then(|format| format.whole) {
                Some(whole) => whole(self.catalog.shard(self.object.clone())).await,
                None => Content::object(self.object.clone()),
            }
        };
        Ok(self.content.get_or_init(open).await.clone())
    }
}

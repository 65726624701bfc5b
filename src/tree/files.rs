//! `files/`: every object, byte for byte.

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::folder::ObjectTree;
use crate::catalog::file_name;
use crate::error::Result;
use crate::fetch::Content;
use crate::format::{Format, Kind, Listing, Ordinal, Shard, Stat, StaticTree};

pub(super) static FILES: ObjectTree = ObjectTree {
    name: "files",
    kind: Kind::File,
    opener: |_, _| {
        Some(|shard| {
            let content = OnceCell::new();
            Box::new(WholeObject { shard, content })
        })
    },
};

struct WholeObject {
    shard: Shard,
    content: OnceCell<Content>,
}

#[async_trait]
impl StaticTree for WholeObject {
    async fn lookup(&self, _: Ordinal, _: &[u8]) -> Result<Option<Ordinal>> {
        Ok(None)
    }

    async fn stat(&self, _: Ordinal) -> Result<Stat> {
        Ok(Stat::file(self.shard.object.size()))
    }

    async fn list(&self, _: Ordinal) -> Result<Listing> {
        Ok(Listing::of(Vec::new()))
    }

    async fn content(&self, _: Ordinal) -> Result<Content> {
        let open = || async {
            match Format::of(file_name(&self.shard.object.key)).and_then(|format| format.whole) {
                Some(whole) => whole(self.shard.clone()).await,
                None => Content::object(self.shard.object.clone()),
            }
        };
        Ok(self.content.get_or_init(open).await.clone())
    }
}

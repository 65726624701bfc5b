//! A subtree that is one file, whose content is built on first use.

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::node::Contents;
use crate::catalog::views::ViewKind;
use crate::error::Result;
use crate::fetch::Content;
use crate::shard::{Listing, Ordinal, Stat, StaticTree};
use crate::view::Corpus;

pub(super) fn single_file<F: Future<Output = Result<Content>> + Send>(
    build: impl Fn() -> F + Send + Sync + 'static,
) -> Contents {
    let content = OnceCell::new();
    Contents::Static(Box::new(SingleFile { build, content }))
}

/// The `info.json` of `corpus`, in the tree of `kind`.
pub(super) fn info_file(corpus: Corpus, kind: ViewKind) -> Contents {
    single_file(move || {
        let corpus = corpus.clone();
        async move { Ok(Content::inline(format!("{:#}\n", corpus.info(kind).await?))) }
    })
}

struct SingleFile<Build> {
    build: Build,
    content: OnceCell<Content>,
}

#[async_trait]
impl<Build, F> StaticTree for SingleFile<Build>
where
    Build: Fn() -> F + Send + Sync,
    F: Future<Output = Result<Content>> + Send,
{
    async fn lookup(&self, _: Ordinal, _: &[u8]) -> Result<Option<Ordinal>> {
        Ok(None)
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        Ok(Stat::file(self.content(node).await?.len()))
    }

    async fn list(&self, _: Ordinal) -> Result<Listing> {
        Ok(Listing::of(Vec::new()))
    }

    async fn content(&self, _: Ordinal) -> Result<Content> {
        let build = || Box::pin((self.build)());
        self.content.get_or_try_init(build).await.cloned()
    }
}

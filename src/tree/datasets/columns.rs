//! `columns/` of a dataset, which is opened on the first look inside.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::error::Result;
use crate::fetch::Content;
use crate::shard::{Listing, Ordinal, ROOT, Stat, StaticTree};
use crate::table::SeriesColumns;
use crate::view::Corpus;

#[derive(Clone)]
pub(super) struct ColumnsFolder {
    corpus: Corpus,
    opened: Arc<OnceCell<SeriesColumns>>,
}

impl ColumnsFolder {
    pub(super) fn new(corpus: Corpus) -> Self {
        let opened = Arc::default();
        Self { corpus, opened }
    }

    async fn opened(&self) -> Result<&SeriesColumns> {
        let open = || Box::pin(self.corpus.open_columns());
        self.opened.get_or_try_init(open).await
    }
}

#[async_trait]
impl StaticTree for ColumnsFolder {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        self.opened().await?.lookup(folder, name).await
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        match node {
            ROOT => Ok(Stat::FOLDER),
            _ => self.opened().await?.stat(node).await,
        }
    }

    async fn list(&self, folder: Ordinal) -> Result<Listing> {
        self.opened().await?.list(folder).await
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        self.opened().await?.content(file).await
    }
}

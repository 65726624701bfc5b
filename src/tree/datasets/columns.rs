//! `columns/` of a series of tables, which is opened on the first look inside.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::catalog::{Catalog, Series};
use crate::error::Result;
use crate::fetch::Content;
use crate::format::{Listing, Ordinal, ROOT, SeriesColumns, Stat, StaticTree};
use crate::view::SeriesSamples;

#[derive(Clone)]
pub(super) struct ColumnsFolder {
    catalog: Arc<Catalog>,
    series: Arc<Series>,
    samples: Arc<SeriesSamples>,
    opened: Arc<OnceCell<SeriesColumns>>,
}

impl ColumnsFolder {
    /// `None` unless every shard is a table.
    pub(super) fn of(
        catalog: Arc<Catalog>,
        series: Arc<Series>,
        samples: Arc<SeriesSamples>,
    ) -> Option<Self> {
        let are_tables = (series.shards.iter()).all(|(_, format)| SeriesColumns::accepts(format));
        are_tables.then(|| Self {
            catalog,
            series,
            samples,
            opened: Arc::default(),
        })
    }

    async fn opened(&self) -> Result<&SeriesColumns> {
        let open = || async {
            // Counting also checks that the shards form a series, and pins them.
            let starts = self.samples.starts().await?;
            let mut shards = Vec::new();
            for ((object, format), bounds) in self.series.shards.iter().zip(starts.windows(2)) {
                let shard = self.catalog.shard(object.clone());
                shards.push((shard, *format, bounds[1] - bounds[0]));
            }
            let (series, whole) = (self.series.clone(), self.series.as_object(&self.catalog));
            SeriesColumns::open(whole, shards, move |its, firsts| {
                series.mismatch_error(its, firsts)
            })
            .await
        };
        self.opened.get_or_try_init(|| Box::pin(open())).await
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

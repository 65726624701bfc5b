//! `datasets/`: each series of archives or tables as one ordered, keyed set of samples.

mod columns;
mod order;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::columns::ColumnsFolder;
use self::order::{Order, SampleFolders};
use super::node::{Contents, Folder};
use super::parent::Parent;
use super::series::SeriesTree;
use super::{Found, NodeId};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::fetch::Content;
use crate::format::{Kind, Listing, Ordinal, Stat, StaticTree, names};
use crate::view::{KeyIndex, SampleList, SeriesSamples};

pub(super) static DATASETS: SeriesTree = SeriesTree {
    name: "datasets",
    accepts: SeriesSamples::accepts,
    is_shown: |_, _| Box::pin(async { true }),
    contents: |catalog, series, id| {
        let samples = Arc::new(SeriesSamples::new(catalog.clone(), series.clone()));
        let parent = Parent::of_series(catalog.clone(), &series, id);
        let keys = Arc::new(KeyIndex::new(samples.clone()));
        Contents::Dynamic(Box::new(DatasetFolder {
            columns: ColumnsFolder::of(catalog, series, samples.clone()),
            parent,
            samples,
            keys,
        }))
    },
};

struct DatasetFolder {
    parent: Parent,
    samples: Arc<dyn SampleList>,
    keys: Arc<KeyIndex>,
    columns: Option<ColumnsFolder>,
}

fn in_order(samples: Arc<dyn SampleList>, order: Order) -> Contents {
    Contents::Static(Box::new(SampleFolders::new(samples, order)))
}

#[async_trait]
impl Folder for DatasetFolder {
    async fn lookup(&self, _: &Arc<Catalog>, name: &[u8]) -> Result<Option<Found>> {
        let samples = self.samples.clone();
        let contents = match name {
            b"info.json" => Contents::Static(Box::new(Info(samples, OnceCell::new()))),
            b"by-index" => in_order(samples, Order::ByIndex),
            b"by-key" if samples.key_source().await?.is_some() => {
                in_order(samples, Order::ByKey(self.keys.clone()))
            }
            b"shuffled" => self.parent.parameters(name, move |_, seed| {
                Some(in_order(
                    samples.clone(),
                    Order::Shuffled(names::to_number(seed)?),
                ))
            }),
            b"columns" if let Some(columns) = &self.columns => {
                Contents::Static(Box::new(columns.clone()))
            }
            _ => return Ok(None),
        };
        Ok(Some(self.parent.child(name, contents)))
    }

    async fn list(&self, _: &Arc<Catalog>) -> Result<Listing<NodeId>> {
        let by_key = self.samples.key_source().await?.map(|_| "by-key");
        let folders = ["by-index", "shuffled"].into_iter().chain(by_key);
        let folders = folders.chain(self.columns.as_ref().map(|_| "columns"));
        let folders = folders.map(|name| self.parent.entry(name, Kind::Folder));
        let info = self.parent.entry("info.json", Kind::File);
        Ok(Listing::of([info].into_iter().chain(folders).collect()))
    }
}

struct Info(Arc<dyn SampleList>, OnceCell<Content>);

#[async_trait]
impl StaticTree for Info {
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
        self.1
            .get_or_try_init(|| async {
                Ok(Content::inline(format!("{:#}\n", self.0.info().await?)))
            })
            .await
            .cloned()
    }
}

//! `datasets/`: each series of archives or tables as one ordered, keyed set of samples.

mod dataset;
mod keys;
mod order;
mod permutation;
mod prefetcher;
mod sorter;
mod stored;
mod stride;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use self::dataset::Dataset;
use self::order::{Order, SampleFolders};
pub(super) use self::sorter::{KeyEntry, Sorter};
pub(crate) use self::stored::{SeriesIndexed, index_series};
use super::node::{Contents, Folder};
use super::series::SeriesTree;
use super::{Catalog, Found, NodeId, Subtree};
use crate::error::Result;
use crate::fetch::Content;
use crate::format::{Entry, Kind, Listing, Ordinal, Stat, StaticTree, names};
use crate::id::ContentId;

pub(super) static DATASETS: SeriesTree = SeriesTree {
    name: "datasets",
    accepts: |format| format.dataset.is_some(),
    is_shown: |_, _| Box::pin(async { true }),
    contents: |catalog, series, id| {
        let dataset = Arc::new(Dataset::new(catalog, series));
        Contents::Dynamic(Box::new(Views(Parent { dataset, id })))
    },
};

/// A folder of a dataset whose entries are branches of their own.
struct Parent {
    dataset: Arc<Dataset>,
    id: ContentId,
}

impl Parent {
    fn child(&self, name: &[u8], contents: Contents) -> Found {
        let Dataset {
            catalog,
            series,
            object,
            ..
        } = &*self.dataset;
        let subtree = Subtree {
            id: self.id.child(name),
            catalog: catalog.clone(),
            listed_in: series.folder.clone(),
            modified: object.version.modified,
            contents,
        };
        Found {
            node: subtree.into(),
            valid_for: None,
        }
    }

    fn in_order(&self, order: Order) -> Contents {
        Contents::Static(Box::new(SampleFolders::new(self.dataset.clone(), order)))
    }
}

struct Views(Parent);

#[async_trait]
impl Folder for Views {
    async fn lookup(&self, _: &Arc<Catalog>, name: &[u8]) -> Result<Option<Found>> {
        let (parent, dataset) = (&self.0, self.0.dataset.clone());
        let contents = match name {
            b"info.json" => Contents::Static(Box::new(Info(dataset, OnceCell::new()))),
            b"by-index" => parent.in_order(Order::ByIndex),
            b"by-key" if dataset.has_keys().await? => parent.in_order(Order::ByKey),
            b"shuffled" => Contents::Dynamic(Box::new(Seeds(Parent {
                dataset,
                id: parent.id.child(name),
            }))),
            _ => return Ok(None),
        };
        Ok(Some(parent.child(name, contents)))
    }

    async fn list(&self, _: &Arc<Catalog>) -> Result<Listing<NodeId>> {
        let by_key = self
            .0
            .dataset
            .has_keys()
            .await?
            .then_some(("by-key", Kind::Folder));
        let always = [
            ("info.json", Kind::File),
            ("by-index", Kind::Folder),
            ("shuffled", Kind::Folder),
        ];
        let entry = |(name, kind): (&str, _)| Entry {
            name: name.into(),
            kind,
            node: self.0.id.child(name).into(),
        };
        Ok(Listing::of(
            always.into_iter().chain(by_key).map(entry).collect(),
        ))
    }
}

struct Seeds(Parent);

#[async_trait]
impl Folder for Seeds {
    async fn lookup(&self, _: &Arc<Catalog>, name: &[u8]) -> Result<Option<Found>> {
        Ok(names::to_number(name)
            .map(|seed| self.0.child(name, self.0.in_order(Order::Shuffled(seed)))))
    }

    async fn list(&self, _: &Arc<Catalog>) -> Result<Listing<NodeId>> {
        Ok(Listing::of(Vec::new()))
    }
}

struct Info(Arc<Dataset>, OnceCell<Content>);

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
            .get_or_try_init(|| async { self.0.info().await.map(Content::inline) })
            .await
            .cloned()
    }
}

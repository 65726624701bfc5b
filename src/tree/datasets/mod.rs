//! `datasets/`: each series of archives or tables as one ordered, keyed set of samples.

mod dataset;
mod keys;
mod order;
mod permutation;
mod scout;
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
use super::node::{Folder, Inside};
use super::series::PerSeries;
use super::{Branch, Context, Found, NodeId};
use crate::error::Result;
use crate::fetch::Content;
use crate::format::{Entry, Interior, Kind, Listing, Ordinal, Stat, names};
use crate::id::ContentId;

pub(super) static DATASETS: PerSeries = PerSeries {
    name: "datasets",
    accepts: |format| format.dataset.is_some(),
    is_shown: |_, _| Box::pin(async { true }),
    inside: |context, series, id| {
        let dataset = Arc::new(Dataset::new(context, series));
        Inside::Branches(Box::new(Views(Parent { dataset, id })))
    },
};

/// A folder of a dataset whose entries are branches of their own.
struct Parent {
    dataset: Arc<Dataset>,
    id: ContentId,
}

impl Parent {
    fn child(&self, name: &[u8], inside: Inside) -> Found {
        let Dataset {
            context,
            series,
            object,
            ..
        } = &*self.dataset;
        let branch = Branch {
            id: self.id.child(name),
            context: context.clone(),
            listed_in: series.folder.clone(),
            modified: object.version.modified,
            inside,
        };
        Found {
            node: branch.into(),
            valid_for: None,
        }
    }

    fn in_order(&self, order: Order) -> Inside {
        Inside::Fixed(Box::new(SampleFolders::new(self.dataset.clone(), order)))
    }
}

struct Views(Parent);

#[async_trait]
impl Folder for Views {
    async fn lookup(&self, _: &Arc<Context>, name: &[u8]) -> Result<Option<Found>> {
        let (parent, dataset) = (&self.0, self.0.dataset.clone());
        let inside = match name {
            b"info.json" => Inside::Fixed(Box::new(Info(dataset, OnceCell::new()))),
            b"by-index" => parent.in_order(Order::ByIndex),
            b"by-key" if dataset.has_keys().await? => parent.in_order(Order::ByKey),
            b"shuffled" => Inside::Branches(Box::new(Seeds(Parent {
                dataset,
                id: parent.id.child(name),
            }))),
            _ => return Ok(None),
        };
        Ok(Some(parent.child(name, inside)))
    }

    async fn list(&self, _: &Arc<Context>) -> Result<Listing<NodeId>> {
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
    async fn lookup(&self, _: &Arc<Context>, name: &[u8]) -> Result<Option<Found>> {
        Ok(names::to_number(name)
            .map(|seed| self.0.child(name, self.0.in_order(Order::Shuffled(seed)))))
    }

    async fn list(&self, _: &Arc<Context>) -> Result<Listing<NodeId>> {
        Ok(Listing::of(Vec::new()))
    }
}

struct Info(Arc<Dataset>, OnceCell<Content>);

#[async_trait]
impl Interior for Info {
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

//! `datasets/`: each series of archives or tables as one ordered, keyed set of samples.

mod columns;
mod order;
mod resharded;

use std::sync::Arc;

use async_trait::async_trait;

use self::columns::ColumnsFolder;
use self::order::{Order, SampleFolders};
use self::resharded::ReshardedFolder;
use super::node::{Contents, Folder};
use super::parent::Parent;
use super::series::SeriesTree;
use super::single_file::single_file;
use super::{Found, NodeId};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::fetch::Content;
use crate::format::{Kind, Listing, names};
use crate::view::{EpochOrder, KeyIndex, Resharded, SampleList, SeriesSamples, Streamed};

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
            b"info.json" => single_file(move || {
                let samples = samples.clone();
                async move { Ok(Content::inline(format!("{:#}\n", samples.info().await?))) }
            }),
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
            b"streamed" => self.parent.parameters(name, move |_, order| {
                let epoch = Streamed::new(samples.clone(), EpochOrder::parse(order)?);
                Some(in_order(samples.clone(), Order::Streamed(epoch)))
            }),
            b"resharded" => self.parent.parameters(name, move |_, order| {
                let files = Resharded::new(samples.clone(), EpochOrder::parse(order)?);
                Some(Contents::Static(Box::new(ReshardedFolder::new(files))))
            }),
            _ => return Ok(None),
        };
        Ok(Some(self.parent.child(name, contents)))
    }

    async fn list(&self, _: &Arc<Catalog>) -> Result<Listing<NodeId>> {
        let by_key = self.samples.key_source().await?.map(|_| "by-key");
        let folders = ["by-index", "shuffled", "streamed", "resharded"]
            .into_iter()
            .chain(by_key);
        let folders = folders.chain(self.columns.as_ref().map(|_| "columns"));
        let folders = folders.map(|name| self.parent.entry(name, Kind::Folder));
        let info = self.parent.entry("info.json", Kind::File);
        Ok(Listing::of([info].into_iter().chain(folders).collect()))
    }
}

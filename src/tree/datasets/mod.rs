//! `datasets/`: each series of archives or tables as one ordered, keyed set of samples.

mod columns;
mod order;
mod resharded;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use self::columns::ColumnsFolder;
use self::order::SampleFolders;
use self::resharded::ReshardedFolder;
use super::node::{Contents, Folder};
use super::parent::Parent;
use super::series::SeriesTree;
use super::single_file::info_file;
use super::{Found, NodeId};
use crate::catalog::Catalog;
use crate::catalog::views::ViewKind;
use crate::dataset::{KeyIndex, SampleList, SeriesSamples};
use crate::error::Result;
use crate::order::Order;
use crate::order::{EpochOrder, Resharded};
use crate::shard::{Kind, Listing, names};
use crate::view::Corpus;

pub(super) static DATASETS: SeriesTree = SeriesTree {
    name: "datasets",
    kind: ViewKind::Dataset,
    accepts: SeriesSamples::accepts,
    is_shown: |_, _| Box::pin(async { true }),
    contents: |parent, corpus| {
        Contents::Dynamic(Box::new(DatasetFolder {
            columns: ColumnsFolder::new(corpus.clone()),
            keys: OnceLock::new(),
            parent,
            corpus,
        }))
    },
};

struct DatasetFolder {
    parent: Parent,
    corpus: Corpus,
    keys: OnceLock<Arc<KeyIndex>>,
    columns: ColumnsFolder,
}

fn in_order(samples: Arc<dyn SampleList>, order: Order) -> Contents {
    Contents::Static(Box::new(SampleFolders::new(samples, order)))
}

#[async_trait]
impl Folder for DatasetFolder {
    async fn corpus(&self, _: &Arc<Catalog>) -> Result<Option<Corpus>> {
        Ok(Some(self.corpus.clone()))
    }

    async fn lookup(&self, _: &Arc<Catalog>, name: &[u8]) -> Result<Option<Found>> {
        let samples = self.corpus.samples().await?;
        let contents = match name {
            b"info.json" => info_file(self.corpus.clone(), ViewKind::Dataset),
            b"by-index" => in_order(samples, Order::ByIndex),
            b"by-key" if samples.key_source().await?.is_some() => {
                let keys = self
                    .keys
                    .get_or_init(|| Arc::new(KeyIndex::new(samples.clone())));
                Contents::Static(Box::new(SampleFolders::by_key(samples, keys.clone())))
            }
            b"shuffled" => self.parent.parameters(name, move |_, seed| {
                Some(in_order(
                    samples.clone(),
                    Order::Shuffled(names::to_number(seed)?),
                ))
            }),
            b"columns" if self.corpus.has_columns().await? => {
                Contents::Static(Box::new(self.columns.clone()))
            }
            b"streamed" => self.parent.parameters(name, move |_, order| {
                Some(in_order(
                    samples.clone(),
                    Order::Streamed(EpochOrder::parse(order)?),
                ))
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
        let by_key = self
            .corpus
            .samples()
            .await?
            .key_source()
            .await?
            .map(|_| "by-key");
        let folders = ["by-index", "shuffled", "streamed", "resharded"]
            .into_iter()
            .chain(by_key);
        let folders = folders.chain(self.corpus.has_columns().await?.then_some("columns"));
        let folders = folders.map(|name| self.parent.entry(name, Kind::Folder));
        let info = self.parent.entry("info.json", Kind::File);
        Ok(Listing::of([info].into_iter().chain(folders).collect()))
    }
}

//! What a series tells of where its samples are stored: their shards, keys and columns.

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use super::SeriesSamples;
use crate::dataset::lineage::{Column, KeySource, Lineage, Origin, StoredList};
use crate::error::{Error, Result};
use crate::shard::{Keys, Shard};
use crate::table::TableShard;

#[async_trait]
impl Lineage for SeriesSamples {
    async fn count(&self) -> Result<u64> {
        Ok(self.starts().await?[self.shards.len()])
    }

    fn check_counts(&self) -> Result<()> {
        self.check_numbering()
    }

    async fn key_source(&self) -> Result<Option<KeySource<'_>>> {
        Ok(match self.is_of_archives() {
            true => Some(KeySource::Members),
            false => self.key_column().await?.map(KeySource::Column),
        })
    }

    async fn columns(&self) -> Result<Vec<Column>> {
        let read = || async {
            // A table with no rows may have no types.
            let first = self.starts().await?.iter().skip(1).position(|&end| end > 0);
            let Some(table) = self
                .table(first.unwrap_or(0))
                .filter(|_| self.is_of_tables())
            else {
                return Ok(Vec::new());
            };
            let urls: Vec<_> = self
                .series
                .shards
                .iter()
                .map(|(shard, _)| &*shard.url)
                .collect();
            let column = |stored| Column {
                stored,
                side: self.whole.object.id,
            };
            Ok::<_, Error>(
                table
                    .columns(&urls)
                    .await?
                    .into_iter()
                    .map(column)
                    .collect(),
            )
        };
        self.columns.get_or_try_init(read).await.cloned()
    }

    async fn origins(&self, indexes: Vec<u64>, _: Option<&str>) -> Result<Vec<Origin<'_>>> {
        Ok(Origin::all_in(self, indexes))
    }

    /// Reads each shard once, and holds none of them for longer.
    async fn keys<'a>(
        &'a self,
        column: Option<&'a str>,
    ) -> Result<BoxStream<'a, Result<(u64, Keys)>>> {
        let starts = self.starts().await?;
        let column = match column {
            None => self.key_column().await?,
            given => given,
        };
        let keys = move |shard: usize| async move {
            Ok((starts[shard], self.shard_keys(shard, column).await?))
        };
        let shards = (0..self.shards.len()).filter(move |&shard| starts[shard] < starts[shard + 1]);
        Ok(stream::iter(Vec::from_iter(shards))
            .map(keys)
            .buffered(self.concurrency().decodes())
            .boxed())
    }
}

#[async_trait]
impl StoredList for SeriesSamples {
    fn whole(&self) -> &Shard {
        &self.whole
    }

    async fn starts(&self) -> Result<&[u64]> {
        Ok(&self.opened().await?.starts)
    }

    fn shard_name(&self, shard: usize) -> &str {
        self.series.relative_name(&self.series.shards[shard].0)
    }

    fn is_named(&self) -> bool {
        self.series.is_named
    }

    fn object_of(&self, shard: usize, number: u64) -> (String, Option<u64>) {
        (self.series.shards[shard].0.key.clone(), Some(number))
    }

    async fn shard_keys(&self, shard: usize, column: Option<&str>) -> Result<Keys> {
        let starts = self.starts().await?;
        let keys = self.samples_of(shard).keys(column).await?;
        let cause = "has another number of samples than its series' index says";
        match keys.len() as u64 == starts[shard + 1] - starts[shard] {
            true => Ok(keys),
            false => Err(Error::damaged(&self.series.shards[shard].0, cause)),
        }
    }

    fn table(&self, shard: usize) -> Option<TableShard> {
        self.series.shards[shard].1.open_table(self.shard(shard))
    }
}

//! Several lists, one after another. The shuffles then interleave them.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use crate::dataset::blocks::Blocks;
use crate::dataset::lineage::{
    Column, KeySource, Lineage, Origin, common_columns, common_key_source, origins_among,
    part_and_offset,
};
use crate::dataset::rewrite::{appended, load_part, one_group};
use crate::dataset::{BlockList, Loading, SampleList};
use crate::error::Result;
use crate::fetch::Content;
use crate::shard::{FileNumber, Listing, RunFiles, Shard};

pub(crate) struct Mixed {
    whole: Shard,
    parts: Vec<Arc<dyn SampleList>>,
    /// The index of each part's first sample, followed by the number of samples.
    starts: Vec<u64>,
}

impl Mixed {
    pub(crate) async fn new(whole: Shard, parts: Vec<Arc<dyn SampleList>>) -> Result<Self> {
        let mut starts = vec![0];
        for part in &parts {
            starts.push(starts[starts.len() - 1] + part.count().await?);
        }
        Ok(Self {
            whole,
            parts,
            starts,
        })
    }

    fn place(&self, index: u64) -> (usize, u64) {
        part_and_offset(&self.starts, index)
    }

    fn lineages(&self) -> Vec<&dyn Lineage> {
        self.parts
            .iter()
            .map(|part| &**part as &dyn Lineage)
            .collect()
    }
}

#[async_trait]
impl Lineage for Mixed {
    async fn count(&self) -> Result<u64> {
        let mut total = 0;
        for part in &self.parts {
            total += part.count().await?;
        }
        Ok(total)
    }

    async fn key_source(&self) -> Result<Option<KeySource<'_>>> {
        common_key_source(&self.lineages()).await
    }

    async fn columns(&self) -> Result<Vec<Column>> {
        common_columns(&self.lineages()).await
    }

    async fn origins(&self, indexes: Vec<u64>, column: Option<&str>) -> Result<Vec<Origin<'_>>> {
        let places: Vec<_> = indexes.into_iter().map(|index| self.place(index)).collect();
        origins_among(&self.lineages(), &places, column).await
    }
}

#[async_trait]
impl BlockList for Mixed {
    fn as_shard(&self) -> &Shard {
        &self.whole
    }

    async fn blocks(&self) -> Result<Arc<Blocks>> {
        let append = || async {
            let of_parts = try_join_all(self.parts.iter().map(|part| part.blocks())).await?;
            Ok(Blocks::new(
                of_parts
                    .iter()
                    .flat_map(|it| it.groups())
                    .copied()
                    .collect(),
            ))
        };
        (self.whole.fetcher)
            .memoize(self.whole.object.id.child("blocks"), append)
            .await
    }

    async fn file_groups(&self) -> Result<Vec<Vec<u8>>> {
        let mut of_parts = try_join_all(self.parts.iter().map(|part| part.file_groups())).await?;
        of_parts.dedup();
        Ok(<[_; 1]>::try_from(of_parts).map_or_else(|_| one_group(), |[same]| same))
    }

    async fn load(
        &self,
        samples: Range<u64>,
        wanted: &[&[u8]],
        loading: Loading,
    ) -> Result<Vec<RunFiles>> {
        let groups = self.file_groups().await?;
        let mut runs = Vec::new();
        let mut next = samples.start;
        while next < samples.end {
            let (part, first) = self.place(next);
            let count = samples.end.min(self.starts[part + 1]) - next;
            let tables = load_part(
                &*self.parts[part],
                first..first + count,
                (wanted, &groups),
                loading,
            );
            runs.push((count, tables.await?));
            next += count;
        }
        appended(&self.whole, wanted.len(), runs).await
    }

    async fn sizes(&self, samples: Range<u64>) -> Result<Option<RunFiles>> {
        let (part, first) = self.place(samples.start);
        self.parts[part]
            .sizes(first..first + (samples.end - samples.start))
            .await
    }
}

#[async_trait]
impl SampleList for Mixed {
    fn has_row_json(&self) -> bool {
        self.parts.iter().all(|part| part.has_row_json())
    }

    async fn lookup(&self, index: u64, name: &[u8]) -> Result<Option<FileNumber>> {
        let (part, index) = self.place(index);
        self.parts[part].lookup(index, name).await
    }

    async fn list(&self, index: u64) -> Result<Listing<FileNumber>> {
        let (part, index) = self.place(index);
        self.parts[part].list(index).await
    }

    async fn open(&self, index: u64, file: FileNumber) -> Result<(Vec<u8>, Content)> {
        let (part, index) = self.place(index);
        self.parts[part].open(index, file).await
    }

    async fn samples_per_decode(&self) -> Result<u64> {
        let of_parts =
            try_join_all(self.parts.iter().map(|part| part.samples_per_decode())).await?;
        Ok(of_parts.into_iter().fold(1, u64::max))
    }
}

//! Samples with the files of a table's rows. Sample i has row i, since both sides are already picked.
//!
//! Where both sides have a `row.json`, the two become one. Of any other name that both have, the
//! sample's own is kept.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use super::row_json::RowJson;
use crate::dataset::blocks::Blocks;
use crate::dataset::lineage::{Column, KeySource, Lineage, Origin};
use crate::dataset::rewrite::{Files, files_in, load_part, one_group, table_of};
use crate::dataset::source_map::distinct_stored_lists;
use crate::dataset::{BlockList, Loading, SampleList};
use crate::error::Result;
use crate::fetch::{Content, Extent};
use crate::shard::{
    BlockGroup, Entry, FileName, FileNumber, KEY_FILE, Listing, RunFiles, Shard, file_group,
};

/// A file's number is its number on its own side, times this, plus one of the next three.
const SIDES: FileNumber = 3;
const SAMPLE: FileNumber = 0;
const ROW: FileNumber = 1;
const MERGED_ROW_JSON: FileNumber = 2;

pub(crate) struct Joined {
    whole: Shard,
    samples: Arc<dyn SampleList>,
    rows: Arc<dyn SampleList>,
    /// What `rows` are picked from.
    table: Arc<dyn SampleList>,
    sample_columns: Vec<Column>,
    /// Whether the samples have nothing but a key and members.
    are_members: bool,
}

impl Joined {
    pub(crate) async fn new(
        whole: Shard,
        [samples, rows, table]: [Arc<dyn SampleList>; 3],
    ) -> Result<Self> {
        Ok(Self {
            sample_columns: samples.columns().await?,
            are_members: !samples.has_row_json()
                && samples.key_source().await? == Some(KeySource::Members),
            whole,
            samples,
            rows,
            table,
        })
    }

    fn is_of_samples(&self, column: &str) -> bool {
        self.sample_columns.iter().any(|own| own.name() == column)
    }

    fn merges(&self) -> bool {
        self.samples.has_row_json() && self.rows.has_row_json()
    }

    async fn files(&self, index: u64, mut own: Files, mut of_row: Files) -> Result<Files> {
        if self.merges() {
            let first = RowJson::take(&self.whole, index, &mut own).await?;
            let second = RowJson::take(&self.whole, index, &mut of_row).await?;
            if first.is_some() || second.is_some() {
                own.insert(0, merged(first, second));
            }
        }
        of_row.retain(|(name, _)| own.iter().all(|(taken, _)| taken.listed != name.listed));
        own.append(&mut of_row);
        Ok(own)
    }
}

fn is_member_group(group: &[u8]) -> bool {
    [KEY_FILE, b"sample"].contains(&group)
}

fn merged(first: Option<RowJson>, second: Option<RowJson>) -> (FileName, Vec<Extent>) {
    let is_new = |name: &str| first.as_ref().is_none_or(|first| !first.has(name));
    let own = first.iter().flat_map(|row| row.kept(|_| true));
    RowJson::of_members(&Vec::from_iter(
        own.chain(second.iter().flat_map(|row| row.kept(is_new))),
    ))
}

#[async_trait]
impl Lineage for Joined {
    async fn count(&self) -> Result<u64> {
        self.rows.count().await.and(self.samples.count().await)
    }

    fn stored_lists(&self) -> Vec<Arc<dyn Lineage>> {
        distinct_stored_lists(&[self.samples.clone(), self.rows.clone()])
    }

    async fn key_source(&self) -> Result<Option<KeySource<'_>>> {
        self.samples.key_source().await
    }

    async fn columns(&self) -> Result<Vec<Column>> {
        let of_rows = self
            .rows
            .columns()
            .await?
            .into_iter()
            .filter(|it| !self.is_of_samples(it.name()));
        let of_rows = of_rows.map(|column| Column {
            side: column.side.with(self.whole.object.id),
            ..column
        });
        Ok(self.sample_columns.iter().cloned().chain(of_rows).collect())
    }

    async fn origins(&self, indexes: Vec<u64>, column: Option<&str>) -> Result<Vec<Origin<'_>>> {
        match column.is_none_or(|column| self.is_of_samples(column)) {
            true => self.samples.origins(indexes, column).await,
            false => self.rows.origins(indexes, column).await,
        }
    }
}

#[async_trait]
impl BlockList for Joined {
    fn as_shard(&self) -> &Shard {
        &self.whole
    }

    async fn blocks(&self) -> Result<Arc<Blocks>> {
        let add_rows = || async {
            let (own, table) = tokio::try_join!(self.samples.blocks(), self.table.blocks())?;
            let with_rows = |group: &BlockGroup| BlockGroup {
                bytes: group
                    .bytes
                    .saturating_add(group.samples.saturating_mul(table.mean_sample())),
                ..*group
            };
            Ok(Blocks::new(own.groups().iter().map(with_rows).collect()))
        };
        (self.whole.fetcher)
            .memoize(self.whole.object.id.child("blocks"), add_rows)
            .await
    }

    async fn file_groups(&self) -> Result<Vec<Vec<u8>>> {
        let (mut groups, mut of_rows) =
            tokio::try_join!(self.samples.file_groups(), self.rows.file_groups())?;
        // The unnamed group has any file, and so perhaps one whose name is in a group of the other side.
        let are_apart = match self.are_members {
            true => !of_rows.iter().any(|group| is_member_group(group)),
            false => !groups.iter().any(Vec::is_empty),
        };
        if !are_apart || of_rows.iter().any(Vec::is_empty) {
            return Ok(one_group());
        }
        of_rows.retain(|group| !groups.contains(group));
        groups.append(&mut of_rows);
        Ok(groups)
    }

    async fn load(
        &self,
        samples: Range<u64>,
        wanted: &[&[u8]],
        loading: Loading,
    ) -> Result<Vec<RunFiles>> {
        let groups = (wanted, &self.file_groups().await?[..]);
        // Neighbouring samples may have rows anywhere in the table.
        let (own, of_rows) = tokio::try_join!(
            load_part(&*self.samples, samples.clone(), groups, loading),
            load_part(&*self.rows, samples.clone(), groups, Loading::Singly),
        )?;
        let count = (samples.end - samples.start) as usize;
        let mut tables = Vec::new();
        for (own, of_rows) in own.iter().zip(&of_rows) {
            if self.merges() && !own.is_empty() && !of_rows.is_empty() {
                RowJson::fetch_all(&self.whole, own, count).await?;
            }
            let files_of = |nth: usize| async move {
                (self.files(
                    samples.start + nth as u64,
                    files_in(own, nth)?,
                    files_in(of_rows, nth)?,
                ))
                .await
            };
            tables.push(table_of(&self.whole, own.iter().chain(of_rows), count, files_of).await?);
        }
        Ok(tables)
    }
}

#[async_trait]
impl SampleList for Joined {
    fn has_row_json(&self) -> bool {
        self.samples.has_row_json() || self.rows.has_row_json()
    }

    async fn lookup(&self, index: u64, name: &[u8]) -> Result<Option<FileNumber>> {
        if self.merges() && name == RowJson::NAME {
            return Ok(Some(MERGED_ROW_JSON));
        }
        // Looking for a member may cost its shard's index.
        if (!self.are_members || is_member_group(file_group(name)))
            && let Some(file) = self.samples.lookup(index, name).await?
        {
            return Ok(Some(file * SIDES + SAMPLE));
        }
        Ok(self
            .rows
            .lookup(index, name)
            .await?
            .map(|file| file * SIDES + ROW))
    }

    async fn list(&self, index: u64) -> Result<Listing<FileNumber>> {
        let (own, of_row) = tokio::try_join!(self.samples.list(index), self.rows.list(index))?;
        let mut entries: Vec<Entry> = Vec::new();
        for (side, files) in [(SAMPLE, &own), (ROW, &of_row)] {
            for mut entry in files.entries_from(0) {
                entry.node = match self.merges() && entry.name == RowJson::NAME {
                    true => MERGED_ROW_JSON,
                    false => entry.node * SIDES + side,
                };
                if entries.iter().all(|taken| taken.name != entry.name) {
                    entries.push(entry);
                }
            }
        }
        Ok(Listing::of(entries).with_fault(own.fault.or(of_row.fault)))
    }

    async fn open(&self, index: u64, file: FileNumber) -> Result<(Vec<u8>, Content)> {
        match file % SIDES {
            SAMPLE => self.samples.open(index, file / SIDES).await,
            ROW => self.rows.open(index, file / SIDES).await,
            _ => {
                let (first, second) = tokio::try_join!(
                    RowJson::of_sample(&*self.samples, index),
                    RowJson::of_sample(&*self.rows, index),
                )?;
                let (name, extents) = merged(first, second);
                Ok((
                    name.listed,
                    Content::joined(self.whole.object.id.nth(index), extents),
                ))
            }
        }
    }

    async fn samples_per_decode(&self) -> Result<u64> {
        self.samples.samples_per_decode().await
    }
}

//! Samples with more files, which lie in the objects that their rows name.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::row_json::RowJson;
use super::targets::{Target, Targets, whole_number};
use crate::catalog::Catalog;
use crate::catalog::views::Pointer;
use crate::dataset::blocks::{Blocks, share};
use crate::dataset::lineage::Lineage;
use crate::dataset::rewrite::{files_in, table_of};
use crate::dataset::source_map::{MapsSources, SourceMap};
use crate::dataset::{BlockList, Loading, SampleList};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::Content;
use crate::range::KIB;
use crate::shard::{
    BLOCK_TARGET, BlockGroup, Entry, FileName, FileNumber, Kind, Listing, RunFiles, Shard,
    group_for_only, group_of, only_file_of,
};

/// The mean size of the files is taken from this many samples. An epoch's order depends on it.
const SAMPLES_MEASURED: u64 = 32;
/// What a whole object counts, whatever its size: about a photograph.
const WHOLE_OBJECT_BYTES: u64 = 256 * KIB;

pub(crate) struct WithPointers {
    whole: Shard,
    source: Arc<dyn SampleList>,
    pub(crate) pointers: Vec<Pointer>,
    targets: Targets,
    source_map: SourceMap,
}

impl WithPointers {
    pub(crate) async fn new(
        catalog: Arc<Catalog>,
        whole: Shard,
        source: Arc<dyn SampleList>,
        pointers: Vec<Pointer>,
    ) -> Result<Self> {
        let targets = Targets::new(catalog, whole.object.id);
        Ok(Self {
            source_map: SourceMap::of_all(vec![source.clone()]).await?,
            whole,
            source,
            pointers,
            targets,
        })
    }

    /// The pointers have the first file numbers, and the source's files follow.
    fn number(&self, name: &[u8]) -> Option<FileNumber> {
        let position = self
            .pointers
            .iter()
            .position(|it| it.name.as_bytes() == name);
        position.map(|position| position as FileNumber)
    }

    fn first_of_source(&self) -> FileNumber {
        self.pointers.len() as FileNumber
    }

    pub(crate) async fn row(&self, index: u64) -> Result<RowJson> {
        self.require(index, RowJson::of_sample(&*self.source, index).await?)
    }

    fn require(&self, index: u64, row: Option<RowJson>) -> Result<RowJson> {
        row.ok_or_else(|| {
            Error::damaged(
                &self.whole.object,
                format!("sample {index} has no row.json"),
            )
        })
    }

    /// `None` if the row's path is null.
    pub(crate) async fn target(
        &self,
        index: u64,
        row: &RowJson,
        pointer: &Pointer,
    ) -> Result<Option<Target>> {
        let damaged = |cause| {
            Error::damaged(
                &self.whole.object,
                format!("{} of sample {index} {cause}", pointer.name),
            )
        };
        self.targets.find(row, pointer, damaged).await
    }

    /// Looks at no object, since an order depends on nothing but the shards. What is damaged counts
    /// as nothing.
    async fn pointed_bytes(&self, index: u64) -> Result<u64> {
        let row = match self.row(index).await {
            Err(error) if error.kind() == ErrorKind::Damaged => return Ok(0),
            row => row?,
        };
        let size = |pointer: &Pointer| match &pointer.range {
            Some([_, length]) => whole_number(&row.value(length)).unwrap_or(0),
            None => WHOLE_OBJECT_BYTES,
        };
        let pointers = self.pointers.iter().filter(|pointer| points(&row, pointer));
        Ok(pointers.map(size).fold(0, u64::saturating_add))
    }

    /// `own` has the source's files of one group, and `rows` those among which `row.json` is.
    async fn table(
        &self,
        samples: Range<u64>,
        [own, rows]: [&[RunFiles]; 2],
        pointers: &[&Pointer],
    ) -> Result<RunFiles> {
        let files_of = |nth: usize| async move {
            let index = samples.start + nth as u64;
            let mut files = files_in(own, nth)?;
            files.retain(|(name, _)| self.number(&name.listed).is_none());
            if pointers.is_empty() {
                return Ok(files);
            }
            let row = RowJson::take(&self.whole, index, &mut files_in(rows, nth)?).await?;
            let row = self.require(index, row)?;
            for pointer in pointers {
                let name = FileName::of_row(pointer.name.clone().into(), Vec::new());
                let target = self.target(index, &row, pointer).await?;
                files.extend(target.map(|target| (name, target.content().all_extents())));
            }
            Ok(files)
        };
        table_of(
            &self.whole,
            own,
            (samples.end - samples.start) as usize,
            files_of,
        )
        .await
    }
}

/// Whether the row gives the pointer a file, or an error in its place.
fn points(row: &RowJson, pointer: &Pointer) -> bool {
    !row.has(&pointer.path) || !row.value(&pointer.path).is_null()
}

impl MapsSources for WithPointers {
    fn source_map(&self) -> &SourceMap {
        &self.source_map
    }
}

#[async_trait]
impl BlockList for WithPointers {
    fn as_shard(&self) -> &Shard {
        &self.whole
    }

    /// A row group may point to terabytes, so the source's own blocks are of no use.
    async fn blocks(&self) -> Result<Arc<Blocks>> {
        let count = self.count().await?;
        let cut = async {
            let measured = count.min(SAMPLES_MEASURED);
            let sizes = (0..measured).map(|nth| self.pointed_bytes(share(count, nth, measured)));
            let total = try_join_all(sizes)
                .await?
                .into_iter()
                .fold(0, u64::saturating_add);
            let mean =
                (total / measured.max(1)).saturating_add(self.source.blocks().await?.mean_sample());
            Ok(Blocks::new(vec![BlockGroup::divided(
                count,
                count.saturating_mul(mean),
                BLOCK_TARGET,
            )]))
        };
        Blocks::stored_or(
            &self.whole,
            self.whole.object.id.child("blocks 1"),
            count,
            cut,
        )
        .await
    }

    async fn file_groups(&self) -> Result<Vec<Vec<u8>>> {
        let mut groups = self.source.file_groups().await?;
        // Each has a group of its own, so that a wrong pointer fails no other file.
        for pointer in &self.pointers {
            let own = group_for_only(pointer.name.as_bytes());
            groups.retain(|group| *group != own);
            groups.push(own);
        }
        Ok(groups)
    }

    async fn load(
        &self,
        samples: Range<u64>,
        wanted: &[&[u8]],
        _: Loading,
    ) -> Result<Vec<RunFiles>> {
        let of_source = self.source.file_groups().await?;
        let pointers_in = |group: &[u8]| {
            let is_own = |it: &&Pointer| only_file_of(group) == Some(it.name.as_bytes());
            Vec::from_iter(self.pointers.iter().filter(is_own))
        };
        let of_rows = group_of(&of_source, RowJson::NAME)
            .map(|group| &of_source[group][..])
            .filter(|_| wanted.iter().any(|it| !pointers_in(it).is_empty()));
        let is_needed = |group: &&[u8]| wanted.contains(group) || of_rows == Some(group);
        let needed: Vec<_> = of_source
            .iter()
            .map(|group| &group[..])
            .filter(is_needed)
            .collect();
        let loaded = self
            .source
            .load(samples.clone(), &needed, Loading::Singly)
            .await?;
        let tables_of = |group: Option<&[u8]>| {
            (needed.iter().position(|&own| Some(own) == group))
                .map_or(&[][..], |it| &loaded[it..=it])
        };
        RowJson::fetch_all(
            &self.whole,
            tables_of(of_rows),
            (samples.end - samples.start) as usize,
        )
        .await?;
        let mut tables = Vec::new();
        for &group in wanted {
            let inputs = [tables_of(Some(group)), tables_of(of_rows)];
            tables.push(
                self.table(samples.clone(), inputs, &pointers_in(group))
                    .await?,
            );
        }
        Ok(tables)
    }
}

#[async_trait]
impl SampleList for WithPointers {
    fn has_row_json(&self) -> bool {
        true
    }

    async fn lookup(&self, index: u64, name: &[u8]) -> Result<Option<FileNumber>> {
        Ok(match self.number(name) {
            Some(file) => {
                points(&self.row(index).await?, &self.pointers[file as usize]).then_some(file)
            }
            None => {
                (self.source.lookup(index, name).await?).map(|file| self.first_of_source() + file)
            }
        })
    }

    async fn list(&self, index: u64) -> Result<Listing<FileNumber>> {
        let (files, row) = tokio::try_join!(self.source.list(index), self.row(index))?;
        let own = files
            .entries_from(0)
            .filter(|entry| self.number(&entry.name).is_none());
        let own = own.map(|entry| Entry {
            node: self.first_of_source() + entry.node,
            ..entry
        });
        let pointed = (self.pointers.iter().zip(0..)).filter(|(pointer, _)| points(&row, pointer));
        let pointed = pointed.map(|(pointer, node)| Entry {
            name: pointer.name.clone().into(),
            kind: Kind::File,
            node,
        });
        Ok(Listing::of(own.chain(pointed).collect()).with_fault(files.fault))
    }

    async fn open(&self, index: u64, file: FileNumber) -> Result<(Vec<u8>, Content)> {
        let Some(pointer) = self.pointers.get(file as usize) else {
            return self.source.open(index, file - self.first_of_source()).await;
        };
        let target = self.target(index, &self.row(index).await?, pointer).await?;
        Ok((
            pointer.name.clone().into(),
            target.expect("it was looked up").content(),
        ))
    }

    async fn samples_per_decode(&self) -> Result<u64> {
        self.source.samples_per_decode().await
    }
}

//! A file made of a part of each shard. A read builds only the parts that it touches.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::part::{ColumnPart, PartEncoding, SeriesColumn};
use super::tables::SeriesTables;
use crate::error::{Error, Result};
use crate::fetch::{ComputedExtents, Content, Extent};
use crate::id::ContentId;
use crate::range::FileRange;
use crate::table::columns::arrow_file::BLOCK_LEN;

pub(super) enum Section {
    Inline(Bytes),
    Part(usize, PartEncoding),
    /// The Arrow footer's entries for the [`Section::Part`] that has this number.
    Blocks(usize),
}

pub(super) struct SectionedFile {
    id: ContentId,
    tables: Arc<SeriesTables>,
    column: Arc<SeriesColumn>,
    sections: Vec<(FileRange, Section)>,
}

impl SectionedFile {
    pub(super) fn new(id: ContentId, tables: Arc<SeriesTables>, column: Arc<SeriesColumn>) -> Self {
        Self {
            id,
            tables,
            column,
            sections: Vec::new(),
        }
    }

    fn len(&self) -> u64 {
        self.sections.last().map_or(0, |(place, _)| place.end)
    }

    /// Appends a section of `len` bytes, and returns its number.
    pub(super) fn push(&mut self, len: u64, section: Section) -> usize {
        let place = FileRange::at(self.len(), len);
        self.sections.push((place, section));
        self.sections.len() - 1
    }

    pub(super) fn push_inline(&mut self, bytes: Bytes) {
        self.push(bytes.len() as u64, Section::Inline(bytes));
    }

    pub(super) fn finish(self) -> Content {
        Content::computed(self.id, self.len(), Arc::new(self))
    }

    /// Builds the part in section `number`. Fails if it does not fill its place exactly.
    async fn part(&self, number: usize) -> Result<Arc<ColumnPart>> {
        let (place, Section::Part(shard, encoding)) = &self.sections[number] else {
            unreachable!("the section is a part");
        };
        let build = || async {
            let part = self.column.part(&self.tables, *shard, encoding).await?;
            part.filter(|part| part.content.len() == place.len())
                .ok_or_else(|| {
                    let cause = "has another number of rows than its series' index says";
                    Error::damaged(&self.tables.source(*shard).object, cause)
                })
        };
        let id = self.id.nth(number as u64);
        self.tables.fetcher.memoize(id, build).await
    }

    /// The extents of what section `number` has of `range`.
    async fn section_extents(&self, number: usize, range: FileRange) -> Result<Vec<Extent>> {
        let (place, section) = &self.sections[number];
        let within = range.intersection(*place).within(*place);
        Ok(match section {
            _ if within.is_empty() => Vec::new(),
            Section::Inline(bytes) => vec![Extent::Inline(bytes.slice(within))],
            Section::Part(..) => {
                let within = FileRange::new(within.start as u64, within.end as u64);
                self.part(number).await?.content.extents(within)
            }
            Section::Blocks(part) => {
                let start = self.sections[*part].0.start;
                let blocks = self.part(*part).await?.batches.blocks(start);
                debug_assert_eq!(blocks.len() as u64 * BLOCK_LEN, place.len());
                let bytes: Bytes = blocks.iter().flat_map(|block| block.0).collect();
                vec![Extent::Inline(bytes.slice(within))]
            }
        })
    }
}

#[async_trait]
impl ComputedExtents for SectionedFile {
    async fn extents(&self, range: FileRange) -> Result<(u64, Vec<Extent>)> {
        let first = (self.sections).partition_point(|(place, _)| place.end <= range.start);
        let end = (self.sections).partition_point(|(place, _)| place.start < range.end);
        let extents = stream::iter(first..end)
            .map(|number| self.section_extents(number, range))
            .buffered(self.tables.at_once());
        Ok((range.start, extents.try_concat().await?))
    }

    fn max_read_ahead(&self) -> u64 {
        u64::MAX
    }
}

//! One leaf's column chunks, concatenated. Reading rows in order is sequential in this stream, so
//! read-ahead can follow it.

use std::sync::Arc;

use async_trait::async_trait;

use crate::error::Result;
use crate::fetch::{ComputedExtents, Content, Extent, Fetcher, Source, Weigh};
use crate::id::ContentId;
use crate::range::{FileRange, ObjectRange};

/// Its extents are computed, since a shuffle makes a stream for each leaf of each sample.
pub(crate) struct ColumnStream {
    id: ContentId,
    source: Source,
    /// For each row group, where its chunk ends in the stream and in the object.
    ends: Vec<(u64, u64)>,
}

impl Weigh for ColumnStream {
    fn weight(&self) -> u64 {
        size_of_val(&self.ends[..]) as u64
    }
}

impl ColumnStream {
    /// `chunks` has a range for every row group.
    pub(crate) async fn of(
        fetcher: &Fetcher,
        source: &Source,
        leaf: usize,
        chunks: impl Iterator<Item = ObjectRange>,
    ) -> Result<Arc<Self>> {
        let id = source.id().child("column stream").nth(leaf as u64);
        let build = || async {
            let mut end = 0_u64;
            let ends = chunks.map(|chunk| {
                end = end.saturating_add(chunk.len());
                (end, chunk.end)
            });
            let source = source.clone();
            let ends = ends.collect();
            Ok(Self { id, source, ends })
        };
        fetcher.memoize(id, build).await
    }

    /// Reports to read-ahead that a decoder is reading the range `read` of a group's chunk. Awaits
    /// `arrival`, which delivers those bytes to the decoder.
    pub(crate) async fn track_read<T>(
        self: &Arc<Self>,
        fetcher: &Arc<Fetcher>,
        group: usize,
        read: ObjectRange,
        arrival: impl Future<Output = T>,
    ) -> T {
        let (in_stream, in_object) = self.ends[group];
        let read = FileRange::at(in_stream + read.start - in_object, read.len());
        let stream = Content::computed(self.id, self.start_of(self.ends.len()), self.clone());
        fetcher.track_read(&stream, read, arrival).await
    }

    fn start_of(&self, group: usize) -> u64 {
        group.checked_sub(1).map_or(0, |before| self.ends[before].0)
    }
}

#[async_trait]
impl ComputedExtents for ColumnStream {
    async fn extents(&self, range: FileRange) -> Result<(u64, Vec<Extent>)> {
        let first = self.ends.partition_point(|&(end, _)| end <= range.start);
        let groups = (first..self.ends.len()).take_while(|&group| self.start_of(group) < range.end);
        let extent = |group| {
            let (in_stream, in_object) = self.ends[group];
            let start = in_object - (in_stream - self.start_of(group));
            Extent::Stored(self.source.clone(), ObjectRange::new(start, in_object))
        };
        Ok((self.start_of(first), groups.map(extent).collect()))
    }

    fn max_read_ahead(&self) -> u64 {
        u64::MAX
    }
}

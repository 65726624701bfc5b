//! One leaf's column chunks, concatenated. Reading rows in order is sequential in this stream, so
//! read-ahead can follow it.

use std::sync::Arc;

use crate::error::Result;
use crate::fetch::{Content, Extent, Fetcher, Source, Weigh};
use crate::range::{FileRange, ObjectRange};

pub(in crate::format) struct ColumnStream {
    chunks: Content,
    /// For each row group, the offset of its chunk in the stream and in the object.
    starts: Vec<(u64, u64)>,
}

impl Weigh for ColumnStream {
    fn weight(&self) -> u64 {
        self.chunks.weight()
    }
}

impl ColumnStream {
    /// `chunks` has a range for every row group.
    pub(in crate::format) async fn of(
        fetcher: &Fetcher,
        source: &Source,
        leaf: usize,
        chunks: impl Iterator<Item = ObjectRange>,
    ) -> Result<Arc<Self>> {
        let id = source.id().child("trail").nth(leaf as u64);
        let build = || async {
            let (mut extents, mut starts, mut end) = (Vec::new(), Vec::new(), 0);
            for chunk in chunks {
                extents.push(Extent::Stored(source.clone(), chunk));
                starts.push((end, chunk.start));
                end += chunk.len();
            }
            Ok(Self {
                chunks: Content::joined(id, extents),
                starts,
            })
        };
        fetcher.memoize(id, build).await
    }

    /// Reports to read-ahead that a decoder is reading the range `read` of a group's chunk. Awaits
    /// `arrival`, which delivers those bytes to the decoder.
    pub(in crate::format) async fn track_read<T>(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        read: ObjectRange,
        arrival: impl Future<Output = T>,
    ) -> T {
        let (in_stream, in_object) = self.starts[group];
        fetcher
            .track_read(
                &self.chunks,
                FileRange::at(in_stream + read.start - in_object, read.len()),
                arrival,
            )
            .await
    }
}

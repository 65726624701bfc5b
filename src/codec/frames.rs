//! Data stored as independent frames, each of which is decompressed when it is read.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use crate::error::{Error, Result};
use crate::fetch::{BlockingReader, Derivation, Fetcher, Sink, Source, Weigh};
use crate::range::ObjectRange;
use crate::store::Object;
use crate::text::grouped;

pub(crate) struct Frame<Detail> {
    pub(crate) stored: ObjectRange,
    /// The frame's range in the decompressed data. It starts where the previous frame ends.
    pub(crate) plain: ObjectRange,
    pub(crate) detail: Detail,
}

/// Decompresses one whole frame, or returns the cause of the failure.
type Unpack<Detail> = fn(&Frame<Detail>, &[u8]) -> Result<Vec<u8>, String>;

pub(crate) struct Frames<Detail> {
    pub(crate) object: Arc<Object>,
    pub(crate) frames: Arc<[Frame<Detail>]>,
    /// The format's word for a frame, for error messages.
    pub(crate) noun: &'static str,
    pub(crate) unpack: Unpack<Detail>,
}

impl<Detail: Send + Sync + 'static> Weigh for Frames<Detail> {
    fn weight(&self) -> u64 {
        size_of_val(&*self.frames) as u64
    }
}

impl<Detail> Frames<Detail> {
    /// The indexes of the frames that overlap `range`, which must not be empty.
    fn holding(&self, range: ObjectRange) -> Range<usize> {
        let first = self
            .frames
            .partition_point(|frame| frame.plain.end <= range.start);
        first
            ..self
                .frames
                .partition_point(|frame| frame.plain.start < range.end)
    }
}

#[async_trait]
impl<Detail: Send + Sync + 'static> Derivation for Frames<Detail> {
    fn object(&self) -> &Object {
        &self.object
    }

    fn expand_range(&self, range: ObjectRange) -> Option<ObjectRange> {
        let frames = &self.frames[self.holding(range)];
        Some(frames.first()?.plain.hull(frames.last()?.plain))
    }

    fn input(&self, range: ObjectRange) -> Vec<ObjectRange> {
        let stored = self.frames[self.holding(range)]
            .iter()
            .map(|frame| frame.stored);
        Vec::from_iter(stored.reduce(ObjectRange::hull))
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        let wanted = sink.remaining();
        let priority = sink.priority();
        let object = self.object.clone();
        let all = self.frames.clone();
        let numbers = self.holding(wanted);
        let stored = all[numbers.start].stored.hull(all[numbers.end - 1].stored);
        let sizes = all[numbers.clone()]
            .iter()
            .map(|frame| frame.stored.len() + frame.plain.len());
        let memory = sizes.max().unwrap_or(0);
        let mut input =
            BlockingReader::open(fetcher, Source::Object(object.clone()), stored).await?;
        let noun = self.noun;
        let unpack_frame = self.unpack;
        let unpack = move || {
            for frame in all[numbers].iter().filter(|frame| !frame.plain.is_empty()) {
                let stored = input
                    .at_least(frame.stored)?
                    .slice(..frame.stored.len() as usize);
                let plain = unpack_frame(frame, &stored).map_err(|why| {
                    let offset = grouped(frame.stored.start);
                    let cause = format!(
                        "its {noun} at offset {offset} cannot be unpacked ({why}); upload it again"
                    );
                    Error::damaged(&object, cause)
                })?;
                sink.push(&plain[wanted.intersection(frame.plain).within(frame.plain)]);
            }
            Ok(sink)
        };
        fetcher
            .scheduler
            .decode(&self.object, priority, memory, unpack)
            .await
    }
}

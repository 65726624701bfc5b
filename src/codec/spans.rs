//! A gzipped shard that is decoded in spans, each from its seek point.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use super::checked_outcome;
use super::inflate::Inflater;
use super::seek_points::SeekPoints;
use crate::error::Result;
use crate::fetch::{BLOCK, BlockingReader, Derivation, Fetcher, Sink, Source};
use crate::range::{KIB, MIB, ObjectRange};
use crate::store::Object;

/// A span ends on a cache block, so it takes a little of the next span's input.
const OVERLAP: u64 = 2 * BLOCK;
const BUFFER: usize = 64 * KIB as usize;

pub(super) struct Spans {
    pub(super) object: Arc<Object>,
    pub(super) points: Arc<SeekPoints>,
}

impl Spans {
    /// Where the span `number` starts in the plain bytes. No cache block lies in two spans.
    fn start_of(&self, number: usize) -> u64 {
        let SeekPoints { points, len, .. } = &*self.points;
        (points.get(number)).map_or(*len, |point| point.plain.next_multiple_of(BLOCK).min(*len))
    }

    /// The spans that overlap `range`, which must not be empty.
    fn holding(&self, range: ObjectRange) -> Range<usize> {
        let after = |offset| {
            (self.points.points)
                .partition_point(|point| point.plain.next_multiple_of(BLOCK) <= offset)
        };
        after(range.start) - 1..after(range.end - 1)
    }

    fn stored(&self, spans: Range<usize>) -> ObjectRange {
        let offset = |number: usize| Some(self.points.points.get(number)?.position / 8);
        let end = offset(spans.end).map_or(u64::MAX, |end| end + OVERLAP);
        ObjectRange::new(offset(spans.start).unwrap_or(0), end).intersection(self.object.whole())
    }
}

#[async_trait]
impl Derivation for Spans {
    fn object(&self) -> &Object {
        &self.object
    }

    fn expand_range(&self, range: ObjectRange) -> Option<ObjectRange> {
        let spans = self.holding(range);
        Some(ObjectRange::new(
            self.start_of(spans.start),
            self.start_of(spans.end),
        ))
    }

    fn input(&self, range: ObjectRange) -> Vec<ObjectRange> {
        vec![self.stored(self.holding(range))]
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        let wanted = sink.remaining();
        let priority = sink.priority();
        let spans = self.holding(wanted);
        let stored = self.stored(spans.clone());
        let first = &self.points.points[spans.start];
        let window = async {
            match spans.start {
                0 => Ok(None),
                number => self.points.window(number).await.map(Some),
            }
        };
        let input = BlockingReader::open(fetcher, Source::Object(self.object.clone()), stored);
        let (window, input) = tokio::try_join!(window, input)?;
        let object = self.object.clone();
        let position = first.position;
        let mut plain = first.plain;
        let decode = move || {
            // Empty members or blocks can make the overlap too short.
            let input = Overrunning(input.releasing(true), object.size());
            let input = BufReader::with_capacity(BUFFER, input);
            let run = || {
                let mut inflater = match &window {
                    Some(window) => Inflater::resume(input, position, window)?,
                    None => Inflater::new(input)?,
                };
                let mut out = vec![0; BUFFER];
                while plain < wanted.end {
                    let room = (wanted.end - plain).min(BUFFER as u64) as usize;
                    let Some(len) = inflater.step(&mut out[..room])? else {
                        break;
                    };
                    let made = ObjectRange::at(plain, len as u64);
                    sink.push(
                        &out[wanted.start.saturating_sub(plain).min(made.len()) as usize..len],
                    );
                    plain = made.end;
                }
                Ok(0)
            };
            checked_outcome(&object, run()).map(|_| sink)
        };
        let sink = fetcher
            .scheduler
            .decode(&self.object, priority, MIB, decode)
            .await?;
        self.points.keep_recorded(fetcher, &self.object);
        Ok(sink)
    }
}

/// Reads on past its span, a block at a time, up to the object's size.
struct Overrunning(BlockingReader, u64);

impl Read for Overrunning {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.0.read(out)? {
            0 => {
                let start = self.0.position();
                self.0
                    .move_to(ObjectRange::new(start, self.1.min(start + BLOCK)));
                self.0.read(out)
            }
            len => Ok(len),
        }
    }
}

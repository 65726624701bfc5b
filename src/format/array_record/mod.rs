//! ArrayRecord: Riegeli chunks of records (`riegeli`), and a footer that lists the chunks.
//!
//! Rows are served as ranges of a derived source that concatenates the decompressed chunks. In that
//! source, a chunk of several records starts with each record's end offset, as a `u64`.

mod riegeli;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Buf;
use prost::Message;

use self::riegeli::{LARGEST_CHUNK, RiegeliChunk};
use super::Format;
use crate::codec::{Frame, Frames};
use crate::error::{Error, Result};
use crate::fetch::{BLOCK, Source};
use crate::range::{MIB, ObjectRange};
use crate::records::{RECORD, RecordForm, RecordRows, Records, Row};
use crate::scheduler::Priority;
use crate::shard::{BlockGroup, SampleFormat, Shard};
use crate::text::size;

pub(super) static FORMAT: Format = Format {
    samples: Some(|shard| Box::new(RecordRows(ArrayRecord(shard)))),
    dataset: Some(SampleFormat {
        is_archive: false,
        has_row_json: false,
        scanned: None,
        open: |shard| Box::new(RecordRows(ArrayRecord(shard))),
    }),
    ..Format::new(
        "array_record",
        &[".array_record", ".arrayrecord", ".array_records"],
    )
};

const MAGIC: u64 = 0x7193_0E70_4FDA_E05E;
/// How every Riegeli file begins.
const SIGNATURE: &[u8] = b"\x83\xAF\x70\xD1\x0D\x88\x4A\x3F";
/// The largest footer that is read: enough for about ten million chunks.
const LARGEST_FOOTER: u64 = 256 * MIB;
/// A parsed footer is about this many times its stored size.
const PARSED_GROWTH: u64 = 16;
const END: u64 = size_of::<u64>() as u64;

/// The record in the file's last block, which points to the footer.
#[derive(Message)]
struct Postscript {
    #[prost(uint64, tag = "1")]
    footer_offset: u64,
    #[prost(uint64, tag = "2")]
    magic: u64,
}

/// Describes one chunk. Every record of the footer except the first has this form.
#[derive(Message)]
struct FooterEntry {
    #[prost(uint64, tag = "1")]
    offset: u64,
    #[prost(uint64, tag = "2")]
    size: u64,
    #[prost(uint64, tag = "3")]
    rows: u64,
}

/// The rows in one chunk.
struct ChunkRows {
    first_row: u64,
    rows: u64,
    /// The total decompressed size of the records.
    size: u64,
}

impl ChunkRows {
    fn ends_len(&self) -> u64 {
        if self.rows == 1 { 0 } else { self.rows * END }
    }
}

struct ArrayRecord(Shard);

impl ArrayRecord {
    async fn chunks(&self) -> Result<Arc<Frames<ChunkRows>>> {
        let read = || async {
            let footer = self.find_footer().await?;
            let subject = self.0.clone();
            let bytes = self.0.fetcher.bytes(&self.0.source(), footer).await?;
            let parse = move || {
                let frames = RiegeliChunk::unpack(&bytes, footer.start)
                    .and_then(|chunk| lay_out(&chunk, footer.start));
                frames.map_err(|why| {
                    subject.damaged(format!("its footer cannot be used ({why}); write it again"))
                })
            };
            let frames = self
                .0
                .fetcher
                .scheduler
                .decode(
                    &self.0.object,
                    Priority::Foreground,
                    footer.len() * PARSED_GROWTH,
                    parse,
                )
                .await?;
            Ok(Frames {
                object: self.0.object.clone(),
                frames: frames.into(),
                noun: "chunk",
                unpack,
            })
        };
        self.0
            .fetcher
            .memoize(self.0.object.id.child("array record footer"), read)
            .await
    }

    async fn find_footer(&self) -> Result<ObjectRange> {
        let shard = &self.0;
        let end = self.0.object.size();
        let [tail, last] =
            [2, 1].map(|blocks| ObjectRange::new(end.saturating_sub(blocks * riegeli::BLOCK), end));
        // Most footers are in the block before the last.
        let bytes = shard.fetcher.bytes(&shard.source(), tail).await?;
        let chunk = RiegeliChunk::unpack(&bytes[last.within(tail)], last.start).ok();
        let postscript = chunk.and_then(|chunk| Postscript::decode(chunk.records().next()?).ok());
        match postscript
            .filter(|postscript| postscript.magic == MAGIC)
            .map(|postscript| {
                ObjectRange::new(postscript.footer_offset.min(last.start), last.start)
            }) {
            Some(footer) if footer.len() > LARGEST_FOOTER => Err(shard.damaged(format!(
                "its footer is over the limit of {}",
                size(LARGEST_FOOTER)
            ))),
            Some(footer) => Ok(footer),
            None if shard.head(SIGNATURE.len() as u64).await? == SIGNATURE => {
                Err(shard.damaged("ends before its footer; close its writer, and upload it again"))
            }
            None => Err(shard.wrong_format_error("an ArrayRecord file").await),
        }
    }

    fn plain(&self, chunks: Arc<Frames<ChunkRows>>) -> Source {
        let id = self.0.object.id.child("array record chunks 1");
        let len = chunks.frames.last().map_or(0, |last| last.plain.end);
        Source::Derived {
            id,
            len,
            derivation: chunks,
        }
    }
}

/// Computes each chunk's stored range and its range in the derived source. `end` is the footer's
/// offset.
fn lay_out(footer: &RiegeliChunk, end: u64) -> Result<Vec<Frame<ChunkRows>>, String> {
    let mut frames: Vec<Frame<ChunkRows>> = Vec::new();
    for record in footer.records().skip(1) {
        let FooterEntry { offset, size, rows } =
            FooterEntry::decode(record).map_err(|error| error.to_string())?;
        if offset >= end
            || frames
                .last()
                .is_some_and(|last| last.stored.start >= offset)
        {
            return Err("its chunks are out of order".into());
        }
        if size.max(rows.saturating_mul(END)) > LARGEST_CHUNK {
            return Err(format!(
                "a chunk is over the limit of {}",
                crate::text::size(LARGEST_CHUNK)
            ));
        }
        let mut detail = ChunkRows {
            first_row: 0,
            rows,
            size,
        };
        let mut start = 0;
        if let Some(last) = frames.last_mut() {
            // Align to a cache block unless both chunks are tiny. If two chunks share a block,
            // reading either fetches both.
            if size.max(last.detail.size) >= BLOCK {
                last.plain.end = last.plain.end.next_multiple_of(BLOCK);
            }
            last.stored.end = offset.min(last.stored.end);
            detail.first_row = last.detail.first_row + last.detail.rows;
            start = last.plain.end;
        }
        let stored = ObjectRange::new(offset, end.min(offset + 2 * LARGEST_CHUNK));
        frames.push(Frame {
            stored,
            plain: ObjectRange::at(start, detail.ends_len() + size),
            detail,
        });
    }
    Ok(frames)
}

fn unpack(frame: &Frame<ChunkRows>, stored: &[u8]) -> Result<Vec<u8>, String> {
    let RiegeliChunk { ends, mut values } = RiegeliChunk::unpack(stored, frame.stored.start)?;
    if (ends.len() as u64, values.len() as u64) != (frame.detail.rows, frame.detail.size) {
        return Err("it is not as the footer says".into());
    }
    if frame.detail.ends_len() > 0 {
        values.splice(..0, ends.into_iter().flat_map(u64::to_le_bytes));
    }
    values.resize(frame.plain.len() as usize, 0);
    Ok(values)
}

#[async_trait]
impl Records for ArrayRecord {
    fn shard(&self) -> &Shard {
        &self.0
    }

    async fn count(&self) -> Result<(u64, Option<Error>)> {
        Ok((
            self.chunks()
                .await?
                .frames
                .last()
                .map_or(0, |last| last.detail.first_row + last.detail.rows),
            None,
        ))
    }

    async fn source(&self) -> Result<Source> {
        Ok(self.plain(self.chunks().await?))
    }

    async fn row(&self, number: u64, _: bool) -> Result<Arc<Row>> {
        let source = self.source().await?;
        let range = self.spans(number..number + 1).await?[0];
        Ok(Arc::new(Row::default().with_stored(RECORD, &source, range)))
    }

    async fn blocks(&self) -> Result<Vec<BlockGroup>> {
        let chunks = self.chunks().await?;
        let units = (chunks.frames.iter()).map(|chunk| (chunk.detail.rows, chunk.detail.size));
        Ok(BlockGroup::joined(units))
    }

    async fn spans(&self, rows: Range<u64>) -> Result<Vec<ObjectRange>> {
        let fetcher = &self.0.fetcher;
        let all = self.chunks().await?;
        let chunks_up_to =
            |row| (all.frames).partition_point(|chunk| chunk.detail.first_row <= row);
        let chunks = &all.frames[chunks_up_to(rows.start) - 1..chunks_up_to(rows.end - 1)];
        let source = self.plain(all.clone());
        if let [first, .., last] = chunks
            && chunks.iter().any(|chunk| chunk.detail.rows > 1)
        {
            // One request, in place of one for each chunk's offsets.
            fetcher.request(&source, first.plain.hull(last.plain));
        }
        let mut spans = Vec::new();
        for Frame { plain, detail, .. } in chunks {
            let values = plain.start + detail.ends_len();
            if detail.rows == 1 {
                spans.push(ObjectRange::at(values, detail.size));
                continue;
            }
            let first = rows.start.saturating_sub(detail.first_row);
            let end = (rows.end - detail.first_row).min(detail.rows);
            let ends = ObjectRange::new(
                plain.start + first.saturating_sub(1) * END,
                plain.start + end * END,
            );
            let mut ends = fetcher.bytes(&source, ends).await?;
            let mut start = if first > 0 { ends.get_u64_le() } else { 0 };
            while let Ok(end) = ends.try_get_u64_le() {
                spans.push(ObjectRange::new(values + start, values + end));
                start = end;
            }
        }
        Ok(spans)
    }

    async fn form(&self) -> Result<RecordForm> {
        Ok(RecordForm::Whole(RECORD))
    }
}

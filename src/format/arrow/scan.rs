//! Fetches the buffers for a projection (chosen leaf columns and rows of one batch), and decodes
//! them a few rows at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_schema::ArrowError;
use futures_util::future::try_join_all;

use super::Ipc;
use super::buffers::{Buffers, PREFIX, plain_len};
use super::decode::Decoder;
use super::layout::Batch;
use super::meter::Meter;
use crate::error::{Error, Result};
use crate::fetch::{BlockingReader, Fetcher, Source};
use crate::range::{KIB, MIB, ObjectRange};
use crate::table::{
    BatchSize, Batches, ColumnStream, LARGEST_ROW, PageOffsets, Projection, Scan, ScanError,
};

/// Ranges up to this size are requested together with their neighbours.
const SMALL_RANGE: u64 = MIB;
/// The largest estimated range that is prefetched. The rows' position in a buffer is estimated in
/// proportion to their row numbers. A larger wrong estimate would cost more than the round trip
/// that a right one saves.
const LARGEST_GUESS: u64 = 64 * KIB;
/// Ranges at most this far apart are fetched in one request.
const GAP: u64 = 4 * KIB;

struct BufferRead {
    buffer: ObjectRange,
    /// The estimated range of the wanted rows within the buffer.
    guess: ObjectRange,
    is_compressed: bool,
    /// The leaf column, if this is its largest buffer. Only reads of that buffer are tracked.
    leaf: Option<usize>,
}

impl BufferRead {
    /// What is fetched before decoding starts.
    fn span(&self) -> ObjectRange {
        match self.guess {
            guess if guess == self.buffer || guess.len() <= LARGEST_GUESS => guess,
            guess => ObjectRange::at(guess.start, 0),
        }
    }
}

pub(super) async fn start(
    ipc: Arc<Ipc>,
    fetcher: &Arc<Fetcher>,
    projection: &Projection,
) -> Result<Scan> {
    let source = Source::Object(ipc.object.clone());
    let buffer_reads = buffer_reads(&ipc, projection);
    let mut small: Vec<_> = buffer_reads
        .iter()
        .map(BufferRead::span)
        .filter(|span| (1..=SMALL_RANGE).contains(&span.len()))
        .collect();
    small.sort_unstable_by_key(|span| span.start);
    for near in small.chunk_by(|first, second| second.start <= first.end + GAP) {
        fetcher.request_whole(&source, near[0].hull(near[near.len() - 1]));
    }
    let opened = try_join_all(
        buffer_reads
            .iter()
            .map(|read| open(&ipc, fetcher, &source, projection, read)),
    )
    .await?;

    let unpacked = opened
        .iter()
        .map(|(_, _, unpacked_len)| *unpacked_len)
        .fold(0, u64::saturating_add);
    let plain: u64 = buffer_reads
        .iter()
        .filter(|read| !read.is_compressed)
        .map(|read| read.guess.len())
        .sum();
    let input_bytes = unpacked.saturating_add(plain);
    let row_bytes = input_bytes / (projection.rows.end - projection.rows.start) + 1;
    let batch_size = (projection.batch_size).unwrap_or(BatchSize::for_rows_of(row_bytes));
    let step = batch_size.rows;
    let readers = opened
        .into_iter()
        .map(|(start, reader, _)| (start, reader))
        .collect();
    let group = projection.group;
    let rows = projection.rows.clone();
    let mut leaves = projection.leaves.clone();
    let page_offsets = projection.page_offsets.clone();
    let is_text_unchecked = projection.is_text_unchecked;
    leaves.sort_unstable();
    let start = move || {
        let mut decoder = Decoder {
            buffers: buffers(readers, page_offsets),
            leaves,
            is_text_unchecked,
            dictionaries: HashMap::new(),
            meter: Meter::new(batch_size.limit(), LARGEST_ROW),
        };
        let decode = move |first: u64| {
            let decoded = decoder.rows(
                &ipc.layout,
                &ipc.layout.batches[group],
                first..rows.end.min(first + step),
            );
            if let Some(needed) = decoder.meter.overflow() {
                return Err(ScanError::Overflow(needed));
            }
            Ok(decoded.map_err(|error| match error {
                ArrowError::ExternalError(error) => error
                    .downcast()
                    .map_or_else(|other| Error::damaged(&ipc.object, other), |own| *own),
                ArrowError::InvalidArgumentError(cause) => Error::damaged(&ipc.object, cause),
                other => Error::damaged(&ipc.object, other),
            })?)
        };
        Ok(Box::new(rows.step_by(step as usize).map(decode)) as Batches)
    };
    Ok(Scan {
        memory: unpacked.saturating_add(batch_size.memory()),
        leaf_memory: HashMap::new(),
        input_bytes,
        batch_size,
        start: Box::new(start),
    })
}

fn buffer_reads(ipc: &Ipc, projection: &Projection) -> Vec<BufferRead> {
    let layout = &ipc.layout;
    let batch = &ipc.layout.batches[projection.group];
    let whole = |owner: &Batch, buffer| BufferRead {
        buffer,
        guess: buffer,
        is_compressed: owner.codec.is_some(),
        leaf: None,
    };
    let nodes: BTreeSet<_> = projection
        .leaves
        .iter()
        .flat_map(|&leaf| layout.with_ancestors(layout.leaves[leaf]))
        .collect();
    let mut buffer_reads = Vec::new();
    for node in nodes {
        let leaf =
            Some(layout.nodes[node].leaves.start).filter(|&leaf| layout.leaves[leaf] == node);
        for buffer in batch.arrays[node].needed_buffers() {
            let share = |row: u64| {
                buffer.start
                    + (u128::from(buffer.len()) * u128::from(row) / u128::from(batch.rows)) as u64
            };
            let guess = if batch.codec.is_some() {
                buffer
            } else {
                ObjectRange::new(share(projection.rows.start), share(projection.rows.end))
            };
            buffer_reads.push(BufferRead {
                guess,
                leaf: leaf.filter(|_| buffer == largest(batch, node)),
                ..whole(batch, buffer)
            });
        }
        for dictionary in layout.dictionary_of(batch, node) {
            buffer_reads.extend(
                dictionary.arrays[0]
                    .needed_buffers()
                    .map(|buffer| whole(dictionary, buffer)),
            );
        }
    }
    buffer_reads
}

fn largest(batch: &Batch, node: usize) -> ObjectRange {
    batch.arrays[node]
        .needed_buffers()
        .max_by_key(|buffer| buffer.len())
        .unwrap_or(ObjectRange::at(0, 0))
}

/// Returns the buffer's start offset, its reader, and the memory needed to decompress it (or 0).
async fn open(
    ipc: &Ipc,
    fetcher: &Arc<Fetcher>,
    source: &Source,
    projection: &Projection,
    read: &BufferRead,
) -> Result<(u64, BlockingReader, u64)> {
    let opening = BlockingReader::open(fetcher, source.clone(), read.span());
    let reader = match read.leaf.filter(|_| projection.tracks_reads) {
        Some(leaf) => {
            let chunks = (0..ipc.layout.batches.len())
                .map(|group| largest(&ipc.layout.batches[group], ipc.layout.leaves[leaf]));
            ColumnStream::of(fetcher, source, leaf, chunks)
                .await?
                .track_read(fetcher, projection.group, read.guess, opening)
                .await?
        }
        None => opening.await?,
    };
    let is_streamed = read
        .leaf
        .is_some_and(|leaf| projection.streamed_leaves.contains(&leaf));
    let mut unpacked_len = 0;
    if read.is_compressed {
        let prefix = fetcher
            .bytes(
                source,
                ObjectRange::at(read.buffer.start, PREFIX).intersection(read.buffer),
            )
            .await?;
        unpacked_len = plain_len(&prefix).unwrap_or(0).max(read.buffer.len());
    }
    Ok((
        read.buffer.start,
        reader.releasing(is_streamed),
        unpacked_len,
    ))
}

fn buffers(mut readers: HashMap<u64, BlockingReader>, page_offsets: PageOffsets) -> Buffers {
    Buffers::new(Box::new(move |buffer, part| {
        let Some(reader) = readers.get_mut(&buffer.start).filter(|_| !part.is_empty()) else {
            return Ok(bytes::Bytes::new());
        };
        let bytes = reader
            .at_least(part)
            .map_err(|error| ArrowError::ExternalError(error.into()))?;
        Ok(page_offsets.track(bytes.slice(..part.len() as usize), part.start))
    }))
}

//! Fetches the buffers for a projection (chosen leaf columns and rows of one batch), and decodes
//! them a few rows at a time.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::ArrowError;
use futures_util::future::try_join_all;

use super::Ipc;
use super::batches::Batch;
use super::buffers::{Buffers, PREFIX, plain_len};
use super::decode::BatchDecoder;
use super::meter::Meter;
use crate::error::{Error, Result};
use crate::fetch::{BlockingReader, Fetcher, Source};
use crate::range::{KIB, MIB, ObjectRange};
use crate::store::Object;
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
const READ_BUFFER: u64 = 64 * KIB;

struct BufferRead {
    buffer: ObjectRange,
    /// The estimated range of the wanted rows within the buffer.
    guess: ObjectRange,
    is_compressed: bool,
    is_dictionary: bool,
    /// The first leaf at or below the buffer's node.
    first_leaf: usize,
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

/// A buffer whose bytes are being fetched.
struct OpenBuffer {
    read: BufferRead,
    reader: BlockingReader,
    /// The size of what the scan reads of it, decompressed.
    input_bytes: u64,
}

impl OpenBuffer {
    /// What is held of the buffer, however few rows a batch has.
    fn memory(&self) -> u64 {
        match self.read {
            BufferRead {
                is_compressed: true,
                buffer,
                ..
            } => self.input_bytes.saturating_add(buffer.len()),
            BufferRead {
                is_dictionary: true,
                ..
            } => self.input_bytes,
            _ => self.input_bytes.min(READ_BUFFER),
        }
    }
}

pub(super) async fn start(
    ipc: Arc<Ipc>,
    fetcher: &Arc<Fetcher>,
    part: &Projection,
) -> Result<Scan> {
    let source = Source::Object(ipc.object.clone());
    let reads = buffer_reads(&ipc, part);
    request_small_spans(fetcher, &source, &reads);
    let open = |read| open(&ipc, fetcher, &source, part, read);
    let opened = try_join_all(reads.into_iter().map(open)).await?;
    let mut leaf_memory = HashMap::new();
    for buffer in &opened {
        let total: &mut u64 = leaf_memory.entry(buffer.read.first_leaf).or_default();
        *total = total.saturating_add(buffer.memory());
    }
    let input_bytes = (opened.iter().map(|buffer| buffer.input_bytes)).fold(0, u64::saturating_add);
    let row_bytes = input_bytes / (part.rows.end - part.rows.start) + 1;
    let batch_size = (part.batch_size).unwrap_or(BatchSize::for_rows_of(row_bytes));
    let part = part.clone();
    Ok(Scan {
        memory: (leaf_memory.values().copied()).fold(batch_size.memory(), u64::saturating_add),
        leaf_memory,
        input_bytes,
        batch_size,
        start: Box::new(move || Ok(batches(ipc, part, opened, batch_size))),
    })
}

fn request_small_spans(fetcher: &Arc<Fetcher>, source: &Source, reads: &[BufferRead]) {
    let spans = reads.iter().map(BufferRead::span);
    let mut small = Vec::from_iter(spans.filter(|span| (1..=SMALL_RANGE).contains(&span.len())));
    small.sort_unstable_by_key(|span| span.start);
    for near in small.chunk_by(|first, second| second.start <= first.end + GAP) {
        fetcher.request_whole(source, near[0].hull(near[near.len() - 1]));
    }
}

fn batches(
    ipc: Arc<Ipc>,
    mut part: Projection,
    opened: Vec<OpenBuffer>,
    batch_size: BatchSize,
) -> Batches {
    part.leaves.sort_unstable();
    let mut decoder = BatchDecoder {
        buffers: buffers(opened, part.page_offsets),
        leaves: part.leaves,
        is_text_unchecked: part.is_text_unchecked,
        dictionaries: HashMap::new(),
        meter: Meter::new(batch_size.limit(), LARGEST_ROW),
    };
    let end = part.rows.end;
    let decode = move |first: u64| {
        let batch = ipc.layout.batches.get(part.group);
        let rows = first..end.min(first + batch_size.rows);
        let decoded = decoder.rows(&ipc.layout.schema, batch, rows);
        if let Some(needed) = decoder.meter.overflow() {
            return Err(ScanError::Overflow(needed));
        }
        Ok(decoded.map_err(|error| explain(&ipc.object, error))?)
    };
    Box::new(part.rows.step_by(batch_size.rows as usize).map(decode))
}

fn explain(object: &Object, error: ArrowError) -> Error {
    match error {
        ArrowError::ExternalError(error) => match error.downcast() {
            Ok(fetch_error) => *fetch_error,
            Err(other) => Error::damaged(object, other),
        },
        ArrowError::InvalidArgumentError(cause) => Error::damaged(object, cause),
        other => Error::damaged(object, other),
    }
}

fn buffer_reads(ipc: &Ipc, part: &Projection) -> Vec<BufferRead> {
    let schema = &ipc.layout.schema;
    let batch = ipc.layout.batches.get(part.group);
    let nodes = (part.leaves.iter()).flat_map(|&leaf| schema.with_ancestors(schema.leaves[leaf]));
    let mut reads = Vec::new();
    for node in BTreeSet::from_iter(nodes) {
        let first_leaf = schema.nodes[node].leaves.start;
        let tracked = (schema.leaves[first_leaf] == node).then(|| largest(batch, node));
        reads.extend(batch.array(node).needed_buffers().map(|buffer| BufferRead {
            buffer,
            guess: guess(batch, buffer, &part.rows),
            is_compressed: batch.codec.is_some(),
            is_dictionary: false,
            first_leaf,
            leaf: (tracked == Some(buffer)).then_some(first_leaf),
        }));
        for dictionary in schema.dictionary_of(batch, node) {
            reads.extend(
                dictionary
                    .array(0)
                    .needed_buffers()
                    .map(|buffer| BufferRead {
                        buffer,
                        guess: buffer,
                        is_compressed: dictionary.codec.is_some(),
                        is_dictionary: true,
                        first_leaf,
                        leaf: None,
                    }),
            );
        }
    }
    reads
}

/// The part of `buffer` that `rows` take, if all rows of the batch are of one size.
fn guess(batch: Batch<'_>, buffer: ObjectRange, rows: &Range<u64>) -> ObjectRange {
    let offset_of = |row: u64| {
        buffer.start + (u128::from(buffer.len()) * u128::from(row) / u128::from(batch.rows)) as u64
    };
    match batch.codec {
        Some(_) => buffer,
        None => ObjectRange::new(offset_of(rows.start), offset_of(rows.end)),
    }
}

fn largest(batch: Batch<'_>, node: usize) -> ObjectRange {
    let buffers = batch.array(node).needed_buffers();
    buffers
        .max_by_key(|buffer| buffer.len())
        .unwrap_or(ObjectRange::at(0, 0))
}

async fn open(
    ipc: &Ipc,
    fetcher: &Arc<Fetcher>,
    source: &Source,
    part: &Projection,
    read: BufferRead,
) -> Result<OpenBuffer> {
    let opening = BlockingReader::open(fetcher, source.clone(), read.span());
    let reader = match read.leaf.filter(|_| part.tracks_reads) {
        Some(leaf) => {
            let node = ipc.layout.schema.leaves[leaf];
            let chunks = ipc.layout.batches.iter().map(|batch| largest(batch, node));
            let stream = ColumnStream::of(fetcher, source, leaf, chunks).await?;
            stream
                .track_read(fetcher, part.group, read.guess, opening)
                .await?
        }
        None => opening.await?,
    };
    let mut input_bytes = read.guess.len();
    if read.is_compressed {
        let prefix = ObjectRange::at(read.buffer.start, PREFIX).intersection(read.buffer);
        let prefix = fetcher.bytes(source, prefix).await?;
        input_bytes = plain_len(&prefix).unwrap_or(0).max(read.buffer.len());
    }
    let is_streamed = (read.leaf).is_some_and(|leaf| part.streamed_leaves.contains(&leaf));
    Ok(OpenBuffer {
        read,
        reader: reader.releasing(is_streamed),
        input_bytes,
    })
}

fn buffers(opened: Vec<OpenBuffer>, page_offsets: PageOffsets) -> Buffers {
    let by_start = (opened.into_iter()).map(|buffer| (buffer.read.buffer.start, buffer.reader));
    let mut readers: HashMap<_, _> = by_start.collect();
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

//! Fetches what some leaves of some rows of a batch need, and has them decoded a few rows at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_schema::ArrowError;
use futures_util::future::try_join_all;

use super::Ipc;
use super::buffers::{Buffers, PREFIX, plain_len};
use super::decode::Decoder;
use super::layout::Batch;
use crate::error::{Error, Result};
use crate::fetch::{BlockingReader, Fetcher, Source};
use crate::format::shared::table::{Batches, ColumnStream, PageOffsets, Projection, Scan};
use crate::range::{KIB, MIB, ObjectRange};

/// A step of this size is still in the processor's cache when it is written out.
const STEP_BYTES: u64 = MIB;
const MAX_STEP_ROWS: u64 = 8192;
/// Where some rows are in a buffer is first guessed by their share of it. A larger wrong guess would
/// cost more than the round trip that a right one saves.
const LARGEST_GUESS: u64 = 64 * KIB;
/// Stretches this close are fetched in one request.
const GAP: u64 = 4 * KIB;

struct Needed {
    buffer: ObjectRange,
    /// Where the rows are likely to be in it.
    guess: ObjectRange,
    is_compressed: bool,
    /// For a leaf's largest buffer.
    leaf: Option<usize>,
}

impl Needed {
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
    part: &Projection,
) -> Result<Scan> {
    let (source, needs) = (Source::Object(ipc.object.clone()), needs(&ipc, part));
    let mut small: Vec<_> = needs
        .iter()
        .map(Needed::span)
        .filter(|span| (1..=STEP_BYTES).contains(&span.len()))
        .collect();
    small.sort_unstable_by_key(|span| span.start);
    for near in small.chunk_by(|first, second| second.start <= first.end + GAP) {
        fetcher.request_whole(&source, near[0].hull(near[near.len() - 1]));
    }
    let opened = try_join_all(
        needs
            .iter()
            .map(|needed| open(&ipc, fetcher, &source, part, needed)),
    )
    .await?;

    let unpacked = opened
        .iter()
        .map(|(_, _, held)| *held)
        .fold(0, u64::saturating_add);
    let plain: u64 = needs
        .iter()
        .filter(|needed| !needed.is_compressed)
        .map(|needed| needed.guess.len())
        .sum();
    let row_bytes = unpacked.saturating_add(plain) / (part.rows.end - part.rows.start) + 1;
    let step = (STEP_BYTES / row_bytes).clamp(1, MAX_STEP_ROWS);
    let readers = opened
        .into_iter()
        .map(|(start, reader, _)| (start, reader))
        .collect();
    let (group, rows, mut leaves) = (part.group, part.rows.clone(), part.leaves.clone());
    let (page_offsets, is_text_unchecked) = (part.page_offsets.clone(), part.is_text_unchecked);
    leaves.sort_unstable();
    let start = move || {
        let mut decoder = Decoder {
            buffers: buffers(readers, page_offsets),
            leaves,
            is_text_unchecked,
            dictionaries: HashMap::new(),
        };
        let decode = move |first: u64| {
            let decoded = decoder.rows(
                &ipc.layout,
                &ipc.layout.batches[group],
                first..rows.end.min(first + step),
            );
            decoded.map_err(|error| match error {
                ArrowError::ExternalError(error) => error
                    .downcast()
                    .map_or_else(|other| Error::damaged(&ipc.object, other), |own| *own),
                ArrowError::InvalidArgumentError(cause) => Error::damaged(&ipc.object, cause),
                other => Error::damaged(&ipc.object, other),
            })
        };
        Ok(Box::new(rows.step_by(step as usize).map(decode)) as Batches)
    };
    Ok(Scan {
        memory: unpacked.saturating_add((step * row_bytes).saturating_mul(3)),
        start: Box::new(start),
    })
}

fn needs(ipc: &Ipc, part: &Projection) -> Vec<Needed> {
    let (layout, batch) = (&ipc.layout, &ipc.layout.batches[part.group]);
    let whole = |owner: &Batch, buffer| Needed {
        buffer,
        guess: buffer,
        is_compressed: owner.codec.is_some(),
        leaf: None,
    };
    let nodes: BTreeSet<_> = part
        .leaves
        .iter()
        .flat_map(|&leaf| layout.upwards(layout.leaves[leaf]))
        .collect();
    let mut needs = Vec::new();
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
                ObjectRange::new(share(part.rows.start), share(part.rows.end))
            };
            needs.push(Needed {
                guess,
                leaf: leaf.filter(|_| buffer == largest(batch, node)),
                ..whole(batch, buffer)
            });
        }
        for dictionary in layout.dictionary_of(batch, node) {
            needs.extend(
                dictionary.arrays[0]
                    .needed_buffers()
                    .map(|buffer| whole(dictionary, buffer)),
            );
        }
    }
    needs
}

fn largest(batch: &Batch, node: usize) -> ObjectRange {
    batch.arrays[node]
        .needed_buffers()
        .max_by_key(|buffer| buffer.len())
        .unwrap_or(ObjectRange::at(0, 0))
}

/// Where the buffer starts, its reader, and the memory that it takes if it has to be unpacked.
async fn open(
    ipc: &Ipc,
    fetcher: &Arc<Fetcher>,
    source: &Source,
    part: &Projection,
    needed: &Needed,
) -> Result<(u64, BlockingReader, u64)> {
    let opening = BlockingReader::open(fetcher, source.clone(), needed.span());
    let reader = match needed.leaf.filter(|_| part.tracks_reads) {
        Some(leaf) => {
            let chunks = (0..ipc.layout.batches.len())
                .map(|group| largest(&ipc.layout.batches[group], ipc.layout.leaves[leaf]));
            ColumnStream::of(fetcher, source, leaf, chunks)
                .await?
                .track_read(fetcher, part.group, needed.guess, opening)
                .await?
        }
        None => opening.await?,
    };
    let mut held = 0;
    if needed.is_compressed {
        let prefix = fetcher
            .bytes(
                source,
                ObjectRange::at(needed.buffer.start, PREFIX).intersection(needed.buffer),
            )
            .await?;
        held = plain_len(&prefix).unwrap_or(0).max(needed.buffer.len());
    }
    Ok((needed.buffer.start, reader, held))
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

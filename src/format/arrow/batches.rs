//! Where each batch of a file has its buffers, in about a quarter of the size of its messages. Does no
//! I/O.
//!
//! The messages of thousands of shards do not fit in memory, so a shuffle opens a shard for nearly every
//! sample. This form is kept in the disk cache and used in place, with nothing to parse.

use arrow_data::DataTypeLayout;
use arrow_ipc::CompressionType;
use bytes::Bytes;
use smallvec::SmallVec;

use crate::encoding::PackedRows;
use crate::range::ObjectRange;

pub(super) const MALFORMED: &str = "its metadata is malformed; write it again";
/// The most values in one array: what a list's 32-bit offsets can address.
const MAX_VALUES: u64 = i32::MAX as u64;
/// Enough for any type that is not nested.
const EMPTY_BUFFERS: usize = 3;

/// A batch's rows, one more than its codec or else 0, and its first array.
type BatchEntry = [u64; 3];
/// The dictionary's id, the first record batch that it applies to, whether it extends the entry before
/// it, and then a [`BatchEntry`].
type DictionaryEntry = [u64; 6];
/// An array's length, its nulls, its first buffer and its number of buffers.
type ArrayEntry = [u64; 4];
/// A buffer's offset and its length.
type BufferEntry = [u64; 2];

pub(super) struct BatchTable {
    record_batches: PackedRows<3>,
    /// In the order of their ids, and then of the file.
    dictionaries: PackedRows<6>,
    /// The first is an empty one that no batch has.
    arrays: PackedRows<4>,
    buffers: PackedRows<2>,
}

/// A record batch, with an array for each node, or a dictionary batch, with a single array.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    table: &'a BatchTable,
    /// Of the record batch. A dictionary batch has that of its first user.
    number: u64,
    pub(super) rows: u64,
    pub(super) codec: Option<CompressionType>,
    first_array: usize,
}

pub(super) struct StoredArray {
    pub(super) len: u64,
    pub(super) nulls: u64,
    /// The first buffer is the validity bitmap, if the type has one. Only views have over three.
    pub(super) buffers: SmallVec<[ObjectRange; 3]>,
}

impl BatchTable {
    pub(super) fn decode(mut bytes: Bytes) -> Option<Self> {
        Some(Self {
            record_batches: PackedRows::take(&mut bytes)?,
            dictionaries: PackedRows::take(&mut bytes)?,
            arrays: PackedRows::take(&mut bytes)?,
            buffers: PackedRows::take(&mut bytes)?,
        })
    }

    /// The record batches.
    pub(super) fn iter(&self) -> impl Iterator<Item = Batch<'_>> {
        (0..self.record_batches.len()).map(|number| self.get(number))
    }

    pub(super) fn get(&self, number: usize) -> Batch<'_> {
        self.batch(number as u64, self.record_batches.row(number))
    }

    fn batch(&self, number: u64, entry: BatchEntry) -> Batch<'_> {
        let [rows, codec, first_array] = entry;
        Batch {
            table: self,
            number,
            rows,
            codec: codec
                .checked_sub(1)
                .map(|codec| CompressionType(codec as i8)),
            first_array: first_array as usize,
        }
    }
}

impl<'a> Batch<'a> {
    /// A batch of one empty array.
    pub(super) fn emptied(self) -> Self {
        self.table.batch(self.number, [0; 3])
    }

    pub(super) fn array(self, node: usize) -> StoredArray {
        let [len, nulls, first, count] = self.table.arrays.row(self.first_array + node);
        let buffer = |number: u64| {
            let [start, len] = self.table.buffers.row(number as usize);
            ObjectRange::at(start, len)
        };
        StoredArray {
            len,
            nulls,
            buffers: (first..first + count).map(buffer).collect(),
        }
    }

    /// The batches that make up the dictionary `id` for this record batch, newest first.
    pub(super) fn dictionary(self, id: i64) -> impl Iterator<Item = Batch<'a>> {
        let id = id as u64;
        let entries = &self.table.dictionaries;
        let end = entries
            .partition_point(|[other, first_user, ..]| (other, first_user) <= (id, self.number));
        let mut needs_earlier = true;
        (0..end).rev().map_while(move |position| {
            let [other, first_user, is_delta, batch @ ..] = entries.row(position);
            let is_needed = std::mem::replace(&mut needs_earlier, is_delta != 0);
            (is_needed && other == id).then(|| self.table.batch(first_user, batch))
        })
    }
}

impl StoredArray {
    /// The non-empty buffers, without the validity bitmap if there are no nulls.
    pub(super) fn needed_buffers(&self) -> impl Iterator<Item = ObjectRange> + use<> {
        let buffers = self.buffers.clone().into_iter();
        buffers
            .skip(usize::from(self.nulls == 0))
            .filter(|buffer| !buffer.is_empty())
    }
}

/// Checks the batches' messages, and makes the bytes of a [`BatchTable`] of them.
pub(super) struct BatchTableWriter {
    record_batches: Vec<BatchEntry>,
    dictionaries: Vec<DictionaryEntry>,
    arrays: Vec<ArrayEntry>,
    buffers: Vec<BufferEntry>,
}

impl BatchTableWriter {
    pub(super) fn new() -> Self {
        Self {
            record_batches: Vec::new(),
            dictionaries: Vec::new(),
            arrays: vec![[0, 0, 0, EMPTY_BUFFERS as u64]],
            buffers: vec![[0, 0]; EMPTY_BUFFERS],
        }
    }

    /// `layouts` has one for each node, and `top_level` the nodes that have a value for each row.
    pub(super) fn add_record_batch(
        &mut self,
        stated: arrow_ipc::RecordBatch<'_>,
        body: ObjectRange,
        layouts: &[DataTypeLayout],
        top_level: &[usize],
    ) -> Result<(), &'static str> {
        let entry @ [rows, _, first_array] = self.add_arrays(stated, body, layouts)?;
        let len_of = |node: usize| self.arrays[first_array as usize + node][0];
        if top_level.iter().any(|&node| len_of(node) != rows) {
            return Err(MALFORMED);
        }
        self.record_batches.push(entry);
        Ok(())
    }

    pub(super) fn add_dictionary(
        &mut self,
        stated: arrow_ipc::DictionaryBatch<'_>,
        body: ObjectRange,
        layout: DataTypeLayout,
    ) -> Result<(), &'static str> {
        let values = stated.data().ok_or(MALFORMED)?;
        let [rows, codec, first_array] = self.add_arrays(values, body, &[layout])?;
        let id = stated.id() as u64;
        let first_user = self.record_batches.len() as u64;
        let is_delta = stated.isDelta().into();
        self.dictionaries
            .push([id, first_user, is_delta, rows, codec, first_array]);
        Ok(())
    }

    fn add_arrays(
        &mut self,
        stated: arrow_ipc::RecordBatch<'_>,
        body: ObjectRange,
        layouts: &[DataTypeLayout],
    ) -> Result<BatchEntry, &'static str> {
        let first_array = self.arrays.len() as u64;
        let mut nodes = stated.nodes().into_iter().flatten();
        let mut buffers = stated.buffers().into_iter().flatten();
        let mut variadic_counts = stated.variadicBufferCounts().into_iter().flatten();
        for layout in layouts {
            let node = nodes.next().ok_or(MALFORMED)?;
            let variadic = match layout.variadic {
                true => checked_count(variadic_counts.next().ok_or(MALFORMED)?)?,
                false => 0,
            };
            let count =
                u64::from(layout.can_contain_null_mask) + layout.buffers.len() as u64 + variadic;
            let len = checked_count(node.length())?;
            let nulls = checked_count(node.null_count())?;
            self.arrays
                .push([len, nulls, self.buffers.len() as u64, count]);
            for _ in 0..count {
                let range = buffers.next().and_then(|buffer| place_in(body, buffer));
                let range = range.ok_or(MALFORMED)?;
                self.buffers.push([range.start, range.len()]);
            }
        }
        if nodes.next().is_some() || buffers.next().is_some() {
            return Err(MALFORMED);
        }
        let codec = stated.compression().map(|compression| compression.codec());
        let codec = codec.map_or(0, |codec| u64::from(codec.0 as u8) + 1);
        Ok([checked_count(stated.length())?, codec, first_array])
    }

    pub(super) fn finish(mut self, out: &mut Vec<u8>) {
        self.dictionaries.sort_by_key(|&[id, ..]| id);
        PackedRows::put(out, &self.record_batches);
        PackedRows::put(out, &self.dictionaries);
        PackedRows::put(out, &self.arrays);
        PackedRows::put(out, &self.buffers);
    }
}

fn checked_count(number: i64) -> Result<u64, &'static str> {
    match u64::try_from(number) {
        Ok(count @ ..=MAX_VALUES) => Ok(count),
        Ok(_) => {
            Err("a batch has over the limit of 2^31 values in one array; write smaller batches")
        }
        Err(_) => Err(MALFORMED),
    }
}

/// `None` unless the buffer lies within `body`.
fn place_in(body: ObjectRange, buffer: &arrow_ipc::Buffer) -> Option<ObjectRange> {
    let start = body.start.checked_add(buffer.offset().try_into().ok()?)?;
    let range = ObjectRange::at(start, buffer.length().try_into().ok()?);
    body.contains(range).then_some(range)
}

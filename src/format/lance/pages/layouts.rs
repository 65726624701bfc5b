//! The layouts of a page, from version 2.1 on.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt16Type, UInt64Type};
use arrow_array::{Array, ArrayRef, UInt8Array};
use arrow_schema::DataType;
use bytes::Bytes;

use super::arrays;
use super::input::{
    Decoded, Input, OrShort, malformed, number, take, take_number, unknown_encoding, within,
};
use super::levels::{Levels, Meanings, Shredded};
use super::messages::{ConstantPage, Encoding, FullZip, MiniBlock, PageLayout};
use super::values::Form;
use crate::range::ObjectRange;

/// Some rows of one page.
#[derive(Clone)]
pub(super) struct PageRows<'a> {
    pub(super) buffers: &'a [ObjectRange],
    pub(super) len: u64,
    pub(super) rows: Range<u64>,
}

impl PageRows<'_> {
    pub(super) fn buffer(&self, number: usize) -> Decoded<ObjectRange> {
        self.buffers.get(number).copied().or_short()
    }
}

impl PageLayout {
    /// The layout that has the page's buffers.
    fn stored(&self) -> &Self {
        self.blob.as_ref().map_or(self, |blob| &blob.descriptors)
    }

    /// The buffer that has the rows' bytes in order.
    pub(super) fn main_buffer(&self) -> usize {
        usize::from(self.stored().mini_block.is_some())
    }

    /// What [`Self::locate`] reads.
    pub(super) fn index(&self, page: &PageRows) -> Vec<ObjectRange> {
        let layout = self.stored();
        match (&layout.mini_block, &layout.full_zip) {
            (Some(_), _) => Vec::from_iter(
                (0..page.buffers.len())
                    .filter(|&number| number != 1)
                    .map(|number| page.buffers[number]),
            ),
            (_, Some(_)) => Vec::from_iter(row_offsets(page).into_iter().flatten()),
            _ => Vec::new(),
        }
    }

    /// The part of the main buffer that the rows need.
    pub(super) fn locate(&self, input: &mut Input, page: &PageRows) -> Decoded<ObjectRange> {
        let layout = self.stored();
        match (&layout.mini_block, &layout.full_zip) {
            (Some(layout), _) => Ok(layout.chunks(input, page)?.stored),
            (_, Some(layout)) => layout.locate(input, page),
            _ => Ok((page.buffers.iter().copied().reduce(ObjectRange::hull))
                .unwrap_or(ObjectRange::at(0, 0))),
        }
    }

    /// Whether no row and nothing within one is null.
    pub(super) fn is_all_valid(&self) -> bool {
        let (layers, values) = match (&self.mini_block, &self.full_zip) {
            (Some(layout), _) => (&layout.layers, &layout.values),
            (_, Some(layout)) => (&layout.layers, &layout.values),
            _ => return false,
        };
        layers.iter().all(|&kind| kind == 1) && !values.has_validity()
    }

    pub(super) fn is_plain(&self) -> bool {
        (self.full_zip.as_ref()).is_some_and(|layout| layout.values.is_plain())
    }

    pub(super) fn decode(
        &self,
        input: &mut Input,
        page: &PageRows,
        to: &DataType,
        out: &mut Shredded,
    ) -> Decoded<()> {
        let values = match (&self.mini_block, &self.full_zip, &self.constant, &self.blob) {
            (Some(layout), ..) => layout.decode(input, page, to, out)?,
            (_, Some(layout), ..) => layout.decode(input, page, to, out)?,
            (_, _, Some(layout), _) => layout.decode(input, page, to, out)?,
            (.., Some(layout)) => {
                let mut inner = Shredded::new([false].into_iter());
                layout.descriptors.decode(input, page, to, &mut inner)?;
                let descriptors = arrays::joined(to, &inner.values)?;
                let meanings = Meanings::new(&layout.layers)?;
                let len = descriptors.len();
                if meanings.has_lists() {
                    return unknown_encoding();
                }
                blob_levels(&descriptors)?.append(input, &meanings, 0..len as u64, len, out)?;
                descriptors
            }
            _ => return unknown_encoding(),
        };
        out.values.push(values);
        Ok(())
    }
}

/// A null blob has no size, and its definition in its position.
fn blob_levels(descriptors: &ArrayRef) -> Decoded<Levels> {
    let column = |nth: usize| {
        descriptors
            .as_struct_opt()?
            .columns()
            .get(nth)?
            .as_primitive_opt::<UInt64Type>()
    };
    let (positions, sizes) = column(0).zip(column(1)).map_or_else(unknown_encoding, Ok)?;
    let level = |(position, size): (&u64, &u64)| {
        if *size == 0 {
            (position >> 16) as u16
        } else {
            0
        }
    };
    Ok(Levels {
        definition: positions
            .values()
            .iter()
            .zip(sizes.values())
            .map(level)
            .collect(),
        ..Levels::default()
    })
}

fn decode_levels(
    input: &mut Input,
    encoding: &Encoding,
    bytes: Bytes,
    len: usize,
    out: &mut Vec<u16>,
) -> Decoded<()> {
    let levels = encoding.decode(input, &mut [bytes], Form::Block, len, &DataType::UInt16)?;
    out.extend_from_slice(levels.as_primitive::<UInt16Type>().values());
    Ok(())
}

/// The chunks of a mini-block page that hold some rows.
struct Chunks {
    stored: ObjectRange,
    /// Each chunk's bytes and slots.
    sizes: Vec<(u64, u64)>,
    /// How many of the page's rows start before the first of them.
    rows_before: u64,
}

impl MiniBlock {
    fn word(&self) -> u64 {
        if self.has_large_chunks { 4 } else { 2 }
    }

    fn chunks(&self, input: &mut Input, page: &PageRows) -> Decoded<Chunks> {
        let words = input.read(page.buffer(0)?)?;
        let words = words.chunks_exact(self.word() as usize).map(number);
        // For each chunk: the rows that end in it, and whether one goes on in the next.
        let index = match self.index_depth {
            0 => None,
            1 => Some(input.read(page.buffer(page.buffers.len() - 1)?)?),
            _ => return unknown_encoding(),
        };
        let count = words.len();
        let mut sizes = Vec::new();
        let mut first = (0, 0);
        let mut offset = 0;
        let mut slots_before = 0;
        let mut ended = 0_u64;
        let mut started = 0;
        for (nth, word) in words.enumerate() {
            let slots = match nth + 1 == count {
                true => self.slots.checked_sub(slots_before).or_short()?,
                false => 1 << (word & 15),
            };
            let (rows, goes_on) = match &index {
                Some(index) => {
                    let entry = index.get(16 * nth..16 * (nth + 1)).or_short()?;
                    (number(&entry[..8]), number(&entry[8..]) > 0)
                }
                None => (slots, false),
            };
            if started <= page.rows.start {
                sizes.clear();
                first = (offset, started);
            }
            let bytes = ((word >> 4) + 1) * 8;
            sizes.push((bytes, slots));
            offset += bytes;
            slots_before = slots_before.saturating_add(slots);
            ended = ended.saturating_add(rows);
            started = ended.saturating_add(goes_on.into());
            if ended >= page.rows.end {
                break;
            }
        }
        Ok(Chunks {
            stored: within(page.buffer(1)?, first.0, offset - first.0)?,
            sizes,
            rows_before: first.1,
        })
    }

    fn decode(
        &self,
        input: &mut Input,
        page: &PageRows,
        to: &DataType,
        out: &mut Shredded,
    ) -> Decoded<ArrayRef> {
        let chunks = self.chunks(input, page)?;
        let mut bytes = input.read(chunks.stored)?;
        let mut levels = Levels::default();
        let mut values = Vec::new();
        let stored_type = match self.dictionary {
            Some(_) => arrays::unsigned(self.values.bits()?)?,
            None => to.clone(),
        };
        for (size, slots) in chunks.sizes {
            let chunk = take(&mut bytes, size)?;
            let slots = input.reserve(slots, 0)?;
            values.push(self.decode_chunk(input, chunk, slots, &stored_type, &mut levels)?);
        }
        let values = arrays::joined(&stored_type, &values)?;
        let rows = page.rows.start - chunks.rows_before..page.rows.end - chunks.rows_before;
        let known = out.layers[0].validity.len();
        let slots = levels.append(
            input,
            &Meanings::new(&self.layers)?,
            rows,
            values.len(),
            out,
        )?;
        let values = values.slice(slots.start, slots.len());
        let Some(encoding) = &self.dictionary else {
            return Ok(values);
        };
        let stored = input.read(page.buffer(2)?)?;
        let len = input.reserve(self.dictionary_len, 0)?;
        let dictionary = encoding.decode(input, &mut [stored], Form::Block, len, to)?;
        // A null's key may be anything.
        let validity = &out.layers[0].validity;
        let validity = (known..validity.len())
            .map(|slot| validity.get_bit(slot))
            .collect();
        arrays::looked_up(
            input,
            &dictionary,
            &arrays::with_validity(values, validity)?,
        )
    }

    fn decode_chunk(
        &self,
        input: &mut Input,
        mut chunk: Bytes,
        slots: usize,
        to: &DataType,
        levels: &mut Levels,
    ) -> Decoded<ArrayRef> {
        let whole = chunk.len();
        let entries = take_number(&mut chunk, 2)? as usize;
        let both = [
            (&self.repetition, &mut levels.repetition),
            (&self.definition, &mut levels.definition),
        ];
        let both = Vec::from_iter(
            both.into_iter()
                .filter_map(|(stated, out)| Some((stated.as_ref()?, out))),
        );
        let widths = both
            .iter()
            .map(|_| 2)
            .chain((0..self.value_buffers).map(|_| self.word()));
        let sizes: Vec<_> = widths
            .map(|width| take_number(&mut chunk, width))
            .collect::<Decoded<_>>()?;
        let next = |size| {
            let read = whole - chunk.len();
            take(&mut chunk, (read.next_multiple_of(8) - read) as u64)?;
            take(&mut chunk, size)
        };
        let mut buffers: Vec<_> = sizes.into_iter().map(next).collect::<Decoded<_>>()?;
        for (encoding, out) in both {
            decode_levels(input, encoding, buffers.remove(0), entries, out)?;
        }
        self.values
            .decode(input, &mut buffers, Form::Chunk, slots, to)
    }
}

/// Where a full-zip page's index has the offsets of the rows' start and end. `None` if it has none.
fn row_offsets(page: &PageRows) -> Option<[ObjectRange; 2]> {
    let index = *page.buffers.get(1)?;
    let width = index.len() / page.len.checked_add(1)?;
    let entry = |row: u64| within(index, row * width, width).ok();
    Some([entry(page.rows.start)?, entry(page.rows.end)?])
}

impl FullZip {
    fn control_bytes(&self) -> u64 {
        match self.repetition_bits.saturating_add(self.definition_bits) {
            0 => 0,
            1..=8 => 1,
            9..=16 => 2,
            _ => 4,
        }
    }

    fn locate(&self, input: &mut Input, page: &PageRows) -> Decoded<ObjectRange> {
        let [start, end] = match (row_offsets(page), self.value_bits) {
            (Some([start, end]), _) => [number(&input.read(start)?), number(&input.read(end)?)],
            (None, Some(bits)) if self.repetition_bits == 0 => {
                let entry = self.control_bytes() + u64::from(bits / 8);
                [page.rows.start, page.rows.end].map(|row| row.saturating_mul(entry))
            }
            _ => return malformed("no index of its rows"),
        };
        within(page.buffer(0)?, start, end.checked_sub(start).or_short()?)
    }

    fn decode(
        &self,
        input: &mut Input,
        page: &PageRows,
        to: &DataType,
        out: &mut Shredded,
    ) -> Decoded<ArrayRef> {
        let stored = self.locate(input, page)?;
        let meanings = Meanings::new(&self.layers)?;
        let mut bytes = input.read(stored)?;
        let mut levels = Levels::default();
        let mut values = Vec::new();
        while !bytes.is_empty() {
            input.reserve(1, size_of::<Bytes>() as u64)?;
            let control = take_number(&mut bytes, self.control_bytes())?;
            let repetition = control.unbounded_shr(self.definition_bits);
            let definition = (control ^ repetition.unbounded_shl(self.definition_bits)) as u16;
            levels.repetition.push(repetition as u16);
            levels.definition.push(definition);
            let len = match self.value_bits {
                _ if definition > meanings.max_visible => continue,
                Some(bits) => (bits / 8).into(),
                None if definition > 0 => 0,
                None => take_number(&mut bytes, (self.length_bits / 8).into())?,
            };
            values.push(take(&mut bytes, len)?);
        }
        let rows = 0..page.rows.end - page.rows.start;
        if levels.append(input, &meanings, rows, values.len(), out)? != (0..values.len()) {
            return malformed("more rows than it says");
        }
        self.values.decode_each(input, values, to)
    }
}

impl ConstantPage {
    fn decode(
        &self,
        input: &mut Input,
        page: &PageRows,
        to: &DataType,
        out: &mut Shredded,
    ) -> Decoded<ArrayRef> {
        let (scalar, level_buffers) = page.buffers.split_at(page.buffers.len() % 2);
        let value = match (&self.value, scalar) {
            (Some(value), _) => {
                let bits = if *to == DataType::Boolean {
                    1
                } else {
                    8 * value.len()
                };
                Some(arrays::fixed(to, value.clone().into(), bits as u64, 1)?)
            }
            (None, &[scalar]) => Some(scalar_of(input.read(scalar)?, to)?),
            _ => None,
        };
        let mut levels = Levels::default();
        let both = [
            (
                &self.repetition,
                self.repetition_len,
                &mut levels.repetition,
            ),
            (
                &self.definition,
                self.definition_len,
                &mut levels.definition,
            ),
        ];
        for (&buffer, (encoding, len, out)) in level_buffers.iter().zip(both) {
            let bytes = input.read(buffer)?;
            match encoding.as_ref().filter(|_| !bytes.is_empty()) {
                Some(encoding) => {
                    let len = input.reserve(len, 2)?;
                    decode_levels(input, encoding, bytes, len, out)?;
                }
                None => out.extend(bytes.chunks_exact(2).map(|level| number(level) as u16)),
            }
        }
        let meanings = Meanings::new(&self.layers)?;
        let len = levels
            .append(input, &meanings, page.rows.clone(), usize::MAX, out)?
            .len();
        match (value, to) {
            (Some(value), _) => arrays::looked_up(input, &value, &UInt8Array::from(vec![0; len])),
            (None, DataType::Struct(fields)) if fields.is_empty() => {
                arrays::structs(fields, Vec::new(), len)
            }
            (None, _) => arrays::nulls(input, to, len as u64),
        }
    }
}

/// The buffers of an Arrow array with one element, after their number and their sizes.
fn scalar_of(mut bytes: Bytes, to: &DataType) -> Decoded<ArrayRef> {
    let count = take_number(&mut bytes, 4)?;
    let sizes: Vec<_> = (0..count)
        .map(|_| take_number(&mut bytes, 4))
        .collect::<Decoded<_>>()?;
    match sizes[..] {
        [size] => arrays::fixed(to, bytes, 8 * size, 1),
        [size @ (8 | 16), _] => {
            let offsets = take(&mut bytes, size)?;
            arrays::variable(
                to,
                super::codecs::split_at_offsets(&offsets, size as usize / 2, 1, &bytes)?,
            )
        }
        _ => unknown_encoding(),
    }
}

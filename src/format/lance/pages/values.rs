//! Decodes values by their encoding, from version 2.1 on: many in a few buffers, or one by one.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::DataType;
use bytes::Bytes;

use super::arrays;
use super::codecs::{PACKED_BLOCK, decompress, expand_symbols, split_at_offsets, unpack_block};
use super::input::{Decoded, Input, OrShort, malformed, take, take_number, unknown_encoding};
use super::messages::{Compression, Encoding};

/// The memory that a value of any length takes besides its bytes.
const VALUE_OVERHEAD: u64 = 48;

/// Where buffers are, which decides their headers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// A mini-block chunk's values.
    Chunk,
    /// One buffer, of levels or of a dictionary.
    Block,
}

impl Encoding {
    fn flat_bits(&self) -> Decoded<u64> {
        match &self.kind {
            Some(Compression::Flat(flat)) => Ok(flat.bits),
            _ => unknown_encoding(),
        }
    }

    /// The width of the integers that this gives.
    pub(super) fn bits(&self) -> Decoded<u64> {
        match &self.kind {
            Some(Compression::InlineBitpacking(own)) => Ok(own.bits),
            Some(Compression::OutOfLineBitpacking(own)) => Ok(own.bits),
            Some(Compression::RunLength(own)) => own.values.bits(),
            Some(Compression::ByteStreamSplit(own)) => own.inner.bits(),
            Some(Compression::General(own)) => own.inner.bits(),
            _ => self.flat_bits(),
        }
    }

    /// Whether fixed-size lists may have null items.
    pub(super) fn has_validity(&self) -> bool {
        match &self.kind {
            Some(Compression::FixedSizeList(own)) => own.has_validity || own.items.has_validity(),
            Some(Compression::General(own)) => own.inner.has_validity(),
            _ => false,
        }
    }

    /// Whether values that are decoded one by one are stored as they are in memory.
    pub(super) fn is_plain(&self) -> bool {
        match &self.kind {
            Some(Compression::FixedSizeList(own)) => !own.has_validity && own.items.is_plain(),
            kind => matches!(kind, Some(Compression::Flat(_) | Compression::Variable(_))),
        }
    }

    /// `len` values from `buffers`.
    pub(super) fn decode(
        &self,
        input: &mut Input,
        (buffers, form): (&mut [Bytes], Form),
        len: usize,
        to: &DataType,
    ) -> Decoded<ArrayRef> {
        let first = buffers.first().cloned().or_short()?;
        match (self.kind.as_ref(), to) {
            (Some(Compression::General(own)), _) => {
                buffers[0] = decompress(input, own.codec.scheme, first)?;
                own.inner.decode(input, (buffers, form), len, to)
            }
            (Some(Compression::Variable(_) | Compression::Fsst(_)), _) => {
                arrays::variable(to, self.split(input, (first, form), len)?)
            }
            (Some(Compression::FixedSizeList(own)), &DataType::FixedSizeList(ref item, size)) => {
                let count = len.saturating_mul(size as usize);
                let buffers = (&mut buffers[usize::from(own.has_validity)..], form);
                let mut items = own.items.decode(input, buffers, count, item.data_type())?;
                if own.has_validity {
                    items = arrays::with_validity(items, arrays::bitmap(first, 0, count)?)?;
                }
                arrays::lists(item, size as usize, items, len)
            }
            (Some(Compression::PackedStruct(_)), _) => packed(first, len, to),
            _ => {
                let bits = self.bits()?;
                let bytes = self.fixed_bytes(input, (buffers, form), len)?;
                arrays::fixed(to, bytes, bits, len)
            }
        }
    }

    /// At least `len` values of one width, back to back.
    fn fixed_bytes(
        &self,
        input: &mut Input,
        (buffers, form): (&[Bytes], Form),
        len: usize,
    ) -> Decoded<Bytes> {
        let mut bytes = buffers[0].clone();
        let bits = self.bits()?;
        if let Some(Compression::Flat(_)) = self.kind {
            return Ok(bytes);
        }
        if !matches!(bits, 8 | 16 | 32 | 64 | 128) {
            return unknown_encoding();
        }
        let width = bits as usize / 8;
        let size = input.reserve(len as u64, width as u64)? * width;
        let mut plain = Vec::with_capacity(size);
        match &self.kind {
            Some(Compression::InlineBitpacking(_)) => {
                while plain.len() < size {
                    let packed_bits = take_number(&mut bytes, width as u64)?;
                    unpack_block(&mut bytes, [bits, packed_bits], &mut plain)?;
                }
            }
            Some(Compression::OutOfLineBitpacking(own)) => {
                while let left @ 1.. = size.saturating_sub(plain.len()) {
                    // The last few values are left unpacked if that is no longer.
                    match left < PACKED_BLOCK * width && left == bytes.len() {
                        true => plain.extend_from_slice(&bytes),
                        false => {
                            unpack_block(&mut bytes, [bits, own.packed.flat_bits()?], &mut plain)?
                        }
                    }
                }
            }
            Some(Compression::RunLength(own)) if own.lengths.flat_bits()? == 8 => {
                own.values.flat_bits()?;
                let (values, lengths) = match form {
                    Form::Chunk => (bytes, buffers.get(1).cloned().or_short()?),
                    Form::Block => {
                        let size = take_number(&mut bytes, 8)?;
                        (take(&mut bytes, size)?, bytes)
                    }
                };
                for (value, &times) in values.chunks_exact(width).zip(&lengths) {
                    let times = usize::from(times).min((size - plain.len()) / width);
                    (0..times).for_each(|_| plain.extend_from_slice(value));
                }
            }
            Some(Compression::ByteStreamSplit(own)) => {
                own.inner.flat_bits()?;
                let streams = bytes.get(..size).or_short()?;
                plain.extend((0..size).map(|at| streams[at % width * len + at / width]));
            }
            _ => return unknown_encoding(),
        }
        Ok(plain.into())
    }

    /// `len` values of any length.
    fn split(
        &self,
        input: &mut Input,
        (mut bytes, form): (Bytes, Form),
        len: usize,
    ) -> Decoded<Vec<Bytes>> {
        let width = match &self.kind {
            Some(Compression::Fsst(own)) => {
                let mut values = own.codes.split(input, (bytes, form), len)?;
                expand_symbols(input, &own.symbols, &mut values)?;
                return Ok(values);
            }
            Some(Compression::Variable(own)) if let bits @ (32 | 64) = own.inner.flat_bits()? => {
                bits / 8
            }
            _ => return unknown_encoding(),
        };
        input.reserve(len as u64, VALUE_OVERHEAD)?;
        let mut data = bytes.clone();
        if form == Form::Block {
            // An older header has the width in one byte, and then the number of values.
            let is_older = bytes.get(1..4).is_some_and(|rest| rest != [0; 3]);
            take(&mut bytes, width + u64::from(is_older))?;
            take(&mut data, take_number(&mut bytes, width)?)?;
        }
        split_at_offsets(&bytes, width as usize, len, &data)
    }

    /// Values that were each encoded alone. A null may be empty.
    pub(super) fn decode_each(
        &self,
        input: &mut Input,
        mut values: Vec<Bytes>,
        to: &DataType,
    ) -> Decoded<ArrayRef> {
        let len = input.reserve(values.len() as u64, VALUE_OVERHEAD)?;
        match (self.kind.as_ref(), to) {
            (Some(Compression::General(own)), _) => {
                for value in &mut values {
                    *value = decompress(input, own.codec.scheme, std::mem::take(value))?;
                }
                own.inner.decode_each(input, values, to)
            }
            (Some(Compression::Variable(_)), _) => arrays::variable(to, values),
            (Some(Compression::Fsst(own)), _) => {
                expand_symbols(input, &own.symbols, &mut values)?;
                own.codes.decode_each(input, values, to)
            }
            (Some(Compression::VariableStruct(own)), DataType::Struct(fields))
                if own.fields.len() == fields.len() =>
            {
                let mut columns = Vec::new();
                for (packed, field) in own.fields.iter().zip(fields) {
                    let next = |row: &mut Bytes| match packed.value_bits {
                        _ if row.is_empty() => Ok(Bytes::new()),
                        Some(bits) => take(row, bits / 8),
                        None => {
                            take_number(row, packed.length_bits / 8).and_then(|len| take(row, len))
                        }
                    };
                    let own = values.iter_mut().map(next).collect::<Decoded<_>>()?;
                    columns.push(packed.values.decode_each(input, own, field.data_type())?);
                }
                arrays::structs(fields, columns, len)
            }
            (Some(Compression::PackedStruct(_)), _) => {
                let width = arrays::width(to).map_or_else(unknown_encoding, Ok)?;
                packed(end_to_end(input, &values, width)?, len, to)
            }
            _ => self.decode_items(input, values, 1, to),
        }
    }

    /// The `per_value` items of each of `values`, which have a bitmap for each level of lists first.
    fn decode_items(
        &self,
        input: &mut Input,
        mut values: Vec<Bytes>,
        per_value: u64,
        to: &DataType,
    ) -> Decoded<ArrayRef> {
        let len = input.reserve((values.len() as u64).saturating_mul(per_value), 0)?;
        match (self.kind.as_ref(), to) {
            (Some(Compression::FixedSizeList(own)), &DataType::FixedSizeList(ref item, size)) => {
                let per_value = per_value.saturating_mul(size as u64);
                let mut validity = None;
                if own.has_validity {
                    let all = validity.insert(BooleanBufferBuilder::new(0));
                    for value in &mut values {
                        let bits = take(value, per_value.div_ceil(8))?;
                        all.append_packed_range(0..per_value as usize, &bits);
                    }
                }
                let mut items =
                    own.items
                        .decode_items(input, values, per_value, item.data_type())?;
                if let Some(mut validity) = validity {
                    items = arrays::with_validity(items, validity.finish())?;
                }
                arrays::lists(item, size as usize, items, len)
            }
            (Some(Compression::Constant(own)), _) if own.value.is_none() => {
                arrays::nulls(input, to, len as u64)
            }
            (Some(Compression::Flat(own)), _) if own.bits.saturating_mul(per_value) % 8 == 0 => {
                let bytes = end_to_end(input, &values, own.bits.saturating_mul(per_value) / 8)?;
                arrays::fixed(to, bytes, own.bits, len)
            }
            _ => unknown_encoding(),
        }
    }
}

fn packed(rows: Bytes, len: usize, to: &DataType) -> Decoded<ArrayRef> {
    let width = arrays::width(to).map_or_else(unknown_encoding, Ok)?;
    arrays::fixed(to, rows, width.saturating_mul(8), len)
}

fn end_to_end(input: &mut Input, values: &[Bytes], width: u64) -> Decoded<Bytes> {
    let mut all = Vec::with_capacity(input.reserve(values.len() as u64, width)? * width as usize);
    for value in values {
        match value.len() as u64 {
            0 => all.resize(all.len() + width as usize, 0),
            len if len == width => all.extend_from_slice(value),
            _ => return malformed("values of another width than their type"),
        }
    }
    Ok(all.into())
}

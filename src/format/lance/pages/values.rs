//! Decodes values by their encoding, from version 2.1 on: many in a few buffers, or one by one.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::DataType;
use bytes::Bytes;

use super::arrays;
use super::codecs::{PACKED_BLOCK, decompress, expand_symbols, split_at_offsets, unpack_block};
use super::input::{Decoded, Input, OrShort, malformed, take, take_number, unknown_encoding};
use super::messages::{CompressionKind, Encoding};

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
            Some(CompressionKind::Flat(flat)) => Ok(flat.bits),
            _ => unknown_encoding(),
        }
    }

    /// The width of the integers that this gives.
    pub(super) fn bits(&self) -> Decoded<u64> {
        match &self.kind {
            Some(CompressionKind::InlineBitpacking(packing)) => Ok(packing.bits),
            Some(CompressionKind::OutOfLineBitpacking(packing)) => Ok(packing.bits),
            Some(CompressionKind::RunLength(run_length)) => run_length.values.bits(),
            Some(CompressionKind::ByteStreamSplit(streams)) => streams.inner.bits(),
            Some(CompressionKind::General(general)) => general.inner.bits(),
            _ => self.flat_bits(),
        }
    }

    /// Whether fixed-size lists may have null items.
    pub(super) fn has_validity(&self) -> bool {
        match &self.kind {
            Some(CompressionKind::FixedSizeList(list)) => {
                list.has_validity || list.items.has_validity()
            }
            Some(CompressionKind::General(general)) => general.inner.has_validity(),
            _ => false,
        }
    }

    /// Whether values that are decoded one by one are stored as they are in memory.
    pub(super) fn is_plain(&self) -> bool {
        match &self.kind {
            Some(CompressionKind::FixedSizeList(list)) => {
                !list.has_validity && list.items.is_plain()
            }
            kind => matches!(
                kind,
                Some(CompressionKind::Flat(_) | CompressionKind::Variable(_))
            ),
        }
    }

    /// `len` values from `buffers`.
    pub(super) fn decode(
        &self,
        input: &mut Input,
        buffers: &mut [Bytes],
        form: Form,
        len: usize,
        to: &DataType,
    ) -> Decoded<ArrayRef> {
        let first = buffers.first().cloned().or_short()?;
        match (self.kind.as_ref(), to) {
            (Some(CompressionKind::General(general)), _) => {
                buffers[0] = decompress(input, general.codec.scheme, first)?;
                general.inner.decode(input, buffers, form, len, to)
            }
            (Some(CompressionKind::Variable(_) | CompressionKind::Fsst(_)), _) => {
                arrays::variable(to, self.split(input, first, form, len)?)
            }
            (
                Some(CompressionKind::FixedSizeList(list)),
                &DataType::FixedSizeList(ref item, size),
            ) => {
                let count = len.saturating_mul(size as usize);
                let buffers = &mut buffers[usize::from(list.has_validity)..];
                let mut items = list
                    .items
                    .decode(input, buffers, form, count, item.data_type())?;
                if list.has_validity {
                    items = arrays::with_validity(items, arrays::bitmap(first, 0, count)?)?;
                }
                arrays::lists(item, size as usize, items, len)
            }
            (Some(CompressionKind::PackedStruct(_)), _) => packed(first, len, to),
            _ => {
                let bits = self.bits()?;
                let bytes = self.fixed_bytes(input, buffers, form, len)?;
                arrays::fixed(to, bytes, bits, len)
            }
        }
    }

    /// At least `len` values of one width, back to back.
    fn fixed_bytes(
        &self,
        input: &mut Input,
        buffers: &[Bytes],
        form: Form,
        len: usize,
    ) -> Decoded<Bytes> {
        let mut bytes = buffers[0].clone();
        let bits = self.bits()?;
        if let Some(CompressionKind::Flat(_)) = self.kind {
            return Ok(bytes);
        }
        if !matches!(bits, 8 | 16 | 32 | 64 | 128) {
            return unknown_encoding();
        }
        let width = bits as usize / 8;
        let size = input.reserve(len as u64, width as u64)? * width;
        let mut plain = Vec::with_capacity(size);
        match &self.kind {
            Some(CompressionKind::InlineBitpacking(_)) => {
                while plain.len() < size {
                    let packed_bits = take_number(&mut bytes, width as u64)?;
                    unpack_block(&mut bytes, bits, packed_bits, &mut plain)?;
                }
            }
            Some(CompressionKind::OutOfLineBitpacking(packing)) => {
                while let left @ 1.. = size.saturating_sub(plain.len()) {
                    // The last few values are left unpacked if that is no longer.
                    match left < PACKED_BLOCK * width && left == bytes.len() {
                        true => plain.extend_from_slice(&bytes),
                        false => {
                            unpack_block(&mut bytes, bits, packing.packed.flat_bits()?, &mut plain)?
                        }
                    }
                }
            }
            Some(CompressionKind::RunLength(run_length))
                if run_length.lengths.flat_bits()? == 8 =>
            {
                run_length.values.flat_bits()?;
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
            Some(CompressionKind::ByteStreamSplit(split)) => {
                split.inner.flat_bits()?;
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
        mut bytes: Bytes,
        form: Form,
        len: usize,
    ) -> Decoded<Vec<Bytes>> {
        let width = match &self.kind {
            Some(CompressionKind::Fsst(fsst)) => {
                let mut values = fsst.codes.split(input, bytes, form, len)?;
                expand_symbols(input, &fsst.symbols, &mut values)?;
                return Ok(values);
            }
            Some(CompressionKind::Variable(variable))
                if let bits @ (32 | 64) = variable.inner.flat_bits()? =>
            {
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
            (Some(CompressionKind::General(general)), _) => {
                for value in &mut values {
                    *value = decompress(input, general.codec.scheme, std::mem::take(value))?;
                }
                general.inner.decode_each(input, values, to)
            }
            (Some(CompressionKind::Variable(_)), _) => arrays::variable(to, values),
            (Some(CompressionKind::Fsst(fsst)), _) => {
                expand_symbols(input, &fsst.symbols, &mut values)?;
                fsst.codes.decode_each(input, values, to)
            }
            (Some(CompressionKind::VariableStruct(variable_struct)), DataType::Struct(fields))
                if variable_struct.fields.len() == fields.len() =>
            {
                let mut columns = Vec::new();
                for (packed, field) in variable_struct.fields.iter().zip(fields) {
                    let next = |row: &mut Bytes| match packed.value_bits {
                        _ if row.is_empty() => Ok(Bytes::new()),
                        Some(bits) => take(row, bits / 8),
                        None => {
                            take_number(row, packed.length_bits / 8).and_then(|len| take(row, len))
                        }
                    };
                    let of_field = values.iter_mut().map(next).collect::<Decoded<_>>()?;
                    columns.push(
                        packed
                            .values
                            .decode_each(input, of_field, field.data_type())?,
                    );
                }
                arrays::structs(fields, columns, len)
            }
            (Some(CompressionKind::PackedStruct(_)), _) => {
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
            (
                Some(CompressionKind::FixedSizeList(list)),
                &DataType::FixedSizeList(ref item, size),
            ) => {
                let per_value = per_value.saturating_mul(size as u64);
                let mut validity = None;
                if list.has_validity {
                    let all = validity.insert(BooleanBufferBuilder::new(0));
                    for value in &mut values {
                        let bits = take(value, per_value.div_ceil(8))?;
                        all.append_packed_range(0..per_value as usize, &bits);
                    }
                }
                let mut items =
                    list.items
                        .decode_items(input, values, per_value, item.data_type())?;
                if let Some(mut validity) = validity {
                    items = arrays::with_validity(items, validity.finish())?;
                }
                arrays::lists(item, size as usize, items, len)
            }
            (Some(CompressionKind::Constant(constant)), _) if constant.value.is_none() => {
                arrays::nulls(input, to, len as u64)
            }
            (Some(CompressionKind::Flat(flat)), _)
                if flat.bits.saturating_mul(per_value) % 8 == 0 =>
            {
                let bytes = end_to_end(input, &values, flat.bits.saturating_mul(per_value) / 8)?;
                arrays::fixed(to, bytes, flat.bits, len)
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

//! Pages of version 2.0, which have Arrow's buffers nearly as they are.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, UInt64Array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use bytes::Bytes;

use super::arrays;
use super::codecs::{LZ4, ZSTD, decompress, expand_symbols};
use super::input::{Decoded, Input, OrShort, malformed, unknown_encoding, within};
use super::layouts::PageRows;
use super::messages::{ArrayEncoding, ArrayKind, FlatArray};

impl<'a> PageRows<'a> {
    fn at(&self, rows: Range<u64>) -> PageRows<'a> {
        PageRows { rows, ..*self }
    }
}

/// The bounds of some lists or values in their elements or bytes, and which of them are not null.
pub(super) struct ListOffsets {
    pub(super) bounds: Vec<u64>,
    pub(super) validity: BooleanBuffer,
}

impl ListOffsets {
    pub(super) fn span(&self) -> Range<u64> {
        self.bounds[0]..self.bounds[self.bounds.len() - 1]
    }
}

impl FlatArray {
    fn bytes(&self, input: &mut Input, page: &PageRows, part: Range<u64>) -> Decoded<Bytes> {
        let buffer = page.buffer(self.buffer.number as usize)?;
        let scheme = match &*self.codec.scheme {
            "" | "none" => return input.read(within(buffer, part.start, part.end - part.start)?),
            "lz4" => LZ4,
            "zstd" => ZSTD,
            _ => return unknown_encoding(),
        };
        let stored = input.read(buffer)?;
        let plain = decompress(input, scheme, stored)?;
        let part = plain
            .get(part.start as usize..part.end as usize)
            .or_short()?;
        Ok(plain.slice_ref(part))
    }
}

impl ArrayEncoding {
    /// Whether no row and nothing within one is null.
    pub(super) fn is_all_valid(&self) -> bool {
        match &self.kind {
            Some(ArrayKind::Nullable(nullable)) => {
                (nullable.no_nulls.as_ref()).is_some_and(|valid| valid.values.is_all_valid())
            }
            Some(ArrayKind::FixedSizeList(list)) => list.items.is_all_valid(),
            kind => matches!(kind, Some(ArrayKind::Flat(_))),
        }
    }

    pub(super) fn is_plain(&self) -> bool {
        match &self.kind {
            Some(ArrayKind::Nullable(nullable)) => {
                (nullable.no_nulls.as_ref()).is_some_and(|valid| valid.values.is_plain())
            }
            Some(ArrayKind::FixedSizeList(list)) => list.items.is_plain(),
            Some(ArrayKind::Binary(binary)) => binary.bytes.is_plain(),
            Some(ArrayKind::Flat(flat)) => matches!(&*flat.codec.scheme, "" | "none"),
            _ => false,
        }
    }

    /// How many elements a page of lists has.
    pub(super) fn list_items(&self) -> u64 {
        match &self.kind {
            Some(ArrayKind::List(list)) => list.items,
            _ => 0,
        }
    }

    pub(super) fn list_offsets(&self, input: &mut Input, page: &PageRows) -> Decoded<ListOffsets> {
        match &self.kind {
            Some(ArrayKind::List(list)) => list.ends.offsets(input, page, list.null_mark),
            _ => unknown_encoding(),
        }
    }

    /// Only ends are stored, and a null's has `null_mark` added.
    fn offsets(&self, input: &mut Input, page: &PageRows, null_mark: u64) -> Decoded<ListOffsets> {
        let rows = &page.rows;
        let ends = self.numbers(input, &page.at(rows.start.saturating_sub(1)..rows.end))?;
        let marked = Vec::from_iter(
            (rows.start == 0)
                .then_some(0)
                .into_iter()
                .chain(ends.values().iter().copied()),
        );
        let bounds = Vec::from_iter(
            marked
                .iter()
                .map(|&end| end.checked_sub(null_mark).unwrap_or(end)),
        );
        let validity = marked[1..].iter().map(|&end| end < null_mark).collect();
        match bounds.is_sorted() {
            true => Ok(ListOffsets { bounds, validity }),
            false => malformed("offsets out of order"),
        }
    }

    fn bits(&self) -> Decoded<u64> {
        match &self.kind {
            Some(ArrayKind::Flat(flat)) => Ok(flat.bits),
            Some(ArrayKind::Nullable(nullable)) => match (&nullable.no_nulls, &nullable.some_nulls)
            {
                (Some(valid), _) => valid.values.bits(),
                (_, Some(with_nulls)) => with_nulls.values.bits(),
                (None, None) => Ok(8),
            },
            _ => unknown_encoding(),
        }
    }

    fn numbers(&self, input: &mut Input, page: &PageRows) -> Decoded<UInt64Array> {
        let numbers = self.decode(input, page, &arrays::unsigned(self.bits()?)?, false)?;
        Ok(arrow_cast::cast(&numbers, &DataType::UInt64)?
            .as_primitive::<UInt64Type>()
            .clone())
    }

    fn split(&self, input: &mut Input, page: &PageRows) -> Decoded<(Vec<Bytes>, BooleanBuffer)> {
        match &self.kind {
            Some(ArrayKind::Fsst(fsst)) => {
                let (mut values, validity) = fsst.codes.split(input, page)?;
                expand_symbols(input, &fsst.symbols, &mut values)?;
                Ok((values, validity))
            }
            Some(ArrayKind::Binary(binary))
                if let Some(ArrayKind::Flat(flat)) = &binary.bytes.kind =>
            {
                let offsets = binary.ends.offsets(input, page, binary.null_mark)?;
                let first = offsets.bounds[0];
                let bytes = flat.bytes(input, page, offsets.span())?;
                input.reserve(offsets.bounds.len() as u64, size_of::<Bytes>() as u64)?;
                let value = |(pair, is_valid): (&[u64], bool)| match is_valid {
                    true => bytes.slice((pair[0] - first) as usize..(pair[1] - first) as usize),
                    false => Bytes::new(),
                };
                let values = offsets
                    .bounds
                    .windows(2)
                    .zip(&offsets.validity)
                    .map(value)
                    .collect();
                Ok((values, offsets.validity))
            }
            _ => unknown_encoding(),
        }
    }

    /// `has_own_keys` is set for a column that was a dictionary before it was written.
    pub(super) fn decode(
        &self,
        input: &mut Input,
        page: &PageRows,
        to: &DataType,
        has_own_keys: bool,
    ) -> Decoded<ArrayRef> {
        let Range { start, end } = page.rows;
        let len = input.reserve(end - start, 0)?;
        let scaled = |by: u64| start.saturating_mul(by)..end.saturating_mul(by);
        match (self.kind.as_ref(), to) {
            (Some(ArrayKind::Flat(flat)), _) => {
                let bits = scaled(flat.bits);
                let bytes = flat.bytes(input, page, bits.start / 8..bits.end.div_ceil(8))?;
                let skipped = (bits.start % 8) as usize;
                Ok(arrays::fixed(to, bytes, flat.bits, skipped + len)?.slice(skipped, len))
            }
            (Some(ArrayKind::Nullable(nullable)), _) => {
                match (&nullable.no_nulls, &nullable.some_nulls) {
                    (Some(valid), _) => valid.values.decode(input, page, to, has_own_keys),
                    (_, Some(with_nulls)) => {
                        let validity =
                            with_nulls
                                .validity
                                .decode(input, page, &DataType::Boolean, false)?;
                        let values = with_nulls.values.decode(input, page, to, has_own_keys)?;
                        arrays::with_validity(values, validity.as_boolean().values().clone())
                    }
                    (None, None) => arrays::nulls(input, to, len as u64),
                }
            }
            (Some(ArrayKind::FixedSizeList(list)), &DataType::FixedSizeList(ref item, size)) => {
                let items = list.items.decode(
                    input,
                    &page.at(scaled(size as u64)),
                    item.data_type(),
                    false,
                )?;
                arrays::lists(item, size as usize, items, len)
            }
            (Some(ArrayKind::Binary(_) | ArrayKind::Fsst(_)), _) => {
                let (values, validity) = self.split(input, page)?;
                arrays::with_validity(arrays::variable(to, values)?, validity)
            }
            (Some(ArrayKind::Dictionary(keyed)), _) => {
                let values =
                    keyed
                        .values
                        .decode(input, &page.at(0..keyed.len.into()), to, false)?;
                let mut keys = keyed.keys.numbers(input, page)?;
                if !has_own_keys {
                    keys = keys.unary_opt(|key| key.checked_sub(1));
                }
                arrays::looked_up(input, &values, &keys)
            }
            (Some(ArrayKind::PackedStruct(packed_struct)), _)
                if let Some(width) = arrays::width(to) =>
            {
                let buffer = page.buffer(packed_struct.buffer.number as usize)?;
                let part = scaled(width);
                let bytes = input.read(within(buffer, part.start, part.end - part.start)?)?;
                arrays::fixed(to, bytes, width.saturating_mul(8), len)
            }
            _ => unknown_encoding(),
        }
    }
}

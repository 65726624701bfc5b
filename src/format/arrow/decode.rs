//! Builds arrays for chosen rows and leaf columns of a record batch. Does no I/O of its own.
//!
//! `arrow-ipc`'s reader is not used because it needs a batch's whole body in memory, and a batch
//! can be a whole table.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, FixedSizeListArray, LargeBinaryArray,
    ListArray, MapArray, NullArray, RecordBatch, StructArray, UInt32Array, make_array,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{ArrowError, DataType, Field, FieldRef};
use arrow_select::take::{TakeOptions, take};
use bytes::{Buf, Bytes};

use super::batches::Batch;
use super::buffers::{Buffers, invalid};
use super::layout::IpcSchema;
use super::meter::Meter;

/// The limit on elements copied from non-contiguous lists. List views may overlap, and so refer to
/// far more elements than are stored.
const MAX_GATHERED: u64 = 1 << 26;

type ArrowResult<T> = Result<T, ArrowError>;

pub(super) struct BatchDecoder {
    pub(super) buffers: Buffers,
    /// The leaf columns to decode, ascending.
    pub(super) leaves: Vec<usize>,
    /// Whether to return text as binary, without UTF-8 validation.
    pub(super) is_text_unchecked: bool,
    /// The dictionaries decoded so far, by node. They stay valid because a decoder serves one
    /// batch.
    pub(super) dictionaries: HashMap<usize, ArrayRef>,
    pub(super) meter: Meter,
}

/// Some rows of one stored array.
struct Slice<'a> {
    batch: Batch<'a>,
    array: usize,
    rows: Range<u64>,
}

impl Slice<'_> {
    fn len(&self) -> usize {
        (self.rows.end - self.rows.start) as usize
    }
}

impl BatchDecoder {
    /// Decodes `rows`. Binary and text become view arrays, variable-size lists become `List`, and
    /// dictionary arrays are expanded to their values.
    pub(super) fn rows(
        &mut self,
        schema: &IpcSchema,
        batch: Batch<'_>,
        rows: Range<u64>,
    ) -> ArrowResult<RecordBatch> {
        self.meter.start(rows.end - rows.start);
        let roots = schema.roots_of(&self.leaves);
        let slice = Slice {
            batch,
            array: 0,
            rows,
        };
        Ok(self.fields(schema, &roots, &slice, None)?.into())
    }

    fn fields(
        &mut self,
        schema: &IpcSchema,
        nodes: &[usize],
        slice: &Slice<'_>,
        nulls: Option<NullBuffer>,
    ) -> ArrowResult<StructArray> {
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        for &node in nodes {
            let leaves = &schema.nodes[node].leaves;
            if self
                .leaves
                .get(self.leaves.partition_point(|&leaf| leaf < leaves.start))
                .is_some_and(|leaf| leaves.contains(leaf))
            {
                let (field, array) = self.field(
                    schema,
                    Slice {
                        batch: slice.batch,
                        array: node,
                        rows: slice.rows.clone(),
                    },
                )?;
                fields.push(field);
                arrays.push(array);
            }
        }
        StructArray::try_new_with_length(fields.into(), arrays, nulls, slice.len())
    }

    fn field(&mut self, schema: &IpcSchema, slice: Slice<'_>) -> ArrowResult<(FieldRef, ArrayRef)> {
        let declared = &schema.nodes[slice.array].field;
        let array = self.array(schema, &slice)?;
        // Some writers put nulls in fields that are declared non-nullable.
        let is_nullable = declared.is_nullable() || array.logical_null_count() > 0;
        Ok((
            Arc::new(Field::new(
                declared.name(),
                array.data_type().clone(),
                is_nullable,
            )),
            array,
        ))
    }

    fn array(&mut self, schema: &IpcSchema, slice: &Slice<'_>) -> ArrowResult<ArrayRef> {
        use DataType::*;
        if slice.rows.end > slice.batch.array(slice.array).len {
            return Err(invalid("an array is shorter than its rows need"));
        }
        let node = &schema.nodes[slice.array];
        (self.meter).add_array(node.field.data_type(), slice.len() as u64)?;
        let child = |rows| Slice {
            batch: slice.batch,
            array: slice.array + 1,
            rows,
        };
        Ok(match node.field.data_type() {
            Struct(_) => {
                let nulls = self.nulls(slice)?;
                Arc::new(self.fields(schema, &node.children, slice, nulls)?)
            }
            &FixedSizeList(_, len) => {
                let (field, elements) = self.field(
                    schema,
                    child(slice.rows.start * len as u64..slice.rows.end * len as u64),
                )?;
                Arc::new(FixedSizeListArray::try_new_with_length(
                    field,
                    len,
                    elements,
                    self.nulls(slice)?,
                    slice.len(),
                )?)
            }
            list @ (List(_) | LargeList(_) | ListView(_) | LargeListView(_) | Map(..)) => {
                let nulls = self.nulls(slice)?;
                let spans = self.spans(list, slice, nulls.as_ref())?;
                let (field, elements) = self.gathered(schema, child(0..0), &spans)?;
                let offsets = OffsetBuffer::from_lengths(
                    spans.iter().map(|span| (span.end - span.start) as usize),
                );
                match (list, elements.as_struct_opt()) {
                    (Map(_, is_sorted), Some(entries)) => Arc::new(MapArray::try_new(
                        field,
                        offsets,
                        entries.clone(),
                        nulls,
                        *is_sorted,
                    )?),
                    _ => Arc::new(ListArray::try_new(field, offsets, elements, nulls)?),
                }
            }
            Dictionary(keys, values) => {
                let keys = self.leaf(keys, slice)?;
                let values = self.dictionary(schema, values, slice)?;
                take(&values, &keys, Some(TakeOptions { check_bounds: true }))?
            }
            other => self.leaf(other, slice)?,
        })
    }

    /// The range of each row's elements. A null list gets an empty range, whatever its offsets say.
    fn spans(
        &mut self,
        list: &DataType,
        slice: &Slice<'_>,
        nulls: Option<&NullBuffer>,
    ) -> ArrowResult<Vec<Range<u64>>> {
        let width = if matches!(list, DataType::LargeList(_) | DataType::LargeListView(_)) {
            8
        } else {
            4
        };
        let mut spans: Vec<_> = match list {
            DataType::ListView(_) | DataType::LargeListView(_) => {
                let starts = self.numbers(slice, 1, width, 0)?;
                let lens = self.numbers(slice, 2, width, 0)?;
                starts
                    .into_iter()
                    .zip(lens)
                    .map(|(start, len)| start..start.saturating_add(len))
                    .collect()
            }
            _ => self
                .offsets(slice, width)?
                .windows(2)
                .map(|pair| pair[0]..pair[1])
                .collect(),
        };
        spans
            .iter_mut()
            .zip(nulls.into_iter().flatten())
            .filter(|(_, is_valid)| !is_valid)
            .for_each(|(span, _)| *span = 0..0);
        Ok(spans)
    }

    /// The elements of `spans`, concatenated.
    fn gathered(
        &mut self,
        schema: &IpcSchema,
        elements: Slice<'_>,
        spans: &[Range<u64>],
    ) -> ArrowResult<(FieldRef, ArrayRef)> {
        let used = || spans.iter().filter(|span| !span.is_empty());
        let hull = used()
            .cloned()
            .reduce(|hull, span| hull.start.min(span.start)..hull.end.max(span.end))
            .unwrap_or(0..0);
        let bytes_before = self.meter.bytes();
        let first = hull.start;
        let (field, array) = self.field(
            schema,
            Slice {
                rows: hull,
                ..elements
            },
        )?;
        if used()
            .zip(used().skip(1))
            .all(|(span, next)| span.end == next.start)
        {
            return Ok((field, array));
        }
        if used().map(|span| span.end - span.start).sum::<u64>() > MAX_GATHERED {
            return Err(invalid(
                "lists that are not end to end have over the limit of 2^26 elements",
            ));
        }
        // Spans that overlap may each copy all of the elements.
        let mut pairs = used().zip(used().skip(1));
        let copies = match pairs.all(|(span, next)| span.end <= next.start) {
            true => 1,
            false => used().count() as u64,
        };
        let bytes = self.meter.bytes() - bytes_before;
        self.meter.add(bytes.saturating_mul(copies))?;
        let positions: UInt32Array = used()
            .cloned()
            .flatten()
            .map(|position| (position - first) as u32)
            .collect();
        Ok((field, take(&array, &positions, None)?))
    }

    fn dictionary(
        &mut self,
        schema: &IpcSchema,
        values: &DataType,
        user: &Slice<'_>,
    ) -> ArrowResult<ArrayRef> {
        if let Some(decoded) = self.dictionaries.get(&user.array) {
            return Ok(decoded.clone());
        }
        // A dictionary is decoded once for all rows, in memory of its own.
        let meter = std::mem::replace(&mut self.meter, Meter::new(u64::MAX, u64::MAX));
        let whole = |batch: Batch<'_>| {
            let rows = 0..batch.array(0).len;
            self.leaf(
                values,
                &Slice {
                    batch,
                    array: 0,
                    rows,
                },
            )
        };
        // Add an empty array, because an all-null column may have no dictionary batch.
        let batches = (schema.dictionary_of(user.batch, user.array)).chain([user.batch.emptied()]);
        let parts = batches.map(whole).collect::<ArrowResult<Vec<_>>>();
        self.meter = meter;
        let parts = parts?;
        let oldest_first = Vec::from_iter(parts.iter().rev().map(Arc::as_ref));
        let decoded = arrow_select::concat::concat(&oldest_first)?;
        self.dictionaries.insert(user.array, decoded.clone());
        Ok(decoded)
    }

    fn leaf(&mut self, data_type: &DataType, slice: &Slice<'_>) -> ArrowResult<ArrayRef> {
        use DataType::*;
        let width = match data_type {
            Null => return Ok(Arc::new(NullArray::new(slice.len()))),
            Boolean => {
                return Ok(Arc::new(BooleanArray::new(
                    self.bits(slice, 1)?,
                    self.nulls(slice)?,
                )));
            }
            Binary | Utf8 | LargeBinary | LargeUtf8 | BinaryView | Utf8View => {
                let bytes = match data_type {
                    BinaryView | Utf8View => self.views(slice)?,
                    _ => self.blobs(
                        slice,
                        if matches!(data_type, Binary | Utf8) {
                            4
                        } else {
                            8
                        },
                    )?,
                };
                let is_text =
                    matches!(data_type, Utf8 | LargeUtf8 | Utf8View) && !self.is_text_unchecked;
                return Ok(if is_text {
                    Arc::new(bytes.to_string_view()?)
                } else {
                    Arc::new(bytes)
                });
            }
            FixedSizeBinary(len) => *len as u64,
            other => other.primitive_width().ok_or_else(|| {
                invalid("is a union or is run-end encoded, which shardfs does not read")
            })? as u64,
        };
        let values = self.read(slice, 1, slice.rows.start * width..slice.rows.end * width)?;
        let data = ArrayData::builder(data_type.clone())
            .len(slice.len())
            .nulls(self.nulls(slice)?);
        Ok(make_array(
            data.add_buffer(values.into()).align_buffers(true).build()?,
        ))
    }

    /// Does not copy values, so an uncompressed value's address still tells where it is in the
    /// object.
    fn blobs(&mut self, slice: &Slice<'_>, width: u64) -> ArrowResult<BinaryViewArray> {
        let offsets = self.offsets(slice, width)?;
        let span = offsets[0]..offsets[offsets.len() - 1];
        self.meter.add_blobs(span.end - span.start)?;
        let values = self.read(slice, 2, span)?;
        let offsets =
            OffsetBuffer::from_lengths(offsets.windows(2).map(|pair| (pair[1] - pair[0]) as usize));
        Ok((&LargeBinaryArray::try_new(offsets, values.into(), self.nulls(slice)?)?).into())
    }

    /// Reads only the range of each data buffer that the views point into.
    fn views(&mut self, slice: &Slice<'_>) -> ArrowResult<BinaryViewArray> {
        let stored = self.read(slice, 1, slice.rows.start * 16..slice.rows.end * 16)?;
        let nulls = self.nulls(slice)?;
        let mut views: Vec<_> = stored
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u128::from_le_bytes)
            .collect();
        views
            .iter_mut()
            .zip(nulls.iter().flatten())
            .filter(|(_, is_valid)| !is_valid)
            .for_each(|(view, _)| *view = 0);
        let is_long = |view: &u128| *view as u32 > MAX_INLINE_VIEW_LEN;
        let mut spans = vec![(u64::MAX, 0); slice.batch.array(slice.array).buffers.len() - 2];
        for view in views.iter().copied().filter(is_long).map(ByteView::from) {
            let (start, end) = spans
                .get_mut(view.buffer_index as usize)
                .ok_or_else(|| invalid("a view is of no buffer"))?;
            *start = u64::from(view.offset).min(*start);
            *end = (u64::from(view.offset) + u64::from(view.length)).max(*end);
        }
        for view in views.iter_mut().filter(|view| is_long(view)) {
            let long = ByteView::from(*view);
            *view = long
                .with_offset(long.offset - spans[long.buffer_index as usize].0 as u32)
                .as_u128();
        }
        // Views may be scattered: Polars does not move string data when it shuffles or sorts rows.
        let spanned: u64 = spans
            .iter()
            .map(|(start, end)| end.saturating_sub(*start))
            .sum();
        let is_scattered = spanned
            > 4 * views
                .iter()
                .map(|&view| u64::from(view as u32))
                .sum::<u64>();
        let read = |(&buffer, (start, end))| {
            self.buffers
                .read(buffer, slice.batch.codec, start..end, is_scattered)
                .map(Buffer::from)
        };
        let array = slice.batch.array(slice.array);
        let buffers: Vec<_> = array.buffers[2..]
            .iter()
            .zip(spans)
            .map(read)
            .collect::<ArrowResult<_>>()?;
        BinaryViewArray::try_new(views.into(), buffers, nulls)
    }

    fn offsets(&mut self, slice: &Slice<'_>, width: u64) -> ArrowResult<Vec<u64>> {
        // An empty array may have no offsets at all.
        let offsets = if slice.rows.is_empty() {
            vec![0]
        } else {
            self.numbers(slice, 1, width, 1)?
        };
        offsets
            .is_sorted()
            .then_some(offsets)
            .ok_or_else(|| invalid("its offsets are out of order"))
    }

    /// Reads one integer per row, plus `extra` more. Negative values wrap to beyond any buffer's
    /// end.
    fn numbers(
        &mut self,
        slice: &Slice<'_>,
        buffer: usize,
        width: u64,
        extra: u64,
    ) -> ArrowResult<Vec<u64>> {
        let bytes = self.read(
            slice,
            buffer,
            slice.rows.start * width..(slice.rows.end + extra) * width,
        )?;
        Ok(bytes
            .chunks(width as usize)
            .map(|mut number| number.get_int_le(width as usize) as u64)
            .collect())
    }

    fn nulls(&mut self, slice: &Slice<'_>) -> ArrowResult<Option<NullBuffer>> {
        (slice.batch.array(slice.array).nulls > 0)
            .then(|| self.bits(slice, 0).map(NullBuffer::new))
            .transpose()
    }

    fn bits(&mut self, slice: &Slice<'_>, buffer: usize) -> ArrowResult<BooleanBuffer> {
        let bytes = self.read(
            slice,
            buffer,
            slice.rows.start / 8..slice.rows.end.div_ceil(8),
        )?;
        Ok(BooleanBuffer::new(
            bytes.into(),
            slice.rows.start as usize % 8,
            slice.len(),
        ))
    }

    fn read(&mut self, slice: &Slice<'_>, buffer: usize, part: Range<u64>) -> ArrowResult<Bytes> {
        self.buffers.read(
            slice.batch.array(slice.array).buffers[buffer],
            slice.batch.codec,
            part,
            false,
        )
    }
}

//! Columns whose cells are arrays of several dimensions: nested lists, and Arrow's
//! `fixed_shape_tensor`. Does no I/O.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{ArrowError, DataType, FieldRef};
use bytes::Bytes;
use serde::Deserialize;

use super::numbers::{Flat, Shape};
use crate::encoding::npy::Dtype;
use crate::table::schema::{FIXED_SHAPE_TENSOR, Values};

/// NumPy's limit, less the dimension of a column's rows.
const MAX_DIMENSIONS: usize = 31;

pub(in crate::table) struct Tensor {
    pub(in crate::table) dtype: Dtype,
    pub(in crate::table) has_nan: bool,
    /// The length of each level of lists, where the type fixes it.
    levels: Vec<Option<u64>>,
    /// How the innermost lists divide further.
    inner: Option<FixedShape>,
}

/// The metadata of a `fixed_shape_tensor`.
#[derive(Deserialize)]
struct FixedShape {
    /// As stored.
    shape: Vec<u64>,
    /// For each logical dimension, the stored one.
    #[serde(alias = "permutations")]
    permutation: Option<Vec<usize>>,
}

impl FixedShape {
    /// `None` unless `field` is such a tensor, with metadata that fits its lists.
    fn of(field: &FieldRef, len: u64) -> Option<Self> {
        (field.extension_type_name()? == FIXED_SHAPE_TENSOR).then_some(())?;
        let mut parsed: Self = serde_json::from_str(field.extension_type_metadata()?).ok()?;
        let mut order = parsed.permutation.take();
        let in_order = Vec::from_iter(0..parsed.shape.len());
        parsed.permutation = order.clone().filter(|order| *order != in_order);
        order.iter_mut().for_each(|order| order.sort_unstable());
        let size = parsed
            .shape
            .iter()
            .try_fold(1_u64, |size, &len| size.checked_mul(len));
        (size == Some(len) && order.is_none_or(|order| order == in_order)).then_some(parsed)
    }
}

impl Tensor {
    /// `None` also where a [`Shape`] has all the dimensions, as for lists of fixed size.
    pub(in crate::table) fn of(mut field: &FieldRef) -> Option<Self> {
        let has_shape = Shape::of(field.data_type()).is_some();
        let mut levels = Vec::new();
        let mut inner = None;
        loop {
            let (element, len) = match field.data_type() {
                DataType::List(element) => (element, None),
                DataType::FixedSizeList(element, len) => (element, u64::try_from(*len).ok()),
                _ => break,
            };
            inner = len.and_then(|len| FixedShape::of(field, len));
            field = element;
            levels.push(len);
        }
        let number = Shape::of(field.data_type())?;
        let dimensions = levels.len()
            + inner
                .as_ref()
                .map_or(0, |fixed: &FixedShape| fixed.shape.len());
        ((!has_shape || inner.is_some()) && dimensions <= MAX_DIMENSIONS).then(|| Self {
            dtype: number.dtype,
            has_nan: number.has_nan(),
            levels,
            inner,
        })
    }

    /// The lengths of the lists, if the type fixes them all.
    pub(in crate::table) fn fixed_lengths(&self) -> Option<Vec<u64>> {
        self.levels.iter().copied().collect()
    }

    pub(in crate::table) fn is_permuted(&self) -> bool {
        self.inner
            .as_ref()
            .is_some_and(|inner| inner.permutation.is_some())
    }

    /// The length of the lists at each level of `rows`. `None` if any is null or of another length.
    pub(in crate::table) fn lengths(&self, rows: &Values) -> Option<Vec<u64>> {
        let mut array = rows.array.clone();
        let mut nulls = rows.nulls.clone();
        let mut lengths = Vec::new();
        for fixed in &self.levels {
            nulls
                .is_none_or(|nulls| nulls.null_count() == 0)
                .then_some(())?;
            let (len, elements): (_, ArrayRef) = match fixed {
                Some(len) => (*len, array.as_fixed_size_list().values().clone()),
                None => {
                    let lists = array.as_list::<i32>();
                    let mut all = lists.offsets().lengths();
                    let len = all.next().unwrap_or(0);
                    all.all(|other| other == len).then_some(())?;
                    let start = lists.value_offsets()[0] as usize;
                    (len as u64, lists.values().slice(start, len * lists.len()))
                }
            };
            nulls = elements.logical_nulls();
            array = elements;
            lengths.push(len);
        }
        (self.has_nan || nulls.is_none_or(|nulls| nulls.null_count() == 0)).then_some(lengths)
    }

    /// The shape of a cell whose lists have `lengths`.
    pub(in crate::table) fn shape(&self, lengths: &[u64]) -> Vec<u64> {
        let Some(FixedShape { shape, permutation }) = &self.inner else {
            return lengths.to_vec();
        };
        let logical = (0..shape.len()).map(|dimension| {
            shape[permutation
                .as_ref()
                .map_or(dimension, |order| order[dimension])]
        });
        lengths[..lengths.len() - 1]
            .iter()
            .copied()
            .chain(logical)
            .collect()
    }

    /// The numbers of `rows`, in C order.
    pub(in crate::table) fn to_bytes(&self, rows: Values) -> Result<Bytes, ArrowError> {
        let stored = Flat::of(rows).to_bytes()?;
        let Some(FixedShape {
            shape,
            permutation: Some(order),
        }) = self.inner.as_ref().filter(|_| !stored.is_empty())
        else {
            return Ok(stored);
        };
        let width = self.dtype.width as usize;
        let mut offsets = vec![0];
        for &dimension in order {
            let stride = width * shape[dimension + 1..].iter().product::<u64>() as usize;
            let along =
                |start| (0..shape[dimension] as usize).map(move |step| start + step * stride);
            offsets = offsets.into_iter().flat_map(along).collect();
        }
        let mut logical = Vec::with_capacity(stored.len());
        for tensor in stored.chunks(width * offsets.len()) {
            offsets
                .iter()
                .for_each(|&at| logical.extend_from_slice(&tensor[at..at + width]));
        }
        Ok(logical.into())
    }
}

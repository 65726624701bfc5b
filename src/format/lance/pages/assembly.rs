//! Puts decoded leaves together as the nested arrays that they were.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef};
use bytes::Bytes;

use super::input::{Decoded, OrShort, malformed};
use super::levels::{Layer, Shredded};
use super::{arrays, jsonb};

/// Some rows of one column.
pub(in crate::format) struct Leaf {
    pub(in crate::format) values: ArrayRef,
    /// For each field around it, from the innermost outward: its validity, and a list's starts.
    around: Vec<(BooleanBuffer, Option<Vec<i32>>)>,
}

impl Leaf {
    pub(super) fn new(shredded: Shredded, to: &DataType) -> Decoded<Self> {
        let finish = |mut layer: Layer| (layer.validity.finish(), layer.starts);
        let mut around = Vec::from_iter(shredded.layers.into_iter().map(finish));
        let values =
            arrays::with_validity(arrays::joined(to, &shredded.values)?, around.remove(0).0)?;
        Ok(Self { values, around })
    }

    /// The same rows with `values` in place of their own, where those are not null.
    pub(in crate::format) fn with_values(
        self,
        values: Vec<Option<Bytes>>,
        to: &DataType,
    ) -> Decoded<Self> {
        let validity = values.iter().map(Option::is_some).collect();
        let values = arrays::variable(
            to,
            values.into_iter().map(Option::unwrap_or_default).collect(),
        )?;
        let values = arrays::with_validity(values, validity)?;
        Ok(Self { values, ..self })
    }

    /// Takes blobs that are JSON in its binary form.
    pub(in crate::format) fn with_json_as_text(self, to: &DataType) -> Decoded<Self> {
        let text = |stored: Option<&[u8]>| match stored.map(jsonb::to_text) {
            Some(None) => malformed("JSON in a form that shardfs does not read"),
            text => Ok(text.flatten().map(Bytes::from)),
        };
        let values = self
            .values
            .as_binary_view()
            .iter()
            .map(text)
            .collect::<Decoded<_>>()?;
        self.with_values(values, to)
    }
}

/// The array of the top-level `field`, whose leaves are next in `leaves`.
pub(in crate::format) fn assemble(field: &Field, leaves: &mut &[Leaf]) -> Decoded<ArrayRef> {
    assemble_at(field, 0, leaves)
}

fn assemble_at(field: &Field, depth: usize, leaves: &mut &[Leaf]) -> Decoded<ArrayRef> {
    let all = *leaves;
    let first = all.first().or_short()?;
    let Some((validity, starts)) = first.around.iter().rev().nth(depth) else {
        *leaves = &leaves[1..];
        return only_wanted(&first.values, field.data_type());
    };
    let mut part = |part: &FieldRef| assemble_at(part, depth + 1, leaves);
    let nulls = Some(NullBuffer::new(validity.clone())).filter(|nulls| nulls.null_count() > 0);
    let offsets = |elements: &ArrayRef| {
        let ends = Vec::from_iter(
            starts
                .iter()
                .flatten()
                .copied()
                .chain([elements.len() as i32]),
        );
        match ends.is_sorted() && ends[0] >= 0 {
            true => Ok(OffsetBuffer::new(ends.into())),
            false => malformed("offsets out of order"),
        }
    };
    Ok(match field.data_type() {
        DataType::Struct(fields) => {
            let columns = fields.iter().map(part).collect::<Decoded<_>>()?;
            // A field that was added later may have a value where the others have a null struct.
            let of_struct = all[..all.len() - leaves.len()].iter();
            let each = of_struct.filter_map(|leaf| leaf.around.iter().rev().nth(depth));
            let each = each.filter(|(of_leaf, _)| of_leaf.len() == validity.len());
            let any = each.fold(validity.clone(), |any, (of_leaf, _)| &any | of_leaf);
            arrays::with_validity(arrays::structs(fields, columns, validity.len())?, any)?
        }
        DataType::List(element) => {
            let elements = part(element)?;
            Arc::new(ListArray::try_new(
                element.clone(),
                offsets(&elements)?,
                elements,
                nulls,
            )?)
        }
        DataType::Map(entries, _) => {
            let pairs = part(entries)?;
            let offsets = offsets(&pairs)?;
            let pairs = pairs.as_struct().clone();
            Arc::new(MapArray::try_new(
                entries.clone(),
                offsets,
                pairs,
                nulls,
                false,
            )?)
        }
        _ => return malformed("another nesting than its column"),
    })
}

/// A packed struct is decoded whole, though only some of its fields may be wanted.
fn only_wanted(values: &ArrayRef, to: &DataType) -> Decoded<ArrayRef> {
    let (Some(whole), DataType::Struct(fields)) = (values.as_struct_opt(), to) else {
        return Ok(values.clone());
    };
    let column = |field: &FieldRef| {
        only_wanted(
            whole.column_by_name(field.name()).or_short()?,
            field.data_type(),
        )
    };
    let columns = fields.iter().map(column).collect::<Decoded<_>>()?;
    let validity = (0..whole.len()).map(|row| whole.is_valid(row)).collect();
    arrays::with_validity(arrays::structs(fields, columns, whole.len())?, validity)
}

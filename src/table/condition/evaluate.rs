//! Runs a predicate on a batch of rows.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum, RecordBatch};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::ArrowError;

use super::domain::Domain;
use super::predicate::{Predicate, PredicateNode, Term, truths};

impl Predicate {
    /// The rows of `batch` for which the predicate is true.
    pub(in crate::table) fn evaluate(
        &self,
        batch: &RecordBatch,
    ) -> Result<BooleanBuffer, ArrowError> {
        let columns = self.columns.iter().map(|path| column(batch, path));
        let mut rows = BatchValues {
            len: batch.num_rows(),
            columns: columns.collect::<Result<_, _>>()?,
            converted: HashMap::new(),
        };
        rows.passing(&self.root)
    }
}

/// The values at `path`, which are null wherever a struct around them is.
fn column(batch: &RecordBatch, path: &[String]) -> Result<ArrayRef, ArrowError> {
    let missing = || ArrowError::SchemaError(format!("{} was not decoded", path.join(".")));
    let mut values = batch.column_by_name(&path[0]).ok_or_else(missing)?;
    let mut outer_nulls = None;
    for name in &path[1..] {
        outer_nulls = NullBuffer::union(outer_nulls.as_ref(), values.nulls());
        values = (values.as_struct().column_by_name(name)).ok_or_else(missing)?;
    }
    match outer_nulls {
        Some(nulls) => {
            arrow_select::nullif::nullif(values, &BooleanArray::new(!nulls.inner(), None))
        }
        None => Ok(values.clone()),
    }
}

struct BatchValues {
    len: usize,
    columns: Vec<ArrayRef>,
    /// A list after `in` compares one column many times.
    converted: HashMap<(usize, Domain), ArrayRef>,
}

impl BatchValues {
    fn passing(&mut self, node: &PredicateNode) -> Result<BooleanBuffer, ArrowError> {
        let all = BooleanBuffer::new_set;
        let none = BooleanBuffer::new_unset;
        Ok(match node {
            PredicateNode::Constant(true) => all(self.len),
            PredicateNode::Constant(false) => none(self.len),
            PredicateNode::All(parts) => (parts.iter()).try_fold(all(self.len), |rows, part| {
                self.passing(part).map(|of_part| &rows & &of_part)
            })?,
            PredicateNode::Any(parts) => (parts.iter())
                .try_fold(none(self.len), |rows, part| {
                    self.passing(part).map(|of_part| &rows | &of_part)
                })?,
            PredicateNode::Compare(how, domain, [left, right]) => {
                let [left, right] = [self.values(left, *domain)?, self.values(right, *domain)?];
                truths(&how.apply(&*left, &*right)?)
            }
            PredicateNode::IsNull { column, is_negated } => {
                let nulls = self.columns[*column].logical_nulls();
                let are_values = nulls.map_or_else(|| all(self.len), NullBuffer::into_inner);
                if *is_negated {
                    are_values
                } else {
                    !&are_values
                }
            }
            PredicateNode::Like {
                column,
                pattern,
                is_negated,
            } => truths(&pattern.apply(&self.columns[*column], *is_negated)?),
        })
    }

    fn values(&mut self, term: &Term, domain: Domain) -> Result<Box<dyn Datum>, ArrowError> {
        let column = match term {
            Term::Constant(value) => return Ok(Box::new(value.clone())),
            Term::Column(column) => *column,
        };
        let values = match self.converted.get(&(column, domain)) {
            Some(values) => values.clone(),
            None => domain.convert(&self.columns[column])?,
        };
        self.converted.insert((column, domain), values.clone());
        Ok(Box::new(values))
    }
}

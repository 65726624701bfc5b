//! Runs a predicate on statistics, to find the row groups or pages in which no row can pass.

use arrow_array::{Array, ArrayRef, BooleanArray, Datum, UInt64Array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::ArrowError;
use arrow_select::take::take;

use super::domain::Domain;
use super::predicate::{Predicate, PredicateNode, Term};
use super::syntax::Comparison;

/// One column's statistics, with an element for each zone: a row group, or a page.
pub(crate) struct ZoneMap {
    /// Null where unknown. No value is less, and none that is greater than `max` or NaN.
    pub(crate) min: ArrayRef,
    pub(crate) max: ArrayRef,
    pub(crate) may_have_nulls: BooleanBuffer,
    pub(crate) may_have_values: BooleanBuffer,
}

impl ZoneMap {
    /// The map of `zones`, which may repeat.
    pub(in crate::table) fn take(&self, zones: &[usize]) -> Result<Self, ArrowError> {
        let numbers: UInt64Array = zones.iter().map(|&zone| zone as u64).collect();
        let bits = |all: &BooleanBuffer| zones.iter().map(|&zone| all.value(zone)).collect();
        Ok(Self {
            min: take(&self.min, &numbers, None)?,
            max: take(&self.max, &numbers, None)?,
            may_have_nulls: bits(&self.may_have_nulls),
            may_have_values: bits(&self.may_have_values),
        })
    }
}

impl Predicate {
    /// Which of `len` zones may have a row that passes. `maps` has an entry for each column.
    pub(in crate::table) fn may_pass(&self, maps: &[Option<ZoneMap>], len: usize) -> BooleanBuffer {
        Zones { maps, len }.may_pass(&self.root)
    }
}

struct Zones<'a> {
    maps: &'a [Option<ZoneMap>],
    len: usize,
}

/// The least and the greatest value of a term.
type TermBounds = [Box<dyn Datum>; 2];

impl Zones<'_> {
    fn may_pass(&self, node: &PredicateNode) -> BooleanBuffer {
        let all = BooleanBuffer::new_set;
        let none = BooleanBuffer::new_unset;
        match node {
            PredicateNode::Constant(false) => none(self.len),
            PredicateNode::All(parts) => {
                (parts.iter()).fold(all(self.len), |zones, part| &zones & &self.may_pass(part))
            }
            PredicateNode::Any(parts) => {
                (parts.iter()).fold(none(self.len), |zones, part| &zones | &self.may_pass(part))
            }
            test => self.may_pass_test(test).unwrap_or_else(|| all(self.len)),
        }
    }

    /// `None` if the statistics are missing, or cannot be used.
    fn may_pass_test(&self, test: &PredicateNode) -> Option<BooleanBuffer> {
        match test {
            PredicateNode::IsNull { column, is_negated } => {
                let map = self.maps[*column].as_ref()?;
                Some(
                    if *is_negated {
                        &map.may_have_values
                    } else {
                        &map.may_have_nulls
                    }
                    .clone(),
                )
            }
            PredicateNode::Like { column, .. } => {
                Some(self.maps[*column].as_ref()?.may_have_values.clone())
            }
            PredicateNode::Compare(how, domain, terms) => {
                let [left, right] = terms.each_ref().map(|term| self.bounds(term, *domain));
                let mut zones = may_hold(*how, &left?, &right?).ok()?;
                for term in terms {
                    if let Term::Column(column) = term {
                        zones = &zones & &self.maps[*column].as_ref()?.may_have_values;
                    }
                }
                Some(zones)
            }
            _ => None,
        }
    }

    fn bounds(&self, term: &Term, domain: Domain) -> Option<TermBounds> {
        Some(match term {
            Term::Constant(value) => [Box::new(value.clone()), Box::new(value.clone())],
            Term::Column(column) => {
                let map = self.maps[*column].as_ref()?;
                let [min, max] = [&map.min, &map.max].map(|bound| domain.convert(bound).ok());
                [Box::new(min?), Box::new(max?)]
            }
        })
    }
}

fn may_hold(
    how: Comparison,
    [left_min, left_max]: &TermBounds,
    [right_min, right_max]: &TermBounds,
) -> Result<BooleanBuffer, ArrowError> {
    let at_least_one = |how: Comparison, left: &dyn Datum, right: &dyn Datum| {
        how.apply(left, right).map(|results| not_false(&results))
    };
    let below = |how| at_least_one(how, &**left_min, &**right_max);
    let above = |how| at_least_one(how, &**left_max, &**right_min);
    Ok(match how {
        Comparison::Less | Comparison::AtMost => below(how)?,
        Comparison::Greater | Comparison::AtLeast => above(how)?,
        Comparison::Equal => &below(Comparison::AtMost)? & &above(Comparison::AtLeast)?,
        Comparison::NotEqual => &below(Comparison::Less)? | &above(Comparison::Greater)?,
    })
}

fn not_false(results: &BooleanArray) -> BooleanBuffer {
    match results.nulls() {
        Some(nulls) => results.values() | &!nulls.inner(),
        None => results.values().clone(),
    }
}

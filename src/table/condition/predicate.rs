//! A condition bound to the columns of one table.

use std::collections::HashMap;

use arrow_array::{Array, ArrayRef, BooleanArray, Datum, Scalar, StringViewArray};
use arrow_buffer::BooleanBuffer;
use arrow_ord::cmp;
use arrow_schema::{ArrowError, DataType, Fields};
use arrow_string::like;

use super::domain::Domain;
use super::syntax::{Comparison, Condition, Operand, Pattern, Test, TestKind, fields_along};
use crate::table::schema_file::type_name;

pub(crate) struct Predicate {
    /// The paths of the columns to read, which [`Term::Column`] numbers.
    pub(in crate::table) columns: Vec<Vec<String>>,
    pub(super) root: PredicateNode,
    /// Whether an earlier release, which took every quoted value as text, had other results.
    pub(in crate::table) is_corrected: bool,
}

/// A table's `key=value` folder with one key.
pub(crate) struct Partition {
    /// `None` for a null, or if the table is below no such folder.
    pub(in crate::table) value: Option<String>,
    /// The type of the values in all of the series, unless that is text.
    pub(in crate::table) domain: Option<Domain>,
}

pub(super) enum PredicateNode {
    Constant(bool),
    All(Vec<PredicateNode>),
    Any(Vec<PredicateNode>),
    Compare(Comparison, Domain, [Term; 2]),
    IsNull {
        column: usize,
        is_negated: bool,
    },
    Like {
        column: usize,
        pattern: Pattern,
        is_negated: bool,
    },
}

#[derive(Clone)]
pub(super) enum Term {
    Column(usize),
    /// Already in the comparison's domain.
    Constant(Scalar<ArrayRef>),
}

impl Comparison {
    pub(super) fn apply(
        self,
        left: &dyn Datum,
        right: &dyn Datum,
    ) -> Result<BooleanArray, ArrowError> {
        match self {
            Self::Equal => cmp::eq(left, right),
            Self::NotEqual => cmp::neq(left, right),
            Self::Less => cmp::lt(left, right),
            Self::AtMost => cmp::lt_eq(left, right),
            Self::Greater => cmp::gt(left, right),
            Self::AtLeast => cmp::gt_eq(left, right),
        }
    }
}

impl Pattern {
    pub(super) fn apply(
        &self,
        texts: &dyn Array,
        negated: bool,
    ) -> Result<BooleanArray, ArrowError> {
        let kernel = match (self.ignores_case, negated) {
            (false, false) => like::like,
            (false, true) => like::nlike,
            (true, false) => like::ilike,
            (true, true) => like::nilike,
        };
        kernel(&texts, &StringViewArray::new_scalar(&self.text))
    }
}

/// Where `results` is true, and so neither false nor null.
pub(super) fn truths(results: &BooleanArray) -> BooleanBuffer {
    match results.nulls() {
        Some(nulls) => results.values() & nulls.inner(),
        None => results.values().clone(),
    }
}

impl Predicate {
    /// `partitions` has the table's `key=value` folders, whose values are taken as literals. So a
    /// table that they rule out gets a constant predicate.
    pub(in crate::table) fn bind(
        condition: &Condition,
        fields: &Fields,
        partitions: &HashMap<String, Partition>,
    ) -> Result<Self, String> {
        let mut binder = Binder {
            fields,
            partitions,
            columns: Vec::new(),
            is_corrected: false,
        };
        let root = binder.node(condition)?;
        Ok(Self {
            columns: binder.columns,
            root,
            is_corrected: binder.is_corrected,
        })
    }

    /// The result for every row, if it depends on no column.
    pub(in crate::table) fn as_constant(&self) -> Option<bool> {
        self.root.as_constant()
    }
}

impl PredicateNode {
    fn as_constant(&self) -> Option<bool> {
        match *self {
            Self::Constant(truth) => Some(truth),
            _ => None,
        }
    }

    /// `and` or `or`, with constants folded.
    fn joined(needs_all: bool, mut parts: Vec<Self>) -> Self {
        let is = |part: &Self, truth| matches!(part, Self::Constant(known) if *known == truth);
        if parts.iter().any(|part| is(part, !needs_all)) {
            return Self::Constant(!needs_all);
        }
        parts.retain(|part| !is(part, needs_all));
        match needs_all {
            _ if parts.is_empty() => Self::Constant(needs_all),
            true => Self::All(parts),
            false => Self::Any(parts),
        }
    }

    fn constant(result: Result<BooleanArray, ArrowError>) -> Result<Self, String> {
        let result = result.map_err(|error| error.to_string())?;
        Ok(Self::Constant(truths(&result).value(0)))
    }

    /// A term is `None` for a null.
    fn compare(how: Comparison, domain: Domain, terms: [&Option<Term>; 2]) -> Result<Self, String> {
        match terms {
            [Some(Term::Constant(left)), Some(Term::Constant(right))] => {
                Self::constant(how.apply(left, right))
            }
            [Some(left), Some(right)] => {
                Ok(Self::Compare(how, domain, [left.clone(), right.clone()]))
            }
            _ => Ok(Self::Constant(false)),
        }
    }
}

struct Binder<'a> {
    fields: &'a Fields,
    partitions: &'a HashMap<String, Partition>,
    columns: Vec<Vec<String>>,
    is_corrected: bool,
}

impl Binder<'_> {
    fn node(&mut self, condition: &Condition) -> Result<PredicateNode, String> {
        match condition {
            Condition::All(parts) | Condition::Any(parts) => {
                let parts = parts.iter().map(|part| self.node(part));
                let needs_all = matches!(condition, Condition::All(_));
                Ok(PredicateNode::joined(
                    needs_all,
                    parts.collect::<Result<_, _>>()?,
                ))
            }
            Condition::Test(test) => self.test(test),
        }
    }

    fn test(&mut self, test: &Test) -> Result<PredicateNode, String> {
        let operands = test.operands.iter().map(|operand| self.known(operand));
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        let is_negated = test.is_negated;
        // Each comparison of the subject, with the number of its other operand.
        let (needs_all, comparisons): (_, Vec<_>) = match &test.kind {
            TestKind::IsNull => {
                return Ok(match &operands[0] {
                    Operand::Column(path) => PredicateNode::IsNull {
                        column: self.number(path),
                        is_negated,
                    },
                    other => PredicateNode::Constant(matches!(other, Operand::Null) != is_negated),
                });
            }
            TestKind::Like(pattern) => return self.like(&operands[0], pattern, is_negated),
            TestKind::Compare(how) => (true, vec![(*how, 1)]),
            TestKind::Between => (
                true,
                vec![(Comparison::AtLeast, 1), (Comparison::AtMost, 2)],
            ),
            TestKind::In => {
                let items = (1..operands.len()).map(|item| (Comparison::Equal, item));
                (false, items.collect())
            }
        };
        let of_folders = test.operands.iter().find_map(|operand| match operand {
            Operand::Column(path) => self.partitions.get(&path[0])?.domain,
            _ => None,
        });

        let domain = self.common_domain(&operands, of_folders)?;
        let node = self.compare(&operands, domain, &comparisons, needs_all, is_negated)?;
        if domain != self.common_domain(&operands, None)? {
            let as_text =
                self.compare(&operands, Domain::Text, &comparisons, needs_all, is_negated)?;
            self.is_corrected |= node.as_constant() != as_text.as_constant();
        }
        Ok(node)
    }

    /// Compares the first of `operands` with others. With `needs_all`, every comparison must hold.
    fn compare(
        &mut self,
        operands: &[Operand],
        domain: Domain,
        comparisons: &[(Comparison, usize)],
        needs_all: bool,
        is_negated: bool,
    ) -> Result<PredicateNode, String> {
        let terms = operands.iter().map(|operand| self.term(operand, domain));
        let terms = terms.collect::<Result<Vec<_>, _>>()?;
        let compare = |(how, other): (Comparison, usize)| {
            PredicateNode::compare(
                how.negated_if(is_negated),
                domain,
                [&terms[0], &terms[other]],
            )
        };
        let parts = comparisons.iter().copied().map(compare);
        let parts = parts.collect::<Result<_, _>>()?;
        Ok(PredicateNode::joined(needs_all != is_negated, parts))
    }

    fn like(
        &mut self,
        subject: &Operand,
        pattern: &Pattern,
        is_negated: bool,
    ) -> Result<PredicateNode, String> {
        match subject {
            Operand::Null => Ok(PredicateNode::Constant(false)),
            Operand::Text(text) => {
                PredicateNode::constant(pattern.apply(&Domain::Text.parse(text)?, is_negated))
            }
            Operand::Column(path) if self.domain(subject)? == Some(Domain::Text) => {
                Ok(PredicateNode::Like {
                    column: self.number(path),
                    pattern: pattern.clone(),
                    is_negated,
                })
            }
            _ => Err(format!(
                "like takes text, and {} is none",
                describe(subject)
            )),
        }
    }

    /// `operand`, or the value that it has in all rows.
    fn known(&self, operand: &Operand) -> Result<Operand, String> {
        let Operand::Column(path) = operand else {
            return Ok(operand.clone());
        };
        Ok(match self.partitions.get(&path[0]) {
            Some(folder) => folder.value.clone().map_or(Operand::Null, Operand::Text),
            None if self.data_type(path)? == DataType::Null => Operand::Null,
            None => operand.clone(),
        })
    }

    fn data_type(&self, path: &[String]) -> Result<DataType, String> {
        Ok(fields_along(path, self.fields)?[path.len() - 1]
            .data_type()
            .clone())
    }

    /// `None` for an operand that takes the type of the others.
    fn domain(&self, operand: &Operand) -> Result<Option<Domain>, String> {
        Ok(Some(match operand {
            Operand::Null | Operand::Text(_) => return Ok(None),
            Operand::Boolean(_) => Domain::Boolean,
            Operand::Number(digits) => Domain::of_number(digits),
            Operand::Date(_) => Domain::Date,
            Operand::Timestamp(_) => Domain::Timestamp,
            Operand::Column(path) => {
                let data_type = self.data_type(path)?;
                Domain::of(&data_type).ok_or_else(|| {
                    let name = describe(operand);
                    let type_text = type_name(&data_type);
                    format!("{name} is of type {type_text}, which can only be tested with is null")
                })?
            }
        }))
    }

    /// `of_folders` holds where no operand has a type of its own.
    fn common_domain(
        &self,
        operands: &[Operand],
        of_folders: Option<Domain>,
    ) -> Result<Domain, String> {
        let mut common: Option<(Domain, &Operand)> = None;
        for operand in operands {
            common = match (common, self.domain(operand)?) {
                (_, None) => common,
                (None, Some(next_domain)) => Some((next_domain, operand)),
                (Some((domain, first)), Some(next_domain))
                    if next_domain.family() == domain.family() =>
                {
                    Some((next_domain.max(domain), first))
                }
                (Some((domain, first)), Some(next_domain)) => {
                    let [first, second] = [first, operand].map(describe);
                    let [first_family, next_domain] = [domain, next_domain].map(Domain::family);
                    return Err(format!(
                        "cannot compare {first}, which is {first_family}, with {second}, which is {next_domain}"
                    ));
                }
            };
        }
        let widen = |domain: Domain, operand: &Operand| match operand {
            Operand::Text(digits) if domain < Domain::Float32 => {
                domain.max(Domain::of_number(digits))
            }
            _ => domain,
        };
        Ok(match common.map(|(domain, _)| domain).or(of_folders) {
            Some(domain) if domain.is_numeric() => operands.iter().fold(domain, widen),
            other => other.unwrap_or(Domain::Text),
        })
    }

    fn term(&mut self, operand: &Operand, domain: Domain) -> Result<Option<Term>, String> {
        let value = match operand {
            Operand::Null => return Ok(None),
            Operand::Column(path) => return Ok(Some(Term::Column(self.number(path)))),
            Operand::Boolean(truth) => domain.parse(&truth.to_string())?,
            Operand::Date(text) => Domain::Date.parse(text)?,
            Operand::Number(text) | Operand::Text(text) | Operand::Timestamp(text) => {
                if matches!(domain, Domain::Binary | Domain::Uuid) {
                    self.is_corrected |= domain.bytes_of(text)? != text.as_bytes();
                }
                domain.parse(text)?
            }
        };
        Ok(Some(Term::Constant(Scalar::new(value))))
    }

    fn number(&mut self, path: &[String]) -> usize {
        let known = self.columns.iter().position(|known| known == path);
        known.unwrap_or_else(|| {
            self.columns.push(path.to_vec());
            self.columns.len() - 1
        })
    }
}

fn describe(operand: &Operand) -> String {
    match operand {
        Operand::Column(path) => path.join("."),
        Operand::Null => "null".to_owned(),
        Operand::Boolean(truth) => truth.to_string(),
        Operand::Number(digits) => digits.clone(),
        Operand::Text(text) | Operand::Date(text) | Operand::Timestamp(text) => format!("'{text}'"),
    }
}

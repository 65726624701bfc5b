//! The `where` of a view: a SQL condition on a table's columns. Does no I/O.
//!
//! `syntax` parses it into a [`Condition`], and `predicate` binds that to one table's columns. A
//! [`Predicate`] is then run on batches (`evaluate`) or on statistics (`prune`). Values compare as in
//! DuckDB, by the rules in `domain`.
//!
//! Parsing moves every `not` into the tests. So only "is true" has to be computed, and a null needs no
//! third truth value.

mod domain;
mod evaluate;
mod predicate;
mod prune;
mod syntax;

pub(crate) use self::domain::Domain;
pub(crate) use self::predicate::{Partition, Predicate};
pub(crate) use self::prune::ZoneMap;
pub(crate) use self::syntax::Condition;

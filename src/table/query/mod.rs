//! What views ask of tables: their columns, the rows that pass a condition (`filter`), and a column's
//! values in chosen rows (`gather`). `computed` shows such values as a table of their own.

mod computed;
mod filter;
mod gather;
mod shard;

pub(crate) use self::computed::{ChosenRows, RowLocator, computed_columns};
pub(crate) use self::shard::{TableColumn, TableShard, check_condition};

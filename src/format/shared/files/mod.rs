//! How the data in a shard is shown as files: the tree of them, and their names.

pub(in crate::format) mod magic;
pub(crate) mod names;
pub(in crate::format) mod static_tree;

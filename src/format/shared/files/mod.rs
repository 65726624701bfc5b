//! How the data in a shard is shown as files: the directory tree and the file names.

pub(in crate::format) mod key_rule;
pub(in crate::format) mod magic;
pub(crate) mod names;
pub(in crate::format) mod static_tree;

//! `columns/`: a table is a folder of its columns.

use super::folder::ObjectTree;
use crate::format::Kind;

pub(super) static COLUMNS: ObjectTree = ObjectTree {
    name: "columns",
    kind: Kind::Folder,
    opener: |catalog, key| catalog.format_of(key)?.columns,
};

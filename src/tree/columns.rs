//! `columns/`: a table is a folder of its columns.

use super::folder::{ObjectTree, ShownAs};

pub(super) static COLUMNS: ObjectTree = ObjectTree {
    name: "columns",
    shown_as: ShownAs::Folder(|format| format.columns),
};

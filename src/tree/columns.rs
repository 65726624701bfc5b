//! `columns/`: a table is a folder of its columns.

use super::folder::PerObject;
use crate::format::Kind;

pub(super) static COLUMNS: PerObject = PerObject {
    name: "columns",
    kind: Kind::Folder,
    presenter: |context, key| context.format_of(key)?.columns,
};

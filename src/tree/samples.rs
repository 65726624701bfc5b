//! `samples/`: an archive is a folder of its members, and a table a folder of its rows.

use super::folder::ObjectTree;
use crate::format::Kind;

pub(super) static SAMPLES: ObjectTree = ObjectTree {
    name: "samples",
    kind: Kind::Folder,
    opener: |catalog, key| catalog.format_of(key)?.samples,
};

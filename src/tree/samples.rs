//! `samples/`: an archive is a folder of its members, and a table a folder of its rows.

use super::folder::{ObjectTree, ShownAs};

pub(super) static SAMPLES: ObjectTree = ObjectTree {
    name: "samples",
    shown_as: ShownAs::Folder(|format| format.samples),
};

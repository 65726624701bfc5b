//! `samples/`: an archive is a folder of its members, and a table a folder of its rows.

use super::folder::PerObject;
use crate::format::Kind;

pub(super) static SAMPLES: PerObject = PerObject {
    name: "samples",
    kind: Kind::Folder,
    presenter: |context, key| context.format_of(key)?.samples,
};

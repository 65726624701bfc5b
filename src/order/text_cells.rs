//! Takes a row's text files out of its `row.json`, so that each text is decoded and cached once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;

use crate::encoding::json_object;
use crate::fetch::Extent;
use crate::shard::names::ROW_JSON;
use crate::shard::{FileName, SampleFile, TextColumn, file_group, group_among};

/// Some groups of files, by their positions in the plan.
pub(super) type Groups = BTreeSet<usize>;

/// The text files of one row, each with its group, in the order of those.
pub(super) type RowTexts = Arc<[(usize, SampleFile)]>;

#[derive(Default)]
pub(super) struct TextCells {
    /// The group that has `row.json`, if any text can be taken from that.
    pub(super) row_group: Option<usize>,
    /// Each text column's group and file.
    columns: HashMap<String, (usize, Arc<FileName>)>,
    groups: Groups,
}

impl TextCells {
    /// `positions` has each group's position.
    pub(super) fn new(positions: &HashMap<Vec<u8>, usize>, columns: Vec<TextColumn>) -> Self {
        let mut cells = Self::default();
        for TextColumn { column, file } in columns {
            // A view may have put the file into another group than its column's.
            if let Some(&group) = positions.get(file_group(&file))
                && group_among(positions, &file) == Some(group)
                && !file_group(&file).is_empty()
            {
                cells.groups.insert(group);
                cells.columns.insert(
                    column,
                    (group, Arc::new(FileName::of_row(file, Vec::new()))),
                );
            }
        }
        cells.row_group =
            group_among(positions, ROW_JSON.as_bytes()).filter(|_| !cells.groups.is_empty());
        cells
    }

    /// Whether the files of `group` come from `row.json`, where readers use the groups `used`.
    pub(super) fn takes(&self, group: usize, used: &Groups) -> bool {
        self.row_group.is_some_and(|rows| used.contains(&rows)) && self.groups.contains(&group)
    }

    /// Those of the groups `used` that have to be loaded.
    pub(super) fn stored(&self, used: &Groups) -> Vec<usize> {
        used.iter()
            .copied()
            .filter(|&group| !self.takes(group, used))
            .collect()
    }

    /// The file of each text in `row` that is not null, by its group. `None` if `row` is no JSON object.
    pub(super) fn files_in(&self, row: &Bytes) -> Option<Vec<(usize, SampleFile)>> {
        let mut files = Vec::new();
        for member in json_object::members(row)? {
            let json = row.slice(member.value);
            let Some((group, name)) = self.columns.get(&member.name).filter(|_| json != "null")
            else {
                continue;
            };
            let text = match memchr::memchr(b'\\', &json) {
                None => row.slice_ref(json.strip_prefix(b"\"")?.strip_suffix(b"\"")?),
                Some(_) => serde_json::from_slice::<String>(&json).ok()?.into(),
            };
            files.push((
                *group,
                SampleFile::of_extents(name.clone(), [Extent::Inline(text)]),
            ));
        }
        files.sort_by_key(|&(group, _)| group);
        Some(files)
    }
}

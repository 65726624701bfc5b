//! Repetition and definition levels, and the validity and offsets that they stand for.
//!
//! Lance counts both from the leaf outward, the reverse of Parquet. Definition 0 is a value, and
//! each layer takes the next numbers for its nulls and its empty lists. Repetition r starts a new
//! list in the r innermost layers of lists.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBufferBuilder;

use super::input::{Decoded, Input, malformed, unknown_encoding};

/// One leaf's rows, with the shape of each field on its path.
pub(in crate::format) struct Shredded {
    /// From the leaf outward.
    pub(super) layers: Vec<Layer>,
    /// The leaf's values, in pieces. Those that are null by the first layer hold anything.
    pub(super) values: Vec<ArrayRef>,
}

pub(super) struct Layer {
    pub(super) validity: BooleanBufferBuilder,
    /// Set for a list: where each one starts among its elements.
    pub(super) starts: Option<Vec<i32>>,
}

impl Shredded {
    /// `are_lists` has an item for each field on the path, from the leaf outward.
    pub(super) fn new(are_lists: impl Iterator<Item = bool>) -> Self {
        let layer = |is_list: bool| Layer {
            validity: BooleanBufferBuilder::new(0),
            starts: is_list.then(Vec::new),
        };
        Self {
            layers: are_lists.map(layer).collect(),
            values: Vec::new(),
        }
    }
}

/// What the levels of one page mean.
pub(super) struct Meanings {
    layers: Vec<LevelMeaning>,
    /// The repetition that starts a row.
    lists: u16,
    /// The greatest definition that has a slot among the values.
    pub(super) max_visible: u16,
}

struct LevelMeaning {
    is_list: bool,
    /// An entry has a slot here if its repetition is at least this.
    lists_within: u16,
    /// And its definition at most this.
    max_present: u16,
    /// The slot is valid up to this definition, and at `empty`.
    max_valid: u16,
    empty: Option<u16>,
}

impl Meanings {
    pub(super) fn new(kinds: &[i32]) -> Decoded<Self> {
        let mut layers = Vec::<LevelMeaning>::new();
        let mut taken = 0;
        let mut lists = 0;
        for &kind in kinds.iter().take(u8::MAX.into()) {
            let (is_list, has_nulls, has_empties) = match kind {
                1 | 3 => (false, kind == 3, false),
                2 | 4..=6 => (true, matches!(kind, 4 | 6), kind >= 5),
                _ => return unknown_encoding(),
            };
            let max_valid = taken;
            lists += u16::from(is_list);
            taken += u16::from(has_nulls) + u16::from(has_empties);
            layers.push(LevelMeaning {
                is_list,
                lists_within: lists,
                max_present: 0,
                max_valid,
                empty: has_empties.then_some(taken),
            });
        }
        for layer in layers.iter_mut().rev() {
            layer.max_present = taken;
            taken = if layer.is_list {
                layer.max_valid
            } else {
                taken
            };
        }
        Ok(Self {
            layers,
            lists,
            max_visible: taken,
        })
    }

    pub(super) fn has_lists(&self) -> bool {
        self.lists > 0
    }
}

/// Consecutive entries of a page. Either list is empty if all its levels are 0.
#[derive(Default)]
pub(super) struct Levels {
    pub(super) repetition: Vec<u16>,
    pub(super) definition: Vec<u16>,
}

impl Levels {
    /// Adds the `rows` among these entries to `out`, and returns the range of their slots. Rows count
    /// from the first that starts here. Without levels there are `slots` entries.
    pub(super) fn append(
        &self,
        input: &mut Input,
        meanings: &Meanings,
        rows: Range<u64>,
        slots: usize,
        out: &mut Shredded,
    ) -> Decoded<Range<usize>> {
        let shapes = out.layers.iter().map(|layer| layer.starts.is_some());
        if !shapes.eq(meanings.layers.iter().map(|layer| layer.is_list)) {
            return malformed("another nesting than its column");
        }
        let repetition = &self.repetition[..];
        let definition = &self.definition[..];
        let entries = match repetition.len().max(definition.len()) {
            0 if !meanings.has_lists() && rows.end <= slots as u64 => {
                let len = input.reserve(rows.end - rows.start, 0)?;
                (out.layers.iter_mut()).for_each(|layer| layer.validity.append_n(len, true));
                return Ok(rows.start as usize..rows.end as usize);
            }
            entries => entries,
        };
        let level = |levels: &[u16], entry: usize| levels.get(entry).copied().unwrap_or(0);
        let mut started = 0;
        let mut skipped = 0;
        let mut kept = 0;
        let mut entry = 0;
        while entry < entries {
            let repeats = level(repetition, entry);
            let defined = level(definition, entry);
            started += u64::from(repeats >= meanings.lists);
            if started > rows.end {
                break;
            }
            // The values within a list are by far the most entries, and touch no other layer.
            let is_inner = |&next: &usize| repetition[next] == 0 && level(definition, next) == 0;
            let run = match meanings.layers.get(1).is_some_and(|layer| layer.is_list) {
                true => (entry + 1..repetition.len()).take_while(is_inner).count(),
                false => 0,
            };
            let visible = usize::from(defined <= meanings.max_visible) + run;
            entry += 1 + run;
            if started <= rows.start {
                skipped += visible;
                continue;
            }
            kept += visible;
            for (nth, meaning) in meanings.layers.iter().enumerate().rev() {
                if repeats >= meaning.lists_within && defined <= meaning.max_present {
                    let start = out.layers[nth.saturating_sub(1)].validity.len() as i32;
                    let layer = &mut out.layers[nth];
                    layer.starts.iter_mut().for_each(|all| all.push(start));
                    (layer.validity)
                        .append(defined <= meaning.max_valid || Some(defined) == meaning.empty);
                }
            }
            out.layers[0].validity.append_n(run, true);
        }
        match started >= rows.end && skipped + kept <= slots {
            true => Ok(skipped..skipped + kept),
            false => malformed("fewer rows than it says"),
        }
    }
}

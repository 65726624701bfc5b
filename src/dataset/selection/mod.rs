//! Computes which samples a view has: `join`, `where`, `keys` and `split`.
//!
//! Each reads its list in chunks, and keeps what it needs for all samples in scratch space.

mod filter;
mod matching;
mod split;

use std::ops::Range;

use futures_util::TryStreamExt;

pub(crate) use self::filter::check;
use self::matching::KeyMatcher;
pub(crate) use self::matching::{KeyMatch, join};
use super::lineage::{Column, KeySource, Lineage, chunks};
use super::number_table::TableWriter;
use super::scratch::Scratch;
use crate::catalog::views::{Definition, Join, KeyFile, Located, Location};
use crate::error::{Error, Result};
use crate::fetch::may_block;
use crate::id::ContentId;
use crate::shard::Shard;
use crate::text::{grouped, printable};

/// A table of each sample that has a row, and that row. Its note is the number of the others.
pub(crate) async fn joined_pairs(
    view: &Shard,
    [samples, table]: [&dyn Lineage; 2],
    how: &Located<Join>,
) -> Result<TableWriter> {
    let count = samples.count().await?;
    let mut rows = Scratch::of_numbers(&view.fetcher, count)?;
    let mut repeated = None;
    let note = |KeyMatch { left, right }: KeyMatch| match *right {
        [] => {}
        [row] => left.iter().for_each(|&sample| rows.set(sample, row + 1)),
        [first, second, ..] => {
            repeated = Some(repeated.unwrap_or([first, second]).min([first, second]))
        }
    };
    join(view, [samples, table], &how.value, note).await?;
    if let Some(both) = repeated {
        return Err(how
            .location
            .mistake(matching::describe_repeat(table, &how.value.on, both).await?));
    }
    let mut pairs = TableWriter::new(&view.fetcher, 2);
    let mut unmatched = 0;
    let mut write = |sample: u64| match rows.get(sample) {
        0 => {
            unmatched += 1;
            Ok(())
        }
        row => pairs.push(&[sample, row - 1]),
    };
    for mut chunk in chunks(count) {
        may_block(|| chunk.try_for_each(&mut write))?;
        tokio::task::yield_now().await;
    }
    if unmatched == count {
        let cause = matching::describe_miss([samples, table], &how.value.on).await?;
        return Err(how.location.mistake(cause));
    }
    pairs.notes().push(unmatched);
    Ok(pairs)
}

/// The samples of a list that pass `where`, `keys` and `split`.
pub(crate) struct Selection {
    /// The number of samples in the list, or of those `listed`.
    len: u64,
    /// The index of each key's sample.
    listed: Option<Scratch>,
    /// Each has a bit for each sample of the list.
    masks: Vec<Scratch>,
}

impl Selection {
    /// `key_file` is the id that the file of keys had when the view got its fingerprint.
    pub(crate) async fn of(
        view: &Shard,
        list: &dyn Lineage,
        (definition, key_file): (&Definition, Option<ContentId>),
    ) -> Result<Self> {
        let mut selection = Self {
            len: list.count().await?,
            listed: None,
            masks: Vec::new(),
        };
        if let Some(condition) = &definition.condition {
            selection
                .masks
                .push(filter::passing(view, list, condition).await?);
            selection.require_any("where", &condition.location)?;
        }
        if let Some(path) = &definition.keys {
            let file = KeyFile::read(&view.fetcher, path).await?;
            if Some(file.id()) != key_file {
                let cause =
                    "has changed since the view was looked up; open the view again after --refresh";
                return Err(Error::stale(path.value.display(), cause));
            }
            selection.list_keys(view, list, &file).await?;
            if selection.len == 0 {
                return Err(path
                    .location
                    .mistake(format!("{} has no keys", path.value.display())));
            }
        }
        if let Some(range) = &definition.split {
            selection
                .masks
                .push(split::within(view, list, range.value, definition.split_on.as_ref()).await?);
            selection.require_any("split", &range.location)?;
        }
        Ok(selection)
    }

    /// Fails if the latest step has left nothing, since no job means to read that.
    fn require_any(&self, step: &str, location: &Location) -> Result<()> {
        if chunks(self.len).any(|candidates| !self.among(candidates).is_empty()) {
            return Ok(());
        }
        let hint = match step {
            "split" => "; a split of a split keeps only the places that are in both",
            _ => "",
        };
        Err(location.mistake(format!(
            "{step} leaves no sample of {}{hint}",
            grouped(self.len)
        )))
    }

    fn passes(&self, index: u64) -> bool {
        self.masks.iter().all(|mask| mask.bit(index))
    }

    async fn list_keys(&mut self, view: &Shard, list: &dyn Lineage, file: &KeyFile) -> Result<()> {
        let task = view.stats().start(&view.object, "keys", self.len);
        let mut matcher = KeyMatcher::new(&view.fetcher);
        let mut runs = list.keys(None).await?;
        let columns = list.columns().await?;
        let key_column = list.key_source().await?;
        let columns =
            (columns.iter().map(Column::name)).chain(key_column.and_then(KeySource::column));
        let mut header = file.possible_header(&Vec::from_iter(columns));
        while let Some((first, keys)) = runs.try_next().await? {
            may_block(|| {
                header.take_if(|header| keys.iter().any(|(_, key)| header.may_be_typo_of(key)));
                keys.iter()
                    .try_for_each(|(nth, key)| matcher.push_left(key, first + nth))
            })?;
            task.done.add(keys.len() as u64);
        }
        may_block(|| {
            file.keys
                .iter()
                .try_for_each(|(number, key)| matcher.push_right(key, number))
        })?;

        let header = header.map(|header| header.number);
        let mut found = Scratch::of_numbers(&view.fetcher, file.keys.len() as u64)?;
        let mut first_fault: Option<(u64, &str)> = None;
        let note = |KeyMatch { left, right }: KeyMatch| {
            let mut passing = left.iter().filter(|&&index| self.passes(index));
            let fault = match (passing.next(), passing.next()) {
                (Some(index), None) => {
                    return right.iter().for_each(|&key| found.set(key, index + 1));
                }
                (Some(_), Some(_)) => "several samples have",
                (None, _) if left.is_empty() => "no sample has",
                (None, _) => "no sample that passes where has",
            };
            let key = right
                .iter()
                .find(|&&key| !left.is_empty() || Some(key) != header);
            first_fault = first_fault
                .into_iter()
                .chain(key.map(|&key| (key, fault)))
                .min();
        };
        matcher.finish(note).await?;
        if let Some((number, fault)) = first_fault {
            let key = printable(file.keys.get(number as usize));
            return Err(file.mistake(number, format!("{fault} the key {key}, in {}", view.object)));
        }
        // Blank lines and a header have no sample.
        self.len = 0;
        may_block(|| {
            for number in 0..file.keys.len() as u64 {
                if let Some(index) = found.get(number).checked_sub(1) {
                    found.set(self.len, index);
                    self.len += 1;
                }
            }
        });
        self.listed = Some(found);
        Ok(())
    }

    /// How many candidates there are. [`Self::among`] takes ranges of them.
    pub(crate) fn candidates(&self) -> u64 {
        self.len
    }

    /// The indexes of those of some candidates that are selected.
    pub(crate) fn among(&self, candidates: Range<u64>) -> Vec<u64> {
        let indexes =
            candidates.map(|nth| self.listed.as_ref().map_or(nth, |listed| listed.get(nth)));
        may_block(|| indexes.filter(|&index| self.passes(index)).collect())
    }
}

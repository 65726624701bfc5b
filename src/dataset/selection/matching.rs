//! Finds equal keys in two lists by sorting their hashes together, in bounded memory.

use futures_util::TryStreamExt;
use futures_util::stream::select;

use crate::catalog::views::Join;
use crate::dataset::keys::KeyEntry;
use crate::dataset::lineage::{Lineage, keys_at};
use crate::dataset::sorter::{SortEntry, Sorter};
use crate::error::Result;
use crate::fetch::may_block;
use crate::scheduler::Scheduler;
use crate::shard::Shard;
use crate::text::printable;

/// The top bit of an entry's index, which marks the right side.
const RIGHT: u64 = 1 << 39;

/// The indexes on each side that have one key, in ascending order. One side may have none.
pub(crate) struct KeyMatch<'a> {
    pub(crate) left: &'a [u64],
    pub(crate) right: &'a [u64],
}

/// Matches come in the order of their hashes. These are sorted to put them in the order of one side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MatchedPair {
    pub(super) position: u64,
    pub(super) partner: u64,
}

impl SortEntry for MatchedPair {
    fn to_bits(self) -> u128 {
        u128::from(self.position) << 64 | u128::from(self.partner)
    }

    fn from_bits(bits: u128) -> Self {
        Self {
            position: (bits >> 64) as u64,
            partner: bits as u64,
        }
    }
}

pub(super) struct KeyMatcher(Sorter<KeyEntry>);

impl KeyMatcher {
    pub(super) fn new(scheduler: &Scheduler) -> Self {
        Self(Sorter::new(scheduler))
    }

    pub(super) fn push_left(&mut self, key: &[u8], index: u64) -> Result<()> {
        self.0.push(KeyEntry::new(key, index))
    }

    pub(super) fn push_right(&mut self, key: &[u8], index: u64) -> Result<()> {
        self.0.push(KeyEntry::new(key, RIGHT | index))
    }

    /// Passes each distinct key's indexes to `visit`, which may block.
    pub(super) async fn finish(self, mut visit: impl FnMut(KeyMatch) -> Result<()>) -> Result<()> {
        let mut indexes = Vec::new();
        let mut visit_key = |same: &[KeyEntry]| {
            indexes.clear();
            indexes.extend(same.iter().map(|entry| entry.index() & !RIGHT));
            let (left, right) =
                indexes.split_at(same.partition_point(|entry| entry.index() < RIGHT));
            visit(KeyMatch { left, right })
        };
        for batch in self.0.into_sorted()? {
            let batch = batch?;
            let mut by_key = batch.chunk_by(|first, second| first.hash() == second.hash());
            may_block(|| by_key.try_for_each(&mut visit_key))?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

/// Matches `samples` on the left with the rows of `table` on the right. A sample or row that has no
/// key is passed to `visit` alone.
pub(crate) async fn join(
    view: &Shard,
    samples: &dyn Lineage,
    table: &dyn Lineage,
    how: &Join,
    mut visit: impl FnMut(KeyMatch) -> Result<()>,
) -> Result<()> {
    let Join { on, pattern, .. } = how;
    let total = samples.count().await? + table.count().await?;
    let task = view.stats().start(&view.object, "join", total);
    let mut matcher = KeyMatcher::new(view.scheduler());
    let mut runs = select(
        samples.keys(None).await?.map_ok(|run| (true, run)),
        table.keys(Some(on)).await?.map_ok(|run| (false, run)),
    );
    while let Some((is_left, (first, keys))) = runs.try_next().await? {
        let add = |nth: usize| {
            let key = keys.get(nth);
            let index = first + nth as u64;
            let pushed = match is_left {
                _ if key.is_empty() => None,
                true => pattern.of_sample(key, |key| matcher.push_left(key, index)),
                false => Some(matcher.push_right(pattern.of_row(key), index)),
            };
            pushed.unwrap_or_else(|| {
                let alone = [index];
                let (left, right) = alone.split_at(is_left.into());
                visit(KeyMatch { left, right })
            })
        };
        may_block(|| (0..keys.len()).try_for_each(add))?;
        task.done.add(keys.len() as u64);
    }
    matcher.finish(visit).await
}

/// Says that two `rows` of `table` have one key.
pub(super) async fn describe_repeat(
    table: &dyn Lineage,
    on: &str,
    rows: [u64; 2],
) -> Result<String> {
    let origins = table.origins(rows.into(), Some(on)).await?;
    let key = printable(keys_at(&origins, Some(on)).await?.get(0));
    let [(first_shard, first), (shard, second)] =
        [origins[0].place().await?, origins[1].place().await?];
    Ok(format!(
        "the table has the key {key} twice in {on}: in row {first} of {first_shard}, and in row {second} of {shard}"
    ))
}

/// Says that no sample has a row, with a key of each side.
pub(super) async fn describe_miss(
    samples: &dyn Lineage,
    table: &dyn Lineage,
    on: &str,
) -> Result<String> {
    let first_key = async |list: &dyn Lineage, column| {
        let origins = list
            .origins((0..list.count().await?.min(1)).collect(), column)
            .await?;
        let keys = keys_at(&origins, column).await?;
        let first = keys
            .iter()
            .next()
            .map(|(_, key)| format!("the key {}", printable(key)));
        Ok::<_, crate::Error>(first.unwrap_or("no key".to_owned()))
    };
    Ok(format!(
        "the join matches nothing: the first sample has {}, and the first row has {} in {on}",
        first_key(samples, None).await?,
        first_key(table, Some(on)).await?
    ))
}

//! `split`: gives each sample a fixed place between 0 and 1.
//!
//! A held-out set must stay held out, so the place never changes. docs/view-reference.md defines it.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use twox_hash::XxHash3_64;

use crate::error::{Error, Result};
use crate::fetch::may_block;
use crate::format::Shard;
use crate::view::lineage::{CHUNKS_AT_ONCE, Lineage, ShardPart, by_shard, chunks};
use crate::view::permutation::mix;
use crate::view::scratch::Scratch;

/// A bit for each sample of `list`, which is set if its place is in `start..end`.
pub(super) async fn within(
    view: &Shard,
    list: &dyn Lineage,
    [start, end]: [f64; 2],
) -> Result<Scratch> {
    let count = list.count().await?;
    let task = view.fetcher.stats().start(&view.object, "split", count);
    let of_chunk = |chunk: Range<u64>| async move {
        let parts = by_shard(&list.origins(chunk.clone().collect(), None).await?).await?;
        let positions =
            stream::iter(0..parts.len()).map(|nth| positions_within(&parts[nth], start..end));
        let positions = positions
            .buffered(view.fetcher.concurrency().decodes())
            .try_concat()
            .await?;
        Ok::<_, Error>((chunk, positions))
    };
    let mut results = stream::iter(chunks(count))
        .map(of_chunk)
        .buffered(CHUNKS_AT_ONCE);
    let mut kept = Scratch::of_bits(&view.fetcher, count)?;
    while let Some((chunk, positions)) = results.try_next().await? {
        may_block(|| {
            positions
                .into_iter()
                .for_each(|position| kept.set_bit(chunk.start + position))
        });
        task.done.add(chunk.end - chunk.start);
        tokio::task::yield_now().await;
    }
    Ok(kept)
}

async fn positions_within(part: &ShardPart<'_>, range: Range<f64>) -> Result<Vec<u64>> {
    let keys = part.all_keys(None).await?;
    let of_shard = XxHash3_64::oneshot(part.list.shard_name(part.shard).as_bytes());
    let is_within = |row: u64| {
        let key = keys
            .as_ref()
            .map(|keys| keys.get(row as usize))
            .filter(|key| !key.is_empty());
        let hash = key.map_or_else(|| mix(of_shard.wrapping_add(row)), XxHash3_64::oneshot);
        range.contains(&((hash >> 11) as f64 / (1_u64 << 53) as f64))
    };
    let within = part
        .rows
        .iter()
        .zip(&part.positions)
        .filter(|(row, _)| is_within(**row));
    Ok(within.map(|(_, &position)| position as u64).collect())
}

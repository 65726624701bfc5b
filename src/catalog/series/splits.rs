//! Divides a series whose shards a dataset card gives to different splits.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Series, ShardObjects};
use crate::catalog::card::{DataFiles, TRAIN};
use crate::catalog::{Catalog, folders_down_to};
use crate::error::{Error, ErrorKind, Result};
use crate::shard::names;

/// Stands for the split of shards that the card does not name.
const UNDECLARED: &str = "other";

/// `all` are the series that the names in `folder` give.
pub(super) async fn kept_apart(
    catalog: &Catalog,
    folder: &str,
    mut all: Vec<Series>,
) -> Result<Vec<Series>> {
    let may_join_splits = |series: &Series| series.shards.len() > 1;
    let mut cards = Vec::new();
    if all.iter().any(may_join_splits) {
        for above in folders_down_to(folder) {
            match catalog.card(above).await {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    for series in all.iter_mut().filter(|series| may_join_splits(series)) {
                        series.fault = Some(error.clone());
                    }
                }
                card => cards.extend(card?),
            }
        }
    }
    let patterns = cards.iter().flat_map(|card| &card.patterns);
    let patterns = Vec::from_iter(patterns.filter(|files| files.may_be_in(folder)));
    if patterns.is_empty() {
        return Ok(all);
    }
    let mut taken = HashSet::from_iter(all.iter().map(|series| series.name.clone()));
    Ok((all.into_iter())
        .flat_map(|series| divided(series, &patterns, &mut taken))
        .collect())
}

/// A config, and one of its splits.
type ConfigSplit<'a> = (&'a str, &'a str);

/// What the card declares each shard to be in. A config such as `all` tells no shard from another, and is
/// left out.
fn telling_splits<'a>(
    series: &Series,
    patterns: &[&'a DataFiles],
) -> Vec<BTreeSet<ConfigSplit<'a>>> {
    let declared = |key: &str| {
        let matching = patterns.iter().filter(|files| files.has(key));
        BTreeSet::from_iter(matching.map(|files| (&*files.config, &*files.split)))
    };
    let mut of_shards = Vec::from_iter(series.shards.iter().map(|(shard, _)| declared(&shard.key)));
    let is_in_all = |wanted: &ConfigSplit| {
        of_shards.iter().all(|declared| {
            let in_config = declared.iter().filter(|(config, _)| *config == wanted.0);
            in_config.map(|(_, split)| *split).eq([wanted.1])
        })
    };
    let common = Vec::from_iter(of_shards[0].iter().copied().filter(is_in_all));
    for declared in &mut of_shards {
        declared.retain(|split| !common.contains(split));
    }
    of_shards
}

fn divided(series: Series, patterns: &[&DataFiles], taken: &mut HashSet<String>) -> Vec<Series> {
    let of_shards = telling_splits(&series, patterns);
    let is_for_training = of_shards.iter().flatten().all(|&(_, split)| split == TRAIN);
    if is_for_training || of_shards.iter().all(|declared| *declared == of_shards[0]) {
        return vec![series];
    }
    let mut by_split: BTreeMap<_, ShardObjects> = BTreeMap::new();
    for (shard, declared) in series.shards.iter().zip(&of_shards) {
        let splits = BTreeSet::from_iter(declared.iter().map(|&(_, split)| split));
        let mut splits = splits.into_iter();
        let split = splits.next().unwrap_or(UNDECLARED);
        if let Some(second) = splits.next() {
            let cause = format!(
                "is in the splits {split} and {second} of the dataset card, so {} would join \
                 splits; name the shards that you mean with --series",
                series.name
            );
            let fault = Some(Error::damaged(&shard.0, cause));
            return vec![Series { fault, ..series }];
        }
        by_split.entry(split).or_default().push(shard.clone());
    }
    if by_split.len() == 1 {
        return vec![series];
    }
    let (stem, format) = series.name.rsplit_once('.').unwrap_or_default();
    let of_split = |(split, shards): (&str, ShardObjects)| {
        let mut name = format!("{stem}-{}.{format}", names::encode(split));
        while !taken.insert(name.clone()) {
            name += "~1";
        }
        Series {
            fault: series.missing_shards().err(),
            ..Series::in_order(&series.folder, name, shards, false)
        }
    };
    by_split.into_iter().map(of_split).collect()
}

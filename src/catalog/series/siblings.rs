//! Groups a folder's shards by name, so that no series is only a part of its siblings.
//!
//! A name alone does not always show its number: `part7` may be a shard or a dataset, and `0a` a number
//! or a word. Its neighbours decide.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use super::ShardObjects;
use super::naming::{self, SEPARATORS, SHORTEST_TRAILING_NUMBER, ShardName, is_hex, is_number};
use crate::catalog::file_name;
use crate::error::Error;

/// Counting in hex gives at least the names `a` to `f`. Fewer may be words, such as `de`.
const FEWEST_HEX_NAMES: usize = 6;

#[derive(Default)]
pub(super) struct SiblingGroup {
    pub(super) shards: ShardObjects,
    /// Set if other shards may belong to it.
    pub(super) doubt: Option<Error>,
}

/// By the name of their series.
pub(super) fn groups(shards: ShardObjects) -> BTreeMap<String, SiblingGroup> {
    let names = (shards.iter()).map(|(shard, format)| naming::parse(file_name(&shard.key), format));
    let mut names = Vec::from_iter(names);
    let mut groups: BTreeMap<String, SiblingGroup> = BTreeMap::new();
    for (series, stray) in join(&mut names) {
        let cause = format!(
            "may or may not be a shard of {series}; name the shards that you mean with --series"
        );
        groups.entry(series).or_default().doubt = Some(Error::damaged(&shards[stray].0, cause));
    }
    for (shard, name) in shards.into_iter().zip(names) {
        groups.entry(name.series).or_default().shards.push(shard);
    }
    groups.retain(|_, group| !group.shards.is_empty());
    groups
}

/// Moves names into their siblings' series. Returns the series that may still lack a shard, each with the
/// position of that shard.
fn join(names: &mut [ShardName]) -> Vec<(String, usize)> {
    let doubtful = join_short_numbers(names);
    join_hex_numbers(names);
    [doubtful, with_hex_strays(names)].concat()
}

/// The series `part.zip` for `part7.zip`.
pub(super) fn without_number(series: &str) -> String {
    let (stem, format) = series.rsplit_once('.').unwrap_or_default();
    format!(
        "{}.{format}",
        stem.trim_end_matches(|c: char| c.is_ascii_digit())
    )
}

/// Groups the names to which `split` gives one pattern. Each is its position, and its number.
fn alike(
    names: &[ShardName],
    split: fn(&ShardName) -> Option<(String, &str)>,
) -> Vec<Vec<(usize, String)>> {
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (position, name) in names.iter().enumerate() {
        if let (None, Some((pattern, number))) = (name.position, split(name)) {
            found
                .entry(pattern)
                .or_default()
                .push((position, number.to_owned()));
        }
    }
    found.into_values().collect()
}

/// `part0` to `part99` join `part100` and the rest. Returns what [`join`] does.
fn join_short_numbers(names: &mut [ShardName]) -> Vec<(String, usize)> {
    fn trailing_number(name: &ShardName) -> Option<(String, &str)> {
        let word = name.bare.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_attached = !word.is_empty() && !word.ends_with(SEPARATORS) && word != name.bare;
        is_attached.then(|| (without_number(&name.series), &name.bare[word.len()..]))
    }
    let mut doubtful = Vec::new();
    for all in alike(names, trailing_number) {
        let (long, short): (Vec<_>, Vec<_>) =
            (all.iter()).partition(|(_, number)| number.len() >= SHORTEST_TRAILING_NUMBER);
        // A writer that pads its numbers gives no short ones.
        if long.is_empty()
            || short.is_empty()
            || long.iter().any(|(_, number)| number.starts_with('0'))
        {
            continue;
        }
        let value = |(_, number): &(usize, String)| number.parse().unwrap_or(usize::MAX);
        let least = all.iter().map(value).min();
        let most = all.iter().map(value).max();
        let series = names[long[0].0].series.clone();
        if most.unwrap_or(0) - least.unwrap_or(0) < 2 * all.len() {
            (short.iter()).for_each(|(position, _)| names[*position].series.clone_from(&series));
        } else {
            doubtful.push((series, short[0].0));
        }
    }
    doubtful
}

/// `shard-0a` joins `shard-09`.
fn join_hex_numbers(names: &mut [ShardName]) {
    fn last_hex_part(ShardName { bare, series, .. }: &ShardName) -> Option<(String, &str)> {
        let mut end = bare.len();
        let format = series.rsplit('.').next()?;
        for part in bare.rsplit(SEPARATORS) {
            if !part.is_empty() && is_hex(part) {
                return Some((
                    [&bare[..end - part.len()], &bare[end..], format].join("/"),
                    part,
                ));
            }
            end = end.saturating_sub(part.len() + 1);
        }
        None
    }
    for mut all in alike(names, last_hex_part) {
        all.sort_by_key(|(_, number)| number.len());
        for same_width in all.chunk_by(|first, second| first.1.len() == second.1.len()) {
            let (decimal, others): (Vec<_>, Vec<_>) =
                same_width.iter().partition(|(_, number)| is_number(number));
            if let (Some((first, _)), FEWEST_HEX_NAMES..) = (decimal.first(), others.len()) {
                let series = names[*first].series.clone();
                (others.iter())
                    .for_each(|(position, _)| names[*position].series.clone_from(&series));
            }
        }
    }
}

/// Finds shards such as `shard0a0` that are alone in their series, although only hex letters tell them
/// from a numbered shard of another. Returns what [`join`] does.
fn with_hex_strays(names: &[ShardName]) -> Vec<(String, usize)> {
    static HEX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(?i)[0-9a-f]*[0-9][0-9a-f]*").expect("it is valid"));
    fn pattern(name: &ShardName) -> Option<(String, &str)> {
        let format = name.series.rsplit('.').next()?;
        Some((format!("{}/{format}", HEX.replace_all(&name.bare, "/")), ""))
    }
    let mut sizes = HashMap::<_, usize>::new();
    names
        .iter()
        .for_each(|name| *sizes.entry(&name.series).or_default() += 1);
    let letters = |name: &ShardName| name.bare.matches(char::is_alphabetic).count();
    let numbers = |name: &ShardName| HEX.find_iter(&name.series).count();
    let of_pattern = |all: Vec<(usize, String)>| {
        let all = all
            .into_iter()
            .map(|(position, _)| (position, &names[position]));
        let (_, numbered) = all
            .clone()
            .min_by_key(|(_, name)| (numbers(name), letters(name)))?;
        let is_stray = |(_, name): &(usize, &ShardName)| {
            sizes[&name.series] == 1
                && letters(name) > letters(numbered)
                && numbers(name) > numbers(numbered)
        };
        Some((numbered.series.clone(), all.clone().find(is_stray)?.0))
    };
    alike(names, pattern)
        .into_iter()
        .filter_map(of_pattern)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Format;

    /// The distinct series of tars with these `stems`, and the number of those in doubt.
    fn series(stems: impl IntoIterator<Item = impl AsRef<str>>) -> (Vec<String>, usize) {
        let tar = Format::named("tar").unwrap();
        let parse = |stem: &str| naming::parse(&format!("{stem}.tar"), tar);
        let mut names = Vec::from_iter(stems.into_iter().map(|stem| parse(stem.as_ref())));
        let doubts = join(&mut names).len();
        let distinct =
            std::collections::BTreeSet::from_iter(names.into_iter().map(|name| name.series));
        (distinct.into_iter().collect(), doubts)
    }

    #[test]
    fn numbers_join_whatever_their_width_or_base() {
        let one = (vec!["part.tar".to_owned()], 0);
        assert_eq!(series((0..186).map(|number| format!("part{number}"))), one);
        assert_eq!(
            series((0..186).map(|number| format!("part{number:02}"))),
            one
        );
        assert_eq!(
            series((0..256).map(|number| format!("part-{number:02x}"))),
            one
        );
        assert_eq!(
            series((0..4096).map(|number| format!("part_{number:03X}"))),
            one
        );
    }

    #[test]
    fn short_numbers_join_the_series_of_every_year() {
        let of_year = |year, count| (0..count).map(move |number| format!("{year}_part{number}"));
        let all = series(of_year(2023, 186).chain(of_year(2024, 60)));
        assert_eq!(all, (vec!["part.tar".to_owned()], 0));
    }

    #[test]
    fn hex_numbers_that_do_not_join_leave_their_series_in_doubt() {
        assert_eq!(
            series((0..512).map(|number| format!("shard{number:03x}"))).1,
            1
        );
        assert_eq!(
            series((0..14).map(|number| format!("shard-{number:02x}"))).1,
            1
        );
        assert_eq!(
            series((0..270).map(|number| format!("shard-{number:x}"))).1,
            1
        );
        assert_eq!(series(["part-0-12345678", "part-1-1a2b3c4d"]).1, 1);
        assert_eq!(
            series(["web-1b-0", "web-1b-1", "web-7b-0", "web-13b-0"]).1,
            0
        );
    }

    #[test]
    fn words_and_folds_stay_apart() {
        assert_eq!(series(["fold1", "fold2"]).0.len(), 2);
        assert_eq!(series(["text-01", "text-de", "text-da"]).0.len(), 3);
        assert_eq!(
            series(["run000", "run001", "run1"]),
            (vec!["run.tar".into(), "run1.tar".into()], 0)
        );
        assert_eq!(series(["part1", "part500"]).1, 1);
    }
}

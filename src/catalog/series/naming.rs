//! Derives a shard's series, and its position in that series, from its file name.
//!
//! Users store paths that contain series names, and a wrong grouping mixes validation data into
//! training. So these rules drop only what is clearly a number or an id. `siblings` settles the cases
//! that one name cannot.

use std::cmp::Ordering;

use crate::format::Format;
use crate::shard::names::without_shard_number;

pub(super) const SEPARATORS: [char; 3] = ['-', '_', '.'];
const UUID_GROUPS: [usize; 5] = [8, 4, 4, 4, 12];
const SHORTEST_HASH: usize = 16;
pub(super) const SHORTEST_TRAILING_NUMBER: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct ShardName {
    pub(super) series: String,
    /// `N` and `M` of `N-of-M`.
    pub(super) position: Option<(u64, u64)>,
    /// The name without its format and compression suffixes, so a compressed copy has the same.
    pub(super) bare: String,
}

/// A stretch of a name between separators, and the separator before it.
struct NamePart<'a> {
    separator: &'a str,
    text: &'a str,
}

pub(super) fn parse(file_name: &str, format: &Format) -> ShardName {
    let numbering = &file_name[without_shard_number(file_name).len()..];
    let stem = format
        .stem(file_name)
        .unwrap_or(without_shard_number(file_name));
    let name = format!("{stem}{numbering}");
    let mut parts = split(&name);

    let position = take_position(&mut parts);
    if drop_uuids(&mut parts) {
        parts.retain(|part| {
            !part
                .text
                .strip_prefix('c')
                .is_some_and(|rest| rest.len() >= 3 && is_number(rest))
        });
    }
    parts.retain(|part| part.text.len() < SHORTEST_HASH || !is_hex(part.text));
    if position.is_none() {
        if let Some(last) = parts.last_mut() {
            let trimmed = last.text.trim_end_matches(|c: char| c.is_ascii_digit());
            if !trimmed.is_empty() && last.text.len() - trimmed.len() >= SHORTEST_TRAILING_NUMBER {
                last.text = trimmed;
            }
        }
        parts.retain(|part| !is_number(part.text));
    }

    let pieces = parts
        .iter()
        .flat_map(|part| [part.separator, part.text])
        .skip(1);
    let stem: String = pieces.collect();
    let stem = if parts.iter().all(|part| part.text.is_empty()) {
        "default"
    } else {
        &stem
    };
    let series = format!("{stem}.{}", format.name);
    ShardName {
        series,
        position,
        bare: name,
    }
}

/// Whether this is a cache file that Hugging Face's `map`, `filter` or `shuffle` left beside the
/// shards.
pub(super) fn is_hf_cache_file(file_name: &str) -> bool {
    let rest = file_name
        .strip_prefix("cache-")
        .filter(|rest| rest.ends_with(".arrow"));
    rest.and_then(|rest| rest.get(..SHORTEST_HASH))
        .is_some_and(is_hex)
}

fn split(name: &str) -> Vec<NamePart<'_>> {
    let separators = std::iter::once("").chain(name.matches(SEPARATORS));
    separators
        .zip(name.split(SEPARATORS))
        .map(|(separator, text)| NamePart { separator, text })
        .collect()
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn take_position(parts: &mut Vec<NamePart<'_>>) -> Option<(u64, u64)> {
    let is_position = |three: &[NamePart<'_>]| {
        is_number(three[0].text) && three[1].text == "of" && is_number(three[2].text)
    };
    let start = parts.windows(3).rposition(is_position)?;
    let position = (
        parts[start].text.parse().ok()?,
        parts[start + 2].text.parse().ok()?,
    );
    parts.drain(start..start + 3);
    Some(position)
}

/// Removes the parts that form UUIDs, and returns whether there were any.
fn drop_uuids(parts: &mut Vec<NamePart<'_>>) -> bool {
    let is_uuid = |five: &[NamePart<'_>]| {
        five.iter()
            .zip(UUID_GROUPS)
            .all(|(part, len)| part.text.len() == len && is_hex(part.text))
    };
    let before = parts.len();
    while let Some(start) = parts.windows(UUID_GROUPS.len()).position(is_uuid) {
        parts.drain(start..start + UUID_GROUPS.len());
    }
    parts.len() < before
}

/// The gaps in sorted `names` that differ only in their last number. Numbers that skip more than
/// they have are taken for dates or ids, and have no gaps.
pub(super) fn skipped_numbers(names: &[String]) -> Vec<u64> {
    fn numbered(name: &str) -> Option<([&str; 2], u64)> {
        let end = name.rfind(|c: char| c.is_ascii_digit())? + 1;
        let before = name[..end].trim_end_matches(|c: char| c.is_ascii_digit());
        Some((
            [before, &name[end..]],
            name[before.len()..end].parse().ok()?,
        ))
    }
    let numbered: Vec<_> = names.iter().filter_map(|name| numbered(name)).collect();
    let is_dense = |alike: &&[(_, u64)]| {
        alike[alike.len() - 1].1.abs_diff(alike[0].1) < 2 * alike.len() as u64
    };
    let runs = numbered
        .chunk_by(|first, second| first.0 == second.0)
        .filter(is_dense);
    let pairs = runs.flat_map(|alike| alike.windows(2));
    pairs
        .flat_map(|pair| (pair[0].1..pair[1].1).skip(1))
        .collect()
}

/// Orders runs of digits by their value, so that 2 comes before 10.
pub(super) fn natural_order(first: &str, second: &str) -> Ordering {
    fn runs(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit())
            .map(|run| {
                let zeros = run.iter().take_while(|&&byte| byte == b'0').count();
                if run[0].is_ascii_digit() {
                    (b'0', run.len() - zeros, &run[zeros..])
                } else {
                    (run[0], 0, run)
                }
            })
    }
    runs(first)
        .cmp(runs(second))
        .then_with(|| first.cmp(second))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(file_name: &str) -> ShardName {
        parse(file_name, Format::of(file_name).unwrap())
    }

    #[test]
    fn series_names() {
        for (shard, series) in [
            ("train-00000-of-00004.parquet", "train.parquet"),
            (
                "train.clean.100-00000-of-00018.parquet",
                "train.clean.100.parquet",
            ),
            (
                "part-00000-3f2b8c1e-7a4d-4e9b-b1c2-0d5e6f7a8b9c-c000.snappy.parquet",
                "part.parquet",
            ),
            (
                "part-0-3f2b8c1e-7a4d-4e9b-b1c2-0d5e6f7a8b9c-c1000.parquet",
                "part.parquet",
            ),
            ("c4-train.00000-of-01024.json.gz", "c4-train.jsonl"),
            (
                "mnist-train.tfrecord-00000-of-00001",
                "mnist-train.tfrecord",
            ),
            ("gpt2_train_000001.bin", "gpt2_train.bin"),
            ("gpt2_val_000000.bin", "gpt2_val.bin"),
            ("shard-000142.tar", "shard.tar"),
            ("shard0007.tar.gz", "shard.tar"),
            ("00000.tar", "default.tar"),
            ("00000.parquet", "default.parquet"),
            (
                "train-00000-of-00002-0123456789abcdef.PARQUET",
                "train.parquet",
            ),
            ("000_00000.parquet", "default.parquet"),
            ("fold1.bin", "fold1.bin"),
            ("c100-0001.bin", "c100.bin"),
            ("2024-en_00.bin", "en.bin"),
            ("train.v2.bin", "train.v2.bin"),
        ] {
            assert_eq!(parsed(shard).series, series, "{shard}");
        }
    }

    #[test]
    fn the_position_is_read_on_either_side_of_the_suffix() {
        assert_eq!(parsed("a-00003-of-00004.parquet").position, Some((3, 4)));
        assert_eq!(parsed("a.parquet-1-of-20").position, Some((1, 20)));
        assert_eq!(parsed("a-3.parquet").position, None);
    }

    #[test]
    fn numbers_sort_by_value() {
        let mut names = [
            "a10",
            "a2",
            "a-1",
            "a02b",
            "a100000000000000000000000",
            "a02",
            "b1",
        ];
        names.sort_by(|first, second| natural_order(first, second));
        assert_eq!(
            names,
            [
                "a-1",
                "a02",
                "a2",
                "a02b",
                "a10",
                "a100000000000000000000000",
                "b1"
            ]
        );
    }
}

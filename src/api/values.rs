//! Parsers for the options' values.

use std::time::Duration;

use clap::ValueEnum;
use globset::GlobMatcher;

use crate::catalog::{NamedSeries, parse_glob};
use crate::encoding::npy::Dtype;
use crate::format::{FORMATS, Format};
use crate::part::Part;
use crate::range::MIB;
use crate::shard::KeyEnd;
use crate::text::parse_size;

/// Below this, each component's share of the memory budget is too small to read with.
const MIN_MEMORY: u64 = 32 * MIB;
/// Effectively for ever, yet small enough to add to the current time without overflow.
const LONGEST_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(crate) fn memory_limit(text: &str) -> Result<u64, String> {
    let limit = parse_size(text)?;
    (limit >= MIN_MEMORY)
        .then_some(limit)
        .ok_or_else(|| format!("the least is {}M", MIN_MEMORY / MIB))
}

/// Parses gigabits a second, and returns bytes a second.
pub(crate) fn bandwidth(text: &str) -> Result<f64, String> {
    match text.parse() {
        Ok(gigabits @ 0.001..=10_000.0) => Ok(gigabits * 1e9 / 8.0),
        _ => Err("write gigabits a second from 0.001 to 10000, such as 25".into()),
    }
}

/// A bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let duration = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text));
    duration
        .map(|duration| duration.min(LONGEST_DURATION))
        .map_err(|_| "write a time such as 30s, 5m or 2h".into())
}

/// Parses `I/N`. Kubernetes counts tasks from 0 and Slurm often from 1, so `N/N` means `0/N`.
pub(crate) fn part(text: &str) -> Result<Part, String> {
    let numbers = text
        .split_once('/')
        .and_then(|(index, count)| index.parse::<usize>().ok().zip(count.parse::<usize>().ok()));
    match numbers {
        Some((index, count @ 1..)) if index <= count => Ok(Part {
            index: index % count,
            count,
        }),
        _ => Err("write I/N with I at most N, such as 3/16".into()),
    }
}

/// Parses `GLOB=FORMAT`. Here and below, any extra `=` belongs to the glob, since Hive partition
/// folders contain `=`.
pub(crate) fn format(text: &str) -> Result<(GlobMatcher, &'static Format), String> {
    let (pattern, name) = text
        .rsplit_once('=')
        .ok_or("write GLOB=FORMAT, such as '0*_0=parquet'")?;
    let known = || {
        FORMATS
            .iter()
            .map(|format| format.name)
            .collect::<Vec<_>>()
            .join(", ")
    };
    Ok((
        parse_glob(pattern)?,
        Format::named(name).ok_or_else(|| format!("the formats are {}", known()))?,
    ))
}

pub(crate) fn series(text: &str) -> Result<NamedSeries, String> {
    let (name, pattern) = text
        .split_once('=')
        .ok_or("write NAME=GLOB, such as 'train=lang=*/*.parquet'")?;
    if matches!(name, "" | "." | "..") || name.contains(['/', '@']) {
        return Err("NAME must be a folder's name with no @ in it".into());
    }
    Ok(NamedSeries {
        name: name.to_owned(),
        glob: parse_glob(pattern)?,
    })
}

/// `[GLOB=]VALUE`.
fn scoped(text: &str) -> Result<(Option<GlobMatcher>, &str), String> {
    match text.rsplit_once('=') {
        Some((pattern, value)) => Ok((Some(parse_glob(pattern)?), value)),
        None => Ok((None, text)),
    }
}

pub(crate) fn key_column(text: &str) -> Result<(Option<GlobMatcher>, String), String> {
    scoped(text).map(|(glob, column)| (glob, column.to_owned()))
}

pub(crate) fn key_end(text: &str) -> Result<(Option<GlobMatcher>, KeyEnd), String> {
    let (glob, name) = scoped(text)?;
    let end = KeyEnd::from_str(name, false).map_err(|_| "write first-dot or last-dot")?;
    Ok((glob, end))
}

pub(crate) fn token_dtype(text: &str) -> Result<(Option<GlobMatcher>, Dtype), String> {
    let (glob, name) = scoped(text)?;
    let known = || Dtype::INTEGERS.map(|dtype| dtype.name).join(", ");
    let dtype = Dtype::integer_named(name).ok_or_else(|| format!("the types are {}", known()))?;
    Ok((glob, dtype))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::range::GIB;

    #[test]
    fn sizes_are_binary_in_every_spelling() {
        for text in [
            "1536M",
            "1.5G",
            "1.5g",
            "1.5GB",
            "1.5 GiB",
            "1.5Gi",
            "1610612736",
        ] {
            assert_eq!(parse_size(text), Ok(3 * GIB / 2), "{text}");
        }
        for text in ["", "G", "-1G", "1,5G", "12 apples", "inf"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_take_units_or_none() {
        assert_eq!(duration("1m 30s"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("90"), Ok(Duration::from_secs(90)));
        assert!(duration("soon").is_err());
    }

    #[test]
    fn patterns_keep_their_equals_signs() {
        assert!(
            series("all=lang=*/*.parquet")
                .unwrap()
                .glob
                .is_match("lang=en/a.parquet")
        );
        assert!(
            format("day=*/0*_0=parquet")
                .unwrap()
                .0
                .is_match("day=1/000000_0")
        );
        let (glob, dtype) = token_dtype("a=b/*=int32").unwrap();
        assert_eq!((glob.unwrap().is_match("a=b/c"), dtype), (true, Dtype::I32));
    }
}

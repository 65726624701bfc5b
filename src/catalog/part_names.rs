//! Recognises the parts of a split archive by their names. Does no I/O.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

/// The archive's name, what joins it to the counter, and the counter.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    let archive = r"(?i:\.(?:tar(?:\.(?:gz|zstd?|bz2|xz))?|t[gx]z|tbz2?|tzst|zip))";
    Regex::new(&format!(
        r"^(.+?{archive})([._-](?:part[._-]?)?)([a-z]{{2,8}}|\d{{1,9}})$"
    ))
    .expect("it is valid")
});

/// Letters that lie further from the last part than this are an extension, as in `x.tar.md`.
const LONGEST_GAP: usize = 26;

#[derive(Debug, PartialEq)]
pub(super) struct SplitName<'a> {
    pub(super) archive: &'a str,
    pub(super) parts: Vec<&'a str>,
    /// The first part that should be there and is not.
    pub(super) missing: Option<String>,
}

/// The split archives among `names`. Where two sets of parts give one name, the larger has it.
pub(super) fn split_archives<'a>(names: impl Iterator<Item = &'a str>) -> Vec<SplitName<'a>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, [archive, joint, counter]) in
        names.filter_map(|name| Some(PART.captures(name)?.extract()))
    {
        let is_number = counter.starts_with(|c: char| c.is_ascii_digit());
        (groups.entry((archive, joint, is_number)).or_default()).push((counter, name));
    }
    let in_order = |((archive, joint, _), parts)| in_order(archive, joint, parts);
    let mut all = Vec::from_iter(groups.into_iter().filter_map(in_order));
    all.sort_by_key(|split| (split.archive, usize::MAX - split.parts.len()));
    all.dedup_by_key(|split| split.archive);
    all
}

/// `parts` has each one's counter and name. `None` if they are more likely something else.
fn in_order<'a>(
    archive: &'a str,
    joint: &str,
    mut parts: Vec<(&str, &'a str)>,
) -> Option<SplitName<'a>> {
    parts.sort_unstable_by_key(|&(counter, _)| (counter.len(), counter));
    let first = parts[0].0;
    let is_marked = joint.contains("part");
    let is_number = first.starts_with(|c: char| c.is_ascii_digit());
    // Numbers start at 0 or 1.
    let mut expected = match first.trim_start_matches('0') {
        _ if !is_number => "a".repeat(first.len()),
        "" => first.to_owned(),
        _ => format!("{:01$}", 1, first.len()),
    };
    let mut found = Vec::new();
    let mut missing = None;
    for &(counter, name) in &parts {
        let mut coming = std::iter::successors(Some(expected.clone()), |last| Some(next(last)));
        let reach = LONGEST_GAP.max(parts.len());
        match coming
            .by_ref()
            .take(reach)
            .position(|later| later == counter || widened(&later) == counter)
        {
            Some(0) => {}
            None if !is_marked && (!is_number || found.is_empty()) => continue,
            _ => _ = missing.get_or_insert_with(|| format!("{archive}{joint}{expected}")),
        }
        found.push(name);
        expected = next(counter);
    }
    // `x.tar.1` alone is a second download, and `x.tar.ar` alone is no part either.
    let is_plausible = is_marked || found.len() > 1 || (missing.is_none() && first.len() > 1);
    (is_plausible && !found.is_empty()).then_some(SplitName {
        archive,
        parts: found,
        missing,
    })
}

fn next(counter: &str) -> String {
    let (low, high) = if counter.starts_with(|c: char| c.is_ascii_digit()) {
        ("0", '9')
    } else {
        ("a", 'z')
    };
    let kept = counter.trim_end_matches(high);
    let raised = match kept.as_bytes().split_last() {
        Some((&last, before)) => format!("{}{}", &kept[..before.len()], char::from(last + 1)),
        None => "1".to_owned(),
    };
    raised + &low.repeat(counter.len() - kept.len())
}

/// GNU `split` lengthens a counter before it runs out: `yz` is followed by `zaaa`, and `89` by `9000`.
fn widened(counter: &str) -> String {
    let filler = if counter.ends_with('a') { "aa" } else { "00" };
    format!("{counter}{filler}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The archive, the number of its parts, and the missing one.
    fn joined(names: &str) -> Option<String> {
        let split = split_archives(names.split(' ')).pop()?;
        let missing = split.missing.unwrap_or_default();
        Some(
            format!("{} {} {missing}", split.archive, split.parts.len())
                .trim()
                .to_owned(),
        )
    }

    #[test]
    fn parts_are_told_from_other_files_and_a_gap_is_named() {
        for (names, expected) in [
            ("x.tar.gz.partab x.tar.gz.partaa", Some("x.tar.gz 2")),
            (
                "x.tar.gz.part-00 x.tar.gz.part-02",
                Some("x.tar.gz 2 x.tar.gz.part-01"),
            ),
            (
                "x.tar.aa x.tar.ab x.tar.md x.tar.idx x.tar.gz",
                Some("x.tar 2"),
            ),
            ("x.tar.ab x.tar.ac", Some("x.tar 2 x.tar.aa")),
            ("x.ZIP.001", Some("x.ZIP 1")),
            ("x.zip.002 x.zip.003", Some("x.zip 2 x.zip.001")),
            ("x.tar.00 x.tar.01 x.tar.77", Some("x.tar 3 x.tar.02")),
            ("x.tar.1", None),
            ("x.tar.gz x.tar.xz x.tar.idx x.tar.bak", None),
            ("x.tar.20240101 x.tar.20240102", None),
            ("x.txt.aa x.txt.ab", None),
        ] {
            assert_eq!(joined(names).as_deref(), expected, "{names}");
        }
    }

    #[test]
    fn counters_may_grow_longer() {
        let names = |numbers: &mut dyn Iterator<Item = String>| {
            Vec::from_iter(numbers.map(|number| format!("x.tar.part{number}"))).join(" ")
        };
        let unpadded = names(&mut (1..=120).map(|number| number.to_string()));
        let gnu = names(
            &mut (0..90)
                .chain(9000..9030)
                .map(|number| format!("{number:02}")),
        );
        assert_eq!(
            [unpadded, gnu].map(|all| joined(&all).unwrap()),
            ["x.tar 120"; 2]
        );
    }
}

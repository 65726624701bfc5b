//! Shell-style brace expansion for names in a descriptor or a source: `{train,val}-{000..123}.tar`.

/// Bounds the expansion of a mistyped range.
const MAX_NAMES: usize = 1_000_000;

/// Splits `pattern` into the text before, inside and after its first brace list or range.
fn split(pattern: &str) -> Option<(&str, &str, &str)> {
    pattern.match_indices('{').find_map(|(open, _)| {
        let (contents, after) = pattern[open + 1..].split_once('}')?;
        let is_group =
            !contents.contains('{') && (contents.contains(',') || contents.contains(".."));
        is_group.then_some((&pattern[..open], contents, after))
    })
}

pub(crate) fn has_group(pattern: &str) -> bool {
    split(pattern).is_some()
}

/// Every name that `pattern` expands to. `None` if a range is not numeric, or there are too many.
pub(crate) fn expand(mut pattern: &str) -> Option<Vec<String>> {
    let mut names = vec![String::new()];
    while let Some((before, contents, after)) = split(pattern) {
        let choices: Vec<_> = match contents
            .split_once("..")
            .filter(|_| !contents.contains(','))
        {
            Some((first, last)) => {
                let width = first.len();
                let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
                numbers
                    .take(MAX_NAMES + 1)
                    .map(|number| format!("{number:0width$}"))
                    .collect()
            }
            None => contents.split(',').map(str::to_owned).collect(),
        };
        (1..=MAX_NAMES)
            .contains(&(names.len() * choices.len()))
            .then_some(())?;
        let extend = |name| {
            choices
                .iter()
                .map(move |choice| format!("{name}{before}{choice}"))
        };
        names = names.iter().flat_map(extend).collect();
        pattern = after;
    }
    Some(names.into_iter().map(|name| name + pattern).collect())
}

/// `pattern` with each range replaced by a wildcard. Lists stay, since globs support them.
pub(crate) fn as_glob(pattern: &str) -> String {
    match split(pattern) {
        Some((before, list, after)) if list.contains(',') => {
            format!("{before}{{{list}}}{}", as_glob(after))
        }
        Some((before, _, after)) => {
            format!("{before}[0-9]*{}", as_glob(after.trim_start_matches('*')))
        }
        None => pattern.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_group_is_expanded() {
        assert_eq!(
            expand("{a,b}/{x}{09..10}.tar").unwrap(),
            ["a/{x}09.tar", "a/{x}10.tar", "b/{x}09.tar", "b/{x}10.tar"]
        );
        for pattern in ["{a..z}", "{2..1}", "{0..9999}{0..9999}"] {
            assert_eq!(expand(pattern), None);
        }
    }
}

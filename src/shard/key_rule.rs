//! Where a sample's key ends in the name of a member or a loose file. Does no I/O.
//!
//! By WebDataset's rule, `001.left.jpg` and `001.right.jpg` are one sample. But only tars are written
//! for that rule, and by it all of `cat.0.jpg`, `cat.1.jpg` and so on would be one sample too.

use std::collections::HashMap;

use bytes::Bytes;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::fetch::{Persist, Weigh};
use crate::text::printable;

/// More names such as `7.cam0.jpg` under one key are as likely to be frames, and so samples.
const MOST_NUMBERED_FIELDS: usize = 8;

/// A member's WebDataset key and extension, if the member belongs to a sample.
pub(crate) fn split_key(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let base = path
        .iter()
        .rposition(|&byte| byte == b'/')
        .map_or(0, |slash| slash + 1);
    let dot = base
        + path[base..]
            .iter()
            .position(|&byte| byte == b'.')
            .filter(|&dot| dot > 0)?;
    let top = path.split(|&byte| byte == b'/').next()?;
    let is_metadata = top.len() >= 4 && top.starts_with(b"__") && top.ends_with(b"__");
    (!is_metadata).then(|| (&path[..dot], &path[dot + 1..]))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub(crate) enum KeyEnd {
    FirstDot,
    LastDot,
}

impl KeyEnd {
    /// A member's key and extension, if the member belongs to a sample.
    pub(crate) fn split(self, path: &[u8]) -> Option<(&[u8], &[u8])> {
        let (key, extension) = split_key(path)?;
        Some(match extension.iter().rposition(|&byte| byte == b'.') {
            Some(dot) if self == Self::LastDot => {
                (&path[..key.len() + 1 + dot], &extension[dot + 1..])
            }
            _ => (key, extension),
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::FirstDot => "first-dot",
            Self::LastDot => "last-dot",
        }
    }
}

/// How a shard's members are grouped, where that is not left to their own names.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum KeyRule {
    /// By `--sample-key`.
    Stated(KeyEnd),
    /// By the names in the first shard of its series, which its own must not contradict.
    OfSeries(KeyEnd),
}

impl KeyRule {
    pub(crate) fn end(self) -> KeyEnd {
        let (Self::Stated(end) | Self::OfSeries(end)) = self;
        end
    }
}

/// What the names of some members say about where their keys end.
#[derive(Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// Each reading that some names call for, with two such names. `None` stands for names that could
    /// be read either way.
    readings: Vec<(Option<KeyEnd>, [String; 2])>,
}

impl Weigh for Evidence {
    fn weight(&self) -> u64 {
        self.encode().len() as u64
    }
}

impl Persist for Evidence {
    fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("it is plain data").into()
    }

    fn decode(bytes: Bytes) -> Option<Self> {
        serde_json::from_slice(&bytes).ok()
    }
}

/// A member's path, cut at its first and last dots. It sorts by its fields in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MemberName<'a> {
    key: &'a [u8],
    last: &'a [u8],
    middle: &'a [u8],
}

impl<'a> MemberName<'a> {
    fn of(path: &'a [u8]) -> Option<Self> {
        let (key, extension) = split_key(path)?;
        let mut parts = extension.rsplitn(2, |&byte| byte == b'.');
        let [last, middle] = [(); 2].map(|()| parts.next().unwrap_or_default());
        Some(Self { key, last, middle })
    }

    fn printed(&self) -> String {
        let mut parts = vec![self.key, self.middle, self.last];
        parts.retain(|part| !part.is_empty());
        printable(&parts.join(&b'.'))
    }
}

impl Evidence {
    /// Only names that differ in nothing but their middles are evidence.
    pub(crate) fn of<Path: AsRef<[u8]>>(paths: impl Iterator<Item = Path> + Clone) -> Self {
        let has_middle =
            |path: Path| MemberName::of(path.as_ref()).is_some_and(|name| !name.middle.is_empty());
        let paths = match paths.clone().any(has_middle) {
            true => Vec::from_iter(paths),
            false => Vec::new(),
        };
        let mut names = Vec::from_iter(
            paths
                .iter()
                .filter_map(|path| MemberName::of(path.as_ref())),
        );
        names.sort_unstable();
        // For each middle, the one key that has it, or `None` if several do.
        let mut only_key = HashMap::new();
        for name in &names {
            let known = only_key.entry(name.middle).or_insert(Some(name.key));
            *known = known.filter(|key| *key == name.key);
        }
        let mut readings = Vec::new();
        for of_key in names.chunk_by(|first, second| first.key == second.key) {
            let kinds = of_key.chunk_by(|first, second| first.last == second.last);
            // As `7.json` beside `7.0.jpg` and `7.1.jpg`.
            let has_own_file =
                (kinds.clone()).any(|names| matches!(names, [one] if one.middle.is_empty()));
            for alike in kinds.filter(|alike| alike.len() > 1) {
                let middles = alike.iter().map(|name| name.middle);
                let middles = Vec::from_iter(middles.filter(|middle| !middle.is_empty()));
                let do_recur = middles.iter().all(|middle| only_key[middle].is_none());
                let reading = reading(alike[0].key, &middles, has_own_file, do_recur);
                if readings.iter().all(|(known, _)| *known != reading) {
                    readings.push((reading, [alike[0].printed(), alike[1].printed()]));
                }
            }
        }
        Self { readings }
    }

    /// Fails if the names leave doubt, or contradict what the rest of their series has `expected`.
    pub(crate) fn key_end(&self, expected: Option<KeyEnd>) -> Result<KeyEnd, String> {
        let first = self.readings.first().and_then(|(reading, _)| *reading);
        let end = expected.or(first).unwrap_or(KeyEnd::FirstDot);
        match self
            .readings
            .iter()
            .find(|(reading, _)| *reading != Some(end))
        {
            None => Ok(end),
            Some((_, [first, second])) => Err(format!(
                "has {first} and {second}; pass --sample-key first-dot if they are one sample, or \
                 --sample-key last-dot if they are two"
            )),
        }
    }
}

/// For the names that have `key` and one of `middles`. Those `do_recur` if other keys have them too.
fn reading(key: &[u8], middles: &[&[u8]], has_own_file: bool, do_recur: bool) -> Option<KeyEnd> {
    let has_digit = |text: &[u8]| text.iter().any(u8::is_ascii_digit);
    let is_id = has_digit(key.rsplit(|&byte| byte == b'/').next().unwrap_or(key));
    let are_words = !middles.iter().any(|middle| has_digit(middle));
    let are_numbers = !are_words && !middles.concat().iter().any(u8::is_ascii_alphabetic);
    let are_labels = is_id && !are_numbers && middles.len() <= MOST_NUMBERED_FIELDS;
    let are_fields = is_id && has_own_file || do_recur && (are_words || are_labels);
    match are_fields {
        true => Some(KeyEnd::FirstDot),
        false => (are_numbers && !is_id && !has_own_file).then_some(KeyEnd::LastDot),
    }
}

#[cfg(test)]
mod tests {
    use super::KeyEnd::{FirstDot, LastDot};
    use super::*;

    #[test]
    fn names_show_where_their_keys_end() {
        for (names, expected) in [
            ("1.jpg 1.seg.png 2.jpg 2.seg.png", Some(FirstDot)),
            (
                "1.left.jpg 1.right.jpg 2.left.jpg 2.right.jpg",
                Some(FirstDot),
            ),
            ("2024.paris.jpg 2024.rome.jpg", None),
            ("1.json 1.0.jpg 1.1.jpg", Some(FirstDot)),
            (
                "1.cam0.jpg 1.cam1.jpg 2.cam0.jpg 2.cam1.jpg",
                Some(FirstDot),
            ),
            ("ann.jpg ann.mask.jpg bo.jpg bo.mask.jpg", Some(FirstDot)),
            ("v1/cat.0.jpg v1/cat.1.jpg v1/cat.1.json", Some(LastDot)),
            ("1.0.jpg 1.1.jpg 2.0.jpg 2.1.jpg", None),
            ("1.2.840.7.dcm 1.2.840.8.dcm", None),
            ("St.Ives.jpg St.Paul.jpg", None),
            ("a1.rf.3fa2.jpg a1.rf.77b0.jpg", None),
            ("cat.0.jpg cat.1.jpg 1.json 1.0.jpg 1.1.jpg", None),
        ] {
            let found = Evidence::of(names.split(' ')).key_end(None);
            assert_eq!(found.ok(), expected, "{names}");
        }
        let frames = (0..90).map(|it| format!("cam{}.frame{}.jpg", it % 3, it / 3));
        assert!(Evidence::of(frames).key_end(None).is_err());
    }
}

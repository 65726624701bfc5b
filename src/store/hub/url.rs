//! Parses `hf://[datasets/]ORG/NAME[@REVISION][/PATH]` as `huggingface_hub` does. Does no I/O.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::error::{Error, Result};

/// A revision has no slash, unless it is percent-encoded or one of the Hub's own references.
static PARTS: LazyLock<Regex> = LazyLock::new(|| {
    let revision = r"refs/convert/[\w.-]+|refs/pr/\d+|[^/]+";
    let pattern = format!(r"(?s)^([\w-][\w.-]*/[\w-][\w.-]*)(?:@({revision}))?(?:/(.*))?$");
    Regex::new(&pattern).expect("it is valid")
});

#[derive(Debug, PartialEq)]
pub(super) struct HubUrl<'a> {
    /// `datasets`, `models` or `spaces`.
    kind: &'a str,
    repository: &'a str,
    pub(super) revision: String,
    pub(super) path: &'a str,
}

impl<'a> HubUrl<'a> {
    /// `rest` is what follows `hf://`.
    pub(super) fn parse(rest: &'a str) -> Result<Self> {
        let refuse = |cause| Error::usage(format!("hf://{rest}"), cause);
        let (kind, located) = match rest.split_once('/') {
            Some((kind @ ("datasets" | "models" | "spaces"), located)) => (kind, located),
            Some(("buckets", _)) => {
                return Err(refuse("is a bucket; shardfs reads only repositories"));
            }
            _ => ("models", rest),
        };
        let parts = PARTS.captures(located).ok_or_else(|| {
            refuse("names no repository; write hf://datasets/ORG/NAME[@REVISION][/PATH]")
        })?;
        let part = |number, default| parts.get(number).map_or(default, |part| part.as_str());
        Ok(Self {
            kind,
            repository: part(1, ""),
            revision: percent_decode_str(part(2, "main"))
                .decode_utf8_lossy()
                .into(),
            path: part(3, ""),
        })
    }

    /// The repository as it is spelled after the Hub's address, and after `hf://`.
    pub(super) fn name(&self) -> String {
        match self.kind {
            "models" => self.repository.to_owned(),
            kind => format!("{kind}/{}", self.repository),
        }
    }

    pub(super) fn api_path(&self) -> String {
        format!("api/{}/{}", self.kind, self.repository)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_ends_at_a_slash_unless_it_is_one_of_the_hubs_references() {
        for (rest, name, revision, path) in [
            ("datasets/o/n", "datasets/o/n", "main", ""),
            ("o/n.1/a/b@1.txt", "o/n.1", "main", "a/b@1.txt"),
            ("models/o/n@v1/", "o/n", "v1", ""),
            (
                "datasets/o/n@refs/convert/parquet/a",
                "datasets/o/n",
                "refs/convert/parquet",
                "a",
            ),
            ("datasets/o/n@refs/pr/12", "datasets/o/n", "refs/pr/12", ""),
            ("datasets/o/n@a%2Fb/c", "datasets/o/n", "a/b", "c"),
        ] {
            let url = HubUrl::parse(rest).unwrap();
            assert_eq!(
                (&*url.name(), &*url.revision, url.path),
                (name, revision, path)
            );
        }
        for wrong in [
            "gpt2",
            "datasets/squad",
            "datasets/o/n@",
            "o/../n",
            "buckets/o/n",
        ] {
            assert!(HubUrl::parse(wrong).is_err(), "{wrong}");
        }
    }
}

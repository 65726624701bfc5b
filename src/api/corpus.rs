//! What datasets and tokens have in common: finding one by its name, and its block shuffles.

use serde_json::Value;

use super::Entry;
use crate::catalog::views::ViewKind;
use crate::error::{Error, Result};
use crate::order::EpochOrder;
use crate::text::parse_size;
use crate::view::Corpus;

/// One order of the block shuffle.
#[derive(Clone, Copy)]
pub struct Shuffle(pub(super) EpochOrder);

impl Shuffle {
    /// `window` is a size such as `256M`.
    pub fn new(seed: u64, window: Option<&str>) -> Result<Self> {
        let bytes = window
            .map(parse_size)
            .transpose()
            .map_err(|cause| Error::usage("window", cause))?;
        let order = EpochOrder::new(seed, bytes);
        order
            .map(Self)
            .ok_or_else(|| Error::usage("window", "has no bytes; write a size such as 256M"))
    }
}

/// A series, a table or a view, whose version is pinned.
#[derive(Clone)]
pub(super) struct OpenCorpus {
    /// Its folder.
    pub(super) entry: Entry,
    pub(super) corpus: Corpus,
    pub(super) info: Value,
    /// A name that leads to this version or to nothing.
    pub(super) pinned_name: String,
}

impl OpenCorpus {
    /// `name` is as in the tree of `kind` below `root`.
    pub(super) fn find(root: &Entry, kind: ViewKind, name: &str) -> Result<Self> {
        let name = name.trim_matches('/');
        let path = format!("{}/{name}", kind.tree());
        let entry = root.find(&path)?;
        let (corpus, info) = entry.wait(|folder| async move {
            let cause = "is no series, table or view; `shardfs ls` on it shows what it has";
            let corpus = folder
                .corpus()
                .await?
                .ok_or_else(|| Error::not_found(path, cause))?;
            // This pins the version.
            let info = corpus.info(kind).await?;
            Ok((corpus, info))
        })?;
        let fingerprint = format!("@{}", info["fingerprint"].as_str().unwrap_or_default());
        let is_pinned = name.ends_with(&fingerprint)
            || name.ends_with(&format!("@v{}", info["table"]["version"]));
        let pinned_name = if is_pinned {
            name.to_owned()
        } else {
            format!("{name}{fingerprint}")
        };
        Ok(Self {
            entry,
            corpus,
            info,
            pinned_name,
        })
    }
}

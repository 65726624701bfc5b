//! Finds the indexes of token files whose tokens are gone. Nothing else would show the loss.

use std::collections::HashSet;
use std::sync::Arc;

use super::{naming, siblings};
use crate::catalog::{Catalog, Snapshot};
use crate::error::{Error, Result};
use crate::fetch::Source;
use crate::format::Format;
use crate::range::{KIB, ObjectRange};
use crate::shard::names::without_shard_number;
use crate::store::Object;
use crate::tokens::is_megatron_index;

/// The suffix of an index, and that of its tokens.
const SUFFIXES: [[&str; 2]; 2] = [[".idx", ".bin"], [".ds.index", ".ds"]];

pub(crate) struct Orphan {
    pub(crate) index: Arc<Object>,
    /// The name that its tokens would have.
    missing: String,
}

impl Orphan {
    pub(crate) fn error(&self) -> Error {
        let cause = format!(
            "has no {} beside it; upload that, or name the shards that are there with --series",
            self.missing
        );
        Error::damaged(&self.index, cause)
    }

    /// The series that its tokens would be in: by their own name, or by their neighbours'.
    pub(super) fn series_names(&self) -> [String; 2] {
        let format = Format::of(&self.missing).expect("it has the suffix of token files");
        let by_name = naming::parse(&self.missing, format).series;
        [by_name.clone(), siblings::without_number(&by_name)]
    }

    /// Other tools write `.idx` files too.
    pub(crate) async fn is_of_tokens(&self, catalog: &Catalog) -> Result<bool> {
        let head = ObjectRange::at(0, KIB).intersection(self.index.whole());
        let source = Source::Object(self.index.clone());
        Ok(!self.index.key.ends_with(".idx")
            || is_megatron_index(&catalog.fetcher.bytes(&source, head).await?))
    }
}

/// Goes by names alone.
pub(crate) fn orphans(catalog: &Catalog, snapshot: &Snapshot) -> Vec<Orphan> {
    let named = || {
        (snapshot.items().iter()).filter_map(|item| Some((str::from_utf8(item.name()).ok()?, item)))
    };
    let mut found = Vec::new();
    for [of_index, of_tokens] in SUFFIXES {
        let indexes = named().filter_map(|(name, item)| Some((name.strip_suffix(of_index)?, item)));
        let indexes = Vec::from_iter(indexes);
        if indexes.is_empty() {
            continue;
        }
        // An index is named after its shard, with or without that shard's suffix or `N-of-M`.
        let mut stems = HashSet::new();
        for (name, _) in named().filter(|(name, _)| catalog.format_of(name).is_some()) {
            let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
            stems.extend([name, stem, without_shard_number(stem)]);
        }
        for (stem, item) in indexes
            .into_iter()
            .filter(|(stem, _)| !stems.contains(stem))
        {
            let missing = format!("{stem}{of_tokens}");
            found.extend(
                (catalog.listings.object(snapshot, item)).map(|index| Orphan { index, missing }),
            );
        }
    }
    found
}

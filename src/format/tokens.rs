//! What a shard contributes to a token series.

use globset::GlobMatcher;

use super::npy::Dtype;
use crate::fetch::Extent;

#[derive(Default)]
pub(crate) struct TokenOptions {
    /// The table column that holds tokens, if it has none of the usual names.
    pub(crate) column: Option<String>,
    /// The types of headerless shards. The first whose pattern matches counts; no pattern matches all.
    pub(crate) dtypes: Vec<(Option<GlobMatcher>, Dtype)>,
}

impl TokenOptions {
    pub(super) fn declared_dtype(&self, key: &str) -> Option<Dtype> {
        let by_pattern = |(glob, _): &&(Option<GlobMatcher>, Dtype)| {
            glob.as_ref()
                .is_some_and(|glob| super::names::matches(glob, key))
        };
        let for_all = || self.dtypes.iter().find(|(glob, _)| glob.is_none());
        self.dtypes
            .iter()
            .find(by_pattern)
            .or_else(for_all)
            .map(|(_, dtype)| *dtype)
    }
}

pub(crate) struct TokenShard {
    /// `None` for a headerless shard whose type nobody has declared.
    pub(crate) dtype: Option<Dtype>,
    /// A table's columns and their types, in which the shards of a series must agree.
    pub(crate) schema: Option<String>,
    /// Its tokens, little-endian.
    pub(crate) tokens: Vec<Extent>,
    /// The same as `uint16`, where they are of another type and known to fit.
    pub(crate) narrowed: Option<Vec<Extent>>,
    pub(crate) documents: Option<u64>,
}

//! Random access to a derivation that must first read an index, such as Parquet's page index.
//!
//! The index is read only when a part of the output is about to be computed. The cache entry is the
//! same whether it was computed whole or in parts.

use std::borrow::Cow;
use std::sync::Arc;

use super::{BLOCK, Fetcher, Source};
use crate::error::Result;
use crate::range::ObjectRange;

impl Fetcher {
    /// The source from which to fetch what is missing of `range`: one with random access if that
    /// saves work, else `source` itself.
    pub(super) async fn source_for<'a>(
        self: &Arc<Self>,
        source: &'a Source,
        range: ObjectRange,
    ) -> Result<Cow<'a, Source>> {
        let blocks = range.aligned(BLOCK, source.len());
        if !source.may_seek()
            || blocks == source.whole()
            || (self.in_flight).is_cached_or_claimed(&self.cache, source.id(), blocks)
        {
            return Ok(Cow::Borrowed(source));
        }
        self.seekable(source, range).await.map(Cow::Owned)
    }

    /// `source` with random access, or as it is if it has no index.
    pub(super) async fn seekable(
        self: &Arc<Self>,
        source: &Source,
        range: ObjectRange,
    ) -> Result<Source> {
        let mut source = source.clone();
        if let Source::Derived { derivation, .. } = &mut source
            && let Some(seekable) = derivation.seekable(self, range).await?
        {
            *derivation = seekable;
        }
        Ok(source)
    }
}

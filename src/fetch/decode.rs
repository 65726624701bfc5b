//! Runs parsers and decoders on blocking threads, within the memory budget.

use std::sync::Arc;

use bytes::Bytes;

use super::{Fetcher, Source};
use crate::error::Result;
use crate::range::ObjectRange;
use crate::scheduler::Priority;

/// A parsed sample takes up to about this many times its stored size in memory.
pub(crate) const PARSED_GROWTH: u64 = 4;

impl Fetcher {
    /// Runs `parse` on a sample, which gets read-ahead and fill.
    pub(crate) async fn parse_sample<T: Send + 'static>(
        self: &Arc<Self>,
        source: &Source,
        range: ObjectRange,
        parse: impl Fn(Bytes) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        self.fetch_sample(source, range).await?;
        (self.parse_fetched(source, range, PARSED_GROWTH, parse)).await
    }

    /// Runs `parse`, which may take `growth` times the size of `range`. The bytes are loaded from
    /// the cache only once that memory is reserved.
    pub(crate) async fn parse_fetched<T: Send + 'static>(
        self: &Arc<Self>,
        source: &Source,
        range: ObjectRange,
        growth: u64,
        parse: impl Fn(Bytes) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let parse = Arc::new(parse);
        let memory = range.len() * growth;
        // Read only from the cache while holding a decoder slot. Waiting for a fetch could
        // deadlock, because the source may need a decoder slot too.
        let from_cache = {
            let fetcher = self.clone();
            let source = source.clone();
            let parse = parse.clone();
            move || fetcher.cached(&source, range).map(&*parse).transpose()
        };
        if let Some(parsed) = self
            .scheduler
            .decode(source, Priority::Foreground, memory, from_cache)
            .await?
        {
            return Ok(parsed);
        }
        let bytes = self.bytes(source, range).await?;
        self.scheduler
            .decode(source, Priority::Foreground, memory, move || parse(bytes))
            .await
    }
}

//! The bytes that extents point into: an object, or something computed from one.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use super::{BLOCK, Fetcher, Priority, Sink};
use crate::error::Result;
use crate::id::ContentId;
use crate::range::ObjectRange;
use crate::store::Object;

/// Bytes that can be cached.
#[derive(Clone)]
pub(crate) enum Source {
    Object(Arc<Object>),
    Derived {
        id: ContentId,
        len: u64,
        derivation: Arc<dyn Derivation>,
    },
}

/// Computes bytes from an object: a decoded row group, an unpacked shard.
///
/// It runs again whenever the cache has lost them, and must write the same bytes every time.
#[async_trait]
pub(crate) trait Derivation: Send + Sync {
    /// What the bytes are computed from.
    fn object(&self) -> &Object;

    /// For a recipe that can make any range: all that making `range` yields at no further cost.
    /// Others are only ever asked for everything.
    fn expand_range(&self, _range: ObjectRange) -> Option<ObjectRange> {
        None
    }

    /// Writes the range that `sink` is waiting for.
    async fn make(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<Sink>;
}

impl Source {
    pub(crate) fn id(&self) -> ContentId {
        match self {
            Self::Object(object) => object.id,
            Self::Derived { id, .. } => *id,
        }
    }

    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Object(object) => object.size(),
            Self::Derived { len, .. } => *len,
        }
    }

    pub(crate) fn whole(&self) -> ObjectRange {
        ObjectRange::at(0, self.len())
    }

    /// What it is, or is computed from.
    pub(crate) fn object(&self) -> &Object {
        match self {
            Self::Object(object) => object,
            Self::Derived { derivation, .. } => derivation.object(),
        }
    }

    /// The whole blocks that come with `blocks`, or `None` if it can only be made from its start.
    pub(super) fn expand_blocks(&self, blocks: ObjectRange) -> Option<ObjectRange> {
        let Self::Derived {
            derivation, len, ..
        } = self
        else {
            return Some(blocks);
        };
        let made = derivation.expand_range(blocks)?;
        let end = if made.end == *len {
            made.end
        } else {
            made.end / BLOCK * BLOCK
        };
        Some(ObjectRange::new(made.start.next_multiple_of(BLOCK), end).hull(blocks))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object().fmt(formatter)
    }
}

impl Fetcher {
    /// What `derivation` makes. It runs now, unless an earlier run has left its length.
    pub(crate) async fn measured(
        self: &Arc<Self>,
        id: ContentId,
        derivation: Arc<dyn Derivation>,
    ) -> Result<Source> {
        let measure = || async {
            let sink = derivation
                .make(self, self.sink(id, Priority::Foreground))
                .await?;
            let len = sink.position();
            sink.finish();
            Ok([len])
        };
        let [len] = *self.memoize_on_disk(id.child("length"), measure).await?;
        Ok(Source::Derived {
            id,
            len,
            derivation,
        })
    }
}

//! Where each file's bytes are. One resolve serves all ranges, until its link expires.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lru::LruCache;
use parking_lot::Mutex;

use crate::error::Result;
use crate::id::ContentId;
use crate::store::http::Url;

/// A link takes about a kilobyte. This is half of what a free account may resolve within their life.
const LINKS_KEPT: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();

pub(super) struct Link {
    pub(super) url: Url,
    /// Unset for a small file, which the Hub serves itself.
    pub(super) is_signed: bool,
    renew_at: Option<SystemTime>,
}

impl Link {
    pub(super) fn new(url: Url, is_signed: bool) -> Self {
        let now = SystemTime::now();
        // A link that seems to have expired shows a wrong clock, and is used until it is refused.
        let life = (url.query_pairs().find(|(name, _)| name == "Expires"))
            .and_then(|(_, seconds)| seconds.parse::<u32>().ok())
            .map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()))
            .and_then(|end| end.duration_since(now).ok());
        Self {
            renew_at: life.map(|life| now + life * 9 / 10),
            url,
            is_signed,
        }
    }
}

type LinkSlot = Arc<tokio::sync::Mutex<Option<Arc<Link>>>>;

pub(super) struct Links(Mutex<LruCache<ContentId, LinkSlot>>);

impl Default for Links {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(LINKS_KEPT)))
    }
}

impl Links {
    /// The link of `file`, which is resolved anew if it is about to expire or is `refused`.
    pub(super) async fn get(
        &self,
        file: ContentId,
        refused: Option<&Arc<Link>>,
        resolve: impl Future<Output = Result<Link>>,
    ) -> Result<Arc<Link>> {
        let slot = self.0.lock().get_or_insert(file, LinkSlot::default).clone();
        let mut slot = slot.lock().await;
        let is_usable = |link: &Arc<Link>| {
            link.renew_at.is_none_or(|at| SystemTime::now() < at)
                && refused.is_none_or(|refused| !Arc::ptr_eq(link, refused))
        };
        match slot.clone().filter(is_usable) {
            Some(link) => Ok(link),
            None => Ok(slot.insert(Arc::new(resolve.await?)).clone()),
        }
    }
}

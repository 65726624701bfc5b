//! Reads the list of each column's pages from the end of a data file.

use std::sync::Arc;

use bytes::Buf;

use super::pages::{LancePage, parse_columns};
use crate::error::{Error, Result};
use crate::fetch::Weigh;
use crate::range::{KIB, MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::Shard;
use crate::store::Object;
use crate::text::size;

/// Most files have all their metadata in this many last bytes.
const USUAL_TAIL: u64 = 16 * KIB;
const FOOTER: usize = 40;
const LARGEST_METADATA: u64 = 256 * MIB;
/// Parsed pages take up to about this many times their stored size.
const PARSED_GROWTH: u64 = 16;

pub(super) struct DataFileFooter {
    pub(super) object: Arc<Object>,
    /// Where the file lies in its fragment, which is its files end to end.
    pub(super) place: ObjectRange,
    /// From version 2.1 on, only leaves have columns, and their levels tell the nesting.
    pub(super) has_levels: bool,
    pub(super) columns: Vec<Arc<[LancePage]>>,
    metadata_bytes: u64,
}

impl Weigh for DataFileFooter {
    fn weight(&self) -> u64 {
        self.metadata_bytes * PARSED_GROWTH
    }
}

impl DataFileFooter {
    pub(super) async fn read(fragment: &Shard, object: Arc<Object>, start: u64) -> Result<Self> {
        let fetcher = &fragment.fetcher;
        let source = fragment.source();
        let place = ObjectRange::at(start, object.size());
        let from = |offset: u64| ObjectRange::new(start.saturating_add(offset), place.end);
        let tail = from(object.size().saturating_sub(USUAL_TAIL));
        let tail = fetcher.bytes(&source, tail).await?;
        let Some(mut footer) = (tail.last_chunk::<FOOTER>().map(|footer| &footer[..]))
            .filter(|footer| footer.ends_with(b"LANC"))
        else {
            let cause = "does not end as a Lance file does; upload it again";
            return Err(Error::damaged(object, cause));
        };
        let [first, table, _] = [(); 3].map(|()| footer.get_u64_le());
        let [_, count] = [(); 2].map(|()| footer.get_u32_le());
        let has_levels = match [(); 2].map(|()| footer.get_u16_le()) {
            [0, 3] | [2, 0] => false,
            [2, 1 | 2] => true,
            [major, minor] => {
                let cause = format!("is of version {major}.{minor}, which shardfs does not read");
                return Err(Error::damaged(object, cause));
            }
        };
        let metadata = from(first.min(object.size()));
        if metadata.len() > LARGEST_METADATA {
            let cause = format!(
                "its metadata is over the limit of {}",
                size(LARGEST_METADATA)
            );
            return Err(Error::damaged(object, cause));
        }
        let bytes = fetcher.bytes(&source, metadata).await?;
        let parse = move || {
            Ok(parse_columns(
                &bytes, first, table, count, place, has_levels,
            ))
        };
        let memory = metadata.len() * PARSED_GROWTH;
        let columns = (fetcher
            .scheduler
            .decode(&object, Priority::Foreground, memory, parse))
        .await?;
        let malformed = || Error::damaged(&object, "its metadata is malformed; upload it again");
        Ok(Self {
            columns: columns.ok_or_else(malformed)?,
            object,
            place,
            has_levels,
            metadata_bytes: metadata.len(),
        })
    }
}

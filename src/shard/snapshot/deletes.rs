//! Where a file's deleted rows are recorded, and how to read them.

use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::bitmaps::{parse_arrow, parse_bitmap, parse_vector};
use super::committed::committed_file;
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Source};
use crate::id::ContentId;
use crate::range::{MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::text::{grouped, size};

/// Enough for a bitmap of two billion rows.
const LARGEST_RECORD: u64 = 256 * MIB;

#[derive(Serialize, Deserialize)]
pub(crate) enum Deletes {
    /// A serialised bitmap of `count` rows, read with the log.
    Known {
        bitmap: Vec<u8>,
        count: u64,
        id: ContentId,
    },
    /// A deletion vector of Delta or Iceberg, with its length and its checksum.
    Vector {
        key: String,
        offset: u64,
        len: u64,
        count: u64,
    },
    /// A deletion file of Lance: a column of row numbers in `.arrow`, and else a bitmap.
    File { key: String, count: Option<u64> },
}

impl Deletes {
    pub(crate) fn known(rows: &RoaringTreemap) -> Self {
        let mut bitmap = Vec::new();
        (rows.serialize_into(&mut bitmap)).expect("a vector takes any write");
        // The id is of the rows, since a library may come to serialise them otherwise.
        let mut hasher = XxHash3_128::new();
        rows.iter().for_each(|row| hasher.write(&row.to_le_bytes()));
        let count = rows.len();
        let id = ContentId::of(hasher.finish_128().to_le_bytes());
        Self::Known { bitmap, count, id }
    }

    pub(super) fn count(&self) -> Option<u64> {
        match *self {
            Self::Known { count, .. } | Self::Vector { count, .. } => Some(count),
            Self::File { count, .. } => count,
        }
    }

    /// The same wherever the table's `folder` is.
    pub(super) fn id(&self, folder: &str) -> ContentId {
        let of_key = |key: &str| ContentId::of(key.strip_prefix(folder).unwrap_or(key));
        match self {
            Self::Known { id, .. } => *id,
            Self::Vector { key, offset, .. } => of_key(key).nth(*offset),
            Self::File { key, .. } => of_key(key),
        }
    }

    pub(crate) async fn read(&self, fetcher: &Arc<Fetcher>) -> Result<RoaringTreemap> {
        let (key, range, parse): (_, _, fn(Bytes) -> _) = match self {
            Self::Known { bitmap, .. } => {
                let rows = RoaringTreemap::deserialize_from(&bitmap[..]);
                return Ok(rows.expect("it was serialised here"));
            }
            Self::Vector {
                key, offset, len, ..
            } => (key, Some(ObjectRange::at(*offset, *len)), parse_vector),
            Self::File { key, .. } if key.ends_with(".arrow") => (key, None, parse_arrow),
            Self::File { key, .. } => (key, None, parse_bitmap),
        };
        let file = committed_file(fetcher, key).await?;
        let damaged =
            |why: String| Error::damaged(&file, format!("its deleted rows cannot be read ({why})"));
        let range = range.unwrap_or(file.whole());
        if range.len() > LARGEST_RECORD {
            return Err(damaged(format!(
                "over the limit of {}",
                size(LARGEST_RECORD)
            )));
        }
        let bytes = fetcher.bytes(&Source::Object(file.clone()), range).await?;
        let parse = move || Ok(parse(bytes));
        let parsed = fetcher
            .scheduler
            .decode(&file, Priority::Foreground, 4 * range.len(), parse);
        let rows = parsed.await?.map_err(damaged)?;
        match self.count().filter(|&count| count != rows.len()) {
            Some(count) => {
                let [found, listed] = [rows.len(), count].map(grouped);
                Err(damaged(format!("{found} where the log says {listed}")))
            }
            None => Ok(rows),
        }
    }
}

//! Finds the pages of a chunk that has no page index, by walking the page headers.
//!
//! The walk proceeds in stages, and each stage's result is cached. The first rows of a huge chunk
//! therefore do not wait for the whole walk, and a sequential read fetches the chunk only once.

use std::sync::Arc;

use bytes::Bytes;

use super::footer::Footer;
use crate::encoding::words::{U64, Words};
use crate::fetch::Weigh;
use crate::table::PageMap;

use super::thrift::{PageContent, PageHeader, ThriftError};
use crate::error::Result;
use crate::fetch::{Fetcher, Persist, ScanReadAhead, Source};
use crate::range::{KIB, MIB, ObjectRange};

/// Each stage is as long as all earlier stages together, clamped to this and `LONGEST_STAGE`.
const SHORTEST_STAGE: u64 = 4 * MIB;
const LONGEST_STAGE: u64 = 64 * MIB;
/// A page's offset, its size and its first row.
const STORED_PAGE: Words<3> = Words([8, 8, 8]);
const USUAL_HEADER: u64 = KIB;
/// The limit on a page header. It is large because min and max statistics can hold whole values.
const LARGEST_HEADER: u64 = 256 * MIB;

/// The chunk's pages, at least up to the page that holds `row`. `None` if the page headers do not
/// give reliable row counts.
pub(super) async fn through(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    group: usize,
    leaf: usize,
    row: u64,
) -> Result<Option<PageMap>> {
    let id = footer
        .object
        .id
        .child("learnt pages 1")
        .nth(group as u64)
        .nth(leaf as u64);
    let has_lists = footer.column(leaf).max_rep_level() > 0;
    if has_lists && footer.miscounts_rows_of_lists {
        return Ok(None);
    }
    let walk = Walk {
        fetcher,
        source: footer.source(),
        chunk: footer.stored_range(group, leaf),
        rows: footer.schema.rows_in(group),
        has_lists,
    };
    let mut known = PageMap::default();
    let mut start = walk.chunk.start;
    while known.total_items() <= row {
        let walk_stage = || walk.stage(start, known.total_items());
        let stage = fetcher.memoize_on_disk(id.nth(start), walk_stage).await?;
        if stage.pages.is_empty() {
            return Ok(None);
        }
        for page in 0..stage.pages.len() {
            known.push(stage.pages.stored(page), stage.pages.item_count(page));
        }
        start = known.stored(known.len() - 1).end;
    }
    Ok(Some(known))
}

/// The pages that one stage has found.
struct Stage {
    first_row: u64,
    pages: PageMap,
}

impl Stage {
    fn end_row(&self) -> u64 {
        self.first_row + self.pages.total_items()
    }
}

struct Walk<'a> {
    fetcher: &'a Arc<Fetcher>,
    source: Source,
    chunk: ObjectRange,
    rows: u64,
    has_lists: bool,
}

impl Walk<'_> {
    /// Walks one stage from `start`. Stops early at anything invalid, which the decoder reports
    /// later.
    async fn stage(&self, start: u64, first_row: u64) -> Result<Stage> {
        let len = (start - self.chunk.start).clamp(SHORTEST_STAGE, LONGEST_STAGE);
        let range = ObjectRange::at(start, len).intersection(self.chunk);
        let mut is_requested = range.end == self.chunk.end;
        if is_requested {
            self.fetcher.request(&self.source, range);
        }
        let mut found = Stage {
            first_row,
            pages: PageMap::default(),
        };
        let mut offset = start;
        while (offset < range.end || found.pages.is_empty())
            && let Some(header) = self.header_at(offset).await?
        {
            let page = ObjectRange::at(offset, header.stored_size);
            if i32::try_from(page.len()).is_err() || !self.chunk.contains(page) {
                break;
            }
            match header.content {
                PageContent::Other if offset == self.chunk.start => {}
                PageContent::Other => break,
                PageContent::Values(_) if self.has_lists => break,
                PageContent::Values(rows) | PageContent::Rows(rows) => match rows {
                    0 if found.end_row() > 0 => {}
                    1.. if found.end_row() + rows <= self.rows => found.pages.push(page, rows),
                    _ => break,
                },
            }
            offset = page.end;
            if !is_requested && page.len() < ScanReadAhead::MIN_SEEK_DISTANCE {
                self.fetcher
                    .request(&self.source, ObjectRange::new(page.start, range.end));
                is_requested = true;
            }
        }
        Ok(found)
    }

    async fn header_at(&self, offset: u64) -> Result<Option<PageHeader>> {
        let mut len = USUAL_HEADER;
        loop {
            let range = ObjectRange::at(offset, len).intersection(self.chunk);
            let mut header = PageHeader::default();
            match header.read(&self.fetcher.bytes(&self.source, range).await?) {
                Ok(()) => return Ok(Some(header)),
                Err(ThriftError::Truncated) if range.len() == len && len < LARGEST_HEADER => {
                    len *= 8
                }
                Err(_) => return Ok(None),
            }
        }
    }
}

impl Weigh for Stage {
    fn weight(&self) -> u64 {
        self.pages.weight()
    }
}

/// The row at which the stage ends, and then its pages.
impl Persist for Stage {
    fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        U64.put(&mut bytes, [self.end_row()]);
        for page in 0..self.pages.len() {
            let stored = self.pages.stored(page);
            let first_row = self.first_row + self.pages.items(page).start;
            STORED_PAGE.put(&mut bytes, [stored.start, stored.len(), first_row]);
        }
        bytes.into()
    }

    fn decode(mut bytes: Bytes) -> Option<Self> {
        let [end_row] = U64.take(&mut bytes)?;
        let entries = Vec::from_iter(STORED_PAGE.decode(&bytes)?);
        let mut bounds = entries
            .iter()
            .map(|&[.., first_row]| first_row)
            .chain([end_row]);
        let mut stage = Self {
            first_row: bounds.next()?,
            pages: PageMap::default(),
        };
        for (&[start, len, first_row], end) in entries.iter().zip(bounds) {
            stage
                .pages
                .push(ObjectRange::at(start, len), end.checked_sub(first_row)?);
        }
        Some(stage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stage_is_stored_as_released() {
        let stored = [30_u64, 100, 50, 10, 150, 70, 18]
            .map(u64::to_le_bytes)
            .concat();
        let stage = Stage::decode(stored.clone().into()).unwrap();
        assert_eq!((stage.first_row, stage.pages.items(1)), (10, 8..20));
        assert_eq!(stage.pages.stored(1), ObjectRange::at(150, 70));
        assert_eq!(stage.encode(), stored);
    }
}

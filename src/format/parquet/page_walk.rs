//! Finds the pages of a chunk that has no page index, by walking the page headers.
//!
//! The walk proceeds in stages, and each stage's result is cached. The first rows of a huge chunk
//! therefore do not wait for the whole walk, and a sequential read fetches the chunk only once.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::file::page_index::offset_index::PageLocation;

use super::footer::Footer;
use super::page_index::{Pages, range_of};
use super::thrift::{PageContent, PageHeader, Stop};
use crate::error::Result;
use crate::fetch::{Fetcher, Persist, ScanReadAhead, Source};
use crate::range::{KIB, MIB, ObjectRange};

/// Each stage is as long as all earlier stages together, clamped to this and `LONGEST_STAGE`.
const SHORTEST_STAGE: u64 = 4 * MIB;
const LONGEST_STAGE: u64 = 64 * MIB;
const USUAL_HEADER: u64 = KIB;
/// The limit on a page header. It is large because min and max statistics can hold whole values.
const LARGEST_HEADER: u64 = 256 * MIB;

/// The chunk's pages, at least up to the page that holds `row`. `None` if the page headers do not
/// give reliable row counts.
pub(super) async fn through(
    footer: &Footer,
    fetcher: &Arc<Fetcher>,
    (group, leaf): (usize, usize),
    row: u64,
) -> Result<Option<Pages>> {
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
    let mut known = Pages::default();
    while known.rows <= row {
        let start = known
            .list
            .last()
            .map_or(walk.chunk.start, |last| range_of(last).end);
        let stage = fetcher
            .memoize_on_disk(id.nth(start), || walk.stage(start, known.rows))
            .await?;
        if stage.list.is_empty() {
            return Ok(None);
        }
        known.list.extend_from_slice(&stage.list);
        known.rows = stage.rows;
    }
    Ok(Some(known))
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
    async fn stage(&self, start: u64, first_row: u64) -> Result<Pages> {
        let len = (start - self.chunk.start).clamp(SHORTEST_STAGE, LONGEST_STAGE);
        let stage = ObjectRange::at(start, len).intersection(self.chunk);
        let mut offset = start;
        let mut found = Pages::default();
        let mut is_requested = stage.end == self.chunk.end;
        if is_requested {
            self.fetcher.request(&self.source, stage);
        }
        found.rows = first_row;
        while (offset < stage.end || found.list.is_empty())
            && let Some(header) = self.header_at(offset).await?
        {
            let page = ObjectRange::at(offset, header.stored_size);
            let rows = match header.content {
                PageContent::Other => None,
                PageContent::Values(_) if self.has_lists => break,
                PageContent::Values(rows) | PageContent::Rows(rows) => Some(rows),
            };
            let size = i32::try_from(page.len())
                .ok()
                .filter(|_| self.chunk.contains(page));
            match (rows, size) {
                (None, Some(_)) if offset == self.chunk.start => {}
                (Some(0), Some(_)) if found.rows > 0 => {}
                (Some(rows @ 1..), Some(size)) if found.rows + rows <= self.rows => {
                    found.list.push(location(offset, size, found.rows));
                    found.rows += rows;
                }
                _ => break,
            }
            offset = page.end;
            if !is_requested && page.len() < ScanReadAhead::MIN_SEEK_DISTANCE {
                self.fetcher
                    .request(&self.source, ObjectRange::new(page.start, stage.end));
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
                Err(Stop::Truncated) if range.len() == len && len < LARGEST_HEADER => len *= 8,
                Err(_) => return Ok(None),
            }
        }
    }
}

fn location(offset: u64, compressed_page_size: i32, first_row: u64) -> PageLocation {
    PageLocation {
        offset: offset as i64,
        compressed_page_size,
        first_row_index: first_row as i64,
    }
}

impl Persist for Pages {
    fn encode(&self) -> Bytes {
        let words = |page: &PageLocation| {
            [
                page.offset,
                page.compressed_page_size.into(),
                page.first_row_index,
            ]
        };
        let words = [self.rows as i64]
            .into_iter()
            .chain(self.list.iter().flat_map(words));
        words.flat_map(i64::to_le_bytes).collect()
    }

    fn decode(mut bytes: Bytes) -> Option<Self> {
        let mut word = || bytes.try_get_u64_le().ok();
        let rows = word()?;
        let list =
            std::iter::from_fn(|| Some(location(word()?, word()? as i32, word()?))).collect();
        Some(Self { list, rows })
    }
}

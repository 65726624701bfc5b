//! Decodes rows of a column from its pages. Does no I/O.

mod arrays;
mod assembly;
mod codecs;
mod input;
mod jsonb;
mod layouts;
mod levels;
mod messages;
mod values;
mod version_2_0;

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use bytes::Buf;
use prost::Message;

pub(in crate::format) use self::assembly::{Leaf, assemble};
pub(in crate::format) use self::input::{Decoded, Input, PageFault};
use self::input::{malformed, unknown_encoding, within};
use self::layouts::PageRows;
use self::levels::Shredded;
use self::messages::{ArrayEncoding, ColumnMetadata, PageLayout};
use crate::range::ObjectRange;

pub(in crate::format) struct LancePage {
    /// In version 2.0, the rows of a column within lists are their elements.
    pub(in crate::format) rows: Range<u64>,
    pub(in crate::format) buffers: Vec<ObjectRange>,
    layout: PageEncoding,
}

enum PageEncoding {
    Levels(PageLayout),
    /// With the first of its elements, for a page of lists.
    Array(ArrayEncoding, u64),
}

/// Each column's pages. `metadata` is the file from the offset `first` on.
pub(in crate::format) fn parse_columns(
    metadata: &[u8],
    first: u64,
    table: u64,
    count: u32,
    place: ObjectRange,
    has_levels: bool,
) -> Option<Vec<Arc<[LancePage]>>> {
    let from = |offset: u64| metadata.get(usize::try_from(offset.checked_sub(first)?).ok()?..);
    let mut table = from(table)?;
    let mut unread = metadata.len();
    let column = |_| {
        let offset = table.try_get_u64_le().ok()?;
        let len = table.try_get_u64_le().ok()?;
        // Columns that shared their bytes could take any amount of memory.
        unread = unread.checked_sub(len as usize)?;
        Some(parse_column(from(offset)?.get(..len as usize)?, place, has_levels)?.into())
    };
    (0..count).map(column).collect()
}

/// The pages that have rows. `file` is where the page's offsets count from.
fn parse_column(metadata: &[u8], file: ObjectRange, has_levels: bool) -> Option<Vec<LancePage>> {
    let mut pages = Vec::new();
    let mut rows = 0_u64;
    let mut items = 0_u64;
    for page in ColumnMetadata::decode(metadata)
        .ok()?
        .pages
        .into_iter()
        .filter(|page| page.rows > 0)
    {
        let encoding = &page.encoding?.direct?.any?.value[..];
        let layout = match has_levels {
            true => PageEncoding::Levels(Message::decode(encoding).ok()?),
            false => {
                let encoding = <ArrayEncoding as Message>::decode(encoding).ok()?;
                let first = items;
                items = items.checked_add(encoding.list_items())?;
                PageEncoding::Array(encoding, first)
            }
        };
        let buffers = page.buffer_offsets.iter().zip(&page.buffer_sizes);
        let buffers = buffers.map(|(&offset, &size)| within(file, offset, size).ok());
        let first = rows;
        rows = rows.checked_add(page.rows)?;
        pages.push(LancePage {
            rows: first..rows,
            buffers: buffers.collect::<Option<_>>()?,
            layout,
        });
    }
    Some(pages)
}

/// The number of each page that has some of `rows`.
pub(in crate::format) fn holding(pages: &[LancePage], rows: &Range<u64>) -> Range<usize> {
    let first = pages.partition_point(|page| page.rows.end <= rows.start);
    let end = pages.partition_point(|page| page.rows.start < rows.end);
    first..if rows.is_empty() { first } else { end }
}

impl LancePage {
    fn part(&self, rows: &Range<u64>) -> PageRows<'_> {
        let Range { start, end } = self.rows;
        PageRows {
            buffers: &self.buffers,
            len: end - start,
            rows: rows.start.clamp(start, end) - start..rows.end.clamp(start, end) - start,
        }
    }

    /// The buffer that has most of the rows' bytes, in order.
    pub(in crate::format) fn main_buffer(&self) -> ObjectRange {
        let main = match &self.layout {
            PageEncoding::Levels(layout) => self.buffers.get(layout.main_buffer()),
            PageEncoding::Array(..) => self.buffers.iter().max_by_key(|buffer| buffer.len()),
        };
        main.copied().unwrap_or(ObjectRange::at(0, 0))
    }

    /// The part of `buffer` that `rows` would have if all rows were of one size.
    pub(in crate::format) fn share(&self, buffer: ObjectRange, rows: &Range<u64>) -> ObjectRange {
        let PageRows { len, rows, .. } = self.part(rows);
        let at = |row| (u128::from(buffer.len()) * u128::from(row) / u128::from(len)) as u64;
        ObjectRange::new(buffer.start + at(rows.start), buffer.start + at(rows.end))
    }

    /// What [`Self::locate`] reads. In version 2.0, about what decoding reads first.
    pub(in crate::format) fn index(&self, rows: &Range<u64>) -> Vec<ObjectRange> {
        match &self.layout {
            PageEncoding::Levels(layout) => layout.index(&self.part(rows)),
            PageEncoding::Array(..) => {
                let others = self
                    .buffers
                    .iter()
                    .filter(|&&other| other != self.main_buffer());
                others.map(|&buffer| self.share(buffer, rows)).collect()
            }
        }
    }

    /// The part of the main buffer that `rows` need. In version 2.0 that is an estimate.
    pub(in crate::format) fn locate(
        &self,
        input: &mut Input,
        rows: &Range<u64>,
    ) -> Decoded<ObjectRange> {
        match &self.layout {
            PageEncoding::Levels(layout) => layout.locate(input, &self.part(rows)),
            PageEncoding::Array(..) => Ok(self.share(self.main_buffer(), rows)),
        }
    }

    /// Whether no row and nothing within one is null.
    pub(in crate::format) fn is_all_valid(&self) -> bool {
        match &self.layout {
            PageEncoding::Levels(layout) => layout.is_all_valid(),
            PageEncoding::Array(encoding, _) => encoding.is_all_valid(),
        }
    }

    /// Whether each value is stored as it is in memory.
    pub(in crate::format) fn is_plain(&self) -> bool {
        match &self.layout {
            PageEncoding::Levels(layout) => layout.is_plain(),
            PageEncoding::Array(encoding, _) => encoding.is_plain(),
        }
    }
}

/// A field that has values of its own: a leaf, or a packed struct.
#[derive(Clone)]
pub(in crate::format) struct PagedColumn {
    pub(in crate::format) pages: Arc<[LancePage]>,
    /// The fields around it, from the innermost outward.
    pub(in crate::format) around: Vec<Around>,
    /// Whether it was a dictionary before it was written.
    pub(in crate::format) has_own_keys: bool,
}

#[derive(Clone)]
pub(in crate::format) enum Around {
    Struct,
    /// In version 2.0, a list has pages of its own.
    List(Option<Arc<[LancePage]>>),
}

impl PagedColumn {
    /// The column's `rows`, with values of the type `to`.
    pub(in crate::format) fn decode(
        &self,
        input: &mut Input,
        mut rows: Range<u64>,
        to: &DataType,
    ) -> Decoded<Leaf> {
        let are_lists = self
            .around
            .iter()
            .map(|field| matches!(field, Around::List(_)));
        let mut out = Shredded::new([false].into_iter().chain(are_lists));
        let is_flat = |pages: &[LancePage]| {
            matches!(
                pages,
                [
                    LancePage {
                        layout: PageEncoding::Array(..),
                        ..
                    },
                    ..
                ]
            )
        };
        let own_lists = self
            .around
            .iter()
            .any(|level| matches!(level, Around::List(Some(_))));
        if own_lists || is_flat(&self.pages) {
            for (field, layer) in self.around.iter().zip(&mut out.layers[1..]).rev() {
                match (field, &mut layer.starts) {
                    (Around::List(Some(pages)), Some(starts)) => {
                        rows = list_elements(input, pages, rows, starts, &mut layer.validity)?;
                    }
                    _ => layer
                        .validity
                        .append_n(input.reserve(rows.end - rows.start, 0)?, true),
                }
            }
            out.layers[0]
                .validity
                .append_n(input.reserve(rows.end - rows.start, 0)?, true);
        }
        for page in covering(&self.pages, &rows)? {
            let part = page.part(&rows);
            match &page.layout {
                PageEncoding::Levels(layout) => layout.decode(input, &part, to, &mut out)?,
                PageEncoding::Array(encoding, _) => {
                    out.values
                        .push(encoding.decode(input, &part, to, self.has_own_keys)?)
                }
            }
        }
        Leaf::new(out, to)
    }
}

fn covering<'a>(pages: &'a [LancePage], rows: &Range<u64>) -> Decoded<&'a [LancePage]> {
    match rows.end <= pages.last().map_or(0, |last| last.rows.end) || rows.is_empty() {
        true => Ok(&pages[holding(pages, rows)]),
        false => malformed("fewer rows than its table"),
    }
}

/// Appends the starts and the validity of the lists `rows`, and returns their elements' rows.
fn list_elements(
    input: &mut Input,
    pages: &[LancePage],
    rows: Range<u64>,
    starts: &mut Vec<i32>,
    validity: &mut arrow_buffer::BooleanBufferBuilder,
) -> Decoded<Range<u64>> {
    let mut elements: Option<Range<u64>> = None;
    for page in covering(pages, &rows)? {
        let PageEncoding::Array(encoding, first) = &page.layout else {
            return unknown_encoding();
        };
        let offsets = encoding.list_offsets(input, &page.part(&rows))?;
        let [start, end] =
            [offsets.span().start, offsets.span().end].map(|offset| first.saturating_add(offset));
        let all = elements.get_or_insert(start..start);
        if all.end != start {
            return malformed("offsets out of order");
        }
        input.reserve(end - start, 0)?;
        let page_starts = offsets.bounds[..offsets.bounds.len() - 1].iter();
        starts.extend(page_starts.map(|bound| (first.saturating_add(*bound) - all.start) as i32));
        validity.append_buffer(&offsets.validity);
        all.end = end;
    }
    Ok(elements.unwrap_or(0..0))
}

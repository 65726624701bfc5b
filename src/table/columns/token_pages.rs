//! Random access to the tokens of one row group: a read decodes only the pages that it touches.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::Buffer;
use arrow_schema::ArrowError;
use async_trait::async_trait;
use bytes::Bytes;

use super::stored_pages;
use crate::error::{Error, Result};
use crate::fetch::{Derivation, Fetcher, Sink, Source};
use crate::id::ContentId;
use crate::range::{MIB, ObjectRange};
use crate::scheduler::Priority;
use crate::store::Object;
use crate::table::TableRef;
use crate::table::scan::page_map::PageMap;
use crate::table::schema::Values;
use crate::table::values::numbers::{Flat, narrowed};

/// A page is decoded into memory whole, so a chunk with a larger one is streamed from its start
/// instead. Writers aim at pages of 1 MiB.
const MAX_PAGE_TOKENS: u64 = 8 << 20;
/// A longer read is most likely part of a sequential one, for which a request for each page header
/// would be wasted.
const LONGEST_READ_BY_HEADERS: u64 = 2 * MIB;

/// The tokens of one row group, before its pages are located.
#[derive(Clone)]
pub(super) struct TokenChunk {
    pub(super) source: TableRef,
    pub(super) column: usize,
    pub(super) group: usize,
    pub(super) tokens: u64,
    /// The bytes that a token takes in the output.
    pub(super) width: u64,
    pub(super) is_narrowed: bool,
    /// The cache marker to set if a page has another number of tokens than it is said to have.
    pub(super) miscount_id: ContentId,
}

impl TokenChunk {
    /// Locates the pages, for a read of `range`. `None` if nothing locates them reliably.
    pub(super) async fn locate(
        self,
        fetcher: &Arc<Fetcher>,
        range: ObjectRange,
    ) -> Result<Option<TokenPages>> {
        let pages = self.find_pages(fetcher, range).await?;
        Ok(pages.map(|pages| TokenPages { chunk: self, pages }))
    }

    /// Tries the cheapest way first.
    async fn find_pages(
        &self,
        fetcher: &Arc<Fetcher>,
        range: ObjectRange,
    ) -> Result<Option<Arc<PageMap>>> {
        let table = self.source.open(fetcher).await?;
        let Some(paged) = table.clone().paged() else {
            return Ok(None);
        };
        let schema = table.schema();
        let leaf = schema.columns[self.column].leaves.start;
        let id = |label| {
            let id = self.source.id.child(label);
            id.nth(self.column as u64).nth(self.group as u64)
        };

        let from_index = || paged.pages_from_index(fetcher, self.group, leaf);
        let indexed = fetcher.memoize(id("value pages"), from_index).await?;
        if self.is_usable(&indexed) {
            return Ok(Some(indexed));
        }
        let stored =
            stored_pages::load(fetcher, &self.source, schema, self.column, self.group).await?;
        if let Some(stored) = stored.filter(|stored| self.is_usable(stored)) {
            return Ok(Some(stored));
        }
        let id = id("value pages by header 1");
        if range.len() > LONGEST_READ_BY_HEADERS && !fetcher.has_record(id) {
            return Ok(None);
        }
        let from_headers = || paged.pages_from_headers(fetcher, self.group, leaf);
        let counted = fetcher.memoize_on_disk(id, from_headers).await?;
        Ok(self.is_usable(&counted).then_some(counted))
    }

    /// Writers disagree on whether an empty list counts as a null, so the pages' counts are trusted
    /// only if they add up to the chunk's.
    fn is_usable(&self, pages: &PageMap) -> bool {
        pages.total_items() == self.tokens
            && (0..pages.len()).all(|page| pages.item_count(page) <= MAX_PAGE_TOKENS)
    }

    fn encode(&self, array: ArrayRef) -> Result<Bytes, ArrowError> {
        let values = Values { array, nulls: None };
        match self.is_narrowed {
            true => Ok(Buffer::from_vec(narrowed(values)?).into()),
            false => Flat::of(values).to_bytes(),
        }
    }
}

#[derive(Clone)]
pub(super) struct TokenPages {
    chunk: TokenChunk,
    pages: Arc<PageMap>,
}

impl TokenPages {
    fn holding(&self, range: ObjectRange) -> Range<usize> {
        let width = self.chunk.width;
        (self.pages).holding(range.start / width..range.end.div_ceil(width))
    }

    /// Where a page's tokens lie in the output.
    fn output_of(&self, page: usize) -> ObjectRange {
        let tokens = self.pages.items(page);
        let width = self.chunk.width;
        ObjectRange::new(tokens.start * width, tokens.end * width)
    }

    /// Writes what `sink` still needs of a page, once the page has proved to be as long as it is
    /// said to be.
    fn write(
        &self,
        fetcher: &Fetcher,
        page: usize,
        tokens: ArrayRef,
        sink: &mut Sink,
    ) -> Result<()> {
        let object = &self.chunk.source.object;
        if tokens.len() as u64 != self.pages.item_count(page) {
            fetcher.mark(self.chunk.miscount_id);
            let cause = format!("page {page} is not as long as its index says; write it again");
            return Err(Error::damaged(object, cause));
        }
        let bytes = self.chunk.encode(tokens).map_err(|error| match error {
            ArrowError::InvalidArgumentError(cause) => Error::damaged(object, cause),
            other => Error::damaged(object, other),
        })?;
        let output = self.output_of(page);
        let needed = output.intersection(sink.remaining());
        sink.push(&bytes[needed.within(output)]);
        Ok(())
    }

    /// The stored bytes of the pages that have no tokens outside `range`.
    fn stored_within(&self, range: ObjectRange) -> Option<ObjectRange> {
        (self.holding(range))
            .filter(|&page| range.contains(self.output_of(page)))
            .map(|page| self.pages.stored(page))
            .reduce(ObjectRange::hull)
    }
}

#[async_trait]
impl Derivation for TokenPages {
    fn object(&self) -> &Object {
        &self.chunk.source.object
    }

    fn expand_range(&self, range: ObjectRange) -> Option<ObjectRange> {
        let pages = self.holding(range);
        Some((self.output_of(pages.start)).hull(self.output_of(pages.end - 1)))
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        let TokenChunk { source, group, .. } = &self.chunk;
        let wanted = sink.remaining();
        let priority = sink.priority();
        let table = source.open(fetcher).await?;
        let numbers = self.holding(wanted);
        let column = &table.schema().columns[self.chunk.column];
        let leaf = column.leaves.start;
        let scan = (source.open_paged(fetcher).await?)
            .scan_pages(
                fetcher,
                *group,
                leaf,
                self.pages.clone(),
                numbers.clone(),
                priority,
            )
            .await?;
        let token_pages = self.clone();
        let marker = fetcher.clone();
        let decode = move || {
            for (page, tokens) in numbers.zip((scan.start)()?) {
                token_pages.write(&marker, page, tokens?, &mut sink)?;
            }
            Ok(sink)
        };
        let sink = fetcher
            .scheduler
            .decode(&source.object, priority, scan.memory, decode)
            .await
            .map_err(|error| source.with_place(&column.describe(), *group, error))?;
        if priority == Priority::Planned
            && let Some(stored) = self.stored_within(wanted)
        {
            fetcher.release(&Source::Object(source.object.clone()), stored);
        }
        Ok(sink)
    }
}

//! One column of one row group, decoded into the cache in the encoding that a file needs.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_buffer::Buffer;
use arrow_schema::ArrowError;
use async_trait::async_trait;
use bytes::Bytes;

use super::chunk_head::ChunkHead;
use super::token_pages::TokenChunk;
use crate::error::{Error, Result};
use crate::fetch::{Derivation, Extent, Fetcher, Sink, Source};
use crate::id::ContentId;
use crate::range::ObjectRange;
use crate::store::Object;
use crate::table::schema::Values;
use crate::table::values::json;
use crate::table::values::numbers::{Flat, flatten, narrowed};
use crate::table::{TableRef, bad_values};

/// The encoding in which a column's values are written.
#[derive(Clone, Copy, Debug)]
pub(in crate::table) enum Output {
    Numbers,
    /// As `Numbers`, but a null list is an empty one.
    Tokens,
    NarrowedTokens,
    /// The end offset of each row's list. The first list begins at `start`, and the last must end
    /// at `end`.
    ListEnds {
        start: u64,
        end: u64,
    },
    JsonLines,
}

pub(in crate::table) struct DecodedChunk {
    pub(in crate::table) source: TableRef,
    /// As [`TableRef::cache_id`].
    pub(in crate::table) table_id: ContentId,
    pub(in crate::table) column: usize,
    pub(in crate::table) group: usize,
    pub(in crate::table) output: Output,
    /// For tokens that can be decoded page by page: how many there are, and each one's width.
    pub(in crate::table) paged_tokens: Option<(u64, u64)>,
    /// The bytes that the chunk is decoded from.
    pub(in crate::table) stored: Vec<ObjectRange>,
}

impl DecodedChunk {
    fn id(&self) -> ContentId {
        let (label, parameter) = match self.output {
            Output::Numbers => ("numbers 1", 0),
            Output::Tokens => ("tokens 1", 0),
            Output::NarrowedTokens => ("uint16 tokens 1", 0),
            Output::ListEnds { start, .. } => ("list ends 1", start),
            Output::JsonLines => ("json lines 1", 0),
        };
        self.table_id
            .child(label)
            .nth(parameter)
            .nth(self.column as u64)
            .nth(self.group as u64)
    }

    pub(in crate::table) fn extent(self, len: u64) -> Extent {
        Extent::all_of(Source::Derived {
            id: self.id(),
            len,
            derivation: Arc::new(self),
        })
    }

    pub(in crate::table) async fn derive_unsized(self, fetcher: &Arc<Fetcher>) -> Result<Extent> {
        Ok(Extent::all_of(
            fetcher.derive_unsized(self.id(), Arc::new(self)).await?,
        ))
    }
}

#[async_trait]
impl Derivation for DecodedChunk {
    fn object(&self) -> &Object {
        &self.source.object
    }

    fn may_seek(&self) -> bool {
        self.paged_tokens.is_some()
    }

    async fn seekable(
        &self,
        fetcher: &Arc<Fetcher>,
        range: ObjectRange,
    ) -> Result<Option<Arc<dyn Derivation>>> {
        let Some((tokens, width)) = self.paged_tokens else {
            return Ok(None);
        };
        let chunk = TokenChunk {
            source: self.source.clone(),
            column: self.column,
            group: self.group,
            tokens,
            width,
            is_narrowed: matches!(self.output, Output::NarrowedTokens),
            miscount_id: miscount_id(&self.source, self.column),
        };
        let pages = chunk.locate(fetcher, range).await?;
        Ok(pages.map(|pages| Arc::new(pages) as _))
    }

    fn input(&self, _: ObjectRange) -> Vec<ObjectRange> {
        match self.may_seek() {
            // The chunk may have been decoded only in part, and its decoders release what they read.
            true => Vec::new(),
            false => self.stored.clone(),
        }
    }

    fn head(&self, len: u64) -> Option<Source> {
        let encode = match self.output {
            Output::Tokens => tokens,
            Output::NarrowedTokens => narrowed_tokens,
            _ => return None,
        };
        let derivation = Arc::new(ChunkHead {
            source: self.source.clone(),
            column: self.column,
            group: self.group,
            encode,
            stored: self.stored.clone(),
        });
        let id = self.id().child("head").nth(len);
        Some(Source::Derived {
            id,
            len,
            derivation,
        })
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, sink: Sink) -> Result<Sink> {
        let priority = sink.priority();
        let expected_len = sink.remaining().end;
        let step = |(sink, output): &mut _, values| write(values, output, sink);
        let (sink, output) = self
            .source
            .fold_chunk(
                fetcher,
                self.column,
                self.group,
                priority,
                (sink, self.output),
                step,
            )
            .await?;
        let is_miscounted = match output {
            Output::ListEnds { start, end } => start != end,
            Output::JsonLines => false,
            _ => sink.position() != expected_len,
        };
        if is_miscounted {
            fetcher.mark(miscount_id(&self.source, self.column));
            let cause = format!(
                "the lists in row group {} are not as long as the footer says; write it again",
                self.group
            );
            return Err(Error::damaged(self.object(), cause));
        }
        Ok(sink)
    }
}

/// The id of the cache marker that says a column's length differs from the footer's count.
pub(in crate::table) fn miscount_id(table: &TableRef, column: usize) -> ContentId {
    table.id.child("miscounted").nth(column as u64)
}

fn tokens(values: Values) -> Result<Bytes, ArrowError> {
    flatten(values)?.to_bytes()
}

fn narrowed_tokens(values: Values) -> Result<Bytes, ArrowError> {
    Ok(Buffer::from_vec(narrowed(values)?).into())
}

fn write(values: Values, output: &mut Output, sink: &mut Sink) -> Result<(), ArrowError> {
    match output {
        Output::Numbers => {
            let flat = Flat::of(values);
            if flat.null_lists > 0 {
                return Err(bad_values("has a null list where the footer counts none"));
            }
            sink.push(&flat.to_bytes()?);
        }
        Output::Tokens => sink.push(&tokens(values)?),
        Output::NarrowedTokens => sink.push(&narrowed_tokens(values)?),
        Output::ListEnds { start, .. } => {
            for len in values.array.as_list::<i32>().offsets().lengths() {
                *start += len as u64;
                sink.push(&start.to_le_bytes());
            }
        }
        Output::JsonLines => json::for_each(&values.array, values.nulls.as_ref(), |line| {
            sink.push(line);
            sink.push(b"\n");
        })?,
    }
    Ok(())
}

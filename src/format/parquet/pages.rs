//! Feeds the decoder one page at a time, so that no column chunk sits in memory whole.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::metadata::describe;
use super::thrift::{PageHeader, ThriftError};
use crate::error::{Error, Result};
use crate::fetch::{BlockingReader, Fetcher, Source};
use crate::range::{GIB, ObjectRange};
use crate::store::Object;
use crate::table::PageOffsets;
use crate::text::grouped;

/// The limit on a page's declared size, which the decoder allocates up front. It is ten times the
/// largest pages that writers make.
pub(super) const LARGEST_PAGE: u64 = GIB;

/// How many bytes at the start of a page header are enough to hold the page's sizes.
const HEADER_SIZES: u64 = 16;

/// The error that stopped the decoder. Kept here because the decoder reduces errors to text, which
/// loses their kind.
#[derive(Clone, Default)]
pub(super) struct ReadFailure(Arc<Mutex<Option<Error>>>);

impl ReadFailure {
    /// The error to report when the decoder of `object` gives `error`.
    pub(super) fn explain(&self, object: &Object, error: impl ToString) -> Error {
        let failure = self.0.lock().take();
        failure.unwrap_or_else(|| Error::damaged(object, describe(error)))
    }
}

/// The needed part of one column chunk. Its methods block.
#[derive(Clone)]
pub(super) struct PageSource(Arc<Inner>);

struct Inner {
    reader: Mutex<BlockingReader>,
    source: Source,
    /// The data pages that will be read.
    needed: ObjectRange,
    options: PageOptions,
    last_page: Mutex<ObjectRange>,
}

pub(super) struct PageOptions {
    /// Whether the decoder has page locations, and so reads a page's header and body in one call.
    pub(super) is_indexed: bool,
    /// Records where pages lie in the object. Set only if they are uncompressed.
    pub(super) page_offsets: Option<PageOffsets>,
    pub(super) reads_ahead: bool,
    /// Whether the pages are released from the cache as they are read.
    pub(super) is_streamed: bool,
    pub(super) failure: ReadFailure,
}

impl PageSource {
    pub(super) async fn open(
        fetcher: &Arc<Fetcher>,
        source: Source,
        needed: ObjectRange,
        options: PageOptions,
    ) -> Result<Self> {
        let ahead = if options.reads_ahead {
            needed
        } else {
            ObjectRange::at(needed.start, 0)
        };
        let reader = BlockingReader::open(fetcher, source.clone(), ahead).await?;
        Ok(Self(Arc::new(Inner {
            reader: Mutex::new(reader.releasing(options.is_streamed)),
            source,
            needed,
            options,
            last_page: Mutex::new(ObjectRange::at(0, 0)),
        })))
    }

    /// Where the page lies that a decoder without page locations has just read, header included.
    pub(super) fn last_page(&self) -> ObjectRange {
        *self.0.last_page.lock()
    }

    fn at_least(&self, range: ObjectRange) -> Result<Bytes> {
        self.0.reader.lock().at_least(range)
    }

    fn check_header(&self, page: &[u8]) -> Result<()> {
        let mut header = PageHeader::default();
        // A truncated header is fine here, because the sizes come first.
        let is_malformed = header.read(page) == Err(ThriftError::Malformed);
        let cause = match header.decoded_size.max(header.stored_size) {
            _ if is_malformed => "a page's header is malformed".to_owned(),
            size if size > LARGEST_PAGE => {
                format!(
                    "a page of {} bytes is over the limit of {}",
                    grouped(size),
                    grouped(LARGEST_PAGE)
                )
            }
            _ => return Ok(()),
        };
        Err(Error::damaged(&self.0.source, cause))
    }

    fn fail(&self, error: Error) -> io::Error {
        io::Error::other(self.0.options.failure.0.lock().insert(error).clone())
    }
}

impl Length for PageSource {
    fn len(&self) -> u64 {
        self.0.source.len()
    }
}

impl ChunkReader for PageSource {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> Result<HeaderReader, ParquetError> {
        self.0.last_page.lock().start = start;
        Ok(HeaderReader {
            pages: self.clone(),
            start,
            next: start,
            unread: Bytes::new(),
        })
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        self.0.last_page.lock().end = start.saturating_add(len as u64);
        let read = || {
            let bytes = self
                .at_least(ObjectRange::at(start, len as u64))?
                .slice(..len);
            if self.0.options.is_indexed {
                self.check_header(&bytes)?;
            }
            Ok(match &self.0.options.page_offsets {
                Some(page_offsets) => page_offsets.track(bytes, start),
                None => bytes,
            })
        };
        Ok(read().map_err(|error| self.fail(error))?)
    }
}

/// Streams a page header, whose length is unknown until it has been parsed.
pub(super) struct HeaderReader {
    pages: PageSource,
    start: u64,
    next: u64,
    unread: Bytes,
}

impl Read for HeaderReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let range = ObjectRange::at(self.next, HEADER_SIZES).intersection(self.pages.0.needed);
            if range.is_empty() {
                return Ok(0);
            }
            self.unread = self
                .pages
                .at_least(range)
                .map_err(|error| self.pages.fail(error))?;
            if self.next == self.start {
                self.pages
                    .check_header(&self.unread)
                    .map_err(|error| self.pages.fail(error))?;
            }
            self.next += self.unread.len() as u64;
        }
        (&mut self.unread).reader().read(out)
    }
}

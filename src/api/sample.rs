//! A sample as the library hands it over.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::Entry;
use crate::error::Result;
use crate::fetch::Content;
use crate::range::{FileRange, MIB};

/// A sample up to this size is read along with its batch. A larger one is read straight into its
/// caller's memory, so that it is never held twice.
const LARGEST_BUFFERED: u64 = MIB;
const COPIED_AT_ONCE: usize = 4 << 20;

/// A sample's files.
pub type Sample = Vec<LoadedFile>;

/// A file of a sample.
pub struct LoadedFile {
    /// As in the sample's folder, or else as it was chosen.
    pub name: OsString,
    body: FileBody,
}

enum FileBody {
    Buffered(Bytes),
    Unread(Entry, Content),
}

impl LoadedFile {
    /// Reads the `files` of a small sample, and starts on those of a large one.
    pub(super) async fn all(entry: &Entry, files: Vec<(Vec<u8>, Content)>) -> Result<Sample> {
        let fetcher = &entry.layers.catalog.fetcher;
        let (names, contents): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let bodies = if contents.iter().map(Content::len).sum::<u64>() <= LARGEST_BUFFERED {
            let reads = Vec::from_iter(
                contents
                    .iter()
                    .map(|content| fetcher.read(content, FileRange::at(0, content.len()))),
            );
            Vec::from_iter(
                try_join_all(reads)
                    .await?
                    .into_iter()
                    .map(FileBody::Buffered),
            )
        } else {
            fetcher.fetch_ahead(&contents).await?;
            Vec::from_iter(
                contents
                    .into_iter()
                    .map(|content| FileBody::Unread(entry.clone(), content)),
            )
        };
        let named = names.into_iter().map(OsString::from_vec).zip(bodies);
        Ok(named.map(|(name, body)| Self { name, body }).collect())
    }

    /// Its exact size in bytes.
    pub fn size(&self) -> u64 {
        match &self.body {
            FileBody::Buffered(bytes) => bytes.len() as u64,
            FileBody::Unread(_, content) => content.len(),
        }
    }

    /// Its bytes, if they are in memory.
    pub fn buffered(&self) -> Option<&[u8]> {
        match &self.body {
            FileBody::Buffered(bytes) => Some(bytes),
            FileBody::Unread(..) => None,
        }
    }

    /// Fills `out`, which has the file's size. This may block.
    pub fn read_into(&self, out: &mut [u8]) -> Result<()> {
        match &self.body {
            FileBody::Buffered(bytes) => out.copy_from_slice(bytes),
            FileBody::Unread(entry, content) => copy(entry, content, 0, out)?,
        }
        Ok(())
    }
}

/// Fills `out` from `offset` of `content`, a piece at a time.
pub(super) fn copy(entry: &Entry, content: &Content, offset: u64, out: &mut [u8]) -> Result<()> {
    for (start, piece) in (offset..)
        .step_by(COPIED_AT_ONCE)
        .zip(out.chunks_mut(COPIED_AT_ONCE))
    {
        let fetcher = entry.layers.catalog.fetcher.clone();
        let content = content.clone();
        let range = FileRange::at(start, piece.len() as u64);
        piece.copy_from_slice(&entry.wait(|_| async move { fetcher.read(&content, range).await })?);
    }
    Ok(())
}

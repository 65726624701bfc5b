//! MosaicML's MDS. A shard holds a sample count, the samples' offsets, the columns as JSON, and
//! then the samples (`sample`).
//!
//! Shards are self-describing. `index.json` (`manifest`) gives their order, and gives the sample
//! counts of compressed shards so that counting needs no decompression.

mod hashes;
mod manifest;
mod sample;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures_util::FutureExt;

use self::manifest::{ListedShard, MdsListing};
use self::sample::MdsColumns;
use super::{Format, Manifest};
use crate::codec::{Compression, Unpacked, unpacked};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Source, Weigh};
use crate::range::{KIB, MIB, ObjectRange};
use crate::records::{LARGEST_RECORD, RecordForm, RecordRows, Records, Row};
use crate::shard::{BlockGroup, Findings, SampleFormat, Shard, names};
use crate::text::{grouped, size};

pub(super) static FORMAT: Format = Format {
    samples: Some(|shard| Box::new(RecordRows(Mds(shard)))),
    dataset: Some(SampleFormat {
        is_archive: false,
        has_row_json: true,
        scanned: None,
        open: |shard| Box::new(RecordRows(Mds(shard))),
    }),
    manifest: Some(Manifest {
        name: manifest::NAME,
        read: |shard| async move { Ok(MdsListing::read(&shard).await?.forms()) }.boxed(),
    }),
    // The last three codecs are unsupported. They are listed so that the user gets an error that
    // says so.
    ..Format::new(
        "mds",
        &[
            ".mds",
            ".mds.zstd",
            ".mds.zst",
            ".mds.gz",
            ".mds.br",
            ".mds.bz2",
            ".mds.snappy",
        ],
    )
};

const WORD: u64 = size_of::<u32>() as u64;
/// The size of the first read: enough for the header of a shard of ten thousand samples.
const HEAD_READ: u64 = 64 * KIB;
const MAX_SAMPLES: u64 = 50_000_000;
const LARGEST_CONFIG: u64 = 16 * MIB;

struct MdsHeader {
    source: Source,
    columns: MdsColumns,
    /// The start offset of each sample, then the end of the last.
    bounds: Vec<u64>,
}

impl Weigh for MdsHeader {
    fn weight(&self) -> u64 {
        size_of_val(&self.bounds[..]) as u64 + 4 * KIB
    }
}

impl MdsHeader {
    fn count(&self) -> u64 {
        self.bounds.len() as u64 - 1
    }

    fn parse(
        &self,
        number: u64,
        range: ObjectRange,
        sample: Bytes,
        wants_json: bool,
    ) -> Result<Row> {
        let cells = self
            .columns
            .cells(sample.clone(), wants_json)
            .map_err(|why| {
                Error::damaged(&self.source, format!("row {number} {why}; write it again"))
            })?;
        Ok(Row::default().with_cells(cells, &sample, &self.source, range))
    }
}

struct Mds(Shard);

impl Mds {
    fn is_named_plain(&self) -> bool {
        names::strip_suffix_in_any_case(&self.0.object.key, ".mds").is_some()
    }

    /// Like [`Self::entry`], but `None` for an uncompressed shard, whose own header is as cheap to
    /// read.
    async fn listed<T>(&self, take: impl FnOnce(&ListedShard) -> T) -> Result<Option<T>> {
        match self.is_named_plain() {
            true => Ok(None),
            false => self.entry(take).await,
        }
    }

    /// Applies `take` to the shard's entry in the manifest beside it, if there is one.
    async fn entry<T>(&self, take: impl FnOnce(&ListedShard) -> T) -> Result<Option<T>> {
        let key = &self.0.object.key;
        let (folder, name) = key.split_at(key.rfind('/').map_or(0, |slash| slash + 1));
        let Some(object) = self
            .0
            .sidecars
            .find(&format!("{folder}{}", manifest::NAME))
            .await?
        else {
            return Ok(None);
        };
        match MdsListing::read(&Shard {
            object,
            ..self.0.clone()
        })
        .await
        {
            Ok(listing) => Ok(listing.find(name, self.0.object.size()).map(take)),
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn header(&self) -> Result<Arc<MdsHeader>> {
        let read = || async {
            // Go by the file name, since a sample count can look like a codec's magic number.
            let source = match self.is_named_plain() {
                true => self.0.source(),
                false => match unpacked(&self.0).await? {
                    Unpacked {
                        is_truncated: true, ..
                    } => return Err(self.0.damaged(Unpacked::TRUNCATED)),
                    Unpacked { source, .. } => source,
                },
            };
            let Some(header) = self.read_header(source).await? else {
                return Err(self
                    .0
                    .wrong_format_error("an MDS shard that is plain, zstd, gzip or bzip2")
                    .await);
            };
            let [needed, found] = [header.bounds[header.bounds.len() - 1], header.source.len()];
            if needed != found {
                return Err(self.0.damaged(format!(
                    "is not as long as its offsets say (needs {} bytes, has {}); upload it again",
                    grouped(needed),
                    grouped(found)
                )));
            }
            match self
                .listed(|listed| {
                    listed.samples == header.count() && listed.columns == header.columns
                })
                .await?
            {
                Some(false) => Err(self.0.damaged(format!(
                    "has other samples or columns than {} says; write both again",
                    manifest::NAME
                ))),
                _ => Ok(header),
            }
        };
        self.0
            .fetcher
            .memoize(self.0.object.id.child("mds header"), read)
            .await
    }

    fn span(&self, header: &MdsHeader, number: u64) -> Result<ObjectRange> {
        let cause = match header.bounds.get(number as usize..) {
            Some(&[start, end, ..]) if end - start <= LARGEST_RECORD => {
                return Ok(ObjectRange::new(start, end));
            }
            Some([_, _, ..]) => {
                format!("row {number} is over the limit of {}", size(LARGEST_RECORD))
            }
            _ => format!("has fewer samples than {} says", manifest::NAME),
        };
        Err(self.0.damaged(cause))
    }

    async fn read_header(&self, source: Source) -> Result<Option<MdsHeader>> {
        let read = async |range: ObjectRange| {
            self.0
                .fetcher
                .bytes(&source, range.intersection(source.whole()))
                .await
        };
        let mut head = read(ObjectRange::at(0, HEAD_READ)).await?;
        let (Ok(count), Ok(first)) = (head.try_get_u32_le().map(u64::from), head.try_get_u32_le())
        else {
            return Ok(None);
        };
        let config = ObjectRange::new((count + 2) * WORD, first.into());
        if config.is_empty() || config.len() > LARGEST_CONFIG || config.end > source.len() {
            return Ok(None);
        }
        if count > MAX_SAMPLES {
            return Err(self.0.damaged(format!(
                "is over the limit of {} samples; split it",
                grouped(MAX_SAMPLES)
            )));
        }
        let all = ObjectRange::new(WORD, config.end);
        let bytes = read(all).await?;
        let (offsets, config) = bytes.split_at(config.within(all).start);
        let columns = serde_json::from_slice(config)
            .ok()
            .filter(MdsColumns::are_valid);
        Ok(columns.map(|columns| MdsHeader {
            source,
            columns,
            bounds: unwrapped(offsets),
        }))
    }
}

/// Widens the 32-bit offsets, which the writer lets wrap around at 4 GiB.
fn unwrapped(offsets: &[u8]) -> Vec<u64> {
    let next = |last: &mut u64, offset: &[u8; 4]| {
        *last += u64::from(u32::from_le_bytes(*offset).wrapping_sub(*last as u32));
        Some(*last)
    };
    offsets.as_chunks().0.iter().scan(0, next).collect()
}

#[async_trait]
impl Records for Mds {
    fn shard(&self) -> &Shard {
        &self.0
    }

    async fn count(&self) -> Result<(u64, Option<Error>)> {
        match self.listed(|listed| listed.samples).await? {
            Some(count) => Ok((count, None)),
            None => Ok((self.header().await?.count(), None)),
        }
    }

    async fn source(&self) -> Result<Source> {
        Ok(self.header().await?.source.clone())
    }

    async fn row(&self, number: u64, wants_json: bool) -> Result<Arc<Row>> {
        let fetcher = &self.0.fetcher;
        let header = self.header().await?;
        let range = self.span(&header, number)?;
        let parsed_header = header.clone();
        let parse = move |sample| parsed_header.parse(number, range, sample, wants_json);
        let id = Row::id(&header.source, range).nth(wants_json.into());
        fetcher
            .memoize(id, || fetcher.parse_sample(&header.source, range, parse))
            .await
    }

    async fn blocks(&self) -> Result<Vec<BlockGroup>> {
        let compression = match self.is_named_plain() {
            true => Compression::None,
            false => Compression::of(&self.0, |_| false).await?,
        };
        let unpacked_len = async {
            match self.listed(ListedShard::unpacked_len).await? {
                Some(len) => Ok(len),
                None => Ok(self.header().await?.source.len()),
            }
        };
        compression
            .blocks(&self.0, self.count().await?.0, unpacked_len)
            .await
    }

    async fn spans(&self, rows: Range<u64>) -> Result<Vec<ObjectRange>> {
        let header = self.header().await?;
        rows.map(|number| self.span(&header, number)).collect()
    }

    async fn form(&self) -> Result<RecordForm> {
        let header = self.header().await?;
        let parse = move |number, range, sample| header.parse(number, range, sample, true);
        Ok(RecordForm::Parsed(Arc::new(parse)))
    }

    async fn schema(&self) -> Result<String> {
        let signature = match self.listed(|listed| listed.columns.signature()).await? {
            Some(signature) => signature,
            None => self.header().await?.columns.signature(),
        };
        Ok(format!("the columns {signature}"))
    }

    async fn check(&self, findings: &mut Findings) -> Result<()> {
        let declared = self
            .entry(|listed| listed.hashes(self.is_named_plain()))
            .await?;
        hashes::check(&self.0, declared.unwrap_or_default(), findings).await?;
        self.header().await.map(drop)
    }
}

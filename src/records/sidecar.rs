//! Locates a shard's rows with another tool's index beside it.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::try_join;

use super::Records;
use super::record_index::{Framing, RecordIndex};
use super::row::Row;
use super::runs::RecordForm;
use crate::error::{Error, Result};
use crate::fetch::{Source, Weigh};
use crate::range::{GIB, ObjectRange};
use crate::scheduler::Priority;
use crate::shard::{BLOCK_TARGET, BlockGroup, Check, Findings, Place, Shard, is_caused_by};
use crate::store::Object;
use crate::text::{grouped, size};

const LARGEST_SIDECAR: u64 = GIB;

/// Parses the record at a span of a source. If there is none, the error names the object that the
/// span came from. The flag is `wants_json`, as in [`Records::row`].
type ParseFrame = fn(&Source, ObjectRange, Bytes, &Object, bool) -> Result<Row>;

/// Describes a format whose records have headers, and may be listed in a sidecar.
pub(crate) struct Framed {
    pub(crate) framing: &'static Framing,
    /// Of the sidecar.
    pub(crate) extensions: &'static [&'static str],
    /// From the sidecar and the shard's size: where each record starts, and where the last ends.
    pub(crate) bounds: fn(&[u8], u64) -> Result<Vec<u64>, String>,
    pub(crate) header_len: u64,
    /// Whether a record of the given length can have this header.
    pub(crate) fits_header: fn(&[u8], u64) -> bool,
    pub(crate) parse: ParseFrame,
}

pub(crate) fn no_such_record(span_origin: &Object, span: ObjectRange) -> Error {
    let place = grouped(span.start);
    let cause = format!("has a record at offset {place} that the shard has not");
    Error::damaged(span_origin, cause)
}

impl Framed {
    /// Reads the row at `span`, which came from the sidecar or shard `span_origin`.
    pub(crate) async fn row_at(
        &self,
        shard: &Shard,
        source: &Source,
        span: ObjectRange,
        span_origin: &Arc<Object>,
        wants_json: bool,
    ) -> Result<Arc<Row>> {
        let id = Row::id(source, span)
            .with(span_origin.id)
            .nth(wants_json.into());
        let read = || {
            let parsed_source = source.clone();
            let span_origin = span_origin.clone();
            let parse = self.parse;
            let parse =
                move |frame: Bytes| parse(&parsed_source, span, frame, &span_origin, wants_json);
            shard.fetcher.parse_sample(source, span, parse)
        };
        shard.fetcher.memoize(id, read).await
    }

    pub(crate) async fn find_sidecar(&self, shard: Shard) -> Result<Option<Arc<Object>>> {
        let key = &*shard.object.key;
        let stem = key
            .rsplit_once('.')
            .filter(|(_, extension)| !extension.contains(['/', '-']))
            .map(|(stem, _)| stem);
        for name in [key]
            .into_iter()
            .chain(stem)
            .filter(|_| !key.ends_with(".gz"))
        {
            for extension in self.extensions {
                if let Some(sidecar) = shard.sidecars.find(&format!("{name}.{extension}")).await? {
                    return Ok(Some(sidecar));
                }
            }
        }
        Ok(None)
    }

    pub(super) fn listed(&'static self, shard: Shard, sidecar: Arc<Object>) -> ListedRecords {
        ListedRecords {
            format: self,
            shard,
            sidecar,
        }
    }

    /// As [`crate::shard::SidecarFormat`] asks.
    pub(crate) async fn check_coverage(
        &'static self,
        shard: Shard,
        sidecar: Arc<Object>,
    ) -> Result<()> {
        self.listed(shard, sidecar).check_ends().await
    }
}

struct Bounds(Vec<u64>);

impl Weigh for Bounds {
    fn weight(&self) -> u64 {
        size_of_val(&self.0[..]) as u64
    }
}

/// A shard's rows, located by the sidecar.
pub(super) struct ListedRecords {
    format: &'static Framed,
    pub(super) shard: Shard,
    pub(super) sidecar: Arc<Object>,
}

impl ListedRecords {
    async fn bounds(&self) -> Result<Arc<Bounds>> {
        let Shard {
            fetcher, object, ..
        } = &self.shard;
        let sidecar = &self.sidecar;
        let read = || async {
            if sidecar.size() > LARGEST_SIDECAR {
                return Err(Error::damaged(
                    sidecar,
                    format!("is over the limit of {}", size(LARGEST_SIDECAR)),
                ));
            }
            let text = fetcher
                .bytes(&Source::Object(sidecar.clone()), sidecar.whole())
                .await?;
            let parse = self.format.bounds;
            let shard_size = object.size();
            let parsed = fetcher.scheduler.decode(
                sidecar,
                Priority::Foreground,
                2 * sidecar.size(),
                move || Ok(parse(&text, shard_size)),
            );
            let bounds = parsed
                .await?
                .map_err(|cause| Error::damaged(sidecar, cause))?;
            let [listed, found] = [bounds[bounds.len() - 1], object.size()];
            let cause = || {
                format!(
                    "lists {} bytes of records where there are {}",
                    grouped(listed),
                    grouped(found)
                )
            };
            (listed == found)
                .then_some(Bounds(bounds))
                .ok_or_else(|| Error::damaged(sidecar, cause()))
        };
        fetcher
            .memoize(object.id.with(sidecar.id).child("bounds"), read)
            .await
    }

    async fn span(&self, row: u64) -> Result<ObjectRange> {
        let bounds = self.bounds().await?;
        Ok(ObjectRange::new(
            bounds.0[row as usize],
            bounds.0[row as usize + 1],
        ))
    }

    /// Checks that the records fill the shard, and that the first and the last are where they are
    /// said to be. That catches nearly every sidecar that is left over from another shard.
    async fn check_ends(&self) -> Result<()> {
        let Some(last) = self.count().await?.0.checked_sub(1) else {
            return Ok(());
        };
        let check = |row| async move {
            let span = self.span(row).await?;
            let header = ObjectRange::at(span.start, self.format.header_len).intersection(span);
            let header = self
                .shard
                .fetcher
                .bytes(&self.shard.source(), header)
                .await?;
            match (self.format.fits_header)(&header, span.len()) {
                true => Ok(()),
                false => Err(no_such_record(&self.sidecar, span)),
            }
        };
        try_join(check(0), check(last)).await.map(drop)
    }

    pub(super) async fn agrees_on(&self, row: u64, scanned: &RecordIndex) -> Result<bool> {
        Ok(row < scanned.count().await?.0 && scanned.get(row).await?.1 == self.span(row).await?)
    }

    pub(super) fn is_at_fault(&self, error: &Error) -> bool {
        is_caused_by(&self.sidecar, error)
    }
}

#[async_trait]
impl Records for ListedRecords {
    fn shard(&self) -> &Shard {
        &self.shard
    }

    async fn count(&self) -> Result<(u64, Option<Error>)> {
        Ok((self.bounds().await?.0.len() as u64 - 1, None))
    }

    async fn source(&self) -> Result<Source> {
        Ok(self.shard.source())
    }

    async fn row(&self, number: u64, wants_json: bool) -> Result<Arc<Row>> {
        let source = self.shard.source();
        let span = self.span(number).await?;
        (self
            .format
            .row_at(&self.shard, &source, span, &self.sidecar, wants_json))
        .await
    }

    async fn blocks(&self) -> Result<Vec<BlockGroup>> {
        let count = self.count().await?.0;
        let size = self.shard.object.size();
        Ok(vec![BlockGroup::divided(count, size, BLOCK_TARGET)])
    }

    async fn spans(&self, rows: Range<u64>) -> Result<Vec<ObjectRange>> {
        let bounds = self.bounds().await?;
        let pairs = bounds.0[rows.start as usize..=rows.end as usize].windows(2);
        Ok(pairs
            .map(|pair| ObjectRange::new(pair[0], pair[1]))
            .collect())
    }

    async fn form(&self) -> Result<RecordForm> {
        let shard = self.shard.clone();
        let sidecar = self.sidecar.clone();
        let parse = self.format.parse;
        Ok(RecordForm::Parsed(Arc::new(move |_, span, frame| {
            parse(&shard.source(), span, frame, &sidecar, true)
                .map_err(|error| shard.note_contradiction(&sidecar, error))
        })))
    }
}

/// Compares a shard's sidecar with the records that a scan found.
pub(crate) async fn check_sidecar(
    format: &'static Framed,
    scanned: &RecordIndex,
    findings: &mut Findings,
) -> Result<()> {
    let Some(sidecar) = format.find_sidecar(scanned.shard.clone()).await? else {
        return Ok(());
    };
    let listed = format.listed(scanned.shard.clone(), sidecar);
    let compare = async {
        for row in 0..listed.count().await?.0 {
            if !listed.agrees_on(row, scanned).await? {
                return Err(Error::damaged(
                    &listed.sidecar,
                    format!("has row {row} in the wrong place"),
                ));
            }
        }
        Ok(())
    };
    match compare.await {
        Err(error) if listed.is_at_fault(&error) => {
            findings.found(
                Check::Shards,
                Place::default(),
                format!("its sidecar {}: {}", listed.sidecar.key, error.cause()),
            );
            Ok(())
        }
        outcome => outcome,
    }
}

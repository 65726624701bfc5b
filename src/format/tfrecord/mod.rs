//! TFRecord: records in checksummed frames (`frame`). A record may be a `tf.train.Example`
//! (`example`).
//!
//! The format has no index, so records are found by a scan unless a DALI index (`sidecar`) lists
//! them.

mod dali;
mod example;
mod frame;
mod numbered;
mod sidecar;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;

use self::numbered::Numbered;
use self::sidecar::Hinted;
use super::shared::codecs::unpacked_unless;
use super::shared::records::{Framing, RECORD, RecordRows, Row};
use super::{Dataset, Format, ScanIndex, Shard};
use crate::error::{Error, Result};
use crate::fetch::Source;
use crate::format::shared::codecs::Compression;
use crate::range::ObjectRange;
use crate::store::Object;
use crate::text::grouped;

pub(super) static FORMAT: Format = Format {
    samples: Some(|shard| Box::new(Hinted::new(shard))),
    dataset: Some(Dataset {
        is_archive: false,
        has_row_json: true,
        scanned: Some(&FRAMING.scanned),
        open: |shard| Box::new(RecordRows(Numbered(FRAMING.open(shard)))),
    }),
    indexes: &[|shard, _| FRAMING.scanned.job(FRAMING.open(shard).into_index())],
    ..Format::new(
        "tfrecord",
        &[
            ".tfrecord",
            ".tfrecords",
            ".tfrec",
            ".tfrecord.gz",
            ".tfrecords.gz",
            ".tfrec.gz",
        ],
    )
};

static FRAMING: Framing = Framing {
    scanned: ScanIndex {
        topic: "tfrecord",
        label: "tfrecord frames 1",
        sidecar: Some(numbered::SIDECAR_FORMAT),
    },
    plain: |shard| async move { unpacked_unless(&shard, starts_with_frame).await }.boxed(),
    compression: |shard| async move { Compression::of(&shard, starts_with_frame).await }.boxed(),
    split: frame::split,
    row: |shard, source, span, wants_json| {
        row_at(shard, source, span, &shard.object, wants_json).boxed()
    },
    parse: Some(|source, span, frame| parse(source, span, frame, source.object(), true)),
    check_sidecar: Some(|index, findings| sidecar::check(index, findings).boxed()),
};

fn no_such_record(span_origin: &Object, span: ObjectRange) -> Error {
    let place = grouped(span.start);
    let cause = format!("has a record at offset {place} that the shard has not");
    Error::damaged(span_origin, cause)
}

/// Reads the row in the frame at `span`. If no frame is there, the error names `span_origin`: the
/// sidecar or shard that the span came from.
async fn row_at(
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
        let (own, span_origin) = (source.clone(), span_origin.clone());
        let parse = move |frame: Bytes| parse(&own, span, frame, &span_origin, wants_json);
        shard.fetcher.parse_sample(source, span, parse)
    };
    shard.fetcher.memoize(id, read).await
}

fn parse(
    source: &Source,
    span: ObjectRange,
    frame: Bytes,
    span_origin: &Object,
    wants_json: bool,
) -> Result<Row> {
    let place = grouped(span.start);
    if frame::length(&frame) != Some(span.len()) {
        return Err(no_such_record(span_origin, span));
    }
    let data = frame::data(&frame).ok_or_else(|| {
        Error::damaged(
            source,
            format!("its record at offset {place} fails its checksum; upload it again"),
        )
    })?;
    let (data, range) = (
        frame.slice_ref(data),
        ObjectRange::at(span.start + frame::HEADER as u64, data.len() as u64),
    );
    let row = Row::default().with_stored(RECORD, source, range);
    Ok(match example::cells(data.clone(), wants_json) {
        Some(cells) => row.with_cells(cells, &data, source, range),
        None => row,
    })
}

fn starts_with_frame(head: &[u8]) -> bool {
    frame::length(head).is_some()
}

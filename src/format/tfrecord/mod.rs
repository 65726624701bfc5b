//! TFRecord: records in checksummed frames (`frame`). A record may be a `tf.train.Example`
//! (`example`).
//!
//! The format has no index, so records are found by a scan unless a DALI index (`dali`) lists them.

mod dali;
mod example;
mod frame;

use bytes::Bytes;
use futures_util::FutureExt;

use super::Format;
use crate::codec::{Compression, unpacked_unless};
use crate::error::{Error, Result};
use crate::fetch::Source;
use crate::range::ObjectRange;
use crate::records::{
    Framed, Framing, Hinted, Numbered, RECORD, RecordRows, Row, check_sidecar, no_such_record,
};
use crate::shard::{SampleFormat, ScanIndex, SidecarFormat};
use crate::store::Object;
use crate::text::grouped;

pub(super) static FORMAT: Format = Format {
    samples: Some(|shard| Box::new(Hinted::new(&FRAMED, shard))),
    dataset: Some(SampleFormat {
        is_archive: false,
        has_row_json: true,
        scanned: Some(&FRAMING.scanned),
        open: |shard| Box::new(RecordRows(Numbered::new(&FRAMED, shard))),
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
        sidecar: Some(SidecarFormat {
            find: |shard| FRAMED.find_sidecar(shard).boxed(),
            check_coverage: |shard, sidecar| FRAMED.check_coverage(shard, sidecar).boxed(),
        }),
    },
    plain: |shard| async move { unpacked_unless(&shard, starts_with_frame).await }.boxed(),
    compression: |shard| async move { Compression::of(&shard, starts_with_frame).await }.boxed(),
    split: frame::split,
    row: |shard, source, span, wants_json| {
        FRAMED
            .row_at(shard, source, span, &shard.object, wants_json)
            .boxed()
    },
    parse: Some(|source, span, frame| parse(source, span, frame, source.object(), true)),
    check_sidecar: Some(|index, findings| check_sidecar(&FRAMED, index, findings).boxed()),
};

static FRAMED: Framed = Framed {
    framing: &FRAMING,
    // Those that DALI and the `tfrecord` package use.
    extensions: &["idx", "tfindex", "index"],
    bounds: |sidecar, _| dali::bounds(sidecar),
    header_len: frame::HEADER as u64,
    fits_header: |header, len| frame::length(header) == Some(len),
    parse,
};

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
    let range = ObjectRange::at(span.start + frame::HEADER as u64, data.len() as u64);
    let data = frame.slice_ref(data);
    let row = Row::default().with_stored(RECORD, source, range);
    Ok(match example::cells(data.clone(), wants_json) {
        Some(cells) => row.with_cells(cells, &data, source, range),
        None => row,
    })
}

fn starts_with_frame(head: &[u8]) -> bool {
    frame::length(head).is_some()
}

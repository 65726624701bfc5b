//! RecordIO, as MXNet and SageMaker write it: records in frames (`frame`), which may be images with
//! a label (`image`).
//!
//! The format has no index, so records are found by a scan unless a `.idx` (`offsets`) lists them.

mod frame;
mod image;
mod offsets;

use bytes::Bytes;
use futures_util::FutureExt;

use super::Format;
use crate::codec::{Compression, Unpacked};
use crate::error::Result;
use crate::fetch::Source;
use crate::range::ObjectRange;
use crate::records::{
    Framed, Framing, Hinted, Numbered, RECORD, RecordRows, Row, check_sidecar, no_such_record,
};
use crate::shard::{SampleFormat, ScanIndex, SidecarFormat};
use crate::store::Object;

pub(super) static FORMAT: Format = Format {
    samples: Some(|shard| Box::new(Hinted::new(&FRAMED, shard))),
    dataset: Some(SampleFormat {
        is_archive: false,
        has_row_json: true,
        scanned: Some(&FRAMING.scanned),
        open: |shard| Box::new(RecordRows(Numbered::new(&FRAMED, shard))),
    }),
    indexes: &[|shard, _| FRAMING.scanned.job(FRAMING.open(shard).into_index())],
    ..Format::new("rec", &[".rec", ".recordio"])
};

static FRAMING: Framing = Framing {
    scanned: ScanIndex {
        topic: "recordio",
        label: "recordio frames 1",
        sidecar: Some(SidecarFormat {
            find: |shard| FRAMED.find_sidecar(shard).boxed(),
            check_coverage: |shard, sidecar| FRAMED.check_coverage(shard, sidecar).boxed(),
        }),
    },
    plain: |shard| {
        let source = shard.source();
        let is_truncated = false;
        async move {
            Ok(Unpacked {
                source,
                is_truncated,
            })
        }
        .boxed()
    },
    compression: |_| async { Ok(Compression::None) }.boxed(),
    split: frame::split,
    row: |shard, source, span, wants_json| {
        FRAMED
            .row_at(shard, source, span, &shard.object, wants_json)
            .boxed()
    },
    parse: Some(|source, span, frames| parse(source, span, frames, source.object(), true)),
    check_sidecar: Some(|index, findings| check_sidecar(&FRAMED, index, findings).boxed()),
};

static FRAMED: Framed = Framed {
    framing: &FRAMING,
    extensions: &["idx"],
    bounds: offsets::bounds,
    header_len: frame::HEADER as u64,
    fits_header: frame::fits,
    parse,
};

fn parse(
    source: &Source,
    span: ObjectRange,
    frames: Bytes,
    span_origin: &Object,
    wants_json: bool,
) -> Result<Row> {
    let parts = frame::parts(&frames).ok_or_else(|| no_such_record(span_origin, span))?;
    let row = Row::default().with_parts(RECORD, &parts, &frames, source, span);
    Ok(row.with_cells(image::cells(parts, wants_json), &frames, source, span))
}

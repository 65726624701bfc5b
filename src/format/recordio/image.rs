//! MXNet's header before an image: the number of labels, one label, and two ids. Does no I/O.

use bytes::{Buf, Bytes};

use crate::encoding::npy::Dtype;
use crate::records::Cells;
use crate::shard::magic;

const HEADER: usize = 24;

/// A record that is not an image has no columns.
pub(super) fn cells(parts: Vec<Bytes>, wants_json: bool) -> Cells {
    let record = match <[Bytes; 1]>::try_from(parts) {
        Ok([only]) => only,
        Err(parts) => parts.concat().into(),
    };
    let mut cells = Cells::new(wants_json);
    let Some(labels) = (&record[..])
        .try_get_u32_le()
        .ok()
        .map(|count| count as usize)
    else {
        return cells;
    };
    // Nothing marks the header. InsightFace also has records with labels and no image.
    let start = HEADER + 4 * labels;
    match record.get(start..) {
        Some([]) if labels > 0 => {}
        Some(image) if magic::extension(image) != "bin" => {
            cells.blob("image", None, None, record.slice(start..))
        }
        _ => return cells,
    }
    match labels {
        0 => cells.numbers("label", Dtype::F32, &[], record.slice(4..8)),
        _ => cells.numbers(
            "label",
            Dtype::F32,
            &[labels as u64],
            record.slice(HEADER..start),
        ),
    }
    cells.numbers("id", Dtype::U64, &[], record.slice(8..16));
    cells.numbers("id2", Dtype::U64, &[], record.slice(16..HEADER));
    cells
}

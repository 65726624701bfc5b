#[path = "../../../src/format/arrow/batches.rs"]
mod batches;
#[path = "../../../src/format/arrow/buffers.rs"]
mod buffers;
#[path = "../../../src/format/arrow/decode.rs"]
mod decode;
#[path = "../../../src/format/arrow/layout.rs"]
mod layout;
#[path = "../../../src/format/arrow/meter.rs"]
mod meter;

use arrow_array::Array;
use bytes::Bytes;

use self::buffers::Buffers;
use self::decode::BatchDecoder;
use self::layout::{IpcLayout, IpcMessage};
use self::meter::Meter;
use crate::range::{MIB, ObjectRange};

/// Decodes the ends of each batch, a leaf at a time and all together.
pub fn arrow_stream(bytes: &[u8]) {
    let messages = std::iter::successors(message_at(bytes, 0), |last| {
        message_at(bytes, last.body.end)
    });
    let Ok(compact) = IpcLayout::compact(messages) else {
        return;
    };
    let layout = IpcLayout::open(compact).unwrap();
    let stored = Bytes::copy_from_slice(bytes);
    let all = Vec::from_iter(0..layout.schema.leaves.len());
    for batch in layout.batches.iter() {
        for leaves in all.chunks(1).chain([&all[..]]) {
            let stored = stored.clone();
            let fetch = move |_, part: ObjectRange| {
                Ok(stored.slice(part.start as usize..part.end as usize))
            };
            let mut decoder = BatchDecoder {
                buffers: Buffers::new(Box::new(fetch)),
                leaves: leaves.to_vec(),
                is_text_unchecked: false,
                dictionaries: Default::default(),
                meter: Meter::new(8 * MIB, 8 * MIB),
            };
            for rows in [
                0..batch.rows.min(3),
                batch.rows.saturating_sub(2)..batch.rows,
            ] {
                if let Ok(decoded) = decoder.rows(&layout.schema, batch, rows.clone()) {
                    assert_eq!(decoded.num_rows(), rows.count());
                    decoded
                        .columns()
                        .iter()
                        .for_each(|column| column.to_data().validate_full().unwrap());
                }
            }
        }
    }
}

fn message_at(stream: &[u8], offset: u64) -> Option<IpcMessage<'_>> {
    let (len, rest) = stream.get(offset as usize + 4..)?.split_first_chunk()?;
    let (metadata, rest) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
    let body = rest.get(..arrow_ipc::root_as_message(metadata).ok()?.bodyLength() as usize)?;
    Some(IpcMessage {
        metadata,
        body: ObjectRange::at((stream.len() - rest.len()) as u64, body.len() as u64),
    })
}

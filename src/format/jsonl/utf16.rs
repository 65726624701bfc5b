//! Windows tools save text as UTF-16, which is converted once into the cache.

use std::sync::Arc;

use async_trait::async_trait;

use crate::error::{Error, Result};
use crate::fetch::{Derivation, Fetcher, ScanReadAhead, Sink, Source};
use crate::format::shared::codecs::Unpacked;
use crate::range::{KIB, ObjectRange};
use crate::store::Object;

const PIECE: u64 = 256 * KIB;
const FIRST_OF_A_PAIR: std::ops::Range<u16> = 0xD800..0xDC00;

pub(super) async fn as_utf8(fetcher: &Arc<Fetcher>, text: Unpacked) -> Result<Unpacked> {
    let id = text.source.id().child("as UTF-8 1");
    let mark = || {
        fetcher.bytes(
            &text.source,
            ObjectRange::at(0, 2).intersection(text.source.whole()),
        )
    };
    let unit = match fetcher.memoize_on_disk(id.child("mark"), mark).await?[..] {
        [0xFF, 0xFE] => u16::from_le_bytes,
        [0xFE, 0xFF] => u16::from_be_bytes,
        _ => return Ok(text),
    };
    let source = fetcher
        .measured(
            id,
            Arc::new(Converting {
                text: text.source,
                unit,
            }),
        )
        .await?;
    Ok(Unpacked { source, ..text })
}

struct Converting {
    text: Source,
    unit: fn([u8; 2]) -> u16,
}

#[async_trait]
impl Derivation for Converting {
    fn object(&self) -> &Object {
        self.text.object()
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        let invalid = || {
            Error::damaged(
                &self.text,
                "starts as UTF-16 and then is not; save it as UTF-8",
            )
        };
        let (mut read_ahead, mut unpaired) = (ScanReadAhead::over(self.text.whole()), None);
        for piece in self.text.whole().pieces(PIECE) {
            read_ahead.advance_to(fetcher, &self.text, piece.start);
            let bytes = fetcher.bytes(&self.text, piece).await?;
            let mut units: Vec<_> = unpaired
                .into_iter()
                .chain(bytes.as_chunks().0.iter().copied().map(self.unit))
                .collect();
            unpaired = units.pop_if(|last| FIRST_OF_A_PAIR.contains(last));
            sink.push(
                String::from_utf16(&units)
                    .map_err(|_| invalid())?
                    .as_bytes(),
            );
            tokio::task::yield_now().await;
        }
        (unpaired.is_none() && self.text.len().is_multiple_of(2))
            .then_some(sink)
            .ok_or_else(invalid)
    }
}

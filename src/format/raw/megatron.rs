//! Reads Megatron-LM's `.idx`, and fairseq's older form of it that has no documents.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Buf;
use futures_util::future::try_join;

use super::{BIN, array};
use crate::encoding::npy::Dtype;
use crate::error::{Error, Result};
use crate::fetch::{Derivation, Fetcher, Sink, Source};
use crate::range::{KIB, ObjectRange};
use crate::shard::names::without_shard_number;
use crate::shard::{Shard, wrong_file_cause};
use crate::store::Object;
use crate::text::grouped;
use crate::tokens::{
    DTYPES, Documents, FAIRSEQ_HEADER, HEADER, LENGTH, MAGIC, SharedIndex, TokenCursor, TokenShard,
    WORD, is_megatron_index,
};

/// Opens a shard using the `.idx` beside it. `None` if there is no Megatron index.
pub(super) async fn open(shard: &Shard) -> Result<Option<TokenShard>> {
    let fetcher = &shard.fetcher;
    let key = &shard.object.key;
    let stem = BIN.stem(key).unwrap_or(key);
    // Pythia has a single index for all the pieces `x-N-of-M.bin`.
    let keys = [stem, without_shard_number(stem)].map(|stem| format!("{stem}.idx"));
    let (beside, shared) =
        try_join(shard.sidecars.find(&keys[0]), shard.sidecars.find(&keys[1])).await?;
    let Some(object) = beside.or(shared) else {
        return Ok(None);
    };
    let source = Source::Object(object.clone());
    let head = fetcher
        .bytes(
            &source,
            ObjectRange::at(0, KIB).intersection(object.whole()),
        )
        .await?;
    if !is_megatron_index(&head) {
        let cause = format!(
            "is left out: it {}",
            wrong_file_cause(&head).unwrap_or("is not a Megatron index")
        );
        fetcher.warn(&Error::damaged(object, cause));
        return Ok(None);
    }
    let index =
        MegatronIndex::parse(source, &head).map_err(|cause| Error::damaged(&object, cause))?;

    let last = |list: ObjectRange, width| {
        fetcher.bytes(
            &index.source,
            ObjectRange::new(list.end - width, list.end).intersection(list),
        )
    };
    let (mut pointer, mut len) =
        try_join(last(index.pointers, WORD), last(index.lengths, LENGTH)).await?;
    let pointer = pointer.try_get_u64_le().unwrap_or(0);
    let len = len.try_get_u32_le().unwrap_or(0);
    let bytes = pointer.wrapping_add(u64::from(len) * index.dtype.width);

    // Skip the first document boundary, which is always 0. Some writers store no others.
    let document_ends = ObjectRange::new(index.boundaries.start + WORD, index.boundaries.end);
    let array = array(shard, Some(index.dtype), 0);
    let documents = Documents {
        grouping: (!document_ends.is_empty()).then(|| (index.source.clone(), document_ends)),
        sequence_ends: Source::Derived {
            id: object.id.child("sequence ends 1"),
            len: index.pointers.len(),
            derivation: Arc::new(index),
        },
    };
    Ok(Some(TokenShard {
        documents: Some(documents.found()),
        sidecar: Some(object.clone()),
        shared_index: Some(SharedIndex {
            index: object,
            bytes,
        }),
        ..array
    }))
}

struct MegatronIndex {
    source: Source,
    dtype: Dtype,
    lengths: ObjectRange,
    pointers: ObjectRange,
    boundaries: ObjectRange,
}

impl MegatronIndex {
    fn parse(source: Source, head: &[u8]) -> Result<Self, String> {
        let mut rest = head
            .strip_prefix(MAGIC)
            .ok_or("is a Megatron index of an unknown version")?;
        let miscounted = || "is not as long as its own counts say; upload it again".to_owned();
        let code = rest.try_get_u8().map_err(|_| miscounted())?;
        let dtype = DTYPES
            .iter()
            .find(|(listed, _)| *listed == code)
            .map(|(_, dtype)| *dtype);
        let dtype = dtype.ok_or(format!(
            "has tokens of type number {code}, which is no integer"
        ))?;
        let mut count = || {
            rest.try_get_u64_le()
                .ok()
                .filter(|&count| count <= source.len())
        };
        let sequences = count().ok_or_else(miscounted)?;
        let (header, boundaries) =
            match source.len() == FAIRSEQ_HEADER + sequences * (LENGTH + WORD) {
                true => (FAIRSEQ_HEADER, 0),
                false => (HEADER, count().ok_or_else(miscounted)?),
            };
        let lengths = ObjectRange::at(header, sequences * LENGTH);
        let pointers = ObjectRange::at(lengths.end, sequences * WORD);
        let boundaries = ObjectRange::at(pointers.end, boundaries * WORD);
        // A multimodal index adds a byte for each sequence.
        if ![boundaries.end, boundaries.end + sequences].contains(&source.len()) {
            return Err(miscounted());
        }
        Ok(Self {
            source,
            dtype,
            lengths,
            pointers,
            boundaries,
        })
    }
}

/// Derives each sequence's end by summing the lengths, and checks the pointers against the sums.
#[async_trait]
impl Derivation for MegatronIndex {
    fn object(&self) -> &Object {
        self.source.object()
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        let cursor = |list, width| TokenCursor::new(fetcher, &self.source, list, width);
        let damaged =
            |cause: String| Error::damaged(&self.source, format!("{cause}; write it again"));
        let first_boundary =
            ObjectRange::at(self.boundaries.start, WORD).intersection(self.boundaries);
        if cursor(first_boundary, WORD)
            .next()
            .await?
            .is_some_and(|first| first != 0)
        {
            return Err(damaged("has sequences before its first document".into()));
        }
        let mut lengths = cursor(self.lengths, LENGTH);
        let mut pointers = cursor(self.pointers, WORD);
        let mut end = 0_u64;
        let mut has_overflowed = false;
        while let (Some(len), Some(pointer)) = (lengths.next().await?, pointers.next().await?) {
            let expected = end.wrapping_mul(self.dtype.width);
            if pointer as u32 != expected as u32 || len > i32::MAX as u64 {
                let sequence = grouped(sink.position() / WORD);
                return Err(damaged(format!(
                    "its lengths and its pointers disagree at sequence {sequence}"
                )));
            }
            has_overflowed |= pointer != expected;
            end += len;
            sink.push(&end.to_le_bytes());
        }
        if has_overflowed {
            let cause = "has pointers that overflowed 32 bits; going by its lengths";
            fetcher.warn(&Error::damaged(&self.source, cause));
        }
        Ok(sink)
    }
}

//! A shard may have millions of keys, and many shards are read at once. So keys are read in pieces.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use crate::error::Result;
use crate::fetch::Weigh;
use crate::range::KIB;

const PIECE_MEMORY: u64 = 256 * KIB;

/// The keys of a shard's samples, in order.
pub(crate) type KeyPieces<'a> = BoxStream<'a, Result<Keys>>;

/// The keys of a shard's samples, in order. A sample with no key has an empty key.
#[derive(Default)]
pub(crate) struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Weigh for Keys {
    fn weight(&self) -> u64 {
        (self.bytes.capacity() + self.ends.capacity() * size_of::<usize>()) as u64
    }
}

impl Keys {
    pub(crate) fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    pub(crate) fn get(&self, sample: usize) -> &[u8] {
        let start = sample.checked_sub(1).map_or(0, |last| self.ends[last]);
        &self.bytes[start..self.ends[sample]]
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    fn all(&self) -> impl Iterator<Item = (u64, &[u8])> {
        (0..self.ends.len()).map(|sample| (sample as u64, self.get(sample)))
    }

    /// The non-empty keys, each with its sample's number.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.all().filter(|(_, key)| !key.is_empty())
    }

    /// The numbers of the samples that have no key.
    pub(crate) fn missing(&self) -> impl Iterator<Item = u64> {
        self.all()
            .filter_map(|(sample, key)| key.is_empty().then_some(sample))
    }

    /// The `count` keys that `key_of` gives.
    pub(crate) fn in_pieces<'a, Key: AsRef<[u8]>>(
        count: u64,
        key_of: impl Fn(u64) -> Key + Send + 'a,
    ) -> KeyPieces<'a> {
        let mut samples = 0..count;
        let next_piece = move || {
            let mut piece = Self::default();
            while !piece.fills_piece()
                && let Some(sample) = samples.next()
            {
                piece.push(key_of(sample).as_ref());
            }
            (piece.len() > 0).then_some(Ok(piece))
        };
        stream::iter(std::iter::from_fn(next_piece)).boxed()
    }

    pub(crate) fn fills_piece(&self) -> bool {
        self.weight() >= PIECE_MEMORY
    }

    /// All of `pieces` as one.
    pub(crate) async fn joined(mut pieces: KeyPieces<'_>) -> Result<Self> {
        let mut all = Self::default();
        while let Some(piece) = pieces.next().await.transpose()? {
            (0..piece.len()).for_each(|nth| all.push(piece.get(nth)));
        }
        Ok(all)
    }
}

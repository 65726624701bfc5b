//! A shard may have millions of keys, and many shards are read at once. So keys are read in pieces.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use super::samples::Keys;
use crate::error::Result;
use crate::fetch::Weigh;
use crate::range::KIB;

const PIECE_MEMORY: u64 = 256 * KIB;

/// The keys of a shard's samples, in order.
pub(crate) type KeyPieces<'a> = BoxStream<'a, Result<Keys>>;

impl Keys {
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

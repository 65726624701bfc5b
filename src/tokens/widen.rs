//! Tokens converted to a wider type, so that series of different types can be mixed.

use std::sync::Arc;

use async_trait::async_trait;

use crate::encoding::npy::Dtype;
use crate::error::{Error, Result};
use crate::fetch::{Derivation, Extent, Fetcher, Sink, Source};
use crate::range::{KIB, ObjectRange};
use crate::scheduler::Priority;
use crate::store::Object;

/// The bytes converted in one step, which takes well under a millisecond.
const STEP: u64 = 256 * KIB;

impl Dtype {
    fn is_signed(self) -> bool {
        self.name.starts_with('i')
    }

    /// The type that a Megatron index declares, which has no `uint32` or `uint64`.
    pub(crate) fn in_megatron(self) -> Self {
        match self {
            Self::U32 => Self::I32,
            Self::U64 => Self::I64,
            other => other,
        }
    }

    /// The narrowest integer type that holds all values of both, as in NumPy. That of `uint64` and a
    /// signed type is `int64`, and a token that it cannot hold is an error when it is read.
    pub(crate) fn widened_for(self, other: Self) -> Self {
        let is_signed = self.is_signed() || other.is_signed();
        let width =
            |candidate: Self| candidate.width << u8::from(candidate.is_signed() != is_signed);
        let width = width(self).max(width(other)).min(8);
        let mut types = Self::INTEGERS.into_iter();
        (types.find(|candidate| candidate.width == width && candidate.is_signed() == is_signed))
            .expect("each width has both kinds")
    }

    /// This type if it holds `token`, or else the narrowest wider one of its kind that does.
    pub(crate) fn holding(self, token: u32) -> Self {
        let holds = |candidate: &Self| {
            let bits = 8 * candidate.width as u32 - u32::from(candidate.is_signed());
            candidate.is_signed() == self.is_signed()
                && candidate.width >= self.width
                && u128::from(token) < 1 << bits
        };
        Self::INTEGERS
            .into_iter()
            .find(holds)
            .expect("64 bits hold it")
    }
}

/// `extent` of tokens, converted from the type `from` to `to`. `None` if it ends inside a token.
pub(crate) fn widened(extent: &Extent, from: Dtype, to: Dtype) -> Option<Extent> {
    match extent {
        _ if from == to => Some(extent.clone()),
        Extent::Stored(source, range) if range.len().is_multiple_of(from.width) => {
            let source = source.clone();
            let range = *range;
            Some(Extent::all_of(
                Widened {
                    source,
                    range,
                    from,
                    to,
                }
                .into_source(),
            ))
        }
        _ => None,
    }
}

struct Widened {
    source: Source,
    range: ObjectRange,
    from: Dtype,
    to: Dtype,
}

impl Widened {
    fn growth(&self) -> u64 {
        self.to.width / self.from.width
    }

    fn into_source(self) -> Source {
        let id = (self.source.id().child("widened 1").child(self.from.name)).nth(self.to.width);
        Source::Derived {
            id: id.nth(self.range.start).nth(self.range.end),
            len: self.range.len() * self.growth(),
            derivation: Arc::new(self),
        }
    }

    /// The whole tokens that `range` of the output is made from.
    fn narrow_range(&self, range: ObjectRange) -> ObjectRange {
        let tokens = [
            range.start / self.to.width,
            range.end.div_ceil(self.to.width),
        ];
        let [start, end] = tokens.map(|tokens| self.range.start + tokens * self.from.width);
        ObjectRange::new(start, end)
    }

    /// Tokens that keep their width and become signed must not use their top bit.
    fn check(&self, narrow: &[u8]) -> Result<()> {
        let width = self.from.width as usize;
        let mut top_bytes = narrow.iter().skip(width - 1).step_by(width);
        if self.growth() == 1 && top_bytes.any(|&byte| byte >= 0x80) {
            let cause = format!("has a token that does not fit {}", self.to.name);
            return Err(Error::damaged(self.source.object(), cause));
        }
        Ok(())
    }

    fn convert(&self, narrow: &[u8]) -> Vec<u8> {
        fn extend<const FROM: usize, const TO: usize>(narrow: &[u8], is_signed: bool) -> Vec<u8> {
            let wide = narrow.as_chunks::<FROM>().0.iter().map(|token| {
                let mut wide = [if is_signed && token[FROM - 1] >= 0x80 {
                    0xFF
                } else {
                    0
                }; TO];
                wide[..FROM].copy_from_slice(token);
                wide
            });
            wide.collect::<Vec<_>>().into_flattened()
        }
        let extend = match (self.from.width, self.to.width) {
            (from, to) if from == to => return narrow.to_vec(),
            (1, 2) => extend::<1, 2>,
            (1, 4) => extend::<1, 4>,
            (1, _) => extend::<1, 8>,
            (2, 4) => extend::<2, 4>,
            (2, _) => extend::<2, 8>,
            _ => extend::<4, 8>,
        };
        extend(narrow, self.from.is_signed())
    }
}

#[async_trait]
impl Derivation for Widened {
    fn object(&self) -> &Object {
        self.source.object()
    }

    fn expand_range(&self, range: ObjectRange) -> Option<ObjectRange> {
        Some(range)
    }

    fn input(&self, range: ObjectRange) -> Vec<ObjectRange> {
        match &self.source {
            Source::Derived { derivation, .. } => derivation.input(self.narrow_range(range)),
            Source::Object(_) => Vec::new(),
        }
    }

    fn head(&self, len: u64) -> Option<Source> {
        let range = self.narrow_range(ObjectRange::at(0, len));
        let source = self.source.head(range.end);
        (source.id() != self.source.id()).then(|| {
            Self {
                source,
                range,
                ..*self
            }
            .into_source()
        })
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        let narrow = self.narrow_range(sink.remaining());
        fetcher.ensure(&self.source, narrow).await?;
        // Only a read that bypasses the cache can start inside a token.
        let mut skipped = (sink.position() % self.to.width) as usize;
        for piece in narrow.pieces(STEP) {
            let tokens = fetcher.bytes(&self.source, piece).await?;
            self.check(&tokens)?;
            let wide = self.convert(&tokens);
            let wide = &wide[std::mem::take(&mut skipped)..];
            sink.push(&wide[..wide.len().min(sink.remaining().len() as usize)]);
            tokio::task::yield_now().await;
        }
        if sink.priority() == Priority::Planned {
            fetcher.release_within(&self.source, narrow);
        }
        Ok(sink)
    }
}

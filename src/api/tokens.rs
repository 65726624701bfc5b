//! Reads the tokens of a series, a table or a view, as they are stored or as shuffled sequences.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Entry;
use super::corpus::{OpenCorpus, Shuffle};
use super::sample::copy;
use crate::catalog::views::ViewKind;
use crate::dataset::TokenList;
use crate::encoding::npy::Dtype;
use crate::error::{Error, Result};
use crate::fetch::Content;
use crate::order::{SequenceOrder, Sequences};

/// One flat array of tokens.
pub struct Tokens {
    opened: OpenCorpus,
    list: Arc<dyn TokenList>,
    dtype: Dtype,
}

/// Reads items of one size, each a token or a sequence.
pub struct TokenReader {
    entry: Entry,
    content: Content,
    item_bytes: u64,
}

impl Entry {
    /// The series, table or view `tokens/<name>` below this root. Fails if its type is not known.
    pub fn tokens(&self, name: &str) -> Result<Tokens> {
        let opened = OpenCorpus::find(self, ViewKind::Tokens, name)?;
        let corpus = opened.corpus.clone();
        let list = opened
            .entry
            .wait(|_| async move { corpus.tokens().await })?;
        let cause = "its files do not say their type; pass --token-dtype, such as uint16";
        let dtype = list
            .dtype()
            .ok_or_else(|| Error::usage(&list.as_shard().object, cause))?;
        Ok(Tokens {
            opened,
            list,
            dtype,
        })
    }
}

impl Tokens {
    /// What its `info.json` says.
    pub fn info(&self) -> String {
        self.opened.info.to_string()
    }

    /// A name that leads to this version or to nothing, also in another process.
    pub fn pinned_name(&self) -> &str {
        &self.opened.pinned_name
    }

    /// A reader of single tokens, in their stored order.
    pub fn flat(&self) -> Result<TokenReader> {
        Ok(self.reader(self.list.tokens(Some(self.dtype))?, 1))
    }

    /// A reader of sequences of `length` tokens, at the positions in `plan`, which ascend.
    pub fn sequences(
        &self,
        shuffle: Shuffle,
        length: u64,
        plan: Vec<Range<u64>>,
    ) -> Result<TokenReader> {
        if length == 0 {
            return Err(Error::usage("length", "a sequence has at least one token"));
        }
        let sequences = Sequences::of(&*self.list, self.dtype, length)?.with_plan(plan.into());
        let id = self
            .list
            .as_shard()
            .object
            .id
            .child(shuffle.0.to_string())
            .nth(length);
        Ok(self.reader(
            sequences.into_file(id, Bytes::new(), SequenceOrder::Streamed(shuffle.0)),
            length,
        ))
    }

    fn reader(&self, content: Content, length: u64) -> TokenReader {
        TokenReader {
            entry: self.opened.entry.clone(),
            content,
            item_bytes: length.saturating_mul(self.dtype.width),
        }
    }
}

impl TokenReader {
    /// Fills `out` with the little-endian tokens of the items from `first` on. This blocks.
    pub fn read_into(&self, first: u64, out: &mut [u8]) -> Result<()> {
        let start = first.saturating_mul(self.item_bytes);
        if start.saturating_add(out.len() as u64) > self.content.len() {
            return Err(Error::usage("a read of tokens", "goes past their end"));
        }
        copy(&self.entry, &self.content, start, out)
    }
}

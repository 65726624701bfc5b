//! A corpus as one array of tokens, which may be cut into documents.
//!
//! `series` concatenates the shards of a series. `documents` and `mix` are the steps of a view, and
//! wrap other lists. `offsets` reads and makes the boundaries of documents for them.

mod documents;
mod mix;
mod offsets;
mod runs;
mod series;

use async_trait::async_trait;

pub(crate) use self::documents::SelectedDocuments;
pub(crate) use self::mix::TokenMix;
pub(crate) use self::series::{TokenSeries, may_hold_tokens};
use super::lineage::Lineage;
use crate::encoding::npy::Dtype;
use crate::error::Result;
use crate::fetch::Content;
use crate::id::ContentId;
use crate::shard::Shard;
use crate::tokens::TokenSpan;

/// The tokens of a list that are decoded together.
#[derive(Clone, Copy)]
pub(crate) struct RowGroup {
    /// `None` if it may start or end inside a document.
    pub(super) documents: Option<u64>,
    pub(crate) tokens: u64,
    /// Also counts the tokens that the list leaves out.
    pub(crate) decoded_tokens: u64,
}

/// As a [`Lineage`] it lists its documents, if it has any.
#[async_trait]
pub(crate) trait TokenList: Lineage {
    /// Stands for the list in ids and messages.
    fn as_shard(&self) -> &Shard;

    /// `None` for headerless shards whose type nobody has declared.
    fn dtype(&self) -> Option<Dtype>;

    /// Equal on all mounts that find the same tokens and documents in it. Those depend on options and
    /// on sidecars, which no fingerprint covers.
    fn numbering(&self) -> ContentId {
        ContentId::of(&*self.as_shard().object.version.etag)
    }

    /// Whether it has `tokens.uint16.bin`.
    fn fits_uint16(&self) -> bool;

    /// Counts bytes if the type is unknown.
    fn len(&self) -> u64;

    /// All tokens in the list's own type, in a wider or signed one, or in `uint16` if they fit.
    fn tokens(&self, dtype: Option<Dtype>) -> Result<Content>;

    /// `None` if any token can be read alone, or if neighbours are not stored together.
    fn row_groups(&self) -> Option<Vec<RowGroup>>;

    fn has_documents(&self) -> bool;

    /// Only for a list that has documents.
    async fn spans(&self) -> Result<Vec<TokenSpan>>;
}

/// Whether the tokens can become `uint16`. Those of `uint8` have no such file of their own.
fn can_be_uint16(list: &dyn TokenList) -> bool {
    list.fits_uint16() || list.dtype() == Some(Dtype::U8)
}

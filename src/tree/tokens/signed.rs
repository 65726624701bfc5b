//! The Megatron index beside `uint32` or `uint64` tokens. It has to declare them signed, which is true
//! only if none uses its top bit.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::dataset::TokenList;
use crate::encoding::npy::Dtype;
use crate::error::{Error, Result};
use crate::fetch::{ComputedExtents, Content, Extent};
use crate::id::ContentId;
use crate::range::{FileRange, GIB, MIB};
use crate::shard::Shard;
use crate::text::size;

/// The most tokens, in bytes, that the first read of an index waits for.
const MAX_CHECKED: u64 = GIB;
const CHECKED_AT_ONCE: u64 = 16 * MIB;

/// `index`, which gives no byte before all tokens are known to fit `signed`.
pub(super) fn checked_index(
    list: &dyn TokenList,
    signed: Dtype,
    id: ContentId,
    index: Content,
) -> Result<Content> {
    let len = index.len();
    let checked = CheckedIndex {
        whole: list.as_shard().clone(),
        tokens: list.tokens(Some(signed))?,
        signed,
        index,
        is_checked: OnceCell::new(),
    };
    Ok(Content::computed(
        id.child("checked"),
        len,
        Arc::new(checked),
    ))
}

struct CheckedIndex {
    whole: Shard,
    /// As the signed type, so reading them is the check.
    tokens: Content,
    signed: Dtype,
    index: Content,
    is_checked: OnceCell<()>,
}

impl CheckedIndex {
    async fn check(&self) -> Result<()> {
        if self.tokens.len() > MAX_CHECKED {
            let name = self.signed.name;
            let limit = size(MAX_CHECKED);
            let cause = format!(
                "has over {limit} of tokens, too many to check at once that they fit {name}; give \
                 Megatron the prefix tokens.{name}, which is checked as it is read"
            );
            return Err(Error::refused(&self.whole.object, cause));
        }
        for start in (0..self.tokens.len()).step_by(CHECKED_AT_ONCE as usize) {
            let piece = FileRange::new(start, self.tokens.len().min(start + CHECKED_AT_ONCE));
            for extent in self.tokens.find_extents(piece).await? {
                if let Extent::Stored(source, range) = extent {
                    self.whole.fetcher.ensure(&source, range).await?;
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl ComputedExtents for CheckedIndex {
    async fn extents(&self, range: FileRange) -> Result<(u64, Vec<Extent>)> {
        self.is_checked.get_or_try_init(|| self.check()).await?;
        Ok((range.start, self.index.extents(range)))
    }

    fn max_read_ahead(&self) -> u64 {
        u64::MAX
    }
}

//! Token arrays stored as they are. What each producer has before or beside them is in its own file.

mod datatrove;
mod dolma;
mod llmc;
pub(super) mod megatron;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;

use super::npy::{self, Dtype};
use super::{Format, OpenTokens, Shard, TokenOptions, TokenShard, Tokens, impostor};
use crate::error::{Error, Result};
use crate::fetch::{BLOCK, Extent};
use crate::range::ObjectRange;
use crate::text::grouped;

pub(super) static BIN: Format = of_tokens("bin", &[".bin"], false, |shard, options| {
    open_bin(shard, options).boxed()
});
pub(super) static NPY: Format = of_tokens("npy", &[".npy"], true, |shard, options| {
    open_npy(shard, options).boxed()
});
pub(super) static DS: Format = of_tokens("ds", &[".ds"], false, |shard, options| {
    datatrove::open(shard, options).boxed()
});

const fn of_tokens(
    name: &'static str,
    suffixes: &'static [&'static str],
    needs_probe: bool,
    open: OpenTokens,
) -> Format {
    Format {
        name,
        suffixes,
        whole: None,
        samples: None,
        columns: None,
        index: None,
        tokens: Some(Tokens { needs_probe, open }),
    }
}

/// Megatron's, llm.c's, or headerless as nanoGPT's.
async fn open_bin(shard: Shard, options: Arc<TokenOptions>) -> Result<Option<TokenShard>> {
    if let Some(described) = megatron::open(&shard).await? {
        return Ok(Some(described));
    }
    let dtype = llmc::dtype(&head(&shard).await?, shard.object.size());
    match dtype.map_err(|cause| Error::damaged(&shard.object, cause))? {
        Some(dtype) => typed(&shard, Some(dtype), llmc::HEADER),
        None => typed(&shard, options.declared_dtype(&shard.object.key), 0),
    }
    .map(Some)
}

/// NumPy's, or headerless as OLMo's and dolma's.
async fn open_npy(shard: Shard, options: Arc<TokenOptions>) -> Result<Option<TokenShard>> {
    let (head, object) = (head(&shard).await?, &shard.object);
    if !head.starts_with(npy::MAGIC) {
        let array = typed(&shard, options.declared_dtype(&object.key), 0)?;
        let documents = dolma::documents(&shard).await?;
        return Ok(Some(TokenShard { documents, ..array }));
    }
    let described = npy::integers(&head).map_err(|cause| Error::damaged(object, cause))?;
    let Some((dtype, data)) = described else {
        return Ok(None);
    };
    if data.end != object.size() {
        let [needed, size] = [data.end, object.size()].map(grouped);
        let cause = format!(
            "is not as long as its NumPy header says (needs {needed} bytes, has {size}); upload it again"
        );
        return Err(Error::damaged(object, cause));
    }
    typed(&shard, Some(dtype), data.start).map(Some)
}

/// Enough for any header, of a file that is not plainly something else.
async fn head(shard: &Shard) -> Result<Bytes> {
    let range = ObjectRange::at(0, BLOCK).intersection(shard.object.whole());
    let head = shard.fetcher.bytes(&shard.source(), range).await?;
    match impostor(&head) {
        Some(cause) => Err(Error::damaged(&shard.object, cause)),
        None => Ok(head),
    }
}

/// The shard from `start` on, which must be whole tokens.
fn typed(shard: &Shard, dtype: Option<Dtype>, start: u64) -> Result<TokenShard> {
    let array = array(shard, dtype, start);
    match dtype.filter(|dtype| !array.bytes().is_multiple_of(dtype.width)) {
        None => Ok(array),
        Some(dtype) => {
            let cause = format!(
                "its {} bytes are not a whole number of {} tokens; check --token-dtype, or upload it again",
                grouped(array.bytes()),
                dtype.name
            );
            Err(Error::damaged(&shard.object, cause))
        }
    }
}

fn array(shard: &Shard, dtype: Option<Dtype>, start: u64) -> TokenShard {
    TokenShard {
        dtype,
        schema: None,
        tokens: vec![Extent::Stored(
            shard.source(),
            ObjectRange::new(start, shard.object.size()),
        )],
        narrowed: None,
        documents: None,
        piece_of: None,
    }
}

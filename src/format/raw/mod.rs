//! Token arrays stored as they are: headerless (nanoGPT), or behind llm.c's header.

mod llmc;

use std::sync::Arc;

use futures_util::FutureExt;

use super::{Format, Shard, TokenOptions, TokenShard, Tokens, impostor};
use crate::error::{Error, Result};
use crate::fetch::Extent;
use crate::range::ObjectRange;
use crate::text::grouped;

pub(super) static FORMAT: Format = Format {
    name: "bin",
    suffixes: &[".bin"],
    whole: None,
    samples: None,
    columns: None,
    index: None,
    tokens: Some(Tokens {
        needs_probe: false,
        open: |shard, options| open(shard, options).map(|opened| opened.map(Some)).boxed(),
    }),
};

async fn open(shard: Shard, options: Arc<TokenOptions>) -> Result<TokenShard> {
    let (object, source) = (&shard.object, shard.source());
    let head = ObjectRange::at(0, llmc::HEADER).intersection(object.whole());
    let head = shard.fetcher.bytes(&source, head).await?;
    let damaged = |cause: &str| Error::damaged(object, cause);
    if let Some(cause) = impostor(&head) {
        return Err(damaged(cause));
    }
    let (dtype, start) = match llmc::dtype(&head, object.size()).map_err(|cause| damaged(&cause))? {
        Some(dtype) => (Some(dtype), llmc::HEADER),
        None => (options.declared_dtype(&object.key), 0),
    };
    let tokens = ObjectRange::new(start, object.size());
    if let Some(dtype) = dtype.filter(|dtype| !tokens.len().is_multiple_of(dtype.width)) {
        return Err(damaged(&format!(
            "its {} bytes are not a whole number of {} tokens; check --token-dtype, or upload it again",
            grouped(tokens.len()),
            dtype.name
        )));
    }
    Ok(TokenShard {
        dtype,
        schema: None,
        tokens: vec![Extent::Stored(source, tokens)],
        narrowed: None,
        documents: None,
    })
}

//! The `x.ds` token files of datatrove and nanotron. Document ends are in `x.ds.index`, and the
//! token width is in `x.ds.metadata`.

use std::sync::Arc;

use futures_util::future::try_join3;

use super::{head, typed};
use crate::encoding::npy::Dtype;
use crate::error::{Error, Result};
use crate::fetch::{BLOCK, Source};
use crate::range::ObjectRange;
use crate::shard::Shard;
use crate::store::Object;
use crate::tokens::{Documents, FindDocuments, TokenOptions, TokenShard, WORD};

pub(super) async fn open(shard: Shard, options: Arc<TokenOptions>) -> Result<Option<TokenShard>> {
    let key = &shard.object.key;
    let (_, dtype, index) = try_join3(
        head(&shard),
        dtype(&shard),
        shard.sidecars.find(&format!("{key}.index")),
    )
    .await?;
    let array = typed(&shard, dtype.or(options.declared_dtype(key)), 0)?;
    Ok(Some(TokenShard {
        documents: index.clone().map(documents),
        sidecar: index,
        ..array
    }))
}

/// Reads the token type from `x.ds.metadata`, whose first line is `tokenizer|bytes per token`. Old
/// versions wrote only the tokenizer.
async fn dtype(shard: &Shard) -> Result<Option<Dtype>> {
    let Some(metadata) = shard
        .sidecars
        .find(&format!("{}.metadata", shard.object.key))
        .await?
    else {
        return Ok(None);
    };
    let start = ObjectRange::at(0, BLOCK).intersection(metadata.whole());
    let text = shard
        .fetcher
        .bytes(&Source::Object(metadata.clone()), start)
        .await?;
    let text = String::from_utf8_lossy(&text);
    let width = text
        .split(['\r', '\n'])
        .next()
        .and_then(|line| line.rsplit_once('|'));
    match width.map(|(_, width)| width.trim()) {
        None => Ok(None),
        Some("2") => Ok(Some(Dtype::U16)),
        Some("4") => Ok(Some(Dtype::U32)),
        Some(other) => Err(Error::damaged(
            metadata,
            format!("gives tokens {other} bytes, not 2 or 4"),
        )),
    }
}

fn documents(index: Arc<Object>) -> FindDocuments {
    if index.size().is_multiple_of(WORD) {
        return Documents::ending_at(Source::Object(index)).found();
    }
    let error = Error::damaged(index, "ends inside a number; upload it again");
    Box::new(move || Box::pin(std::future::ready(Err(error.clone()))))
}

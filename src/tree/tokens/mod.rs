//! `tokens/`: each series of token shards as one flat array.

mod array;
mod shards;

use futures_util::FutureExt;

pub(super) use self::array::TokenArray;
use super::Catalog;
use super::node::Contents;
use super::series::{Series, SeriesTree};
use crate::error::Error;

pub(super) static TOKENS: SeriesTree = SeriesTree {
    name: "tokens",
    accepts: |format| format.tokens.is_some(),
    is_shown: |catalog, series| may_hold_tokens(catalog, series).boxed(),
    contents: |catalog, series, _| Contents::Static(Box::new(TokenArray::new(catalog, series))),
};

/// Most tables hold no tokens. One that cannot be read is shown, so that its error is too.
async fn may_hold_tokens(catalog: &Catalog, series: &Series) -> bool {
    // A shard with no rows may have no types.
    let largest = series.shards.iter().max_by_key(|(object, _)| object.size());
    let (object, format) = largest.unwrap_or(&series.shards[0]);
    match format.tokens.as_ref().filter(|tokens| tokens.needs_probe) {
        Some(tokens) => match (tokens.open)(
            catalog.shard(object.clone()),
            catalog.options.tokens.clone(),
        )
        .await
        {
            Ok(Some(shard)) => shard.dtype.is_some() || !shard.is_empty(),
            Ok(None) => {
                if let Some(column) = &catalog.options.tokens.column {
                    let cause = format!(
                        "is not in tokens/, since it has no list of integers named {column}"
                    );
                    catalog
                        .fetcher
                        .stats()
                        .warn(&Error::not_found(object, cause));
                }
                false
            }
            Err(_) => true,
        },
        None => true,
    }
}

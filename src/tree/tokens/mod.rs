//! `tokens/`: each series of token shards as one flat array.

mod array;
mod shards;

use futures_util::FutureExt;

pub(super) use self::array::TokenArray;
use super::Context;
use super::node::Inside;
use super::series::{PerSeries, Series};
use crate::error::Error;

pub(super) static TOKENS: PerSeries = PerSeries {
    name: "tokens",
    accepts: |format| format.tokens.is_some(),
    is_shown: |context, series| may_hold_tokens(context, series).boxed(),
    inside: |context, series, _| Inside::Fixed(Box::new(TokenArray::new(context, series))),
};

/// Most tables hold no tokens. One that cannot be read is shown, so that its error is too.
async fn may_hold_tokens(context: &Context, series: &Series) -> bool {
    // A shard with no rows may have no types.
    let largest = series.shards.iter().max_by_key(|(object, _)| object.size());
    let (object, format) = largest.unwrap_or(&series.shards[0]);
    match format.tokens.as_ref().filter(|tokens| tokens.needs_probe) {
        Some(tokens) => match (tokens.open)(
            context.shard(object.clone()),
            context.options.tokens.clone(),
        )
        .await
        {
            Ok(Some(shard)) => shard.dtype.is_some() || !shard.is_void(),
            Ok(None) => {
                if let Some(column) = &context.options.tokens.column {
                    let cause = format!(
                        "is not in tokens/, since it has no list of integers named {column}"
                    );
                    context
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

//! `tokens/`: each series of token shards as one flat array.

mod array;

use futures_util::FutureExt;

use self::array::TokenArray;
use super::node::Contents;
use super::series::SeriesTree;
use crate::view::may_hold_tokens;

pub(super) static TOKENS: SeriesTree = SeriesTree {
    name: "tokens",
    accepts: |format| format.tokens.is_some(),
    is_shown: |catalog, series| may_hold_tokens(catalog, series).boxed(),
    contents: |catalog, series, _| Contents::Static(Box::new(TokenArray::new(catalog, series))),
};

//! Opens the shards of a token series, and checks that they can be concatenated.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::catalog::{Catalog, Series};
use crate::error::{Error, Result};
use crate::fetch::Extent;
use crate::format::npy::Dtype;
use crate::format::{TokenShard, TokenSpan};

pub(crate) struct TokenSeries {
    /// In the series' order.
    pub(crate) all: Vec<TokenShard>,
    pub(crate) missing: Vec<u64>,
    /// How many shards to ask at a time.
    at_once: usize,
}

impl TokenSeries {
    pub(crate) async fn open(catalog: &Catalog, series: &Arc<Series>) -> Result<Self> {
        let missing = series.missing_shards()?;
        let open = |position: usize| async move {
            let (object, format) = &series.shards[position];
            let tokens = format
                .tokens
                .as_ref()
                .expect("only such formats are in the series");
            let opened = (tokens.open)(
                catalog.shard(object.clone()),
                catalog.options.tokens.clone(),
            )
            .await?;
            let cause = || format!("holds no tokens, unlike others of series {}", series.name);
            opened.ok_or_else(|| Error::damaged(object, cause()))
        };
        let at_once = catalog.fetcher.concurrency().small_requests;
        let all = stream::iter(0..series.shards.len())
            .map(open)
            .buffered(at_once);
        let mut all: Vec<TokenShard> = all.try_collect().await?;
        let dtype = all
            .iter()
            .find(|shard| !shard.is_empty())
            .unwrap_or(&all[0])
            .dtype;
        all.iter_mut()
            .filter(|shard| shard.is_empty())
            .for_each(|shard| shard.dtype = dtype);
        let shards = Self {
            all,
            missing,
            at_once,
        };
        shards.check_agreement(series)?;
        for pieces in shards.arrays() {
            if let Some(whole) = &pieces[0].shared_index {
                whole.check(total_bytes(pieces))?;
            }
        }
        series.pin(catalog, &shards.missing);
        Ok(shards)
    }

    fn check_agreement(&self, series: &Series) -> Result<()> {
        let position = self
            .all
            .iter()
            .position(|shard| !shard.is_empty())
            .unwrap_or(0);
        let first = &self.all[position];
        let type_name = |shard: &TokenShard| shard.dtype.map_or("untyped", |dtype| dtype.name);
        for (shard, (object, _)) in self.all.iter().zip(&series.shards) {
            let (its, firsts) = match (&shard.schema, &first.schema) {
                _ if shard.dtype != first.dtype => {
                    (format!("{} tokens", type_name(shard)), type_name(first))
                }
                (Some(its), Some(firsts)) if its != firsts => {
                    (format!("the columns {its}"), &**firsts)
                }
                _ => continue,
            };
            return Err(series.mismatch_error((object, &its), (&series.shards[position].0, firsts)));
        }
        Ok(())
    }

    /// Groups the shards into arrays. Consecutive shards that share an index file form one array;
    /// any other shard is an array by itself.
    fn arrays(&self) -> impl Iterator<Item = &[TokenShard]> {
        self.all.chunk_by(|first, second| {
            let wholes = first
                .shared_index
                .as_ref()
                .zip(second.shared_index.as_ref());
            wholes.is_some_and(|(first, second)| first.index.id == second.index.id)
        })
    }

    pub(crate) fn dtype(&self) -> Option<Dtype> {
        self.all[0].dtype
    }

    pub(crate) fn bytes(&self) -> u64 {
        total_bytes(&self.all)
    }

    pub(crate) fn tokens(&self) -> Vec<Extent> {
        self.all
            .iter()
            .flat_map(|shard| &shard.tokens)
            .cloned()
            .collect()
    }

    /// For a series of tables, the number of tokens in each row group.
    pub(crate) fn row_groups(&self) -> Option<Vec<u64>> {
        let of_shards = self.all.iter().map(|shard| shard.row_groups.as_deref());
        Some(of_shards.collect::<Option<Vec<_>>>()?.concat())
    }

    pub(crate) fn fit_uint16(&self) -> bool {
        self.all.iter().all(|shard| shard.narrowed.is_some())
    }

    pub(crate) fn narrowed(&self) -> Vec<Extent> {
        self.all
            .iter()
            .flat_map(|shard| &shard.narrowed)
            .flatten()
            .cloned()
            .collect()
    }

    pub(crate) fn have_documents(&self) -> bool {
        self.dtype().is_some() && self.all.iter().all(|shard| shard.documents.is_some())
    }

    pub(crate) async fn spans(&self) -> Result<Vec<TokenSpan>> {
        let span = |pieces: &[TokenShard]| {
            let (documents, tokens) = (
                pieces[0].documents.as_ref()?(),
                total_bytes(pieces) / self.dtype()?.width,
            );
            Some(async move { TokenSpan::new(documents.await?, tokens) })
        };
        let pending: Vec<_> = self.arrays().filter_map(span).collect();
        stream::iter(pending)
            .buffered(self.at_once)
            .try_collect()
            .await
    }
}

fn total_bytes(shards: &[TokenShard]) -> u64 {
    shards
        .iter()
        .map(TokenShard::bytes)
        .fold(0, u64::saturating_add)
}

/// Whether `tokens/` should show `series`; most tables hold no tokens. An unreadable series is
/// shown, so that readers get its error.
pub(crate) async fn may_hold_tokens(catalog: &Catalog, series: &Series) -> bool {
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

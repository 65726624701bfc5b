//! `tokens/`: each series of token shards as one flat array.

mod array;
mod shards;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;

use self::array::TokenArray;
use super::folder::StoreFolder;
use super::node::Inside;
use super::series::{self, Series};
use super::survey::is_own_folder;
use super::{Branch, Context, Found, Node, NodeId, Snapshot, Tree};
use crate::error::Result;
use crate::format::{Entry, Kind, Listing, names};

pub(super) struct Tokens;

/// The series of a folder, each under a name that none of its subfolders has.
async fn named_series(
    context: &Context,
    folder: &str,
    snapshot: &Snapshot,
) -> Result<Vec<(Vec<u8>, Arc<Series>)>> {
    let found =
        series::in_folder(context, folder, snapshot, |format| format.tokens.is_some()).await?;
    let subfolders = snapshot
        .items()
        .iter()
        .filter(|item| item.is_folder())
        .map(|item| item.name());
    let wanted: Vec<_> = subfolders
        .chain(found.keys().map(String::as_bytes))
        .collect();
    let granted = names::distinct(&wanted).split_off(wanted.len() - found.len());
    Ok(granted.into_iter().zip(found.into_values()).collect())
}

/// Most tables hold no tokens. One that cannot be read is shown, so that its error is too.
async fn may_hold_tokens(context: &Context, series: &Series) -> bool {
    // A shard with no rows may have no types.
    let largest = series.shards.iter().max_by_key(|(object, _)| object.size());
    let (object, format) = largest.unwrap_or(&series.shards[0]);
    match format.tokens.as_ref().filter(|tokens| tokens.needs_probe) {
        Some(tokens) => !matches!(
            (tokens.open)(
                context.shard(object.clone()),
                context.options.tokens.clone()
            )
            .await,
            Ok(None)
        ),
        None => true,
    }
}

#[async_trait]
impl Tree for Tokens {
    fn name(&self) -> &'static str {
        "tokens"
    }

    async fn lookup(
        &'static self,
        context: &Arc<Context>,
        folder: &str,
        name: &[u8],
    ) -> Result<Option<Found>> {
        let nearby = context.catalog.covering(folder, name).await?;
        if let Some(item) = nearby
            .find(name)?
            .filter(|item| item.is_folder() && !is_own_folder(folder, item))
        {
            return Ok(Some(Found {
                node: StoreFolder::node(context, self, nearby.key_of(item)),
                valid_for: Some(nearby.valid_for()),
            }));
        }
        let snapshot = context.catalog.whole(folder).await;
        let is_meant = |(own, series): &(Vec<u8>, Arc<Series>)| match name.strip_prefix(&own[..]) {
            Some([]) => true,
            Some([b'@', fingerprint @ ..]) => fingerprint == series.fingerprint.as_bytes(),
            _ => false,
        };
        let Some((_, series)) = named_series(context, folder, &snapshot)
            .await?
            .into_iter()
            .find(is_meant)
        else {
            return Ok(None);
        };
        if !may_hold_tokens(context, &series).await {
            return Ok(None);
        }
        let node = Node::from(Branch {
            id: series.id().child(name),
            context: context.clone(),
            listed_in: folder.to_owned(),
            modified: series.modified(),
            inside: Inside::Fixed(Box::new(TokenArray::new(context.clone(), series))),
        });
        let valid_for = Some(snapshot.valid_for());
        Ok(Some(Found { node, valid_for }))
    }

    async fn list(&'static self, context: &Arc<Context>, folder: &str) -> Result<Listing<NodeId>> {
        let snapshot = context.catalog.whole(folder).await;
        let subfolders = snapshot
            .items()
            .iter()
            .filter(|item| item.is_folder() && !is_own_folder(folder, item));
        let mut entries: Vec<_> = subfolders
            .map(|item| StoreFolder::entry(self, &snapshot, item))
            .collect();
        let found = match named_series(context, folder, &snapshot).await {
            Ok(found) => found,
            Err(error) => return Ok(Listing::of(entries).with_fault(Some(error))),
        };
        let are_shown = join_all(
            found
                .iter()
                .map(|(_, series)| may_hold_tokens(context, series)),
        )
        .await;
        for ((name, series), _) in found
            .into_iter()
            .zip(are_shown)
            .filter(|(_, is_shown)| *is_shown)
        {
            let (kind, node) = (Kind::Folder, series.id().child(&name).into());
            entries.push(Entry { name, kind, node });
        }
        Ok(Listing::of(entries))
    }
}

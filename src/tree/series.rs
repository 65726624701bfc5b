//! A tree that shows each series of a folder under the series' name.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, join_all};

use super::folder::StoreFolder;
use super::node::Contents;
use super::parent::Parent;
use super::{Found, Node, NodeId, Origin, Tree};
use crate::catalog::series::in_folder;
use crate::catalog::views::ViewKind;
use crate::catalog::{Catalog, Series, Snapshot, is_index_folder};
use crate::error::Result;
use crate::format::{Entry, Format, Kind, Listing, names};
use crate::id::ContentId;
use crate::view::Corpus;

pub(crate) struct SeriesTree {
    pub(crate) name: &'static str,
    pub(crate) kind: ViewKind,
    pub(crate) accepts: fn(&Format) -> bool,
    /// Whether to show a series, where its format alone does not decide that.
    pub(crate) is_shown: for<'a> fn(&'a Catalog, &'a Series) -> BoxFuture<'a, bool>,
    /// Builds the contents of the folder of a series or a view. Does no I/O.
    pub(super) contents: fn(Parent, Corpus) -> Contents,
}

impl SeriesTree {
    fn id(&self, series: &Series, shown_as: &[u8]) -> ContentId {
        series.id().child(self.name).child(shown_as)
    }

    fn node(&self, catalog: &Arc<Catalog>, series: Arc<Series>, shown_as: &[u8]) -> Node {
        let (id, origin) = (self.id(&series, shown_as), Origin::Series(series.id()));
        let parent = Parent::new(
            catalog.clone(),
            id,
            series.folder.clone(),
            series.modified(),
        );
        let corpus = Corpus::of_series(catalog.clone(), series);
        parent.node(origin, (self.contents)(parent.clone(), corpus))
    }
}

/// The series in a folder, renamed where they would collide with a subfolder.
async fn named_series(
    tree: &SeriesTree,
    catalog: &Catalog,
    folder: &str,
    snapshot: &Snapshot,
) -> Result<Vec<(Vec<u8>, Arc<Series>)>> {
    let found = in_folder(catalog, folder, snapshot, tree.accepts).await?;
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

#[async_trait]
impl Tree for SeriesTree {
    fn name(&self) -> &'static str {
        self.name
    }

    fn with_views(&'static self) -> Option<&'static SeriesTree> {
        Some(self)
    }

    async fn lookup(
        &'static self,
        catalog: &Arc<Catalog>,
        folder: &str,
        name: &[u8],
    ) -> Result<Option<Found>> {
        let nearby = catalog.listings.list_for_name(folder, name).await?;
        if let Some(item) = nearby
            .find(name)?
            .filter(|item| item.is_folder() && !is_index_folder(folder, item))
        {
            return Ok(Some(Found {
                node: StoreFolder::node(catalog, self, nearby.key_of(item)),
                valid_for: Some(nearby.valid_for()),
            }));
        }
        let snapshot = catalog.listings.list_all(folder).await;
        let is_meant = |(own, series): &(Vec<u8>, Arc<Series>)| match name.strip_prefix(&own[..]) {
            Some([]) => true,
            Some([b'@', fingerprint @ ..]) => fingerprint == series.fingerprint.as_bytes(),
            _ => false,
        };
        let Some((_, series)) = named_series(self, catalog, folder, &snapshot)
            .await?
            .into_iter()
            .find(is_meant)
        else {
            return Ok(None);
        };
        if !(self.is_shown)(catalog, &series).await {
            return Ok(None);
        }
        let node = self.node(catalog, series, name);
        let valid_for = Some(snapshot.valid_for());
        Ok(Some(Found { node, valid_for }))
    }

    async fn list(&'static self, catalog: &Arc<Catalog>, folder: &str) -> Result<Listing<NodeId>> {
        let snapshot = catalog.listings.list_all(folder).await;
        let subfolders = snapshot
            .items()
            .iter()
            .filter(|item| item.is_folder() && !is_index_folder(folder, item));
        let mut entries: Vec<_> = subfolders
            .map(|item| StoreFolder::entry(self, &snapshot, item))
            .collect();
        let found = match named_series(self, catalog, folder, &snapshot).await {
            Ok(found) => found,
            Err(error) => return Ok(Listing::of(entries).with_fault(Some(error))),
        };
        let are_shown = join_all(
            found
                .iter()
                .map(|(_, series)| (self.is_shown)(catalog, series)),
        )
        .await;
        for ((name, series), _) in found
            .into_iter()
            .zip(are_shown)
            .filter(|(_, is_shown)| *is_shown)
        {
            let (kind, node) = (Kind::Folder, self.id(&series, &name).into());
            entries.push(Entry { name, kind, node });
        }
        Ok(Listing::of(entries))
    }

    fn restore(
        &'static self,
        catalog: &Arc<Catalog>,
        name: &[u8],
        origin: &Origin,
    ) -> Option<Node> {
        match *origin {
            Origin::Series(id) => Some(self.node(catalog, Series::restore(catalog, id)?, name)),
            _ => None,
        }
    }
}

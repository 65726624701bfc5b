//! The root of `datasets/` or `tokens/`, which shows the views beside the source's own entries.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::folder::StoreFolder;
use super::node::{Contents, Folder};
use super::parent::Parent;
use super::series::SeriesTree;
use super::{Found, Node, NodeId, Origin, Tree};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::format::{Entry, Kind, Listing};
use crate::id::ContentId;
use crate::view::{Corpus, View, Views};

pub(super) struct RootWithViews {
    pub(super) tree: &'static SeriesTree,
    pub(super) views: Arc<Views>,
}

impl RootWithViews {
    /// The first of the view's candidate names that no series, folder or other view has.
    pub(super) async fn shown_name(
        &self,
        catalog: &Arc<Catalog>,
        name: &str,
        all: &[String],
    ) -> Result<String> {
        for candidate in Views::candidates(name) {
            if (candidate == name || !all.contains(&candidate))
                && self
                    .tree
                    .lookup(catalog, "", candidate.as_bytes())
                    .await?
                    .is_none()
            {
                if candidate != name {
                    self.views.warn_of_renaming(name, &candidate);
                }
                return Ok(candidate);
            }
        }
        unreachable!("the candidates have no end")
    }

    /// A view with a mistake gets a new id once that is corrected.
    fn id(&self, view: &Result<Arc<View>>, shown_as: &[u8]) -> ContentId {
        let version = view
            .as_ref()
            .map_or_else(Error::to_string, |view| view.fingerprint.clone());
        ContentId::of("view")
            .child(self.tree.name)
            .child(shown_as)
            .child(version)
    }

    fn node(&self, catalog: &Arc<Catalog>, view: Result<Arc<View>>, name: &[u8]) -> Result<Node> {
        let (id, modified) = (
            self.id(&view, name),
            view.as_ref().map_or(catalog.started, |it| it.modified()),
        );
        let parent = Parent::new(catalog.clone(), id, String::new(), modified);
        match view {
            Ok(view) => Ok(parent.node(
                Origin::View(view.id()),
                (self.tree.contents)(parent.clone(), Corpus::View(view)),
            )),
            Err(error) if View::is_mistake(&error) => {
                Ok(parent.node(Origin::Name, Contents::Dynamic(Box::new(Mistaken(error)))))
            }
            Err(error) => Err(error),
        }
    }

    async fn find(
        &self,
        catalog: &Arc<Catalog>,
        wanted: &[u8],
    ) -> Result<Option<Result<Arc<View>>>> {
        let all = Vec::from_iter(self.views.names(self.tree.kind).await);
        for name in all
            .iter()
            .filter(|name| wanted.starts_with(name.as_bytes()))
        {
            let fingerprint =
                match wanted.strip_prefix(self.shown_name(catalog, name, &all).await?.as_bytes()) {
                    Some([]) => None,
                    Some([b'@', fingerprint @ ..]) => Some(fingerprint),
                    _ => continue,
                };
            match self.views.get(self.tree.kind, name).await {
                Ok(view) if fingerprint.is_some_and(|it| it != view.fingerprint.as_bytes()) => {}
                view => return Ok(Some(view)),
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Folder for RootWithViews {
    async fn lookup(&self, catalog: &Arc<Catalog>, name: &[u8]) -> Result<Option<Found>> {
        if let Some(found) = self.tree.lookup(catalog, "", name).await? {
            return Ok(Some(found));
        }
        let Some(view) = self.find(catalog, name).await? else {
            return Ok(None);
        };
        let node = self.node(catalog, view, name)?;
        let valid_for = Some(self.views.refresh());
        Ok(Some(Found { node, valid_for }))
    }

    async fn list(&self, catalog: &Arc<Catalog>) -> Result<Listing<NodeId>> {
        let own = self.tree.list(catalog, "").await?;
        if own.fault.is_some() {
            return Ok(own);
        }
        let all = &Vec::from_iter(self.views.names(self.tree.kind).await);
        let entry = |number: usize| async move {
            let name = self
                .shown_name(catalog, &all[number], all)
                .await?
                .into_bytes();
            let node = self
                .id(&self.views.get(self.tree.kind, &all[number]).await, &name)
                .into();
            Ok::<_, Error>(Entry {
                name,
                kind: Kind::Folder,
                node,
            })
        };
        let views = try_join_all((0..all.len()).map(entry)).await?;
        Ok(Listing::of(own.entries_from(0).chain(views).collect()))
    }

    async fn restore(&self, catalog: &Arc<Catalog>, name: &[u8], origin: &Origin) -> Option<Node> {
        match *origin {
            Origin::View(id) => (self.node(catalog, Ok(self.views.restore(id).await?), name)).ok(),
            _ => StoreFolder::restore_entry(catalog, self.tree, name, origin),
        }
    }
}

/// The folder of a view whose definition has a mistake.
struct Mistaken(Error);

#[async_trait]
impl Folder for Mistaken {
    async fn lookup(&self, _: &Arc<Catalog>, _: &[u8]) -> Result<Option<Found>> {
        Err(self.0.clone())
    }

    async fn list(&self, _: &Arc<Catalog>) -> Result<Listing<NodeId>> {
        Err(self.0.clone())
    }
}

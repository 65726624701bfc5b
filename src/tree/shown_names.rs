//! Every series and view by the path that it has below `datasets/` or `tokens/`. That has a suffix
//! such as `~1` where its own name is taken.

use std::collections::HashSet;
use std::sync::Arc;

use super::datasets::DATASETS;
use super::series::SeriesTree;
use super::tokens::TOKENS;
use super::views::RootWithViews;
use crate::catalog::series::by_shown_name;
use crate::catalog::views::ViewKind;
use crate::catalog::{Catalog, Series, Snapshot};
use crate::error::Result;
use crate::view::Views;

static TREES: [&SeriesTree; 2] = [&DATASETS, &TOKENS];

pub(crate) async fn all_series(
    catalog: &Catalog,
    folders: &[(String, Arc<Snapshot>)],
) -> Result<Vec<(String, Arc<Series>)>> {
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    for (folder, snapshot) in folders {
        for tree in TREES {
            for (name, series) in by_shown_name(catalog, folder, snapshot, tree.accepts).await? {
                if seen.insert(series.id()) {
                    all.push((folder.clone() + &String::from_utf8_lossy(&name), series));
                }
            }
        }
    }
    Ok(all)
}

/// Each view's path, its kind and its own name.
pub(crate) async fn all_views(
    catalog: &Arc<Catalog>,
    views: &Arc<Views>,
) -> Result<Vec<(String, ViewKind, String)>> {
    let mut all = Vec::new();
    for tree in TREES {
        let (names, views) = (Vec::from_iter(views.names(tree.kind).await), views.clone());
        let root = RootWithViews { tree, views };
        for name in &names {
            let path = root.shown_name(catalog, name, &names).await?;
            all.push((path, tree.kind, name.clone()));
        }
    }
    Ok(all)
}

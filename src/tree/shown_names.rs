//! Every series by the path that it has below `datasets/` or `tokens/`. That has a suffix such as
//! `~1` where a folder has its own name.

use std::collections::HashSet;
use std::sync::Arc;

use super::datasets::DATASETS;
use super::series::SeriesTree;
use super::tokens::TOKENS;
use crate::catalog::series::by_shown_name;
use crate::catalog::{Catalog, Series, Snapshot};
use crate::error::Result;

static TREES: [&SeriesTree; 2] = [&DATASETS, &TOKENS];

pub(crate) async fn all_series(
    catalog: &Catalog,
    folders: &[(String, Arc<Snapshot>)],
) -> Result<Vec<(String, Arc<Series>)>> {
    let mut all = Vec::new();
    let mut seen = HashSet::new();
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

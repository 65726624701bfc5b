//! Finds the series that a definition names, or else the one that was probably meant.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::catalog::series::{by_shown_name, in_folder, tables};
use crate::catalog::{Catalog, Series, Snapshot, file_name, folder_of, is_index_folder};
use crate::error::Result;
use crate::format::Format;
use crate::spelling::nearest;

/// Bounds the listings that a suggestion costs.
const MAX_SUBFOLDERS: usize = 32;

/// The series at `path` below a tree, which may end in `@fingerprint`.
pub(super) async fn series(
    catalog: &Catalog,
    path: &str,
    accepts: fn(&Format) -> bool,
) -> Result<Option<Arc<Series>>> {
    let (folder, name) = (folder_of(path), file_name(path));
    if path.split('/').any(|name| matches!(name, "" | "." | "..")) {
        return Ok(None);
    }
    if let Some(table) = tables::named(catalog, folder, name).await? {
        return Ok(Some(table));
    }
    let snapshot = catalog.listings.list_all(folder).await;
    let found = by_shown_name(catalog, folder, &snapshot, accepts).await?;
    let is_meant = |(shown, series): &(Vec<u8>, Arc<Series>)| {
        let pinned = name.strip_suffix(&format!("@{}", series.fingerprint));
        [&shown[..], series.name.as_bytes()].contains(&pinned.unwrap_or(name).as_bytes())
    };
    Ok(found.into_iter().find(is_meant).map(|(_, series)| series))
}

/// The paths of the series in and just below the folder whose path is most like that of `path`.
pub(super) async fn series_near(
    catalog: &Catalog,
    path: &str,
    accepts: fn(&Format) -> bool,
) -> Vec<String> {
    let subfolders = |folder: &str, snapshot: &Snapshot| -> Vec<String> {
        let items = snapshot
            .items()
            .iter()
            .filter(|it| it.is_folder() && !is_index_folder(folder, it));
        items.map(|item| snapshot.key_of(item)).collect()
    };
    let (mut folder, mut snapshot) = (String::new(), catalog.listings.list_all("").await);
    for name in folder_of(path).split_terminator('/') {
        let Some(next) = nearest(&format!("{folder}{name}/"), subfolders(&folder, &snapshot))
        else {
            break;
        };
        (snapshot, folder) = (catalog.listings.list_all(&next).await, next);
    }
    let paths_in = |folder: String| async move {
        let found = in_folder(
            catalog,
            &folder,
            &*catalog.listings.list_all(&folder).await,
            accepts,
        )
        .await;
        Vec::from_iter(
            found
                .unwrap_or_default()
                .into_keys()
                .map(|name| format!("{folder}{name}")),
        )
    };
    let folders = subfolders(&folder, &snapshot)
        .into_iter()
        .take(MAX_SUBFOLDERS)
        .chain([folder]);
    join_all(folders.map(paths_in)).await.concat()
}

//! Says what a source holds and which paths to use, from listings, footers and indexes alone.

mod report;
mod series;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use self::report::OtherObjects;
pub(crate) use self::report::{Count, DatasetReport, SourceReport};
use crate::catalog::series::tables::root_name;
use crate::catalog::views::ViewKind;
use crate::catalog::walk::{all_folders, is_within_table, objects_in, tables_in};
use crate::catalog::{Catalog, Series, file_name};
use crate::error::{Error, Result};
use crate::shard::names;
use crate::store::Object;
use crate::tree::all_series;
use crate::view::Views;

/// Only the shards of the largest series are opened, since a source may have a series in each of
/// many thousand folders.
const MAX_SERIES_OPENED: usize = 64;

pub(crate) async fn inspect(catalog: &Arc<Catalog>, views: &Arc<Views>) -> Result<SourceReport> {
    let folders = all_folders(catalog).await?;
    let objects = objects_in(catalog, &folders);
    let tables = tables_in(catalog, &folders).await;
    let mut all = all_series(catalog, &folders).await?;
    all.retain(|(_, series)| !is_within_table(catalog, &tables, series));

    let mut datasets = add_tables(catalog, &tables, &mut all).await?;
    all.sort_by_cached_key(|(_, series)| std::cmp::Reverse(series.as_object(catalog).size()));
    let described = stream::iter(all.iter().enumerate()).map(|(rank, (name, series))| {
        series::describe(catalog, name, series, rank < MAX_SERIES_OPENED)
    });
    let described = described.buffered(catalog.concurrency().small_requests);
    let mut hidden = HashSet::new();
    for (found, (_, series)) in described.collect::<Vec<_>>().await.into_iter().zip(&all) {
        match found {
            Some(dataset) => datasets.push(dataset),
            None => hidden.extend(series.shards.iter().map(|(shard, _)| &shard.key)),
        }
    }
    datasets.sort_by(|first, second| first.name.cmp(&second.name));
    datasets.extend(describe_views(views).await);

    let parts = (folders.iter()).flat_map(|(_, listing)| catalog.split_archives(listing));
    let split = Vec::from_iter(parts.map(|archive| &archive.key));
    let is_shown = |object: &&Arc<Object>| {
        catalog.format_of(&object.key).is_some() && !hidden.contains(&object.key)
            || (tables
                .iter()
                .map(|(folder, _)| folder)
                .chain(split.iter().copied()))
            .any(|prefix| object.key.starts_with(prefix))
    };
    Ok(SourceReport {
        objects: objects.len() as u64,
        bytes: objects.iter().map(|object| object.size()).sum(),
        datasets,
        other_objects: by_extension(objects.iter().filter(|object| !is_shown(object))),
    })
}

/// Adds each table to `all` under its name, and describes those that cannot be read.
async fn add_tables(
    catalog: &Catalog,
    tables: &[(String, Result<Arc<Series>>)],
    all: &mut Vec<(String, Arc<Series>)>,
) -> Result<Vec<DatasetReport>> {
    let mut unreadable = Vec::new();
    for (folder, table) in tables {
        let name = match folder.strip_suffix('/') {
            Some(name) => name.to_owned(),
            None => root_name(catalog).await?.to_owned(),
        };
        match table {
            Ok(table) => all.push((name, table.clone())),
            Err(error) => unreadable.push(DatasetReport {
                name,
                format: "table".to_owned(),
                error: Some(error.to_string()),
                ..DatasetReport::default()
            }),
        }
    }
    Ok(unreadable)
}

async fn describe_views(views: &Views) -> Vec<DatasetReport> {
    let mut datasets = Vec::new();
    for kind in [ViewKind::Dataset, ViewKind::Tokens] {
        for name in views.names(kind).await {
            let error = views.get(kind, &name).await.err();
            datasets.push(describe_view(name, kind, error));
        }
    }
    datasets
}

/// Its samples are not counted, since that may take computing the view.
fn describe_view(name: String, kind: ViewKind, error: Option<Error>) -> DatasetReport {
    let paths = match kind {
        _ if error.is_some() => Vec::new(),
        ViewKind::Dataset => series::dataset_paths(&name),
        ViewKind::Tokens => series::token_paths(&name),
    };
    DatasetReport {
        name,
        format: "view".to_owned(),
        paths,
        error: error.map(|error| error.to_string()),
        ..DatasetReport::default()
    }
}

fn by_extension<'a>(objects: impl Iterator<Item = &'a Arc<Object>>) -> Vec<OtherObjects> {
    let mut groups = BTreeMap::new();
    for object in objects {
        let extension = names::extension(file_name(&object.key));
        let group = groups.entry(extension).or_insert_with(|| OtherObjects {
            extension: extension.map_or(String::new(), |extension| format!(".{extension}")),
            objects: 0,
            bytes: 0,
            example: object.key.clone(),
        });
        group.objects += 1;
        group.bytes += object.size();
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| std::cmp::Reverse(group.bytes));
    groups
}

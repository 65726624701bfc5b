//! The stored index of a token column's pages, for a file whose own page index does not count them.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::encoding::Words;
use crate::error::Result;
use crate::fetch::{Fetcher, Persist, Weigh};
use crate::scheduler::Priority;
use crate::shard::IndexJob;
use crate::table::scan::page_map::{PageMap, STORED_PAGE};
use crate::table::schema::TableSchema;
use crate::table::{Table, TableRef};

/// A row group's number and its number of pages, which follow.
const GROUP_HEAD: Words<2> = Words([4, 4]);

/// The pages of each row group that the index covers.
#[derive(Default)]
struct StoredPages(HashMap<usize, Arc<PageMap>>);

impl Weigh for StoredPages {
    fn weight(&self) -> u64 {
        self.0.values().map(|pages| pages.weight()).sum()
    }
}

impl StoredPages {
    fn parse(mut body: Bytes) -> Option<Self> {
        let mut groups = HashMap::new();
        while !body.is_empty() {
            let [group, page_count] = GROUP_HEAD.take(&mut body)?;
            let len = page_count as usize * STORED_PAGE.entry_len();
            let pages = (len <= body.len()).then(|| body.split_to(len))?;
            groups.insert(group as usize, Arc::new(PageMap::decode(pages)?));
        }
        Some(Self(groups))
    }
}

/// The number is the version of the body's layout.
fn topic(source: &TableRef, schema: &TableSchema, column: usize) -> String {
    source.topic(format!(
        "pages 1 of {}",
        schema.columns[column].field.name()
    ))
}

pub(in crate::table) async fn load(
    fetcher: &Arc<Fetcher>,
    source: &TableRef,
    schema: &TableSchema,
    column: usize,
    group: usize,
) -> Result<Option<Arc<PageMap>>> {
    let load = || async {
        let shard = source.shard(fetcher);
        let topic = topic(source, schema, column);
        let stored = shard.load_stored_index(&topic, StoredPages::parse).await?;
        Ok(stored.unwrap_or_default())
    };
    let id = source.id.child("stored pages").nth(column as u64);
    let stored = fetcher.memoize(id, load).await?;
    Ok(stored.0.get(&group).cloned())
}

/// Plans the index. `None` if no row group would gain from it.
pub(in crate::table) fn index(
    fetcher: &Arc<Fetcher>,
    source: &TableRef,
    table: Arc<dyn Table>,
    column: usize,
) -> Option<IndexJob> {
    let schema = table.schema();
    let paged = table.clone().paged()?;
    let leaf = schema.columns[column].leaves.start;
    let needs_index = |&group: &usize| {
        table.chunk_stats(group, leaf).is_read_by_page && !paged.has_counting_index(group, leaf)
    };
    let groups: Vec<_> = schema.groups().filter(needs_index).collect();
    if groups.is_empty() {
        return None;
    }
    // Every shard's job is planned before the first runs, so a job must not hold its footer.
    let cores = fetcher.scheduler.concurrency().cores;
    let topic = topic(source, schema, column);
    let fetcher = fetcher.clone();
    let source = source.clone();
    let what = schema.columns[column].describe();
    let find = move |group: usize| {
        let fetcher = fetcher.clone();
        let source = source.clone();
        let what = what.clone();
        async move {
            let paged = source.open_paged(&fetcher).await?;
            let scan = paged.scan_for_pages(&fetcher, group, leaf).await?;
            let pages = fetcher
                .scheduler
                .decode(
                    &source.object,
                    Priority::Foreground,
                    scan.memory,
                    scan.start,
                )
                .await
                .map_err(|error| source.with_place(&what, group, error))?;
            Ok((group, pages))
        }
    };
    let append = |mut body: Vec<u8>, (group, pages): (usize, PageMap)| async move {
        GROUP_HEAD.put(&mut body, [group as u64, pages.len() as u64]);
        body.extend(pages.encode());
        Ok(body)
    };
    let found = stream::iter(groups).map(find).buffered(cores);
    Some(IndexJob {
        topic,
        body: (found.try_fold(Vec::new(), append))
            .map(|body| body.map(Bytes::from))
            .boxed(),
    })
}

//! Writes the indexes of views: what each has selected, its blocks and its keys.

use std::sync::Arc;

use super::series::{index_samples, store_blocks, store_keys};
use super::{IndexStore, Observer, Summary, cannot_write};
use crate::catalog::views::ViewKind;
use crate::error::Result;
use crate::part::Part;
use crate::view::{View, Views};

pub(crate) async fn index_views(
    views: &Views,
    store: &IndexStore,
    part: Part,
    observer: &Observer<'_>,
) -> Summary {
    let mut summary = Summary::default();
    let mut positions = 0..;
    for kind in ViewKind::ALL {
        for (name, position) in views.names(kind).await.into_iter().zip(&mut positions) {
            let is_of_part = position % part.count == part.index;
            let outcome = async {
                index(
                    &views.get(kind, &name).await?,
                    is_of_part,
                    store,
                    &mut summary,
                )
                .await
            };
            if let Err(error) = outcome.await {
                summary.failed += 1;
                (observer.on_failure)(&cannot_write(error));
            }
        }
    }
    summary
}

async fn index(
    view: &Arc<View>,
    is_of_part: bool,
    store: &IndexStore,
    summary: &mut Summary,
) -> Result<()> {
    let series = view.series();
    let series = series
        .iter()
        .filter(|series| series.has_samples())
        .map(|series| series.samples());
    // As for a series, any task may be the last to finish the scans that a view waits for.
    if !is_of_part && !series.clone().any(|samples| samples.needs_scans()) {
        return Ok(());
    }
    // A descriptor's file sets are series that no folder shows.
    let mut of_series = Summary::default();
    for samples in series {
        index_samples(samples.clone(), store, &mut of_series).await?;
        if of_series.waiting > 0 {
            summary.waiting += 1;
            return Ok(());
        }
        samples.ignore_sidecars();
    }
    let selections = match view.kind {
        ViewKind::Dataset => view.dataset().await?.selection.as_slice(),
        ViewKind::Tokens => &view.tokens().await?.selections,
    };
    let mut has_stored = false;
    for table in selections {
        let object = &table.as_shard().object;
        has_stored |= table
            .store(async |topic, body| store.put(object, topic, body).await)
            .await?;
    }
    if view.kind == ViewKind::Dataset {
        let dataset = view.dataset().await?;
        for step in &dataset.steps_with_blocks {
            has_stored |= store_blocks(&**step, store).await?;
        }
        has_stored |= store_keys(dataset.samples.clone(), store).await?;
    }
    match has_stored {
        true => summary.indexed += 1,
        false => summary.already_done += 1,
    }
    Ok(())
}

//! The checks of views: that each opens, and that its table and its media agree.

use std::collections::BinaryHeap;
use std::sync::Arc;

use super::media;
use crate::catalog::Catalog;
use crate::catalog::views::{Join, ViewKind};
use crate::dataset::{KeyMatch, KeySource, Lineage, join, keys_at};
use crate::error::{ErrorKind, Result};
use crate::shard::{Check, Findings, Place};
use crate::text::printable;
use crate::view::{View, Views};

/// How many of each kind of mismatch are reported by name. The rest are counted.
const MAX_NAMED: usize = 100;

pub(super) async fn check(catalog: &Catalog, views: &Views, skipped: &[Check]) -> Result<Findings> {
    let mut all = Findings::default();
    let wants = |check| !skipped.contains(&check);
    if ![Check::Views, Check::Joins, Check::Pointers, Check::Digests]
        .into_iter()
        .any(wants)
    {
        return Ok(all);
    }
    for kind in ViewKind::ALL {
        for name in views.names(kind).await {
            let mut findings = Findings::new(&format!("{}/{name}", kind.tree()), skipped);
            let outcome = async {
                check_view(
                    catalog,
                    &views.get(kind, &name).await?,
                    &mut findings,
                    &mut all,
                )
                .await
            };
            match outcome.await {
                // A problem of the setup, and not of the delivery.
                Err(error) if error.kind() == ErrorKind::Refused => {
                    findings.unchecked(Check::Views, &error.to_string())
                }
                outcome => findings.conclude(Check::Views, outcome.err()),
            }
            all.merge(findings);
        }
    }
    Ok(all)
}

/// `of_view` takes what concerns the view, and `all` what concerns single shards.
async fn check_view(
    catalog: &Catalog,
    view: &Arc<View>,
    of_view: &mut Findings,
    all: &mut Findings,
) -> Result<()> {
    if view.kind == ViewKind::Tokens {
        return view.tokens().await.map(drop);
    }
    if let Some(how) = view
        .definition
        .join
        .as_ref()
        .filter(|_| of_view.wants(Check::Joins))
    {
        let has_repeats = check_join(view, &how.value, of_view, all).await?;
        if has_repeats {
            return Err(how.location.mistake("its table has a key twice"));
        }
    }
    media::check(catalog, view, of_view, all).await
}

/// The first few of some samples or rows, and how many there are.
#[derive(Default)]
struct Mismatches {
    first: BinaryHeap<u64>,
    count: u64,
}

impl Mismatches {
    fn add(&mut self, indexes: &[u64]) {
        self.count += indexes.len() as u64;
        for &index in indexes {
            self.first.push(index);
            if self.first.len() > MAX_NAMED {
                self.first.pop();
            }
        }
    }

    /// `column` is the one with the keys, unless the list has its own.
    async fn report(
        self,
        list: &dyn Lineage,
        column: Option<&str>,
        cause: impl Fn(String) -> String,
        of_view: &mut Findings,
        all: &mut Findings,
    ) -> Result<()> {
        let origins = list.origins(self.first.into_sorted_vec(), column).await?;
        let keys = keys_at(&origins, column).await?;
        let column = column.or(list.key_source().await?.and_then(KeySource::column));
        for (nth, origin) in origins.iter().enumerate() {
            let (object, row) = origin.stored_in().await?;
            let place = Place {
                member: None,
                row,
                column: column.map(str::to_owned),
            };
            let mut findings = of_view.about(&object);
            findings.found(Check::Joins, place, cause(printable(keys.get(nth))));
            all.merge(findings);
        }
        of_view.count_more(Check::Joins, self.count - origins.len() as u64);
        Ok(())
    }
}

/// Returns whether the table has a key twice.
async fn check_join(
    view: &View,
    how: &Join,
    of_view: &mut Findings,
    all: &mut Findings,
) -> Result<bool> {
    let (samples, table) = view.sides_of_join().await?;
    let (samples, table): (&dyn Lineage, &dyn Lineage) =
        (&*samples, table.as_deref().expect("the view has a join"));
    let [mut without_row, mut without_media, mut repeats] = <[Mismatches; 3]>::default();
    let note = |KeyMatch { left, right }: KeyMatch| {
        match (left, right) {
            (_, []) => without_row.add(left),
            ([], _) => without_media.add(right),
            _ => {}
        }
        repeats.add(right.get(1..).unwrap_or_default());
        Ok(())
    };
    join(&view.step("join", 0), samples, table, how, note).await?;
    of_view.checked(Check::Joins);
    let name = &view.name;

    let has_repeats = repeats.count > 0;
    let cause = |key| format!("the sample {key} has no row in the table of view {name}");
    without_row
        .report(samples, None, cause, of_view, all)
        .await?;
    let cause = |key| format!("the row of '{key}' has no media in view {name}");
    without_media
        .report(table, Some(&how.on), cause, of_view, all)
        .await?;
    let cause =
        |key| format!("repeats the key {key} of an earlier row in the table of view {name}");
    repeats
        .report(table, Some(&how.on), cause, of_view, all)
        .await?;
    Ok(has_repeats)
}

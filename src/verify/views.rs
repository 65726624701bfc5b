//! The checks of views: that each opens, and that its table and its media agree.

use std::collections::BinaryHeap;
use std::sync::Arc;

use super::media;
use crate::catalog::Catalog;
use crate::catalog::views::{Join, ViewKind};
use crate::dataset::{KeyMatch, KeySource, Lineage, Origin, join, keys_at};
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

/// `own` takes what concerns the view, and `all` what concerns single shards.
async fn check_view(
    catalog: &Catalog,
    view: &Arc<View>,
    own: &mut Findings,
    all: &mut Findings,
) -> Result<()> {
    if view.kind == ViewKind::Tokens {
        return view.tokens().await.map(drop);
    }
    if let Some(how) = view
        .definition
        .join
        .as_ref()
        .filter(|_| own.wants(Check::Joins))
    {
        let has_repeats = check_join(view, &how.value, own, all).await?;
        if has_repeats {
            return Err(how.location.mistake("its table has a key twice"));
        }
    }
    media::check(catalog, view, own, all).await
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

    async fn report(
        self,
        (list, column): (&dyn Lineage, Option<&str>),
        cause: impl Fn(String) -> String,
        [own, all]: [&mut Findings; 2],
    ) -> Result<()> {
        let origins = list.origins(self.first.into_sorted_vec(), column).await?;
        let keys = keys_at(&origins, column).await?;
        let column = column.or(list.key_source().await?.and_then(KeySource::column));
        for (nth, origin) in origins.iter().enumerate() {
            all.merge(
                finding(
                    own,
                    Check::Joins,
                    (origin, column),
                    cause(printable(keys.get(nth))),
                )
                .await?,
            );
        }
        own.count_more(Check::Joins, self.count - origins.len() as u64);
        Ok(())
    }
}

/// One finding about the sample or row at `origin`, for the checks that `like` has.
async fn finding(
    like: &Findings,
    check: Check,
    (origin, column): (&Origin<'_>, Option<&str>),
    cause: String,
) -> Result<Findings> {
    let (object, row) = origin.stored_in().await?;
    let mut findings = like.about(&object);
    findings.found(
        check,
        Place {
            member: None,
            row,
            column: column.map(str::to_owned),
        },
        cause,
    );
    Ok(findings)
}

/// Returns whether the table has a key twice.
async fn check_join(
    view: &View,
    how: &Join,
    own: &mut Findings,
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
    own.checked(Check::Joins);
    let name = &view.name;
    let rows = (table, Some(&*how.on));
    let has_repeats = repeats.count > 0;
    let cause = |key| format!("the sample {key} has no row in the table of view {name}");
    without_row
        .report((samples, None), cause, [own, all])
        .await?;
    let cause = |key| format!("the row of '{key}' has no media in view {name}");
    without_media.report(rows, cause, [own, all]).await?;
    let cause =
        |key| format!("repeats the key {key} of an earlier row in the table of view {name}");
    repeats.report(rows, cause, [own, all]).await?;
    Ok(has_repeats)
}

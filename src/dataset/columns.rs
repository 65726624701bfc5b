//! `columns/` of a view, whose values are gathered from the tables that its samples lie in.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use super::SampleList;
use super::lineage::by_shard;
use crate::error::Result;
use crate::table::{ChosenRows, RowLocator, SeriesColumns, computed_columns};

pub(crate) async fn open(samples: Arc<dyn SampleList>) -> Result<SeriesColumns> {
    let columns = samples
        .columns()
        .await?
        .into_iter()
        .map(|column| column.stored)
        .collect();
    let whole = samples.as_shard().clone();
    let rows = samples.count().await?;
    computed_columns(&whole, columns, rows, Arc::new(Locator(samples))).await
}

struct Locator(Arc<dyn SampleList>);

#[async_trait]
impl RowLocator for Locator {
    async fn locate(&self, name: &str, rows: Range<u64>) -> Result<Vec<ChosenRows>> {
        let origins = self.0.origins(rows.collect(), Some(name)).await?;
        let mut chosen = Vec::new();
        for part in by_shard(&origins).await? {
            let column = part
                .list
                .columns()
                .await?
                .into_iter()
                .find(|column| column.name() == name);
            let (table, column) =
                (part.list.table(part.shard).zip(column)).expect("the column is stored there");
            chosen.push(ChosenRows {
                table,
                column: column.stored,
                rows: part.rows,
                positions: part.positions,
            });
        }
        Ok(chosen)
    }
}

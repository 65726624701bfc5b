//! Keeps a mount's options from deciding a split.
//!
//! Training and validation are often read by different mounts. If only one of them had a key column or
//! `--series`, their splits would overlap. So a split that could depend on those has to say what it goes by.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::corpus::{Corpus, LazySeries, View};
use crate::catalog::views::SplitOn;
use crate::dataset::{KeySource, Lineage};
use crate::error::Result;

impl View {
    /// Fails if the view has a split that would need `split_on` to be the same on every mount, or one
    /// whose `split_on` nothing would go by.
    pub(super) async fn check_split_on(&self) -> Result<()> {
        let Some(split) = &self.definition.split else {
            return Ok(());
        };
        if let Some(on) = &self.definition.split_on {
            let cause = "split_on needs rows, and members go by their keys; join a table first";
            return match self.has_join() || self.implied_bases().await?.iter().any(Option::is_some)
            {
                true => Ok(()),
                false => Err(on.location.mistake(cause)),
            };
        }
        for lazy in self.sample_series() {
            let (basis, reason) = match implied_basis(&lazy).await? {
                None | Some(SplitOn::Row) => continue,
                Some(basis @ SplitOn::Path) => (basis, "--series"),
                Some(basis) => (basis, "the key column"),
            };
            return Err(split.location.mistake(format!(
                "the split of {} would depend on {reason}, which another mount may lack; add \
                 split_on = {:?} to keep its samples, also to the views of the other splits",
                lazy.series.name,
                basis.name()
            )));
        }
        Ok(())
    }

    /// `split_on`, unless it only spells out what the sources imply. That keeps the fingerprint that
    /// the view had without it.
    pub(super) async fn split_on_in_fingerprint(&self) -> Result<Option<&SplitOn>> {
        let Some(on) = self.definition.split_on.as_ref().map(|given| &given.value) else {
            return Ok(None);
        };
        let implied = self.implied_bases().await?;
        // Archives and loose files go by their keys whatever it says, unless it names a joined column.
        let may_be_joined = matches!(on, SplitOn::Column(_))
            && self.has_join()
            && (implied.contains(&None) || self.has_loose_files());
        let mut implied = implied.iter().flatten().peekable();
        let is_implied =
            !may_be_joined && implied.peek().is_some() && implied.all(|basis| basis == on);
        Ok((!is_implied).then_some(on))
    }

    async fn implied_bases(&self) -> Result<Vec<Option<SplitOn>>> {
        let all = self.sample_series();
        try_join_all(all.iter().map(|lazy| implied_basis(lazy))).await
    }

    /// As [`Self::series`], without the tables that are joined, and in the order of the definitions.
    fn sample_series(&self) -> Vec<Arc<LazySeries>> {
        let sources = self.all_sources().into_iter();
        sources.filter_map(Corpus::as_series).cloned().collect()
    }

    fn has_join(&self) -> bool {
        let mut views = self.all_sources().into_iter().filter_map(Corpus::as_view);
        self.table.is_some() || views.any(|view| view.table.is_some())
    }

    fn has_loose_files(&self) -> bool {
        (self.all_sources().iter()).any(|corpus| matches!(corpus, Corpus::Files(_)))
    }
}

/// What a split without `split_on` goes by. `None` for archives, whose samples have their own keys.
async fn implied_basis(lazy: &LazySeries) -> Result<Option<SplitOn>> {
    let keys = match lazy.has_samples() {
        true => lazy.samples().key_source().await?,
        false => None,
    };
    let has_folders = lazy
        .series
        .shards
        .iter()
        .any(|(shard, _)| shard.key.contains('/'));
    Ok(match keys {
        Some(KeySource::Members) => None,
        Some(KeySource::Column(column)) => Some(SplitOn::Column(column.to_owned())),
        None if lazy.series.is_named && has_folders => Some(SplitOn::Path),
        None => Some(SplitOn::Row),
    })
}

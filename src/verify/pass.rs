//! The one pass over all objects: examines several at once, and takes their results in order.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::task::JoinHandle;

use super::declared::Digest;
use super::merkle::{self, Hash};
use super::object::{Examined, OnBytes, examine};
use super::series::SeriesChecks;
use super::tables::SourceTables;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::id::ContentId;
use crate::shard::{Check, Findings};
use crate::store::{Composition, Object};

pub(super) struct ObjectPass<'a> {
    pub(super) catalog: &'a Arc<Catalog>,
    pub(super) tables: &'a SourceTables<'a>,
    /// By key, each with the name of the file that declares it.
    pub(super) digests: &'a BTreeMap<String, Vec<(Digest, String)>>,
    pub(super) skipped: &'a [Check],
    pub(super) listed: &'a [Arc<Object>],
    /// The shards that are made of listed objects, or lie within one.
    pub(super) composed: &'a [Arc<Object>],
}

pub(super) struct PassTotals {
    pub(super) shards: u64,
    /// One for each listed object. `None` if any could not be read.
    pub(super) merkle_leaves: Option<Vec<Hash>>,
}

impl ObjectPass<'_> {
    pub(super) async fn run(
        &self,
        on_bytes: OnBytes,
        series_checks: &mut SeriesChecks<'_>,
        findings: &mut Findings,
    ) -> Result<PassTotals> {
        let outer_archives = self.outer_archives();
        let mut totals = PassTotals {
            shards: 0,
            merkle_leaves: Some(Vec::new()),
        };
        let mut results = stream::iter(self.objects())
            .map(|object| self.spawn(object.clone(), on_bytes.clone()))
            .buffered(self.at_once())
            .zip(stream::iter(self.objects()));
        while let Some((examined, object)) = results.next().await {
            let examined = examined.map_err(|error| Error::damaged(object, error))?;
            findings.merge(examined.findings);
            if object.composition.is_none() {
                totals.add_leaf(object, examined.sha256);
            }
            let Some((shard, format)) = self.tables.shard(object) else {
                continue;
            };
            totals.shards += 1;
            if let Some(parsed) = examined
                .shard
                .filter(|_| !outer_archives.contains(&object.id))
            {
                series_checks.add(shard, format, parsed)?;
            }
        }
        Ok(totals)
    }

    fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.listed.iter().chain(self.composed)
    }

    /// An object is parsed from the cache after hashing, so all objects in flight must fit in it.
    fn at_once(&self) -> usize {
        let largest = self.objects().map(|object| object.size()).fold(1, u64::max);
        let most = self.catalog.concurrency().large_requests() as u64;
        (self.catalog.scheduler().working_room() / largest).clamp(1, most) as usize
    }

    /// The archives whose members are shards, and not samples.
    fn outer_archives(&self) -> HashSet<ContentId> {
        let outer = |inner: &Arc<Object>| match inner.composition.as_deref()? {
            Composition::Within { outer, .. } => Some(outer.id),
            _ => None,
        };
        self.composed.iter().filter_map(outer).collect()
    }

    fn spawn(&self, object: Arc<Object>, on_bytes: OnBytes) -> JoinHandle<Examined> {
        let catalog = self.catalog.clone();
        let shard = self.tables.shard(&object);
        let declared = self.digests.get(&object.key).cloned().unwrap_or_default();
        let skipped = self.skipped.to_vec();
        tokio::spawn(async move {
            examine(&catalog, &object, shard, &declared, &skipped, on_bytes).await
        })
    }
}

impl PassTotals {
    fn add_leaf(&mut self, object: &Object, sha256: Option<Hash>) {
        match self.merkle_leaves.as_mut().zip(sha256) {
            Some((leaves, digest)) => leaves.push(merkle::leaf(&object.key, &digest)),
            None => self.merkle_leaves = None,
        }
    }
}

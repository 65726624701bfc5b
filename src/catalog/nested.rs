//! Archives within archives, for `--nested`. Each is an object that is a range of the outer one.

use std::sync::Arc;

use super::Catalog;
use crate::error::{Error, Result};
use crate::fetch::{Extent, Source, Weigh};
use crate::format::Format;
use crate::shard::{Kind, Ordinal, ROOT, StaticTree};
use crate::store::{Composition, Object};

/// An object, its key and its name take about this much memory.
const OBJECT_WEIGHT: u64 = 512;

pub(super) struct InnerArchives(pub(super) Vec<(Arc<Object>, &'static Format)>);

impl Weigh for InnerArchives {
    fn weight(&self) -> u64 {
        OBJECT_WEIGHT * self.0.len() as u64
    }
}

impl Catalog {
    /// The format of the member with this key, if it is to be opened.
    pub(crate) fn nested_format(&self, key: &str) -> Option<&'static Format> {
        let format = self.options.is_nested.then(|| self.format_of(key))??;
        // WebDataset samples often have `.npz` members.
        (format.is_archive() && format.name != "npz").then_some(format)
    }

    /// The `member` of `outer`, which `tree` shows. Its key is the outer's, a slash and its path.
    pub(crate) async fn inner_archive(
        &self,
        outer: &Arc<Object>,
        tree: &dyn StaticTree,
        member: Ordinal,
        key: String,
    ) -> Result<Arc<Object>> {
        let composition = match tree.content(member).await?.all_extents()[..] {
            [Extent::Stored(Source::Object(_), range)] => Composition::Within {
                outer: outer.clone(),
                offset: range.start,
            },
            _ => Composition::Faulty(
                "is empty, or compressed by the archive around it; read it as a file, without --nested".into(),
            ),
        };
        let size = tree.stat(member).await?.size;
        let inputs = std::slice::from_ref(outer);
        Ok((self.listings.store()).composed(key, size, inputs, composition))
    }

    /// The archives in `outer`, in no order.
    pub(super) async fn inner_archives(
        &self,
        outer: &Arc<Object>,
        format: &Format,
    ) -> Result<Arc<InnerArchives>> {
        let find = || async {
            let Some(open) = format.samples.filter(|_| format.is_archive()) else {
                return Ok(InnerArchives(Vec::new()));
            };
            let tree = open(self.shard(outer.clone()));
            let mut found = Vec::new();
            let mut others = 0;
            let mut folders = vec![(ROOT, outer.key.clone())];
            while let Some((folder, path)) = folders.pop() {
                let listing = tree.list(folder).await?;
                listing.fault.clone().map_or(Ok(()), Err)?;
                for entry in listing.entries_from(0) {
                    let key = format!("{path}/{}", String::from_utf8_lossy(&entry.name));
                    // macOS adds a `._x.tar` for each `x.tar`.
                    let format = self
                        .nested_format(&key)
                        .filter(|_| !entry.name.starts_with(b"."));
                    match (entry.kind, format) {
                        (Kind::Folder, _) => folders.push((entry.node, key)),
                        (Kind::File, Some(format)) => {
                            let inner = self.inner_archive(outer, &*tree, entry.node, key);
                            found.push((inner.await?, format));
                        }
                        _ => others += 1,
                    }
                }
            }
            if others > 0 && !found.is_empty() {
                let cause =
                    format!("has {others} files besides its archives, which only samples/ shows");
                self.stats().warn(&Error::usage(outer, cause));
            }
            Ok(InnerArchives(found))
        };
        self.fetcher
            .memoize(outer.id.child("inner archives"), find)
            .await
    }
}

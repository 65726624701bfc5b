//! The folder of one token series: its shards' tokens end to end, in each form that they fit.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::error::{Error, Result};
use crate::fetch::{Content, Extent, Weigh};
use crate::format::npy::{self, Dtype};
use crate::format::{Entry, Interior, Kind, Listing, Ordinal, ROOT, Stat, TokenShard};
use crate::id::ContentId;
use crate::tree::Context;
use crate::tree::series::Series;

/// A thousand footers take a few round trips, and not all of them are in memory at once.
const SHARDS_AT_ONCE: usize = 128;

pub(super) struct TokenArray {
    context: Arc<Context>,
    series: Arc<Series>,
    id: ContentId,
}

/// A file's ordinal is its position here plus one.
struct Files(Vec<(String, Content)>);

impl Weigh for Files {
    fn weight(&self) -> u64 {
        self.0.iter().map(|(_, content)| content.weight()).sum()
    }
}

impl TokenArray {
    pub(super) fn new(context: Arc<Context>, series: Arc<Series>) -> Self {
        let id = series.id().child("token files");
        Self {
            context,
            series,
            id,
        }
    }

    async fn files(&self) -> Result<Arc<Files>> {
        let open = || async {
            let missing = self.series.missing_shards()?;
            let shards = self.open_shards().await?;
            self.check_agreement(&shards)?;
            self.context.pins.pin(&self.series);
            if let Some(first) = missing.first() {
                let path = self
                    .context
                    .catalog
                    .url(&format!("{}{}", self.series.folder, self.series.name));
                let cause = format!(
                    "lacks {} of its shards, the first being number {first}",
                    missing.len()
                );
                self.context
                    .fetcher
                    .stats()
                    .warn(&Error::damaged(path, cause));
            }
            Ok(self.assemble(&shards, &missing))
        };
        self.context.fetcher.memoize(self.id, open).await
    }

    async fn open_shards(&self) -> Result<Vec<TokenShard>> {
        let open = |position: usize| async move {
            let (object, format) = &self.series.shards[position];
            let opened = match &format.tokens {
                Some(tokens) => {
                    (tokens.open)(
                        self.context.shard(object.clone()),
                        self.context.options.tokens.clone(),
                    )
                    .await?
                }
                None => None,
            };
            let name = &self.series.name;
            opened.ok_or_else(|| {
                Error::damaged(
                    object,
                    format!("has no token column, unlike others of series {name}"),
                )
            })
        };
        stream::iter(0..self.series.shards.len())
            .map(open)
            .buffered(SHARDS_AT_ONCE)
            .try_collect()
            .await
    }

    fn check_agreement(&self, shards: &[TokenShard]) -> Result<()> {
        let (first, type_name) = (&shards[0], |shard: &TokenShard| {
            shard.dtype.map_or("untyped", |dtype| dtype.name)
        });
        for (shard, (object, _)) in shards.iter().zip(&self.series.shards) {
            let (its, firsts) = match (&shard.schema, &first.schema) {
                _ if shard.dtype != first.dtype => {
                    (format!("{} tokens", type_name(shard)), type_name(first))
                }
                (Some(its), Some(firsts)) if its != firsts => {
                    (format!("the columns {its}"), &**firsts)
                }
                _ => continue,
            };
            let other = self.series.relative_name(&self.series.shards[0].0);
            return Err(Error::damaged(
                object,
                format!("has {its} where {other} in the same series has {firsts}"),
            ));
        }
        Ok(())
    }

    fn assemble(&self, shards: &[TokenShard], missing: &[u64]) -> Files {
        let dtype = shards[0].dtype;
        let count = |shard: &TokenShard| {
            let bytes = shard
                .tokens
                .iter()
                .map(Extent::len)
                .fold(0, u64::saturating_add);
            dtype.map(|dtype| bytes / dtype.width)
        };
        let total = shards.iter().try_fold(0_u64, |total, shard| {
            Some(total.saturating_add(count(shard)?))
        });
        let tokens = || shards.iter().flat_map(|shard| shard.tokens.iter().cloned());
        let mut files = Vec::new();
        let mut add = |name: String, extents: Vec<Extent>| {
            files.push((name.clone(), Content::joined(self.id.child(name), extents)))
        };

        let describe = |(shard, (object, _)): (&TokenShard, &(Arc<_>, _))| json!({ "name": self.series.relative_name(object), "tokens": count(shard), "documents": shard.documents });
        let info = json!({
            "dtype": dtype.map(|dtype| dtype.name),
            "tokens": total,
            "documents": shards.iter().map(|shard| shard.documents).sum::<Option<u64>>(),
            "fingerprint": self.series.fingerprint,
            "missing_shards": missing,
            "shards": shards.iter().zip(&self.series.shards).map(describe).collect::<Vec<_>>(),
        });
        add(
            "info.json".into(),
            vec![Extent::Inline(format!("{info:#}\n").into())],
        );

        let Some((dtype, total)) = dtype.zip(total) else {
            add("tokens.bin".into(), tokens().collect());
            return Files(files);
        };
        let header = Extent::Inline(npy::header(dtype, &[total]));
        add(
            "tokens.npy".into(),
            [header].into_iter().chain(tokens()).collect(),
        );
        add(format!("tokens.{}.bin", dtype.name), tokens().collect());
        let narrowed: Option<Vec<_>> = shards.iter().map(|shard| shard.narrowed.clone()).collect();
        if let Some(narrowed) = narrowed.filter(|_| dtype != Dtype::U16) {
            add("tokens.uint16.bin".into(), narrowed.concat());
        }
        Files(files)
    }
}

#[async_trait]
impl Interior for TokenArray {
    async fn lookup(&self, _: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        let position = self
            .files()
            .await?
            .0
            .iter()
            .position(|(own, _)| own.as_bytes() == name);
        Ok(position.map(|position| position as Ordinal + 1))
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        if node == ROOT {
            return Ok(Stat::FOLDER);
        }
        Ok(Stat::file(self.content(node).await?.len()))
    }

    async fn list(&self, _: Ordinal) -> Result<Listing> {
        let entry = |((name, _), node): (&(String, _), _)| Entry {
            name: name.clone().into_bytes(),
            kind: Kind::File,
            node,
        };
        Ok(Listing::of(
            self.files().await?.0.iter().zip(1..).map(entry).collect(),
        ))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        Ok(self.files().await?.0[file as usize - 1].1.clone())
    }
}

//! The folder of one order's resharded files.

use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::error::Result;
use crate::fetch::Content;
use crate::order::{Resharded, ShardKind};
use crate::shard::{FolderEntry, Kind, Listing, Ordinal, ROOT, Stat, StaticTree, names};

const INFO_NAME: &[u8] = b"info.json";
const INFO: Ordinal = 1;
/// The shards follow, each in all its kinds before the next.
const FIRST_SHARD: Ordinal = 2;

pub(super) struct ReshardedFolder {
    files: Resharded,
    info: OnceCell<Content>,
}

fn shard_at(node: Ordinal, kinds: &[ShardKind]) -> (ShardKind, u64) {
    let nth = node - FIRST_SHARD;
    let count = kinds.len() as u64;
    (kinds[(nth % count) as usize], nth / count)
}

impl ReshardedFolder {
    pub(super) fn new(files: Resharded) -> Self {
        let info = OnceCell::new();
        Self { files, info }
    }
}

#[async_trait]
impl StaticTree for ReshardedFolder {
    async fn lookup(&self, _: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        if name == INFO_NAME {
            return Ok(Some(INFO));
        }
        let digits = name.split(|byte| b"-.".contains(byte)).nth(1);
        let Some(number) = digits.and_then(names::to_number) else {
            return Ok(None);
        };
        let kinds = self.files.kinds();
        Ok(
            match kinds
                .iter()
                .position(|kind| kind.file_name(number).as_bytes() == name)
            {
                Some(kind) if number < self.files.count().await? => {
                    Some(FIRST_SHARD + number * kinds.len() as u64 + kind as u64)
                }
                _ => None,
            },
        )
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        match node {
            ROOT => Ok(Stat::FOLDER),
            _ => Ok(Stat::file(self.content(node).await?.len())),
        }
    }

    async fn list(&self, _: Ordinal) -> Result<Listing> {
        let kinds = self.files.kinds();
        let shards = self.files.count().await? * kinds.len() as u64;
        Ok(Listing::new(1 + shards, move |position| {
            let node = INFO + position;
            let name = match node {
                INFO => INFO_NAME.to_vec(),
                _ => {
                    let (kind, number) = shard_at(node, kinds);
                    kind.file_name(number).into_bytes()
                }
            };
            let kind = Kind::File;
            FolderEntry { name, kind, node }
        }))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        if file == INFO {
            let info = || async { Ok(Content::inline(self.files.info().await?)) };
            return self.info.get_or_try_init(info).await.cloned();
        }
        let (kind, number) = shard_at(file, self.files.kinds());
        self.files.content(kind, number).await
    }
}

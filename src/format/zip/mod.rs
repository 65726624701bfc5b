//! Zip archives, including NumPy's `.npz`. `directory` reads the central directory, and `member`
//! reads the members' data.

mod directory;
mod member;
mod method;
mod wrapped;

use std::sync::Arc;

use async_trait::async_trait;

use self::directory::Directory;
use super::Format;
use crate::archive::{Archive, Index, IndexNode, Members, NodeNumber, check_member, check_samples};
use crate::error::{ErrorKind, Result};
use crate::fetch::Content;
use crate::id::ContentId;
use crate::shard::{
    BLOCK_TARGET, BlockGroup, Check, Findings, FolderEntry, Listing, Ordinal, Place, ROOT,
    SampleFormat, Shard, Stat, StaticTree,
};

pub(super) static ZIP: Format = format("zip", &[".zip"]);
pub(super) static NPZ: Format = format("npz", &[".npz"]);

const fn format(name: &'static str, suffixes: &'static [&'static str]) -> Format {
    Format {
        samples: Some(|shard| Box::new(Zip(shard))),
        dataset: Some(SampleFormat {
            is_archive: true,
            has_row_json: false,
            scanned: None,
            open: |shard| Box::new(Members(Zip(shard))),
        }),
        ..Format::new(name, suffixes)
    }
}

struct Zip(Shard);

impl Zip {
    async fn index(&self) -> Result<Arc<Index>> {
        Ok(Directory::open(&self.0).await?.index.clone())
    }
}

#[async_trait]
impl StaticTree for Zip {
    async fn lookup(&self, folder: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        Ok(self
            .index()
            .await?
            .child(folder as NodeNumber, name)
            .map(Ordinal::from))
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        if node == ROOT {
            return Ok(Stat::FOLDER);
        }
        Ok(self.index().await?.node(node as NodeNumber).stat())
    }

    async fn list(&self, folder: Ordinal) -> Result<Listing> {
        let index = self.index().await?;
        let children = index.children(folder as NodeNumber);
        Ok(Listing::new(children.len() as u64, move |position| {
            let child = children.start + position as NodeNumber;
            FolderEntry {
                name: index.name(child).to_vec(),
                kind: index.node(child).stat().kind,
                node: child.into(),
            }
        }))
    }

    async fn member_path(&self, node: Ordinal) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.index().await?.path(node as NodeNumber)))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        let directory = Directory::open(&self.0).await?;
        match directory.index.node(file as NodeNumber) {
            IndexNode::File { data, .. } => {
                member::content(&self.0, &directory.members, data.start as usize).await
            }
            IndexNode::Symlink(target) => Ok(Content::inline(target.to_vec())),
            IndexNode::Folder(_) | IndexNode::Sparse { .. } => {
                unreachable!("a folder is never read, and no member is sparse")
            }
        }
    }
}

#[async_trait]
impl Archive for Zip {
    const IS_WEBDATASET: bool = false;

    fn shard(&self) -> &Shard {
        &self.0
    }

    async fn sample_index(&self) -> Result<(Arc<Index>, ContentId)> {
        Ok((self.index().await?, self.0.object.id.child("zip index 1")))
    }

    async fn member(&self, number: NodeNumber) -> Result<Content> {
        self.content(number.into()).await
    }

    async fn samples_per_decode(&self, _: u64) -> Result<u64> {
        Ok(1)
    }

    async fn blocks(&self, samples: u64, file_bytes: u64) -> Result<Vec<BlockGroup>> {
        Ok(vec![BlockGroup::divided(samples, file_bytes, BLOCK_TARGET)])
    }

    async fn members(&self, index: &Index, numbers: &[NodeNumber]) -> Result<Vec<Result<Content>>> {
        let member = |&number: &NodeNumber| match index.node(number) {
            IndexNode::File { data, .. } => data.start as usize,
            _ => unreachable!("a sample has only files, and no member is sparse"),
        };
        let numbers: Vec<_> = numbers.iter().map(member).collect();
        member::contents(&self.0, &Directory::open(&self.0).await?.members, &numbers).await
    }

    async fn check(&self, findings: &mut Findings) -> Result<()> {
        let members = &Directory::open(&self.0).await?.members;
        check_samples(
            members
                .iter()
                .filter(|member| member.is_file())
                .map(|member| &member.path[..]),
            false,
            findings,
        );
        for number in (0..members.len()).filter(|&number| members[number].is_file()) {
            let path = &members[number].path;
            match member::verified_content(&self.0, members, number).await {
                Ok(content) => check_member(&self.0, path, &content, findings).await?,
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    findings.found(Check::Shards, Place::of_member(path), error.cause())
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

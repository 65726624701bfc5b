//! The checks that `verify` runs on a tar shard and its sidecar index.

use std::sync::Arc;

use super::header::{Member, MemberKind};
use super::hint::Hint;
use super::{Tar, scan};
use crate::archive::{Index, IndexNode, check_member, check_samples};
use crate::codec::unpacked;
use crate::error::{ErrorKind, Result};
use crate::fetch::Content;
use crate::shard::{Check, Findings, Place};

pub(super) async fn shard(tar: &Tar, findings: &mut Findings) -> Result<()> {
    let fetcher = &tar.shard.fetcher;
    let shard = unpacked(&tar.shard).await?;
    let chain = scan::chain(fetcher, &shard, None).await?;
    let is_file = |member: &&Member| {
        matches!(
            member.kind,
            MemberKind::File | MemberKind::HardLink(_) | MemberKind::Sparse { .. }
        )
    };
    check_samples(
        chain
            .members
            .iter()
            .filter(is_file)
            .map(|member| &member.path[..]),
        true,
        findings,
    );
    if !chain.has_end_marker && chain.fault.is_none() {
        findings.found(Check::Shards, Place::default(), scan::NO_END_MARKER);
    }
    for Member { path, data, .. } in chain
        .members
        .iter()
        .filter(|member| member.kind == MemberKind::File)
    {
        let content = Content::stored(shard.source.clone(), *data, *data);
        check_member(&tar.shard, path, &content, findings).await?;
    }
    let index = Arc::new(scan::extracted(fetcher, &shard.source, chain).await?);
    // Cache the index, because `verify` asks for the shard's sample keys next.
    fetcher.replace(tar.scan_id(), &index);
    tar.fault(&index).map_or(Ok(()), Err)?;
    if let Some(hint) = Hint::find(&tar.shard).await? {
        let fault = match tar.hinted(&hint).await {
            Ok(hinted) => (files(&hinted) != files(&index))
                .then(|| "lists other members than there are".to_owned()),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => Some(error.cause().to_owned()),
        };
        if let Some(fault) = fault {
            findings.found(
                Check::Shards,
                Place::default(),
                format!("its sidecar {} {fault}", hint.sidecar.key),
            );
        }
    }
    Ok(())
}

fn files(index: &Index) -> Vec<(Vec<u8>, u64)> {
    let size = |number| match index.node(number) {
        IndexNode::Folder(_) => None,
        node => Some((index.path(number), node.stat().size)),
    };
    let mut files: Vec<_> = (0..index.len()).filter_map(size).collect();
    files.sort_unstable();
    files
}

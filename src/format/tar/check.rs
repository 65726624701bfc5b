//! `verify`'s look at a tar.

use std::collections::HashSet;
use std::sync::Arc;

use super::extract::components;
use super::header::{Member, MemberKind};
use super::hint::Hint;
use super::index::{Index, Node};
use super::samples::split_key;
use super::{Tar, scan};
use crate::error::{ErrorKind, Result};
use crate::fetch::{Content, Source};
use crate::format::member_check;
use crate::format::unpack::unpacked;
use crate::format::{Check, Findings, Place};
use crate::text::printable;

pub(super) async fn shard(tar: &Tar, findings: &mut Findings) -> Result<()> {
    let (fetcher, shard) = (&tar.shard.fetcher, unpacked(&tar.shard).await?);
    let chain = scan::chain(fetcher, &shard, None).await?;
    check_samples(&chain.members, findings);
    if !chain.has_end_marker && chain.fault.is_none() {
        findings.found(Check::Shards, Place::default(), scan::NO_END_MARKER);
    }
    for member in &chain.members {
        check_member(tar, &shard.source, member, findings).await?;
    }
    let index = Arc::new(scan::extracted(fetcher, &shard.source, chain).await?);
    // Its keys are asked for next.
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

fn place_of(member: &Member) -> Place {
    Place {
        member: Some(printable(&member.path)),
        ..Place::default()
    }
}

fn check_samples(members: &[Member], findings: &mut Findings) {
    let (mut keys, mut files, mut current) = (HashSet::new(), HashSet::new(), Vec::new());
    let is_file = |member: &&Member| {
        matches!(
            member.kind,
            MemberKind::File | MemberKind::HardLink(_) | MemberKind::Sparse { .. }
        )
    };
    for member in members.iter().filter(is_file) {
        let path = components(&member.path).collect::<Vec<_>>().join(&b'/');
        let Some((key, extension)) = split_key(&path) else {
            continue;
        };
        let resumes = key != current && !keys.insert(key.to_vec());
        if !files.insert((key.to_vec(), extension.to_ascii_lowercase())) {
            findings.found(
                Check::Samples,
                place_of(member),
                "repeats an earlier member",
            );
        } else if resumes {
            findings.found(
                Check::Samples,
                place_of(member),
                "is apart from the rest of its sample",
            );
        }
        key.clone_into(&mut current);
    }
    findings.checked(Check::Samples);
}

async fn check_member(
    tar: &Tar,
    source: &Source,
    member: &Member,
    findings: &mut Findings,
) -> Result<()> {
    // macOS's `._x.json` is no JSON.
    if member.kind != MemberKind::File || split_key(&member.path).is_none() {
        return Ok(());
    }
    let content = Content::member(source.clone(), member.data, member.data, member.data);
    member_check::file(
        &tar.shard.fetcher,
        &printable(&member.path),
        &content,
        &place_of(member),
        findings,
    )
    .await
}

fn files(index: &Index) -> Vec<(Vec<u8>, u64)> {
    let size = |number| match index.node(number) {
        Node::Folder(_) => None,
        node => Some((index.path(number), node.stat().size)),
    };
    let mut files: Vec<_> = (0..index.len()).filter_map(size).collect();
    files.sort_unstable();
    files
}

//! `verify`'s checks of an archive's members.

use std::collections::HashSet;

use super::path::components;
use crate::error::Result;
use crate::fetch::Content;
use crate::shard::{Check, Findings, Place, Shard, member_check, split_key};

/// Reports repeated members and, if `is_streamed`, samples whose members are not adjacent. `paths`
/// lists the archive's files in stored order.
pub(crate) fn check_samples<'a>(
    paths: impl Iterator<Item = &'a [u8]>,
    is_streamed: bool,
    findings: &mut Findings,
) {
    let mut keys = HashSet::new();
    let mut files = HashSet::new();
    let mut current = Vec::new();
    for stored in paths {
        let path = components(stored).collect::<Vec<_>>().join(&b'/');
        let Some((key, extension)) = split_key(&path) else {
            continue;
        };
        let resumes = key != current && !keys.insert(key.to_vec());
        if !files.insert((key.to_vec(), extension.to_ascii_lowercase())) {
            findings.found(
                Check::Samples,
                Place::of_member(stored),
                "repeats an earlier member",
            );
        } else if resumes && is_streamed {
            findings.found(
                Check::Samples,
                Place::of_member(stored),
                "is apart from the rest of its sample",
            );
        }
        key.clone_into(&mut current);
    }
    findings.checked(Check::Samples);
}

pub(crate) async fn check_member(
    shard: &Shard,
    path: &[u8],
    content: &Content,
    findings: &mut Findings,
) -> Result<()> {
    // Skip members that belong to no sample. For example, macOS's `._x.json` is not JSON.
    if split_key(path).is_none() {
        return Ok(());
    }
    member_check::file(
        &shard.fetcher,
        path,
        content,
        &Place::of_member(path),
        findings,
    )
    .await
}

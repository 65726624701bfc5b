//! `verify`'s check of the hashes that `index.json` gives a shard.

use std::collections::BTreeMap;
use std::hash::Hasher;

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use twox_hash::{XxHash3_64, XxHash64};

use super::manifest::NAME;
use crate::error::Result;
use crate::shard::{Check, Findings, Shard};
use crate::text::{hex, printable};

enum Digester {
    Md5(Md5),
    Sha1(Sha1),
    Sha256(Sha256),
    Xxh(Box<dyn Hasher + Send>),
}

impl Digester {
    fn start(algorithm: &str) -> Option<Self> {
        Some(match algorithm {
            "md5" => Self::Md5(Md5::new()),
            "sha1" => Self::Sha1(Sha1::new()),
            "sha256" => Self::Sha256(Sha256::new()),
            "xxh64" => Self::Xxh(Box::new(XxHash64::default())),
            "xxh3_64" => Self::Xxh(Box::new(XxHash3_64::new())),
            _ => return None,
        })
    }

    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Md5(hash) => hash.update(bytes),
            Self::Sha1(hash) => hash.update(bytes),
            Self::Sha256(hash) => hash.update(bytes),
            Self::Xxh(hash) => hash.write(bytes),
        }
    }

    fn finish(self) -> String {
        match self {
            Self::Md5(hash) => hex(&hash.finalize()),
            Self::Sha1(hash) => hex(&hash.finalize()),
            Self::Sha256(hash) => hex(&hash.finalize()),
            Self::Xxh(hash) => hex(&hash.finish().to_be_bytes()),
        }
    }
}

/// Checks the shard against `declared`, which maps algorithm names to hex digests.
pub(super) async fn check(
    shard: &Shard,
    declared: BTreeMap<String, String>,
    findings: &mut Findings,
) -> Result<()> {
    let mut hashes = Vec::new();
    for (algorithm, wanted) in declared {
        match Digester::start(&algorithm) {
            Some(hash) => hashes.push((hash, algorithm, wanted)),
            None => {
                let reason = format!("shardfs has no {}", printable(algorithm.as_bytes()));
                findings.unchecked(Check::Digests, &reason);
            }
        }
    }
    if hashes.is_empty() {
        return Ok(());
    }
    let pass = shard.fetcher.fold(shard.source(), hashes, |hashes, bytes| {
        hashes.iter_mut().for_each(|(hash, ..)| hash.update(bytes));
    });
    for (hash, algorithm, wanted) in pass.await? {
        let found = hash.finish();
        let fault = format!("has the {algorithm} {found} where {NAME} declares {wanted}");
        findings.conclude(
            Check::Digests,
            (!found.eq_ignore_ascii_case(&wanted)).then_some(fault),
        );
    }
    Ok(())
}

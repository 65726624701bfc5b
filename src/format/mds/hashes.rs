//! `verify`'s check of the hashes that `index.json` gives a shard.

use std::collections::BTreeMap;
use std::hash::Hasher;

use sha2::Digest;
use twox_hash::{XxHash3_64, XxHash64};

use super::manifest::NAME;
use crate::error::Result;
use crate::fetch::Lead;
use crate::format::{Check, Findings, Shard};
use crate::range::MIB;
use crate::text::{hex, printable};

/// `declared` has each in hex, by the name of its algorithm.
pub(super) async fn check(
    shard: &Shard,
    declared: BTreeMap<String, String>,
    findings: &mut Findings,
) -> Result<()> {
    for (algorithm, wanted) in declared {
        let found = match algorithm.as_str() {
            "md5" => digest::<md5::Md5>(shard).await?,
            "sha1" => digest::<sha1::Sha1>(shard).await?,
            "sha256" => digest::<sha2::Sha256>(shard).await?,
            "xxh64" => hash(shard, XxHash64::default()).await?,
            "xxh3_64" => hash(shard, XxHash3_64::new()).await?,
            other => {
                findings.unchecked(
                    Check::Digests,
                    &format!("shardfs has no {}", printable(other.as_bytes())),
                );
                continue;
            }
        };
        let fault = format!("has the {algorithm} {found} where {NAME} declares {wanted}");
        findings.conclude(
            Check::Digests,
            (!found.eq_ignore_ascii_case(&wanted)).then_some(fault),
        );
    }
    Ok(())
}

async fn digest<D: Digest>(shard: &Shard) -> Result<String> {
    let mut digest = D::new();
    feed(shard, |bytes| digest.update(bytes)).await?;
    Ok(hex(&digest.finalize()))
}

async fn hash(shard: &Shard, mut hasher: impl Hasher) -> Result<String> {
    feed(shard, |bytes| hasher.write(bytes)).await?;
    Ok(hex(&hasher.finish().to_be_bytes()))
}

async fn feed(shard: &Shard, mut take: impl FnMut(&[u8])) -> Result<()> {
    let (source, mut lead) = (shard.source(), Lead::over(shard.object.whole()));
    for piece in source.whole().pieces(MIB) {
        lead.keep_ahead(&shard.fetcher, &source, piece.start);
        take(&shard.fetcher.bytes(&source, piece).await?);
        tokio::task::yield_now().await;
    }
    Ok(())
}

//! Chooses how each shard of a series is counted: by an index, by a sidecar or by a scan.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::needs_index;
use crate::error::{Error, Result};
use crate::range::{GIB, MIB};
use crate::shard::{ScanIndex, Shard, SidecarFormat};
use crate::store::Object;
use crate::text::size;

/// The most bytes to read for sample counts without a stored index: about 15 seconds' worth. A
/// longer scan would look like a hang, and every machine would repeat it.
const MAX_SCANNED: u64 = 8 * GIB;
/// Bounds memory, since a sidecar takes about ten times its size while it is checked.
const SIDECAR_BYTES_AT_ONCE: u64 = 16 * MIB;

/// A shard of a format that has no footer.
pub(super) type ScannedShard = (Shard, &'static ScanIndex);

struct CountingPlan<'a> {
    shard: &'a Shard,
    /// The cost of counting without a sidecar.
    to_scan: u64,
    sidecar: Option<(&'static SidecarFormat, Arc<Object>)>,
}

impl<'a> CountingPlan<'a> {
    /// Reads only listings.
    async fn new((shard, index): &'a ScannedShard) -> Result<Self> {
        let to_scan = match shard.numbering_sidecar() {
            Some(_) => 0,
            None => index.bytes_to_scan(shard).await?,
        };
        let sidecar = match &index.sidecar {
            Some(format) if to_scan > 0 => Some(format).zip(format.candidate(shard).await?),
            _ => None,
        };
        Ok(Self {
            shard,
            to_scan,
            sidecar,
        })
    }

    fn sidecar_size(&self) -> Option<u64> {
        self.sidecar.as_ref().map(|(_, sidecar)| sidecar.size())
    }

    /// Makes the choice, and returns the bytes that are left to scan.
    async fn choose(&self) -> Result<u64> {
        self.shard.number_by(match &self.sidecar {
            Some((format, sidecar)) if format.covers(self.shard, sidecar).await? => {
                Some(sidecar.clone())
            }
            _ => None,
        });
        Ok(self.shard.numbering_sidecar().map_or(self.to_scan, |_| 0))
    }
}

/// Numbers each of `shards` by its sidecar where that spares a scan and leaves no gap. Returns the
/// bytes that are left to scan, and fails if counting `series` would read too much.
pub(super) async fn choose_sidecars(
    series: &Shard,
    shards: &[ScannedShard],
    is_limited: bool,
) -> Result<u64> {
    let within_limit = |bytes, what| match bytes {
        _ if !is_limited => Ok(bytes),
        ..=MAX_SCANNED => Ok(bytes),
        _ => Err(needs_index(
            series,
            &format!("would take scanning {} of {what}", size(bytes)),
        )),
    };
    let plans: Vec<_> = stream::iter(0..shards.len())
        .map(|position| CountingPlan::new(&shards[position]))
        .buffered(series.concurrency().small_requests)
        .try_collect()
        .await?;
    let bare = plans.iter().filter(|plan| plan.sidecar.is_none());
    within_limit(bare.map(|plan| plan.to_scan).sum(), "shards")?;
    let sizes: Vec<_> = plans
        .iter()
        .filter_map(CountingPlan::sidecar_size)
        .collect();
    within_limit(sizes.iter().sum(), "sidecars")?;

    let largest = sizes.into_iter().fold(1, u64::max);
    let at_once =
        ((SIDECAR_BYTES_AT_ONCE / largest) as usize).clamp(1, series.concurrency().small_requests);
    let to_scan = stream::iter(0..plans.len())
        .map(|position| plans[position].choose())
        .buffer_unordered(at_once)
        .try_fold(0, |total, size| async move { Ok::<_, Error>(total + size) });
    within_limit(to_scan.await?, "shards")
}

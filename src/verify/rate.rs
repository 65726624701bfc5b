//! Measures the store's throughput with plain downloads, since time spent parsing would look like a
//! slow link.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::catalog::Catalog;
use crate::error::Result;
use crate::range::MIB;
use crate::store::Object;

const REQUEST: u64 = 8 * MIB;
/// Time left unmeasured, for connections to open and ramp up.
const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(3);

/// The throughput in bytes a second, reading the objects repeatedly if needed. `None` if all are
/// empty.
pub(super) async fn measure(
    catalog: &Arc<Catalog>,
    objects: &[Arc<Object>],
) -> Result<Option<f64>> {
    let received = Arc::new(AtomicU64::new(0));
    // Use only large objects: small objects would measure latency, and training reads the shards.
    let largest = objects
        .iter()
        .map(|object| object.size())
        .max()
        .unwrap_or(0);
    let large = objects
        .iter()
        .filter(|object| object.size() >= (largest / 2).min(REQUEST));
    let requests = large.flat_map(|object| {
        object
            .whole()
            .pieces(REQUEST)
            .map(move |range| (object.clone(), range))
    });
    let download = |(object, range): (Arc<Object>, _)| {
        let catalog = catalog.clone();
        let received = received.clone();
        let task = async move {
            let mut download = catalog.listings.store().download(&object, range);
            while let Some(bytes) = download.next().await? {
                received.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            }
            Ok(())
        };
        async { tokio::spawn(task).await.unwrap_or(Ok(())) }
    };
    let at_once = catalog.concurrency().large_requests();
    let downloads = stream::iter(requests.cycle())
        .map(download)
        .buffer_unordered(at_once);
    let clock = async {
        sleep(WARM_UP).await;
        let before = received.load(Ordering::Relaxed);
        let started = Instant::now();
        sleep(MEASURED).await;
        (received.load(Ordering::Relaxed) - before) as f64 / started.elapsed().as_secs_f64()
    };
    tokio::select! {
        rate = clock => Ok(Some(rate)),
        ended = downloads.try_collect::<()>() => ended.map(|()| None),
    }
}

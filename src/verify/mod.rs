//! The acceptance checks for a delivered source, in one pass over its objects.
//!
//! `declared` compares the descriptor and checksum list with the listing, `object` hashes and
//! parses each object, and `series` runs the checks that span shards. Checks specific to a format
//! are in `Samples::check`. After the pass, `views` and `media` check that tables and media agree.

mod declared;
mod media;
mod merkle;
mod object;
mod rate;
mod report;
mod series;
mod tables;
mod views;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use self::declared::Declarations;
use self::report::Outcome;
pub(crate) use self::report::Report;
use self::series::SeriesChecks;
use self::tables::Tables;
use crate::catalog::Catalog;
use crate::catalog::croissant::Descriptor;
use crate::catalog::series::orphans;
use crate::catalog::walk::{all_folders, composed_in, objects_in, series_in};
use crate::dataset::{SeriesSamples, may_hold_tokens};
use crate::error::{Error, ErrorKind, Result};
use crate::format::Format;
use crate::range::MIB;
use crate::shard::{Check, Findings, Place};
use crate::store::{Composition, Object};
use crate::text::hex;
use crate::view::Views;

const CHECKSUMS_NAME: &str = "SHA256SUMS";
/// The size limit for a checksum list: enough for millions of lines.
const LARGEST_CHECKSUMS: u64 = 512 * MIB;
/// Headroom over `--min-rate`, so that training does not run at the very limit of the link.
const RATE_MARGIN: f64 = 1.25;

/// A callback that is given the number of bytes just read.
type Progress = Arc<dyn Fn(u64) + Send + Sync>;

pub(crate) struct VerifyOptions {
    /// As the user wrote it.
    pub(crate) source: String,
    /// This and `checksums` are a file's name and content, used instead of the file at the source's
    /// root.
    pub(crate) croissant: Option<(String, Vec<u8>)>,
    pub(crate) checksums: Option<(String, Vec<u8>)>,
    /// In bytes a second.
    pub(crate) min_rate: Option<f64>,
    pub(crate) skipped: Vec<Check>,
}

/// Runs all checks. `start` receives the total bytes to read, and returns the progress callback.
pub(crate) async fn verify(
    catalog: &Arc<Catalog>,
    views: &Views,
    options: &VerifyOptions,
    start: impl FnOnce(u64) -> Progress,
) -> Result<Report> {
    let skipped = &options.skipped[..];
    let folders = all_folders(catalog).await?;
    let objects = objects_in(catalog, &folders);
    let Declarations {
        mut findings,
        digests,
        ..
    } = declarations(catalog, &objects, options).await?;
    let left_out: Vec<_> = folders
        .iter()
        .filter_map(|(_, snapshot)| snapshot.left_out.as_ref())
        .collect();
    for key in &left_out {
        let mut more = Findings::new(key, skipped);
        more.conclude(
            Check::Files,
            Some("cannot be read, since its name is no path"),
        );
        findings.merge(more);
    }
    for orphan in folders.iter().flat_map(|(_, it)| orphans(catalog, it)) {
        if orphan.is_of_tokens(catalog).await? {
            let mut more = Findings::new(&orphan.index.key, skipped);
            more.conclude(Check::Files, Some(orphan.error().cause()));
            findings.merge(more);
        }
    }
    if objects.is_empty() {
        let mut more = Findings::new(&catalog.listings.store().url(""), skipped);
        more.conclude(Check::Files, Some("has no objects"));
        findings.merge(more);
    }
    let rate = match options.min_rate.filter(|_| !skipped.contains(&Check::Rate)) {
        Some(min_rate) => check_rate(catalog, &objects, min_rate, &mut findings).await,
        None => None,
    };

    let tables = Tables::find(catalog, &folders).await;
    findings.merge(tables.check(&objects, skipped));
    let composed = [composed_in(catalog, &folders).await?, tables.composed()].concat();
    let [bytes, composed_bytes]: [u64; 2] =
        [&objects, &composed].map(|all| all.iter().map(|it| it.size()).sum());
    let progress = start(bytes + composed_bytes);
    // An object is parsed from the cache after hashing, so all objects in flight must fit in it.
    let sizes = objects.iter().chain(&composed).map(|object| object.size());
    let largest = sizes.fold(1, u64::max);
    let most = catalog.concurrency().large_requests() as u64;
    let at_once = (catalog.scheduler().working_room() / largest).clamp(1, most);
    let examine = |object: &Arc<Object>| {
        let declared = digests.get(&object.key).cloned().unwrap_or_default();
        let object = object.clone();
        let progress = progress.clone();
        let catalog = catalog.clone();
        let skipped = skipped.to_vec();
        let shard = tables.shard(&object);
        tokio::spawn(async move {
            object::examine(&catalog, (&object, shard), &declared, (&skipped, &progress)).await
        })
    };
    let mut all_series = series_in(catalog, &folders, SeriesSamples::accepts).await?;
    tables.replace_in(&mut all_series);
    let mut series_checks = SeriesChecks::new(catalog, all_series, skipped);
    let outer = |inner: &Arc<Object>| match inner.composition.as_deref()? {
        Composition::Within { outer, .. } => Some(outer.id),
        _ => None,
    };
    // Their members are shards, and not samples.
    let outers: HashSet<_> = composed.iter().filter_map(outer).collect();
    let mut leaves = left_out.is_empty().then(Vec::new);
    let mut shards = 0;
    let all = || stream::iter(objects.iter().chain(&composed));
    let mut examined = all().map(examine).buffered(at_once as usize).zip(all());
    while let Some((outcome, object)) = examined.next().await {
        let outcome = outcome.map_err(|error| Error::damaged(object, error))?;
        findings.merge(outcome.findings);
        if object.composition.is_none() {
            leaves = leaves.zip(outcome.sha256).map(|(mut leaves, digest)| {
                leaves.push(merkle::leaf(&object.key, &digest));
                leaves
            });
        }
        let shard = tables.shard(object);
        shards += u64::from(shard.is_some());
        if let Some((shard, parsed)) =
            (shard.zip(outcome.shard)).filter(|_| !outers.contains(&object.id))
        {
            series_checks.add(shard, parsed)?;
        }
    }
    let (more, samples) = series_checks.finish().await?;
    findings.merge(more);
    for series in series_in(catalog, &folders, |format| {
        format.tokens.is_some() && format.dataset.is_none()
    })
    .await?
    {
        if may_hold_tokens(catalog, &series).await {
            findings.merge(series::check_tokens(catalog, series, skipped).await);
        }
    }
    findings.merge(views::check(catalog, views, skipped).await?);
    let has_shards = |format: &Format| format.dataset.is_some() || format.tokens.is_some();
    let warnings = series::gaps(catalog, &series_in(catalog, &folders, has_shards).await?);
    Ok(Report {
        source: options.source.clone(),
        objects: objects.len() as u64,
        bytes,
        shards,
        samples,
        license: catalog
            .descriptor()
            .await?
            .and_then(|descriptor| descriptor.licence.clone()),
        merkle_root: leaves.map(|leaves| hex(&merkle::root(&leaves))),
        megabytes_per_second: rate.map(|rate| rate / 1e6),
        checks: Outcome::of_each_check(findings, skipped),
        warnings,
    })
}

async fn declarations<'a>(
    catalog: &Catalog,
    objects: &'a [Arc<Object>],
    options: &'a VerifyOptions,
) -> Result<Declarations<'a>> {
    let mut declared = Declarations {
        objects,
        skipped: &options.skipped,
        findings: Findings::default(),
        digests: BTreeMap::new(),
    };
    let descriptor = match &options.croissant {
        Some((name, bytes)) => Some(
            Descriptor::parse(name, bytes, &catalog.listings.store().url(""))?
                .ok_or_else(|| Error::usage(name, "describes no Dataset"))?,
        ),
        None => catalog.find_descriptor().await.or_else(|error| {
            let mut findings = Findings::new(error.subject(), &options.skipped);
            findings.found(Check::Files, Place::default(), error.cause());
            declared.findings.merge(findings);
            if error.kind() == ErrorKind::Damaged {
                Ok(None)
            } else {
                Err(error)
            }
        })?,
    };
    if let Some(descriptor) = catalog
        .descriptor
        .get_or_init(|| async { descriptor })
        .await
    {
        declared.add_descriptor(descriptor);
    }
    match &options.checksums {
        Some((name, bytes)) => declared.add_checksums(name, bytes),
        None => {
            if let Some(bytes) = catalog.root_file(CHECKSUMS_NAME, LARGEST_CHECKSUMS).await? {
                declared.add_checksums(CHECKSUMS_NAME, &bytes);
            }
        }
    }
    Ok(declared)
}

async fn check_rate(
    catalog: &Arc<Catalog>,
    objects: &[Arc<Object>],
    min_rate: f64,
    all: &mut Findings,
) -> Option<f64> {
    let mut findings = Findings::new(&catalog.listings.store().url(""), &[]);
    let needed = RATE_MARGIN * min_rate;
    let measured = rate::measure(catalog, objects).await;
    let rate = measured
        .inspect_err(|error| findings.unchecked(Check::Rate, &error.to_string()))
        .ok()
        .flatten();
    if let Some(rate) = rate {
        let fault = format!(
            "delivers {:.1} MB/s where {:.1} are needed",
            rate / 1e6,
            needed / 1e6
        );
        findings.conclude(Check::Rate, (rate < needed).then_some(fault));
    }
    all.merge(findings);
    rate
}

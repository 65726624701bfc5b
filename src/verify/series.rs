//! The checks across the shards of a series: that they agree, and that no key is in two samples.

use std::collections::HashMap;
use std::sync::Arc;

use super::object::Parsed;
use crate::catalog::{Catalog, Series};
use crate::dataset::{KeyEntry, Sorter, TokenList, TokenSeries};
use crate::error::{Error, Result};
use crate::fetch::Content;
use crate::format::Format;
use crate::range::{FileRange, MIB};
use crate::shard::Keys;
use crate::shard::{Check, Finding, Findings, Place, Shard};
use crate::store::Object;
use crate::text::printable;
use crate::tokens::offsets_npy;

/// How many duplicate keys are reported by name. Each takes reading a shard's keys again.
const MAX_KEYS_NAMED: usize = 20;

type Opened = (Shard, &'static Format);

pub(super) struct SeriesChecks<'a> {
    catalog: &'a Catalog,
    skipped: &'a [Check],
    series: Vec<Arc<Series>>,
    /// For each shard's object key, the positions in `series` of the series that contain it.
    memberships: HashMap<String, Vec<usize>>,
    /// For each shard's object key: its schema (if it has samples), and whether its samples have
    /// keys.
    parsed: HashMap<String, (Option<Arc<str>>, bool)>,
    sorter: Sorter<KeyEntry>,
    /// Each shard with the number of its first sample. Samples are numbered in order of arrival.
    arrivals: Vec<(u64, Arc<Object>, Opened)>,
    samples: u64,
}

impl<'a> SeriesChecks<'a> {
    pub(super) fn new(
        catalog: &'a Catalog,
        series: Vec<Arc<Series>>,
        skipped: &'a [Check],
    ) -> Self {
        let mut memberships: HashMap<_, Vec<_>> = HashMap::new();
        for (position, series) in series.iter().enumerate() {
            series.shards.iter().for_each(|(shard, _)| {
                memberships
                    .entry(shard.key.clone())
                    .or_default()
                    .push(position)
            });
        }
        Self {
            sorter: Sorter::new(&catalog.fetcher.scheduler),
            catalog,
            skipped,
            series,
            memberships,
            parsed: HashMap::new(),
            arrivals: Vec::new(),
            samples: 0,
        }
    }

    pub(super) fn add(&mut self, opened: Opened, parsed: Parsed) -> Result<()> {
        let shard = opened.0.object.clone();
        for position in self.memberships.get(&shard.key).into_iter().flatten() {
            for (sample, key) in parsed.keys.iter().flat_map(|keys| keys.iter()) {
                self.sorter.push(KeyEntry::new(
                    &[&position.to_le_bytes(), key].concat(),
                    self.samples + sample,
                ))?;
            }
        }
        // Shards mostly have the same schema, which may be long, so share one copy.
        let known = self
            .arrivals
            .last()
            .and_then(|(_, last, _)| self.parsed[&last.key].0.clone());
        let schema = known
            .filter(|known| **known == *parsed.schema)
            .unwrap_or(parsed.schema.into());
        self.parsed.insert(
            shard.key.clone(),
            (
                (parsed.samples > 0).then_some(schema),
                parsed.keys.is_some(),
            ),
        );
        self.arrivals.push((self.samples, shard, opened));
        self.samples += parsed.samples;
        Ok(())
    }

    /// Runs the checks, and returns the findings and the total number of samples.
    pub(super) async fn finish(self) -> Result<(Findings, u64)> {
        let mut all = Findings::default();
        for series in &self.series {
            self.check_agreement(series, &mut all);
        }
        for (_, shard, _) in self
            .arrivals
            .iter()
            .filter(|(_, shard, _)| !self.memberships.contains_key(&shard.key))
        {
            let mut findings = Findings::new(&shard.key, self.skipped);
            [Check::Schemas, Check::Keys]
                .into_iter()
                .for_each(|check| findings.unchecked(check, "is in no series; see --series"));
            all.merge(findings);
        }
        let Self {
            catalog,
            skipped,
            sorter,
            arrivals,
            samples,
            ..
        } = self;
        let place_of = |entry: KeyEntry| {
            let (first, shard, opened) =
                &arrivals[arrivals.partition_point(|(first, ..)| *first <= entry.index()) - 1];
            (shard, entry.index() - first, opened)
        };
        let mut named = 0..MAX_KEYS_NAMED;
        for part in sorter.into_sorted()? {
            for same in part?
                .chunk_by(|first, second| first.hash() == second.hash())
                .filter(|same| same.len() > 1)
            {
                let mut places: Vec<_> = same.iter().copied().map(place_of).collect();
                places.sort_by_key(|(shard, sample, _)| (&shard.key, *sample));
                let [(first, first_sample, _), (shard, sample, opened)] = [places[0], places[1]];
                let mut place = Place {
                    row: Some(sample),
                    ..Place::default()
                };
                let key = match named.next() {
                    Some(_) => format!(
                        "the key {}",
                        name_key(catalog, opened, sample, &mut place).await?
                    ),
                    None => "the key".to_owned(),
                };
                let mut findings = Findings::new(&shard.key, skipped);
                findings.found(
                    Check::Keys,
                    place,
                    format!("repeats {key} of sample {first_sample} of {}", first.key),
                );
                all.merge(findings);
            }
        }
        Ok((all, samples))
    }

    fn check_agreement(&self, series: &Series, all: &mut Findings) {
        let mut findings = Findings::new(&series.as_object(self.catalog).key, self.skipped);
        let parsed = || {
            series
                .shards
                .iter()
                .map(|(shard, _)| (shard, self.parsed.get(&shard.key)))
        };
        check_numbering(series, &mut findings);
        if parsed().any(|(_, parsed)| parsed.is_none()) {
            [Check::Schemas, Check::Keys]
                .into_iter()
                .for_each(|check| findings.unchecked(check, "has a shard that does not parse"));
        } else if parsed().any(|(_, parsed)| parsed.is_some_and(|(_, has_keys)| !has_keys)) {
            findings.unchecked(
                Check::Keys,
                "has no keys; name their column with --key-column",
            );
            findings.checked(Check::Schemas);
        } else {
            [Check::Schemas, Check::Keys]
                .into_iter()
                .for_each(|check| findings.checked(check));
        }
        all.merge(findings);
        let mut schemas =
            parsed().filter_map(|(shard, parsed)| Some((&**shard, parsed?.0.as_deref()?)));
        let Some(first) = schemas.next() else { return };
        for other in schemas.filter(|(_, schema)| *schema != first.1) {
            let mut findings = Findings::new(&other.0.key, self.skipped);
            findings.found(
                Check::Schemas,
                Place::default(),
                series.mismatch_error(other, first).cause(),
            );
            all.merge(findings);
        }
    }
}

fn check_numbering(series: &Series, findings: &mut Findings) {
    match series.missing_shards() {
        Ok(missing) if series.declares_shards() => {
            findings.conclude(Check::Files, Series::gap(&missing))
        }
        Ok(_) => {}
        Err(error) if series.fault.is_some() => {
            findings.found(Check::Files, Place::default(), error)
        }
        Err(error) => findings.found(Check::Schemas, Place::default(), error),
    }
}

/// A warning for each series whose plainly numbered shards skip a number.
pub(super) fn gaps(catalog: &Catalog, all: &[Arc<Series>]) -> Vec<Finding> {
    let of_series = |series: &Arc<Series>| {
        let skipped = series.skipped_numbers();
        let cause = format!(
            "its shards skip {} of their numbers, the first being {}",
            skipped.len(),
            skipped.first()?
        );
        Some(Finding {
            object: series.as_object(catalog).key,
            place: Place::default(),
            cause,
        })
    };
    all.iter().filter_map(of_series).collect()
}

async fn name_key(
    catalog: &Catalog,
    (shard, format): &Opened,
    sample: u64,
    place: &mut Place,
) -> Result<String> {
    let dataset = format.dataset.as_ref().expect("it had samples");
    let column = catalog
        .key_column(&shard.object.key)
        .await?
        .filter(|_| !dataset.is_archive);
    place.column = column.map(str::to_owned);
    let samples = (dataset.open)(shard.clone());
    let keys = Keys::joined(samples.keys(column).await?).await?;
    Ok(keys
        .iter()
        .find(|(own, _)| *own == sample)
        .map(|(_, key)| printable(key))
        .unwrap_or_default())
}

/// Opens a series of token arrays as a mount would, and reads its document offsets.
pub(super) async fn check_tokens(
    catalog: &Arc<Catalog>,
    series: Arc<Series>,
    skipped: &[Check],
) -> Findings {
    let mut findings = Findings::new(&series.as_object(catalog).key, skipped);
    check_numbering(&series, &mut findings);
    let opened = TokenSeries::open(catalog, &series).await;
    findings.conclude(Check::Schemas, opened.as_ref().err());
    let read_offsets = async |tokens: TokenSeries| {
        let offsets = offsets_npy(&tokens.spans().await?);
        let content = Content::joined(series.id().child("offsets.npy"), offsets);
        for piece in FileRange::at(0, content.len()).pieces(MIB) {
            catalog.fetcher.read(&content, piece).await?;
        }
        Ok::<_, Error>(())
    };
    if let Some(tokens) = opened.ok().filter(TokenSeries::has_documents)
        && let Err(error) = read_offsets(tokens).await
    {
        findings.found(Check::Shards, Place::default(), error);
    }
    findings
}

//! Makes an epoch's tables of files from those of other lists, one sample at a time.

use std::ops::Range;

use futures_util::{StreamExt, stream};

use super::{Loading, SampleList};
use crate::error::Result;
use crate::fetch::Extent;
use crate::shard::{FileName, RunFiles, RunWriter, Shard};

pub(super) type Files = Vec<(FileName, Vec<Extent>)>;

/// The groups of a list whose files cannot be loaded apart.
pub(super) fn one_group() -> Vec<Vec<u8>> {
    vec![Vec::new()]
}

/// The files that `tables` have for their `nth` sample.
pub(super) fn files_in(tables: &[RunFiles], nth: usize) -> Result<Files> {
    let mut all = Files::new();
    for table in tables {
        all.extend(
            table
                .files(nth)?
                .map(|file| (file.name().clone(), file.extents().collect())),
        );
    }
    Ok(all)
}

/// A table of `count` samples, whose files `files_of` makes from those in `inputs`. Damage fails only
/// its own sample.
pub(super) async fn table_of<'a, F: Future<Output = Result<Files>>>(
    whole: &Shard,
    inputs: impl IntoIterator<Item = &'a RunFiles>,
    count: usize,
    files_of: impl Fn(usize) -> F,
) -> Result<RunFiles> {
    let mut writer = RunWriter::default();
    if inputs.into_iter().any(|table| table.stays_cached) {
        writer.keep_cached();
    }
    let at_once = whole.concurrency().small_requests;
    let mut samples = stream::iter(0..count).map(files_of).buffered(at_once);
    while let Some(files) = samples.next().await {
        let write = |files: Files| {
            files
                .into_iter()
                .for_each(|(name, extents)| writer.file(&name, extents))
        };
        let outcome = files.map(write);
        writer.end_sample_with(outcome)?;
        tokio::task::coop::consume_budget().await;
    }
    Ok(writer.finish())
}

/// One table for each group, with the samples of all `runs`. A run has its number of samples, and
/// some tables for each group.
pub(super) async fn appended(
    whole: &Shard,
    groups: usize,
    runs: Vec<(u64, Vec<Vec<RunFiles>>)>,
) -> Result<Vec<RunFiles>> {
    let mut places = Vec::new();
    for (number, (samples, _)) in runs.iter().enumerate() {
        places.extend((0..*samples as usize).map(|nth| (number, nth)));
    }
    let mut tables = Vec::new();
    for group in 0..groups {
        let files_of = |sample: usize| {
            std::future::ready(files_in(&runs[places[sample].0].1[group], places[sample].1))
        };
        let inputs: Vec<_> = runs.iter().flat_map(|(_, tables)| &tables[group]).collect();
        tables.push(table_of(whole, inputs, places.len(), files_of).await?);
    }
    Ok(tables)
}

/// For each of the groups `wanted`, the tables of `part` that belong in it. `groups` are all those of
/// the list that `part` is a part of.
pub(super) async fn load_part(
    part: &dyn SampleList,
    samples: Range<u64>,
    (wanted, groups): (&[&[u8]], &[Vec<u8>]),
    loading: Loading,
) -> Result<Vec<Vec<RunFiles>>> {
    let takes_all = groups == one_group();
    let place = |own: &[u8]| wanted.iter().position(|&group| takes_all || group == own);
    let own = part.file_groups().await?;
    let needed: Vec<_> = own
        .iter()
        .map(|own| &own[..])
        .filter(|own| place(own).is_some())
        .collect();
    let mut tables: Vec<_> = wanted.iter().map(|_| Vec::new()).collect();
    if !needed.is_empty() {
        for (own, table) in needed
            .iter()
            .zip(part.load(samples, &needed, loading).await?)
        {
            tables[place(own).expect("it is needed")].push(table);
        }
    }
    Ok(tables)
}

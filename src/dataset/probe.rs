//! Which samples to look at for a file that the first one lacks, before its name is taken for mistyped.

const RUNS: u64 = 16;
const RUN: u64 = 256;

/// All of a small dataset. Of a large one, runs that are evenly spread, since neighbours cost little more
/// than one sample does.
pub(crate) fn probed_indexes(count: u64) -> impl Iterator<Item = u64> {
    let starts = move |run: u64| (u128::from(count) * u128::from(run) / u128::from(RUNS)) as u64;
    (0..RUNS).flat_map(move |run| starts(run)..starts(run + 1).min(starts(run) + RUN))
}

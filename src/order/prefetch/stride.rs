//! The prefetch policy: predicts the next positions from those already opened. Does no I/O.
//!
//! A rank reads every Nth position, its workers take turns at batches of those positions, and
//! several ranks may share the mount. So positions arrive out of order. But each position extends
//! an unbroken run of opened positions at its rank's stride, and no other stride has a longer run
//! for long.

use std::collections::{BTreeMap, HashSet, VecDeque};

/// How many of the nearest opened positions are tried as a stride. This and `LONGEST_RUN` exceed
/// the number of ranks on a node, whose positions are adjacent.
const NEIGHBOURS: usize = 32;
const LONGEST_RUN: u64 = 32;
/// The fewest earlier positions that confirm a stride. One is too few: any two positions have a
/// stride.
const SHORTEST_RUN: u64 = 2;
/// The most positions to prefetch ahead of one rank.
const MAX_WINDOW: u64 = 128;
/// How many positions are remembered: a few batches for each worker on a node.
pub(super) const HISTORY_LEN: usize = 16 * 1024;
/// A position reopened within this many steps is the same visit, for another of the sample's files.
/// A later reopening means a new epoch.
const SAME_VISIT: u64 = 1024;
/// A run proves that a reader is in order if a shuffle would make it with at most this probability.
/// A step tries up to a thousand runs, so a shuffle passes less than once in a million steps.
const BY_CHANCE: f64 = 1e-10;

#[derive(Default)]
pub(super) struct StridePredictor {
    /// Each position, with the number of the step that first opened it.
    opened: BTreeMap<u64, u64>,
    opened_in_order: VecDeque<u64>,
    prefetched: HashSet<u64>,
    prefetched_in_order: VecDeque<u64>,
    steps: u64,
    latest_stride: u64,
    longest_run_yet: u64,
    /// The last position that led to a prediction, and how many strides ahead that reached.
    latest_prediction: (u64, u64),
}

impl StridePredictor {
    /// Records `position`, and returns its stride and the new positions to prefetch. All readers
    /// together stay about `room` positions ahead.
    pub(super) fn step(&mut self, position: u64, room: u64) -> (u64, Vec<u64>) {
        self.step_if(position, room, SAME_VISIT, |_, _| true)
    }

    /// As [`Self::step`], where readers may also open the `count` positions in a shuffled order.
    /// Once a shuffle has opened many of them, most positions extend some run.
    pub(super) fn step_unless_shuffled(
        &mut self,
        position: u64,
        room: u64,
        count: u64,
    ) -> Vec<u64> {
        let is_in_order = |this: &Self, best: u64| {
            // A worker that lags fills the gaps that the others have left, so the longest run may
            // not be its own.
            let mut strides = std::iter::once(best).chain(this.nearest_strides(position));
            strides.any(|stride| this.is_beyond_chance(position, stride, count))
        };
        // An epoch over few positions takes fewer steps than `SAME_VISIT`.
        let same_visit = SAME_VISIT.min(count / 4);
        self.step_if(position, room, same_visit, is_in_order).1
    }

    /// Whether the run that ends at `position` was opened in too few steps to be part of a shuffle.
    fn is_beyond_chance(&self, position: u64, stride: u64, count: u64) -> bool {
        let run = std::iter::successors(Some(position), |later| later.checked_sub(stride));
        let steps = run.skip(1).map_while(|earlier| self.opened.get(&earlier));
        let mut later = self.steps;
        let mut widest = 0;
        (steps.zip(1..=LONGEST_RUN as i32)).any(|(&step, pairs)| {
            widest = step.abs_diff(later).max(widest);
            later = step;
            // A shuffle opens two given positions within `widest` steps with this probability.
            let chance = 2.0 * widest as f64 / count as f64;
            chance.powi(pairs) <= BY_CHANCE
        })
    }

    fn step_if(
        &mut self,
        position: u64,
        room: u64,
        same_visit: u64,
        is_confirmed: impl FnOnce(&Self, u64) -> bool,
    ) -> (u64, Vec<u64>) {
        match self.opened.get(&position) {
            Some(step) if self.steps - step <= same_visit => return (0, Vec::new()),
            Some(_) => *self = Self::default(),
            None => {}
        }
        let (stride, run) = self.best_stride(position);
        self.steps += 1;
        self.opened.insert(position, self.steps);
        if let Some(oldest) = push_bounded(&mut self.opened_in_order, position) {
            self.opened.remove(&oldest);
        }
        if run < SHORTEST_RUN || !is_confirmed(self, stride) {
            return (0, Vec::new());
        }
        // What the previous position of this run has predicted needs no second look.
        let (previous, reached) = self.latest_prediction;
        let follows = (previous, self.latest_stride) == (position - stride, stride);
        let first = if follows { reached.max(1) } else { 1 };
        self.latest_stride = stride;
        self.longest_run_yet = self.longest_run_yet.max(run);
        let window = (room / self.lanes(position, stride, run)).clamp(1, MAX_WINDOW);
        // A reader that stops after a few samples has wasted only a few.
        let last = (run * run).min(window);
        self.latest_prediction = (position, last);
        let coming =
            (first..=last).filter_map(|steps| position.checked_add(steps.checked_mul(stride)?));
        let due: Vec<_> = coming
            .filter(|next| !self.prefetched.contains(next) && !self.opened.contains_key(next))
            .collect();
        for &next in &due {
            self.prefetched.insert(next);
            if let Some(oldest) = push_bounded(&mut self.prefetched_in_order, next) {
                self.prefetched.remove(&oldest);
            }
        }
        (stride, due)
    }

    /// How many runs advance in parallel at `stride`: one per rank, or one per batch slot when the
    /// stride is the distance between workers. Counted at the run's start, where all have arrived.
    fn lanes(&self, position: u64, stride: u64, run: u64) -> u64 {
        let start = position - run * stride;
        self.opened.range(start..start + stride).count() as u64
    }

    /// The distances to the nearest opened positions before `position`, in increasing order.
    fn nearest_strides(&self, position: u64) -> impl Iterator<Item = u64> {
        let nearest = self.opened.range(..position).rev().take(NEIGHBOURS);
        nearest.map(move |(earlier, _)| position - earlier)
    }

    /// The stride with the longest run of opened positions before `position`, and the run's length.
    fn best_stride(&self, position: u64) -> (u64, u64) {
        let run = |stride: u64| {
            let is_opened = |steps: &u64| {
                let earlier = steps
                    .checked_mul(stride)
                    .and_then(|back| position.checked_sub(back));
                earlier.is_some_and(|earlier| self.opened.contains_key(&earlier))
            };
            (
                stride,
                (1..=LONGEST_RUN).take_while(is_opened).count() as u64,
            )
        };
        let mut best = run(self.latest_stride);
        for stride in self.nearest_strides(position) {
            // Strides are tried in increasing order, and a larger stride cannot beat a full run.
            if best.1 == LONGEST_RUN && best.0 <= stride {
                break;
            }
            let candidate = run(stride);
            let is_better = candidate.1 > best.1 || (candidate.1 == best.1 && candidate.0 < best.0);
            // Early in a batch, adjacent ranks look like a run, but never a long run.
            if is_better && candidate.1 >= self.longest_run_yet {
                best = candidate;
            }
        }
        best
    }
}

/// Appends `position`, and returns the oldest entry if that had to be evicted.
fn push_bounded(queue: &mut VecDeque<u64>, position: u64) -> Option<u64> {
    queue.push_back(position);
    (queue.len() > HISTORY_LEN).then(|| queue.pop_front())?
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOM: u64 = 512;

    /// How many of `positions` were not predicted, and how many predictions were never used.
    fn simulate(positions: &[u64]) -> (usize, usize) {
        let mut strides = StridePredictor::default();
        let mut predicted = HashSet::new();
        let mut missed = 0;
        for &position in positions {
            missed += usize::from(!predicted.remove(&position));
            // Once for each of two files.
            predicted.extend(
                [position; 2]
                    .into_iter()
                    .flat_map(|position| strides.step(position, ROOM).1),
            );
        }
        (missed, predicted.len())
    }

    /// `ranks` of `world` on one node, each with 4 workers that take batches at their own pace.
    fn node(ranks: u64, world: u64, batch: u64, consumed: u64) -> Vec<u64> {
        let worker = |number: u64| {
            let steps =
                (0..1000).map(move |step| (step / batch * 4 + number % 4) * batch + step % batch);
            steps.map(move |step| consumed + number / 4 + step * world)
        };
        let (mut workers, mut random): (Vec<_>, _) = (
            (0..4 * ranks).map(worker).collect(),
            fastrand::Rng::with_seed(0),
        );
        let mut positions = Vec::new();
        for _ in 0..1000 {
            random.shuffle(&mut workers);
            positions.extend(workers.iter_mut().filter_map(Iterator::next));
        }
        positions
    }

    #[test]
    fn one_reader_is_predicted_from_its_fourth_sample_at_any_stride_and_start() {
        for (start, stride) in [(0, 1), (5, 8), (1 << 40, 1000)] {
            let positions: Vec<_> = (0..500).map(|step| start + step * stride).collect();
            assert_eq!(simulate(&positions), (3, MAX_WINDOW as usize));
        }
    }

    #[test]
    fn workers_and_ranks_are_predicted_with_little_waste() {
        let jobs = [
            (1, 1, 16),
            (1, 16, 16),
            (8, 8, 16),
            (8, 64, 16),
            (8, 64, 2),
            (4, 16, 250),
        ];
        for (ranks, world, batch) in jobs {
            let positions = node(ranks, world, batch, 12_345);
            let (missed, wasted) = simulate(&positions);
            let allowed = positions.len() / 20;
            // Positions still prefetched when the readers stop count as wasted.
            assert!(
                missed < allowed && wasted < ROOM as usize + allowed,
                "{ranks} of {world}, batches of {batch}: {missed}, {wasted}"
            );
        }
    }

    #[test]
    fn a_reader_with_another_stride_is_predicted_once_its_run_is_as_long() {
        let later = (0..500).map(|step| 10_000 + step * 3);
        let positions: Vec<_> = (0..500).chain(later).collect();
        assert_eq!(simulate(&positions).0 as u64, 3 + LONGEST_RUN + 1);
    }

    #[test]
    fn random_positions_prefetch_next_to_nothing() {
        let mut random = fastrand::Rng::with_seed(0);
        let positions: Vec<_> = (0..2000).map(|_| random.u64(..10_000_000)).collect();
        assert!(simulate(&positions).1 < 50);
    }

    /// As [`simulate`], for readers that might be shuffling `count` positions.
    fn simulate_among(count: u64, positions: &[u64]) -> (usize, usize) {
        let mut strides = StridePredictor::default();
        let mut predicted = HashSet::new();
        let mut missed = 0;
        for &position in positions {
            missed += usize::from(!predicted.remove(&position));
            predicted.extend(strides.step_unless_shuffled(position, ROOM, count));
        }
        (missed, predicted.len())
    }

    #[test]
    fn a_shuffle_of_all_positions_is_never_taken_for_a_stride() {
        for (count, seeds) in [(20, 200), (100, 50), (1000, 5), (5000, 1)] {
            for seed in 0..seeds {
                let mut positions: Vec<_> = (0..count).collect();
                fastrand::Rng::with_seed(seed).shuffle(&mut positions);
                assert_eq!(simulate_among(count, &positions), (count as usize, 0));
            }
        }
    }

    #[test]
    fn the_fewer_the_positions_the_longer_the_run_that_rules_out_a_shuffle() {
        // The first n for which (2 / count)^(n - 1) is at most `BY_CHANCE`.
        for (count, missed) in [(50, 9), (1000, 5), (14_000, 4), (1_000_000, 3)] {
            let positions: Vec<_> = (0..50).collect();
            assert_eq!(simulate_among(count, &positions).0, missed);
        }
    }

    #[test]
    fn a_second_epoch_over_few_positions_is_predicted_like_the_first() {
        let epoch: Vec<_> = (0..500).collect();
        let missed = |epochs| simulate_among(500, &epoch.repeat(epochs)).0;
        assert_eq!(missed(2), 2 * missed(1));
    }

    #[test]
    fn a_sparse_subset_in_order_wastes_less_than_it_reads() {
        let mut random = fastrand::Rng::with_seed(0);
        let subset: Vec<_> = (0..50_000).filter(|_| random.u8(..10) == 0).collect();
        let (_, wasted) = simulate_among(50_000, &subset);
        assert!(wasted < subset.len(), "{wasted}");
    }

    #[test]
    fn workers_are_not_taken_for_a_shuffle() {
        let apart = |starts: [u64; 4], stride: u64| {
            (0..1000).flat_map(move |step| starts.map(|start| start + step * stride))
        };
        let jobs = [
            ("batches of 1", node(1, 1, 1, 0)),
            ("batches of 16", node(1, 1, 16, 0)),
            ("batches of 250", node(1, 1, 250, 0)),
            ("two ranks of 8", node(2, 8, 16, 0)),
            ("quarters", apart([0, 1000, 2000, 3000], 1).collect()),
            ("one lags", apart([0, 2001, 2002, 2003], 4).collect()),
        ];
        for (job, positions) in jobs {
            let count = positions.iter().max().unwrap() + 1;
            let (missed, _) = simulate_among(count, &positions);
            assert!(missed < positions.len() / 20, "{job}: {missed}");
        }
    }

    #[test]
    fn a_second_epoch_in_the_same_order_is_predicted_again() {
        let positions: Vec<_> = (0..2000).chain(0..2000).collect();
        assert_eq!(simulate(&positions).0, 6);
    }

    fn after(positions: impl IntoIterator<Item = u64>) -> StridePredictor {
        let mut strides = StridePredictor::default();
        for position in positions {
            strides.step(position, ROOM);
        }
        strides
    }

    /// Positions that are opened in falling order form no run, until a higher one follows.
    #[test]
    fn the_longest_run_gives_the_stride_and_the_smaller_stride_wins_a_tie() {
        assert_eq!(after([99, 95, 90]).step(100, ROOM).0, 5);
        assert_eq!(after([98, 96, 95, 90]).step(100, ROOM).0, 2);
        let latest_is_5 = [1000, 1005, 1010, 98, 96, 95, 90];
        assert_eq!(after(latest_is_5).step(100, ROOM).0, 2);

        let evens = (0..100).rev().map(|half| 2 * half);
        let latest_is_4 = [1000, 1004, 1008, 199].into_iter().chain(evens);
        assert_eq!(after(latest_is_4).step(200, ROOM).0, 2);
    }

    #[test]
    fn a_position_reopened_after_more_than_1024_others_starts_a_new_epoch() {
        let next_stride = |reopened| after((0..1100).chain([reopened])).step(1100, ROOM).0;
        assert_eq!([1099 - 1024, 1099 - 1025].map(next_stride), [1, 0]);
    }

    #[test]
    fn memory_does_not_grow_with_the_positions_opened() {
        let strides = after(0..17_000);
        let held = [strides.opened.len(), strides.prefetched.len()];
        assert_eq!(held, [16_384; 2]);
    }
}

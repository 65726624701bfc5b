//! The look-ahead policy: which positions come next, given those that have been opened.
//!
//! A rank reads every Nth position, and its workers take batches of those in turn; several ranks may
//! share the mount. So arrivals are in no order, but behind each lies an unbroken run of earlier ones
//! at its rank's stride, and no other stride has a longer one for long. Nothing here does I/O.

use std::collections::{BTreeMap, HashSet, VecDeque};

/// Both this and the next exceed the ranks on a node, whose positions lie side by side.
const NEIGHBOURS: usize = 32;
const LONGEST_RUN: u64 = 32;
/// Two positions always have a stride.
const SHORTEST_RUN: u64 = 2;
/// Holds a few batches of each of a node's workers.
const REMEMBERED: usize = 16 * 1024;
/// A sample's files are opened within this many other samples. Later than that is another epoch.
const SAME_VISIT: u64 = 1024;

#[derive(Default)]
pub(super) struct Strides {
    /// Each position, with the number of the step that first opened it.
    opened: BTreeMap<u64, u64>,
    opened_in_order: VecDeque<u64>,
    ordered: HashSet<u64>,
    ordered_in_order: VecDeque<u64>,
    steps: u64,
    latest_stride: u64,
}

impl Strides {
    /// The stride that `position` is on, and those of the next `widest` on it that are newly due.
    pub(super) fn step(&mut self, position: u64, widest: u64) -> (u64, Vec<u64>) {
        match self.opened.get(&position) {
            Some(step) if self.steps - step <= SAME_VISIT => return (0, Vec::new()),
            Some(_) => *self = Self::default(),
            None => {}
        }
        let (stride, run) = self.best_stride(position);
        self.steps += 1;
        self.opened.insert(position, self.steps);
        if let Some(oldest) = push_bounded(&mut self.opened_in_order, position) {
            self.opened.remove(&oldest);
        }
        if run < SHORTEST_RUN {
            return (0, Vec::new());
        }
        self.latest_stride = stride;
        // A reader that stops after a few samples has wasted only a few.
        let coming = (1..=(run * run).min(widest))
            .filter_map(|steps| position.checked_add(steps.checked_mul(stride)?));
        let due: Vec<_> = coming
            .filter(|next| !self.ordered.contains(next) && !self.opened.contains_key(next))
            .collect();
        for &next in &due {
            self.ordered.insert(next);
            if let Some(oldest) = push_bounded(&mut self.ordered_in_order, next) {
                self.ordered.remove(&oldest);
            }
        }
        (stride, due)
    }

    /// The stride with the longest run behind `position`, and that run.
    fn best_stride(&self, position: u64) -> (u64, u64) {
        let run = |stride: u64| {
            let is_opened = |steps: &u64| {
                let earlier = steps
                    .checked_mul(stride)
                    .and_then(|back| position.checked_sub(back));
                stride > 0 && earlier.is_some_and(|earlier| self.opened.contains_key(&earlier))
            };
            (
                stride,
                (1..=LONGEST_RUN).take_while(is_opened).count() as u64,
            )
        };
        let mut best = run(self.latest_stride);
        for (&earlier, _) in self.opened.range(..position).rev().take(NEIGHBOURS) {
            // The nearest neighbours come first, and none further back can do better than a full run.
            let candidate = run(position - earlier);
            if candidate.1 > best.1 || (candidate.1 == best.1 && candidate.0 < best.0) {
                best = candidate;
            }
            if best.1 == LONGEST_RUN && best.0 <= candidate.0 {
                break;
            }
        }
        best
    }
}

/// Returns what has dropped out at the other end.
fn push_bounded(queue: &mut VecDeque<u64>, position: u64) -> Option<u64> {
    queue.push_back(position);
    (queue.len() > REMEMBERED).then(|| queue.pop_front())?
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `positions` were not foreseen, and how many were foreseen in vain.
    fn play(positions: &[u64]) -> (usize, usize) {
        let (mut strides, mut foreseen, mut missed) = (Strides::default(), HashSet::new(), 0);
        for &position in positions {
            missed += usize::from(!foreseen.remove(&position));
            // Once for each of two files.
            foreseen.extend(
                [position; 2]
                    .into_iter()
                    .flat_map(|position| strides.step(position, 64).1),
            );
        }
        (missed, foreseen.len())
    }

    /// `ranks` of `world` on one node, each with 4 workers that take batches of 16 at their own pace.
    fn node(ranks: u64, world: u64, consumed: u64) -> Vec<u64> {
        let worker = |number: u64| {
            let steps = (0..1000).map(move |step| step / 16 * 64 + number % 4 * 16 + step % 16);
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
    fn one_reader_is_foreseen_from_its_fourth_sample_at_any_stride_and_start() {
        for (start, stride) in [(0, 1), (5, 8), (1 << 40, 1000)] {
            let positions: Vec<_> = (0..500).map(|step| start + step * stride).collect();
            assert_eq!(play(&positions), (3, 64));
        }
    }

    #[test]
    fn workers_and_ranks_are_foreseen_with_little_waste() {
        for (ranks, world) in [(1, 1), (1, 16), (8, 8), (8, 64)] {
            let positions = node(ranks, world, 12_345);
            let (missed, wasted) = play(&positions);
            let allowed = positions.len() / 20;
            assert!(
                missed < allowed && wasted < 2 * allowed,
                "{ranks} of {world}: {missed}, {wasted}"
            );
        }
    }

    #[test]
    fn random_positions_order_next_to_nothing() {
        let mut random = fastrand::Rng::with_seed(0);
        let positions: Vec<_> = (0..2000).map(|_| random.u64(..10_000_000)).collect();
        assert!(play(&positions).1 < 50);
    }

    #[test]
    fn a_second_epoch_in_the_same_order_is_foreseen_again() {
        let positions: Vec<_> = (0..2000).chain(0..2000).collect();
        assert_eq!(play(&positions).0, 6);
    }
}

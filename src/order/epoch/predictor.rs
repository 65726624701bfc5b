//! Predicts which resharded files will be opened next. Does no I/O.
//!
//! Loaders deal the files out in turn, to ranks and then to workers, so this node's files are
//! evenly spaced. But a loader may also shuffle their names. So a prediction is acted on only while
//! predictions come true.

use std::collections::VecDeque;

/// More than the readers on a node.
const HISTORY_LEN: usize = 1024;
/// The spacing is taken from this many windows, so that it follows a change of loader.
const SPACING_HISTORY: usize = 16;

#[derive(Default)]
pub(super) struct WindowPredictor {
    started: VecDeque<u64>,
    predicted: VecDeque<u64>,
    has_finished_one: bool,
}

impl WindowPredictor {
    /// Records that a reader has started on `window`. Returns whether to trust the prediction of
    /// what that reader does next.
    pub(super) fn start(&mut self, window: u64) -> bool {
        if self.started.contains(&window) {
            // The epoch is being read again.
            *self = Self::default();
        }
        remember(&mut self.started, window);
        // Nothing could predict each reader's first window.
        !self.has_finished_one || self.predicted.contains(&window)
    }

    pub(super) fn finish(&mut self) {
        self.has_finished_one = true;
    }

    /// The next window for the reader of each of `reading`, which is in ascending order. Then the
    /// window after that for each, and so on, `depth` times.
    pub(super) fn predict(&mut self, reading: &[u64], depth: usize) -> Vec<u64> {
        let spacing = self.spacing();
        let mut next = Vec::new();
        for _ in 0..depth {
            let earlier = next.len();
            let mut latest = 0;
            for &window in reading {
                let is_free = |window: &u64| {
                    !self.started.contains(window) && !next[..earlier].contains(window)
                };
                let mut candidates = (1..).map(|steps| latest.max(window) + steps * spacing);
                latest = candidates.find(is_free).expect("the range has no end");
                next.push(latest);
            }
        }
        for &window in &next {
            if !self.predicted.contains(&window) {
                remember(&mut self.predicted, window);
            }
        }
        next
    }

    /// The largest step that leads from any recent window to all the others.
    fn spacing(&self) -> u64 {
        let latest = self.started.back().copied().unwrap_or(0);
        let recent = self.started.iter().rev().take(SPACING_HISTORY);
        let distances = recent.map(|window| window.abs_diff(latest));
        distances.fold(0, greatest_common_divisor).max(1)
    }
}

fn remember(history: &mut VecDeque<u64>, window: u64) {
    history.push_back(window);
    if history.len() > HISTORY_LEN {
        history.pop_front();
    }
}

fn greatest_common_divisor(first: u64, second: u64) -> u64 {
    match second {
        0 => first,
        _ => greatest_common_divisor(second, first % second),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The windows that are prefetched while `rounds` of windows are read, each round at once.
    fn prefetched(rounds: &[&[u64]]) -> Vec<Vec<u64>> {
        let mut predictor = WindowPredictor::default();
        let read = |windows: &&[u64]| {
            let trusted: Vec<_> = windows
                .iter()
                .map(|&window| predictor.start(window))
                .collect();
            let next = predictor.predict(windows, 1).into_iter().zip(trusted);
            predictor.finish();
            next.filter_map(|(next, is_trusted)| is_trusted.then_some(next))
                .collect()
        };
        rounds.iter().map(read).collect()
    }

    #[test]
    fn each_worker_gets_one_window_ahead() {
        assert_eq!(prefetched(&[&[5], &[6]]), [[6], [7]]);
        assert_eq!(
            prefetched(&[&[0, 1, 2], &[3, 4, 5]]),
            [[3, 4, 5], [6, 7, 8]]
        );
    }

    #[test]
    fn a_deeper_prediction_follows_each_reader() {
        let two_ahead = |reading: &[u64]| {
            let mut predictor = WindowPredictor::default();
            assert!(reading.iter().all(|&window| predictor.start(window)));
            predictor.predict(reading, 2)
        };
        assert_eq!(two_ahead(&[0, 1, 2]), [3, 4, 5, 6, 7, 8]);
        assert_eq!(two_ahead(&[1, 4]), [7, 10, 13, 16]);
        assert_eq!(two_ahead(&[0, 1, 50]), [2, 3, 51, 4, 5, 52]);
    }

    #[test]
    fn windows_of_other_nodes_are_skipped() {
        assert_eq!(prefetched(&[&[1, 4], &[7, 10]]), [[7, 10], [13, 16]]);
        let alone = prefetched(&[&[0], &[4], &[8]]);
        assert_eq!(alone, [vec![1], vec![], vec![12]]);
    }

    #[test]
    fn prefetching_stops_when_the_names_are_shuffled() {
        let windows = prefetched(&[&[30], &[7], &[90], &[52]]);
        assert_eq!(windows.concat(), [31]);
    }

    #[test]
    fn a_second_pass_is_prefetched_like_the_first() {
        assert_eq!(prefetched(&[&[0], &[1], &[0], &[1]]), [[1], [2], [1], [2]]);
    }
}

//! The windows that an epoch holds, the phase of each, and when idle ones are let go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::predictor::WindowPredictor;
use super::progress::Progress;
use super::window::{Loader, Window};

/// How long an idle window is held if it is finished, or was only looked at.
const BRIEF_HOLD: Duration = Duration::from_secs(2);
/// How long an idle window is held otherwise. It outlasts most checkpoints.
const LONG_HOLD: Duration = Duration::from_secs(120);
/// The fewest samples by which other readers must overtake a window's before it counts as left.
const MIN_OVERTAKEN: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Samples are loaded as they are asked for.
    Opened,
    Prefetched,
    Reading {
        is_predictable: bool,
    },
    /// Its reader stopped near the start. Only its progress is kept.
    Paused {
        is_predictable: bool,
    },
    Finished,
}

pub(super) struct HeldWindow {
    pub(super) window: Arc<Window>,
    /// Shared with each read in progress. A fetch in the background stops once all are dropped.
    pub(super) users: Arc<()>,
    pub(super) phase: Phase,
    pub(super) was_prefetched: bool,
    /// Starts again when the window is finished, to notice a second pass.
    pub(super) progress: Progress,
    /// The groups of files that readers have used here.
    pub(super) used: Vec<usize>,
    /// The groups that are being fetched for the whole window.
    pub(super) fetched: Vec<usize>,
    pub(super) last_used: Instant,
    /// [`State::samples_read`] at that time.
    pub(super) read_at_last_use: u64,
}

impl HeldWindow {
    pub(super) fn is_reading(&self) -> bool {
        matches!(self.phase, Phase::Reading { .. })
    }

    pub(super) fn is_fetched(&self) -> bool {
        self.is_reading() || self.phase == Phase::Prefetched
    }

    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.users) > 1
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) held: BTreeMap<u64, HeldWindow>,
    pub(super) predictor: WindowPredictor,
    pub(super) samples_read: u64,
    pub(super) has_review_timer: bool,
    pub(super) has_warned: bool,
}

impl State {
    pub(super) fn new_window(&self, loader: &Arc<Loader>, number: u64) -> Arc<Window> {
        let others = self.held.values().map(|held| &*held.window);
        Arc::new(Window::new(loader.clone(), number, others))
    }

    /// Drops the tables, and stops the fetch, of each window whose reader has only glanced at it.
    pub(super) fn pause_idle(&mut self, loader: &Arc<Loader>) {
        let glanced_at = |(&number, held): (&u64, &HeldWindow)| {
            let Phase::Reading { is_predictable } = held.phase else {
                return None;
            };
            let is_idle = !held.is_in_use() && held.last_used.elapsed() > BRIEF_HOLD;
            (is_idle && !held.was_prefetched && !held.progress.is_steady())
                .then_some((number, Phase::Paused { is_predictable }))
        };
        for (number, phase) in Vec::from_iter(self.held.iter().filter_map(glanced_at)) {
            let held = self.held.remove(&number).expect("it is held");
            let paused = HeldWindow {
                window: self.new_window(loader, number),
                users: Arc::default(),
                phase,
                fetched: Vec::new(),
                ..held
            };
            self.held.insert(number, paused);
        }
    }

    /// Readers that resume inside a window never finish it. Once they have finished the next one,
    /// `finished`, it must neither take up room nor have that one prefetched again.
    pub(super) fn leave_window_before(&mut self, finished: u64) {
        let Some(number) = finished.checked_sub(1) else {
            return;
        };
        let Some(held) = self.held.get_mut(&number).filter(|held| held.is_reading()) else {
            return;
        };
        if self.samples_read - held.read_at_last_use > held.window.order.len() / 2 {
            held.window.release([].into_iter());
            self.held.remove(&number);
        } else {
            // Another reader is still in it.
            held.phase = Phase::Reading {
                is_predictable: false,
            };
        }
    }

    pub(super) fn forget_idle(&mut self) {
        let samples_read = self.samples_read;
        let windows = self.held.len() as u64;
        let readers = self.held.values().filter(|held| held.is_reading()).count() as u64;
        self.held.retain(|_, held| {
            let quarter = held.window.order.len() / 4;
            // Readers take turns, so the more windows are held, the longer each has to wait.
            let (hold, max_overtaken) = match held.phase {
                // With a minimum here, the last samples of many small windows would fill the cache.
                Phase::Finished => (BRIEF_HOLD, readers.max(1) * quarter),
                Phase::Opened => (BRIEF_HOLD, quarter.max(MIN_OVERTAKEN)),
                _ => (LONG_HOLD, windows * quarter.max(MIN_OVERTAKEN)),
            };
            let is_overtaken = samples_read - held.read_at_last_use > max_overtaken;
            let is_kept = held.is_in_use() || !(is_overtaken || held.last_used.elapsed() > hold);
            if !is_kept && held.phase == Phase::Finished {
                held.window.release([].into_iter());
            }
            is_kept
        });
    }
}

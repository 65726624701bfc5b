//! Follows the readers of one epoch, and fetches and releases its windows around them.
//!
//! - A window is fetched as a whole once a reader has read a few of its samples, or at once for a
//!   reader with a plan.
//! - That fetch pauses if the reader stops early on, so that `file` or `head` costs little.
//! - The reader's next window is fetched while it reads this one, if both fit. Where windows
//!   are smaller than row groups, so are the windows after that.
//! - A window is released when all its positions have been read. Its last few samples stay a little
//!   longer, since their readers may still be opening files.
//! - So is the window in which readers resumed, once they have finished the next.
//! - Any other window that is left unfinished is forgotten, and the cache evicts it by age.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::admission::{Admission, Proposal};
use super::held::{HeldWindow, HeldWindows, Phase};
use super::plan::EpochPlan;
use super::progress::WindowProgress;
use super::visit::Visit;
use super::window::{Loader, Window};
use crate::error::Result;

/// The windows are reviewed this often, and also whenever one starts or ends.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// Prefetching reaches about this many row groups or compressed shards ahead, so that one arrives
/// while another is decoded.
const INDIVISIBLE_BLOCKS_AHEAD: u64 = 2;
/// Bounds the work of a review where windows are tiny.
const MAX_WINDOWS_AHEAD: u64 = 16;

/// The positions that a reader will read, in ascending runs.
pub(crate) type Plan = Arc<[Range<u64>]>;

#[derive(Clone)]
pub(super) enum Readers {
    /// One reader has said what it reads.
    Planned(Plan),
    /// All readers go through consecutive windows together. A window is fetched as a whole once
    /// `warm_up` of its samples have been read, so that a single look costs little.
    Together { warm_up: u64 },
    /// Each reader has a window to itself, and reads all of it.
    OnePerWindow,
}

/// A window that is expected to be read soon.
struct Expected {
    number: u64,
    /// The window that its reader is in now.
    reader: u64,
    /// Whether the reader will come to it straight from there.
    is_next: bool,
}

pub(super) struct EpochPrefetcher {
    loader: Arc<Loader>,
    admission: Admission,
    readers: Readers,
    state: Mutex<HeldWindows>,
}

impl EpochPrefetcher {
    /// Fails if a block's tables cannot fit in memory.
    pub(super) fn new(plan: Arc<EpochPlan>, readers: Readers) -> Result<Arc<Self>> {
        let loader = Arc::new(Loader::new(plan));
        loader.require_memory()?;
        let admission = Admission::new(loader.clone(), !matches!(readers, Readers::OnePerWindow));
        Ok(Arc::new(Self {
            loader,
            admission,
            readers,
            state: Mutex::default(),
        }))
    }

    pub(super) fn plan(&self) -> &EpochPlan {
        &self.loader.plan
    }

    /// Records that the files of `groups` are read at `positions`, which lie in window `number` and
    /// may be empty.
    pub(super) fn visit(
        self: &Arc<Self>,
        number: u64,
        positions: Range<u64>,
        groups: &[usize],
    ) -> Visit {
        let state = &mut *self.state.lock();
        self.hold(state, number);
        let held = state.windows.get_mut(&number).expect("it is held");
        let phase = held.phase;
        let was_steady = held.progress.is_steady();
        state.samples_read += held.progress.visit(positions);
        held.last_used = Instant::now();
        held.read_at_last_use = state.samples_read;
        let uses_more = !groups.iter().all(|group| held.used.contains(group));
        if uses_more {
            Arc::make_mut(&mut held.used).extend(groups);
        }
        let starts = self.starts(held);
        if starts {
            self.start(state, number);
        }

        let held = self.hold(state, number);
        if held.is_reading() && (starts || uses_more) {
            self.fetch_in_background(held);
        }
        let visit = held.visit();
        if held.phase != Phase::Finished && held.progress.is_complete() {
            self.finish(state, number);
        }
        let held = &state.windows[&number];
        if held.phase != phase || held.progress.is_steady() != was_steady {
            self.review(state);
        }
        visit
    }

    /// Whether the latest read shows that the window is being read through.
    fn starts(&self, held: &HeldWindow) -> bool {
        match (held.phase, &self.readers) {
            (Phase::Reading { .. }, _) => false,
            (Phase::Finished, _) => held.progress.count() > 2 * held.progress.max_recent(),
            (Phase::Opened, &Readers::Together { warm_up }) => held.progress.count() >= warm_up,
            (Phase::Opened | Phase::Prefetched | Phase::Paused { .. }, _) => true,
        }
    }

    fn start(&self, state: &mut HeldWindows, number: u64) {
        if let Readers::Planned(_) = self.readers {
            // The plan may have had only a part of them, so they would never be finished.
            state.windows.retain(|&earlier, held| {
                earlier >= number || !held.is_reading() || held.is_in_use()
            });
        }
        let held = state.windows.get_mut(&number).expect("it is held");
        if held.phase == Phase::Finished {
            // A second pass. What the first one fetched may be gone.
            held.window = Arc::new(Window::new(
                self.loader.clone(),
                number,
                [&*held.window].into_iter(),
            ));
        }
        let is_predictable = match (held.phase, &self.readers) {
            (_, Readers::Together { .. } | Readers::Planned(_)) => true,
            (Phase::Paused { is_predictable }, _) => is_predictable,
            (_, Readers::OnePerWindow) => state.predictor.start(number),
        };
        held.phase = Phase::Reading { is_predictable };
        held.started = Instant::now();
    }

    fn finish(&self, state: &mut HeldWindows, number: u64) {
        let held = state.windows.get_mut(&number).expect("it is held");
        held.window.release(held.progress.recent());
        held.progress = WindowProgress::new(held.window.order.positions.clone());
        held.phase = Phase::Finished;
        held.fetched = Arc::default();
        state.predictor.finish();
        if let Readers::Together { .. } = self.readers {
            state.leave_window_before(number);
        }
    }

    /// Fetches a window that is not being read yet, as its size may require.
    pub(super) async fn fetch_now(
        self: &Arc<Self>,
        number: u64,
        groups: &[usize],
    ) -> Result<Visit> {
        let mut visit = self.hold(&mut self.state.lock(), number).visit();
        visit.used = Arc::new(groups.iter().copied().collect());
        let check = || {
            self.admission
                .check_alone(&mut self.state.lock(), &visit.window, &visit.used)
        };
        check();
        visit
            .window
            .fetch_all(&self.plan().texts.stored(&visit.used), || true, check)
            .await?;
        self.hold(&mut self.state.lock(), number).last_used = Instant::now();
        Ok(visit)
    }

    fn hold<'a>(self: &Arc<Self>, state: &'a mut HeldWindows, number: u64) -> &'a mut HeldWindow {
        if !state.windows.contains_key(&number) {
            let window = state.new_window(&self.loader, number);
            self.insert(state, number, window);
        }
        state.windows.get_mut(&number).expect("it is held")
    }

    fn insert(self: &Arc<Self>, state: &mut HeldWindows, number: u64, window: Arc<Window>) {
        let held = HeldWindow {
            progress: WindowProgress::new(window.order.positions.clone()),
            window,
            users: Arc::default(),
            phase: Phase::Opened,
            was_prefetched: false,
            was_displaced: false,
            started: Instant::now(),
            used: Arc::default(),
            fetched: Arc::default(),
            last_used: Instant::now(),
            read_at_last_use: state.samples_read,
        };
        state.windows.insert(number, held);
        if !std::mem::replace(&mut state.has_review_timer, true) {
            tokio::spawn(review_while_held(Arc::downgrade(self)));
        }
    }

    fn fetch_in_background(self: &Arc<Self>, held: &mut HeldWindow) {
        let groups = Arc::<[_]>::from(self.plan().texts.stored(&held.used));
        if groups == held.fetched {
            return;
        }
        held.fetched = groups.clone();
        let prefetcher = Arc::downgrade(self);
        let window = held.window.clone();
        let users = Arc::downgrade(&held.users);
        tokio::spawn(async move {
            let is_wanted = || users.strong_count() > 0;
            // Each run that is loaded tells more of what the windows take.
            let check = || {
                if let Some(prefetcher) = prefetcher.upgrade() {
                    prefetcher.admission.update(&mut prefetcher.state.lock());
                }
            };
            // Errors are ignored here. The reader that needs these samples will retry and report them.
            let _ = window.fetch_all(&groups, is_wanted, check).await;
        });
    }

    fn review(self: &Arc<Self>, state: &mut HeldWindows) {
        let expected = self.expected_windows(state);
        for Expected { number, reader, .. } in &expected {
            let last_used = state.windows[reader].last_used;
            if let Some(held) = state
                .windows
                .get_mut(number)
                .filter(|held| held.phase == Phase::Prefetched)
            {
                held.last_used = last_used;
                held.read_at_last_use = state.samples_read;
            }
        }
        state.forget_idle();
        state.pause_idle(&self.loader);
        self.admission.update(state);
        for window in expected {
            // A later window must not take the room that this one needs.
            if !self.prefetch_if_it_fits(state, window) {
                break;
            }
        }
    }

    /// Every reader's next window comes first.
    fn expected_windows(&self, state: &mut HeldWindows) -> Vec<Expected> {
        let mut reading = state.numbers(|held| held.is_reading() && held.progress.is_steady());
        let depth = self.windows_ahead(reading.len() as u64);
        let next = match &self.readers {
            Readers::Planned(positions) => {
                // All that follow belong to the one reader, wherever it still is.
                reading.drain(..reading.len().saturating_sub(1));
                let after = |&number: &u64| self.planned_after(positions, number);
                std::iter::successors(reading.first().and_then(after), after)
                    .take(depth as usize)
                    .collect()
            }
            Readers::Together { .. } => (1..=depth)
                .flat_map(|ahead| reading.iter().map(move |number| number + ahead))
                .collect(),
            Readers::OnePerWindow => state.predictor.predict(&reading, depth as usize),
        };
        let expected = |(nth, number)| Expected {
            number,
            reader: reading[nth % reading.len()],
            is_next: nth < reading.len(),
        };
        let is_trusted = |window: &Expected| {
            window.number < self.plan().shuffle.windows()
                && state.windows[&window.reader].phase
                    == Phase::Reading {
                        is_predictable: true,
                    }
        };
        next.into_iter()
            .enumerate()
            .map(expected)
            .filter(is_trusted)
            .collect()
    }

    /// The first window after `number` that has any of `positions`.
    fn planned_after(&self, positions: &[Range<u64>], number: u64) -> Option<u64> {
        let shuffle = &self.plan().shuffle;
        let end = shuffle.positions(number).end;
        let run = positions
            .iter()
            .find(|run| run.end > end && !run.is_empty())?;
        Some(shuffle.window_at(run.start.max(end)))
    }

    /// How many windows to prefetch for each of `readers`.
    fn windows_ahead(&self, readers: u64) -> u64 {
        let window = self.plan().shuffle.mean_window;
        let block = self.plan().shuffle.largest_indivisible_block;
        let being_read = window.bytes.saturating_mul(readers).max(1);
        let ahead = block.bytes.saturating_mul(INDIVISIBLE_BLOCKS_AHEAD);
        ahead.div_ceil(being_read).clamp(1, MAX_WINDOWS_AHEAD)
    }

    /// Returns false if there is no room.
    fn prefetch_if_it_fits(self: &Arc<Self>, state: &mut HeldWindows, expected: Expected) -> bool {
        let Some(groups) = state
            .windows
            .get(&expected.reader)
            .filter(|held| held.is_reading())
            .map(|held| held.used.clone())
        else {
            return true;
        };
        let window = match state.windows.get(&expected.number) {
            Some(held) if held.is_reading() || held.phase == Phase::Finished => return true,
            Some(held) => held.window.clone(),
            None => state.new_window(&self.loader, expected.number),
        };
        let proposal = Proposal {
            window: &window,
            groups: &groups,
            is_next: expected.is_next,
        };
        if self.admission.reserve_ahead(state, Some(proposal)).is_err() {
            return false;
        }
        if !state.windows.contains_key(&expected.number) {
            self.insert(state, expected.number, window);
        }
        let held = self.hold(state, expected.number);
        held.phase = Phase::Prefetched;
        held.was_prefetched = true;
        Arc::make_mut(&mut held.used).extend(&*groups);
        self.fetch_in_background(held);
        true
    }
}

async fn review_while_held(prefetcher: Weak<EpochPrefetcher>) {
    loop {
        tokio::time::sleep(REVIEW_INTERVAL).await;
        let Some(prefetcher) = prefetcher.upgrade() else {
            return;
        };
        let state = &mut *prefetcher.state.lock();
        prefetcher.review(state);
        if state.windows.is_empty() {
            state.has_review_timer = false;
            return;
        }
    }
}

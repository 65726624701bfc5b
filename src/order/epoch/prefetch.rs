//! Follows the readers of one epoch, and fetches and releases its windows around them.
//!
//! - A window is fetched as a whole once a reader has read a few of its samples.
//! - That fetch pauses if the reader stops early on, so that `file` or `head` costs little.
//! - The reader's next window is fetched while it reads this one, if both fit. Where windows
//!   are smaller than row groups, so are the windows after that.
//! - A window is released when all its positions have been read. Its last few samples stay a little
//!   longer, since their readers may still be opening files.
//! - So is the window in which readers resumed, once they have finished the next.
//! - Any other window that is left unfinished is forgotten, and the cache evicts it by age.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::held::{HeldWindow, Phase, State};
use super::plan::EpochPlan;
use super::progress::Progress;
use super::shuffle::WindowOrder;
use super::window::{Loader, Window};
use crate::error::Result;
use crate::shard::SampleFiles;

/// The windows are reviewed this often, and also whenever one starts or ends.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// Prefetching reaches about this many row groups or compressed shards ahead, so that one arrives
/// while another is decoded.
const INDIVISIBLE_BLOCKS_AHEAD: u64 = 2;
/// Bounds the work of a review where windows are tiny.
const MAX_WINDOWS_AHEAD: u64 = 16;

#[derive(Clone, Copy)]
pub(super) enum Readers {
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

/// A window, as one read finds it.
pub(super) struct Visit {
    pub(super) window: Arc<Window>,
    /// Empty unless the window is being fetched as a whole.
    fetched: Vec<usize>,
    _user: Arc<()>,
}

impl Visit {
    /// Brings the whole window into the cache.
    pub(super) async fn fetch_all(&self, groups: &[usize]) -> Result<()> {
        self.window.fetch_all(groups, || true, || ()).await
    }

    /// For each of `groups`, the files of the sample at `position`.
    pub(super) async fn files(&self, position: u64, groups: &[usize]) -> Result<Vec<SampleFiles>> {
        let (run, index) = self.window.order.sample_at(position);
        match &self.fetched[..] {
            [] => self.window.load(run, groups).await?,
            // Groups that are loaded together share the stored bytes that both need.
            fetched => self.window.fetch(run, fetched).await?,
        }
        Ok(groups
            .iter()
            .map(|&group| self.window.files(run, group, index))
            .collect())
    }
}

pub(super) struct EpochPrefetcher {
    loader: Arc<Loader>,
    readers: Readers,
    state: Mutex<State>,
}

impl EpochPrefetcher {
    /// Fails if a window's tables cannot fit in memory. Each read needs `groups` groups of files.
    pub(super) fn new(plan: Arc<EpochPlan>, readers: Readers, groups: usize) -> Result<Arc<Self>> {
        let loader = Arc::new(Loader::new(plan));
        loader.require_memory(groups)?;
        Ok(Arc::new(Self {
            loader,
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
        let held = state.held.get_mut(&number).expect("it is held");
        let was_steady = held.progress.is_steady();
        state.samples_read += held.progress.visit(positions);
        held.last_used = Instant::now();
        held.read_at_last_use = state.samples_read;
        add_all(&mut held.used, groups);

        let phase = held.phase;
        let starts = match (phase, self.readers) {
            (Phase::Reading { .. }, _) => false,
            (Phase::Finished, _) => held.progress.count() > 2 * held.progress.max_recent(),
            (Phase::Opened, Readers::Together { warm_up }) => held.progress.count() >= warm_up,
            (Phase::Opened | Phase::Prefetched | Phase::Paused { .. }, _) => true,
        };
        if starts {
            if phase == Phase::Finished {
                // A second pass. What the first one fetched may be gone.
                let others = [&*held.window].into_iter();
                held.window = Arc::new(Window::new(self.loader.clone(), number, others));
            }
            let is_predictable = match (phase, self.readers) {
                (Phase::Paused { is_predictable }, _) => is_predictable,
                (_, Readers::Together { .. }) => true,
                (_, Readers::OnePerWindow) => state.predictor.start(number),
            };
            held.phase = Phase::Reading { is_predictable };
        }
        if held.is_reading() {
            self.fetch_in_background(held, &held.used.clone());
        }
        let visit = Visit {
            window: held.window.clone(),
            fetched: held.fetched.clone(),
            _user: held.users.clone(),
        };
        if held.phase != Phase::Finished && held.progress.is_complete() {
            held.window.release(held.progress.recent());
            held.progress = Progress::new(held.window.order.positions.clone());
            held.phase = Phase::Finished;
            held.fetched = Vec::new();
            state.predictor.finish();
        }
        if held.phase != phase || held.progress.is_steady() != was_steady {
            if held.phase == Phase::Finished && matches!(self.readers, Readers::Together { .. }) {
                state.leave_window_before(number);
            }
            self.review(state);
        }
        visit
    }

    /// Fetches a window that is not being read yet, as its size may require.
    pub(super) async fn fetch_now(
        self: &Arc<Self>,
        number: u64,
        groups: &[usize],
    ) -> Result<Visit> {
        let (window, _user) = {
            let state = &mut *self.state.lock();
            let held = self.hold(state, number);
            (held.window.clone(), held.users.clone())
        };
        let check = || self.warn_unless_all_fit(&mut self.state.lock(), &[&window.order], groups);
        window.fetch_all(groups, || true, check).await?;
        self.hold(&mut self.state.lock(), number).last_used = Instant::now();
        Ok(Visit {
            window,
            fetched: groups.to_vec(),
            _user,
        })
    }

    fn hold<'a>(self: &Arc<Self>, state: &'a mut State, number: u64) -> &'a mut HeldWindow {
        if !state.held.contains_key(&number) {
            let window = state.new_window(&self.loader, number);
            self.insert(state, number, window);
        }
        state.held.get_mut(&number).expect("it is held")
    }

    fn insert(self: &Arc<Self>, state: &mut State, number: u64, window: Arc<Window>) {
        let held = HeldWindow {
            progress: Progress::new(window.order.positions.clone()),
            window,
            users: Arc::default(),
            phase: Phase::Opened,
            was_prefetched: false,
            used: Vec::new(),
            fetched: Vec::new(),
            last_used: Instant::now(),
            read_at_last_use: state.samples_read,
        };
        state.held.insert(number, held);
        if !std::mem::replace(&mut state.has_review_timer, true) {
            tokio::spawn(review_while_held(Arc::downgrade(self)));
        }
    }

    fn fetch_in_background(self: &Arc<Self>, held: &mut HeldWindow, groups: &[usize]) {
        if !add_all(&mut held.fetched, groups) {
            return;
        }
        let prefetcher = self.clone();
        let window = held.window.clone();
        let groups = held.fetched.clone();
        let users = Arc::downgrade(&held.users);
        tokio::spawn(async move {
            let is_wanted = || users.strong_count() > 0;
            let check = || prefetcher.warn_unless_readers_fit(&mut prefetcher.state.lock());
            // Errors are ignored here. The reader that needs these samples will retry and report them.
            let _ = window.fetch_all(&groups, is_wanted, check).await;
        });
    }

    fn review(self: &Arc<Self>, state: &mut State) {
        let expected = self.expected_windows(state);
        for Expected { number, reader, .. } in &expected {
            let last_used = state.held[reader].last_used;
            if let Some(held) = state
                .held
                .get_mut(number)
                .filter(|it| it.phase == Phase::Prefetched)
            {
                held.last_used = last_used;
                held.read_at_last_use = state.samples_read;
            }
        }
        state.forget_idle();
        state.pause_idle(&self.loader);
        for window in expected {
            // A later window must not take the room that this one needs.
            if !self.prefetch_if_it_fits(state, window) {
                break;
            }
        }
        self.warn_unless_readers_fit(state);
    }

    /// Every reader's next window comes first.
    fn expected_windows(&self, state: &mut State) -> Vec<Expected> {
        let is_steady =
            |(_, held): &(&u64, &HeldWindow)| held.is_reading() && held.progress.is_steady();
        let reading: Vec<u64> = state
            .held
            .iter()
            .filter(is_steady)
            .map(|(&it, _)| it)
            .collect();
        let depth = self.windows_ahead(reading.len() as u64);
        let next = match self.readers {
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
                && state.held[&window.reader].phase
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

    /// How many windows to prefetch for each of `readers`.
    fn windows_ahead(&self, readers: u64) -> u64 {
        let window = self.plan().shuffle.mean_window;
        let block = self.plan().shuffle.largest_indivisible_block;
        let being_read = window.bytes.saturating_mul(readers).max(1);
        let ahead = block.bytes.saturating_mul(INDIVISIBLE_BLOCKS_AHEAD);
        ahead.div_ceil(being_read).clamp(1, MAX_WINDOWS_AHEAD)
    }

    /// Returns false if there is no room.
    fn prefetch_if_it_fits(self: &Arc<Self>, state: &mut State, expected: Expected) -> bool {
        let Expected {
            number,
            reader,
            is_next,
        } = expected;
        let Some(groups) = &state.held.get(&reader).map(|held| held.used.clone()) else {
            return true;
        };
        let window = match state.held.get(&number) {
            Some(held) if held.is_reading() || held.phase == Phase::Finished => return true,
            Some(held) => held.window.clone(),
            None => state.new_window(&self.loader, number),
        };
        let fetched = state.held.iter().filter(|(_, held)| held.is_fetched());
        let mut all: BTreeMap<_, _> = fetched
            .map(|(&it, held)| (it, &held.window.order))
            .collect();
        all.insert(number, &window.order);
        let mut amount = WindowOrder::amount_to_hold(&Vec::from_iter(all.into_values()));
        if !is_next {
            // Eviction by age reaches the windows being read once they nearly fill the cache. That
            // risk is taken only for a next window.
            amount = amount + self.plan().shuffle.mean_window;
        }
        if !self.loader.fits(amount, groups) {
            return false;
        }
        if !state.held.contains_key(&number) {
            self.insert(state, number, window);
        }
        let held = self.hold(state, number);
        held.phase = Phase::Prefetched;
        held.was_prefetched = true;
        self.fetch_in_background(held, groups);
        true
    }

    fn warn_unless_readers_fit(&self, state: &mut State) {
        let mut windows = Vec::new();
        let mut groups = Vec::new();
        for held in state.held.values().filter(|held| held.is_reading()) {
            windows.push(held.window.clone());
            add_all(&mut groups, &held.used);
        }
        let orders: Vec<_> = windows.iter().map(|window| &window.order).collect();
        self.warn_unless_all_fit(state, &orders, &groups);
    }

    fn warn_unless_all_fit(&self, state: &mut State, windows: &[&WindowOrder], groups: &[usize]) {
        let amount = WindowOrder::amount_to_hold(windows);
        if !state.has_warned && !self.loader.fits(amount, groups) {
            state.has_warned = true;
            (self.plan().list.as_shard().stats()).warn(&self.loader.warning(
                windows.len(),
                amount,
                groups,
            ));
        }
    }
}

/// Adds the members of `more` that `groups` lacks, and says whether there were any.
fn add_all(groups: &mut Vec<usize>, more: &[usize]) -> bool {
    let len = groups.len();
    for group in more {
        if !groups.contains(group) {
            groups.push(*group);
        }
    }
    groups.len() > len
}

async fn review_while_held(prefetcher: Weak<EpochPrefetcher>) {
    loop {
        tokio::time::sleep(REVIEW_INTERVAL).await;
        let Some(prefetcher) = prefetcher.upgrade() else {
            return;
        };
        let state = &mut *prefetcher.state.lock();
        prefetcher.review(state);
        if state.held.is_empty() {
            state.has_review_timer = false;
            return;
        }
    }
}

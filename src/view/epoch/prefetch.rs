//! Follows the readers of one epoch, and fetches and releases its windows around them.
//!
//! - A window is fetched as a whole once a reader has read a few of its samples.
//! - That fetch pauses if the reader stops early on, so that `file` or `head` costs little.
//! - The reader's next window is fetched while it reads this one, if both fit.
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

use super::plan::EpochPlan;
use super::predictor::WindowPredictor;
use super::progress::Progress;
use super::shuffle::WindowOrder;
use super::window::{Loader, Window};
use crate::error::Result;

/// The windows are reviewed this often, and also whenever one starts or ends.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// How long an idle window is held if it is finished, or was only looked at.
const BRIEF_HOLD: Duration = Duration::from_secs(2);
/// How long an idle window is held otherwise. It outlasts most checkpoints.
const LONG_HOLD: Duration = Duration::from_secs(120);
/// The fewest samples by which other readers must overtake a window's before it counts as left.
const MIN_OVERTAKEN: u64 = 1024;

#[derive(Clone, Copy)]
pub(super) enum Readers {
    /// All readers go through consecutive windows together. A window is fetched as a whole once
    /// `warm_up` of its samples have been read, so that a single look costs little.
    Together { warm_up: u64 },
    /// Each reader has a window to itself, and reads all of it.
    OnePerWindow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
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

struct HeldWindow {
    window: Arc<Window>,
    /// Shared with each read in progress. A fetch in the background stops once all are dropped.
    users: Arc<()>,
    phase: Phase,
    was_prefetched: bool,
    /// Starts again when the window is finished, to notice a second pass.
    progress: Progress,
    /// The groups of files that readers have used here.
    used: Vec<usize>,
    /// The groups that are being fetched for the whole window.
    fetched: Vec<usize>,
    last_used: Instant,
    /// [`State::samples_read`] at that time.
    read_at_last_use: u64,
}

impl HeldWindow {
    fn is_reading(&self) -> bool {
        matches!(self.phase, Phase::Reading { .. })
    }

    fn is_fetched(&self) -> bool {
        self.is_reading() || self.phase == Phase::Prefetched
    }

    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.users) > 1
    }
}

#[derive(Default)]
struct State {
    held: BTreeMap<u64, HeldWindow>,
    predictor: WindowPredictor,
    samples_read: u64,
    has_review_timer: bool,
    has_warned: bool,
}

/// A window, as one read finds it.
pub(super) struct Visit {
    pub(super) window: Arc<Window>,
    /// Empty unless the window is being fetched as a whole.
    fetched: Vec<usize>,
    _user: Arc<()>,
}

impl Visit {
    /// Makes the files of `groups` in `run` ready to be read.
    pub(super) async fn prepare(&self, run: usize, groups: &[usize]) -> Result<()> {
        match &self.fetched[..] {
            [] => self.window.load(run, groups).await,
            // Groups that are loaded together share the stored bytes that both need.
            fetched => self.window.fetch(run, fetched).await,
        }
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
        (held.last_used, held.read_at_last_use) = (Instant::now(), state.samples_read);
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
            (held.phase, held.fetched) = (Phase::Finished, Vec::new());
            state.predictor.finish();
        }
        if held.phase != phase || held.progress.is_steady() != was_steady {
            if held.phase == Phase::Finished && matches!(self.readers, Readers::Together { .. }) {
                leave_window_before(state, number);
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
    ) -> Result<Arc<Window>> {
        let (window, _user) = {
            let state = &mut *self.state.lock();
            let held = self.hold(state, number);
            (held.window.clone(), held.users.clone())
        };
        let check = || self.warn_unless_all_fit(&mut self.state.lock(), &[&window.order], groups);
        window.fetch_all(groups, || true, check).await?;
        self.hold(&mut self.state.lock(), number).last_used = Instant::now();
        Ok(window)
    }

    fn hold<'a>(self: &Arc<Self>, state: &'a mut State, number: u64) -> &'a mut HeldWindow {
        if !state.held.contains_key(&number) {
            let window = self.new_window(state, number);
            self.insert(state, number, window);
        }
        state.held.get_mut(&number).expect("it is held")
    }

    fn new_window(&self, state: &State, number: u64) -> Arc<Window> {
        let others = state.held.values().map(|held| &*held.window);
        Arc::new(Window::new(self.loader.clone(), number, others))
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
        let (prefetcher, window, groups) =
            (self.clone(), held.window.clone(), held.fetched.clone());
        let users = Arc::downgrade(&held.users);
        tokio::spawn(async move {
            let is_wanted = || users.strong_count() > 0;
            let check = || prefetcher.warn_unless_readers_fit(&mut prefetcher.state.lock());
            // Errors are ignored here. The reader that needs these samples will retry and report them.
            let _ = window.fetch_all(&groups, is_wanted, check).await;
        });
    }

    fn review(self: &Arc<Self>, state: &mut State) {
        let next = self.next_windows(state);
        for &(next, reader) in &next {
            let last_used = state.held[&reader].last_used;
            if let Some(held) = state
                .held
                .get_mut(&next)
                .filter(|it| it.phase == Phase::Prefetched)
            {
                (held.last_used, held.read_at_last_use) = (last_used, state.samples_read);
            }
        }
        forget_idle(state);
        self.pause_idle(state);
        for (next, reader) in next {
            if let Some(groups) = state.held.get(&reader).map(|held| held.used.clone()) {
                self.prefetch_if_it_fits(state, next, &groups);
            }
        }
        self.warn_unless_readers_fit(state);
    }

    /// Drops the tables, and stops the fetch, of each window whose reader has only glanced at it.
    fn pause_idle(&self, state: &mut State) {
        let glanced_at = |(&number, held): (&u64, &HeldWindow)| {
            let Phase::Reading { is_predictable } = held.phase else {
                return None;
            };
            let is_idle = !held.is_in_use() && held.last_used.elapsed() > BRIEF_HOLD;
            (is_idle && !held.was_prefetched && !held.progress.is_steady())
                .then_some((number, Phase::Paused { is_predictable }))
        };
        for (number, phase) in Vec::from_iter(state.held.iter().filter_map(glanced_at)) {
            let held = state.held.remove(&number).expect("it is held");
            let paused = HeldWindow {
                window: self.new_window(state, number),
                users: Arc::default(),
                phase,
                fetched: Vec::new(),
                ..held
            };
            state.held.insert(number, paused);
        }
    }

    /// Each window that is expected to be read next, with the window that its reader is in now.
    fn next_windows(&self, state: &mut State) -> Vec<(u64, u64)> {
        let is_steady =
            |(_, held): &(&u64, &HeldWindow)| held.is_reading() && held.progress.is_steady();
        let reading: Vec<u64> = state
            .held
            .iter()
            .filter(is_steady)
            .map(|(&it, _)| it)
            .collect();
        let next = match self.readers {
            Readers::Together { .. } => reading.iter().map(|number| number + 1).collect(),
            Readers::OnePerWindow => state.predictor.predict(&reading),
        };
        let is_expected = |&(next, reader): &(u64, u64)| {
            next < self.plan().shuffle.windows()
                && state.held[&reader].phase
                    == Phase::Reading {
                        is_predictable: true,
                    }
        };
        next.into_iter().zip(reading).filter(is_expected).collect()
    }

    fn prefetch_if_it_fits(self: &Arc<Self>, state: &mut State, number: u64, groups: &[usize]) {
        let window = match state.held.get(&number) {
            Some(held) if held.is_reading() || held.phase == Phase::Finished => return,
            Some(held) => held.window.clone(),
            None => self.new_window(state, number),
        };
        let fetched = state.held.iter().filter(|(_, held)| held.is_fetched());
        let mut all: BTreeMap<_, _> = fetched
            .map(|(&it, held)| (it, &held.window.order))
            .collect();
        all.insert(number, &window.order);
        if !(self.loader).fits(&Vec::from_iter(all.into_values()), groups) {
            return;
        }
        if !state.held.contains_key(&number) {
            self.insert(state, number, window);
        }
        let held = self.hold(state, number);
        (held.phase, held.was_prefetched) = (Phase::Prefetched, true);
        self.fetch_in_background(held, groups);
    }

    fn warn_unless_readers_fit(&self, state: &mut State) {
        let (mut windows, mut groups) = (Vec::new(), Vec::new());
        for held in state.held.values().filter(|held| held.is_reading()) {
            windows.push(held.window.clone());
            add_all(&mut groups, &held.used);
        }
        let orders: Vec<_> = windows.iter().map(|window| &window.order).collect();
        self.warn_unless_all_fit(state, &orders, &groups);
    }

    fn warn_unless_all_fit(&self, state: &mut State, windows: &[&WindowOrder], groups: &[usize]) {
        if !state.has_warned && !self.loader.fits(windows, groups) {
            state.has_warned = true;
            (self.loader.fetcher().stats()).warn(&self.loader.warning(windows, groups));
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

/// Readers that resume inside a window never finish it. Once they have finished the next one,
/// `finished`, it must neither take up room nor have that one prefetched again.
fn leave_window_before(state: &mut State, finished: u64) {
    let Some(number) = finished.checked_sub(1) else {
        return;
    };
    let Some(held) = state.held.get_mut(&number).filter(|held| held.is_reading()) else {
        return;
    };
    if state.samples_read - held.read_at_last_use > held.window.order.len() / 2 {
        held.window.release([].into_iter());
        state.held.remove(&number);
    } else {
        // Another reader is still in it.
        held.phase = Phase::Reading {
            is_predictable: false,
        };
    }
}

fn forget_idle(state: &mut State) {
    let (samples_read, windows) = (state.samples_read, state.held.len() as u64);
    let readers = state.held.values().filter(|held| held.is_reading()).count() as u64;
    state.held.retain(|_, held| {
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

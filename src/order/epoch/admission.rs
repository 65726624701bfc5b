//! Keeps an epoch's windows within the room that the scheduler gives it.
//!
//! Under pressure, windows that are only prefetched go first, and then those whose readers are idle.
//! If the rest still do not fit, the latest is read sample by sample, or else refused.

use std::sync::Arc;

use tokio::time::Instant;

use super::held::{HeldWindow, HeldWindows, Phase};
use super::window::{Loader, Window};
use crate::order::text_cells::Groups;
use crate::scheduler::{Footprint, IDLE, Reservation, Urgency};

pub(super) struct Admission {
    loader: Arc<Loader>,
    /// Whether all readers pass from one window to the next together.
    is_in_step: bool,
    reading: Reservation,
    ahead: Reservation,
}

impl Admission {
    pub(super) fn new(loader: Arc<Loader>, is_in_step: bool) -> Self {
        let scheduler = loader.scheduler();
        Self {
            reading: scheduler.reservation(Urgency::Now),
            ahead: scheduler.reservation(Urgency::Next),
            loader,
            is_in_step,
        }
    }

    /// Reserves room for all that is held, and lets go of what gets none.
    pub(super) fn update(&self, held: &mut HeldWindows) {
        if self.reading.take_revocation() {
            for number in held.numbers(|window| window.is_reading() && window.is_idle()) {
                held.displace(&self.loader, number);
            }
        }
        loop {
            let numbers = self.being_read(held);
            let Err(needed) = self.reading.resize(
                held.footprint(&self.loader, &numbers),
                last_use(held, &numbers),
            ) else {
                held.short_since = held
                    .short_since
                    .filter(|_| held.windows.values().any(|window| window.was_displaced));
                break;
            };
            if !self.make_room(held, &numbers, needed) {
                break;
            }
        }
        self.ahead.take_revocation();
        while self.reserve_ahead(held, None).is_err()
            && let Some(last) = held
                .numbers(|window| window.phase == Phase::Prefetched)
                .pop()
        {
            held.windows.remove(&last);
        }
    }

    /// The windows that must fit together. One that readers are leaving for the next need not.
    fn being_read(&self, held: &HeldWindows) -> Vec<u64> {
        let is_being_left = |number: &u64| {
            let next = held.windows.get(&(number + 1));
            self.is_in_step
                && held.windows[number].progress.is_steady()
                && next.is_some_and(HeldWindow::is_reading)
        };
        let mut numbers = held.numbers(HeldWindow::is_reading);
        numbers.retain(|number| !is_being_left(number));
        numbers
    }

    /// Takes one step toward fitting the windows `numbers`. Returns false if it is too early for any.
    fn make_room(&self, held: &mut HeldWindows, numbers: &[u64], needed: Footprint) -> bool {
        let Some(&latest) = numbers
            .iter()
            .max_by_key(|number| held.windows[number].started)
        else {
            return false;
        };
        let window = held.windows[&latest].window.clone();
        let may_displace = !held.windows[&latest].was_displaced;
        let idle = numbers
            .iter()
            .find(|&&number| number != latest && held.windows[&number].is_idle());
        if let Some(&idle) = idle.filter(|_| may_displace) {
            held.displace(&self.loader, idle);
            return true;
        }
        let shortage = self
            .loader
            .shortage(numbers.len(), needed, &held.groups_used(numbers));
        if window.go_by_sample() {
            self.warn_once(held, &shortage);
            return true;
        }
        // The other readers may have just stopped, which shows only once they count as idle.
        let fits_alone = held
            .footprint(&self.loader, &[latest])
            .fits_in(self.loader.scheduler().room());
        if fits_alone
            && may_displace
            && held.short_since.get_or_insert_with(Instant::now).elapsed() < IDLE * 5 / 4
        {
            return false;
        }
        window.refuse(shortage);
        held.displace(&self.loader, latest);
        true
    }

    /// For a window that is loaded only to find its file's length, and so has no reservation.
    pub(super) fn check_alone(&self, held: &mut HeldWindows, window: &Window, groups: &Groups) {
        let needed = self.loader.footprint([window].into_iter(), groups);
        if !needed.fits_in(self.loader.scheduler().room()) {
            let shortage = self.loader.shortage(1, needed, groups);
            match window.go_by_sample() {
                true => self.warn_once(held, &shortage),
                false => window.refuse(shortage),
            }
        }
    }

    fn warn_once(&self, held: &mut HeldWindows, shortage: &crate::Error) {
        if !std::mem::replace(&mut held.has_warned, true) {
            self.loader.plan.list.as_shard().stats().warn(shortage);
        }
    }

    /// Reserves room for the windows that are prefetched or being left, and for what a `proposal` adds.
    pub(super) fn reserve_ahead(
        &self,
        held: &HeldWindows,
        proposal: Option<Proposal>,
    ) -> Result<(), Footprint> {
        let numbers =
            held.numbers(|window| window.is_reading() || window.phase == Phase::Prefetched);
        let mut groups = held.groups_used(&numbers);
        let mut windows =
            Vec::from_iter(numbers.iter().map(|number| &*held.windows[number].window));
        let mut margin = Footprint::default();
        if let Some(Proposal {
            window,
            groups: wanted,
            is_next,
        }) = proposal
        {
            groups.extend(wanted);
            windows.push(window);
            windows.sort_by_key(|window| window.order.positions.start);
            windows.dedup_by_key(|window| window.order.positions.start);
            // Eviction by age reaches the windows being read once they nearly fill the cache. That
            // risk is taken only for a next window.
            if !is_next {
                margin = self
                    .loader
                    .footprint_of(self.loader.plan.shuffle.mean_window, &groups);
            }
        }
        let all = self.loader.footprint(windows.into_iter(), &groups) + margin;
        let reading = held.footprint(&self.loader, &self.being_read(held));
        let ahead = Footprint {
            cache: all.cache.saturating_sub(reading.cache),
            memory: all.memory.saturating_sub(reading.memory),
        };
        self.ahead.resize(ahead, Instant::now())
    }
}

/// A window to prefetch.
pub(super) struct Proposal<'a> {
    pub(super) window: &'a Window,
    pub(super) groups: &'a Groups,
    /// Whether its reader will come to it straight from where it is.
    pub(super) is_next: bool,
}

fn last_use(held: &HeldWindows, numbers: &[u64]) -> Instant {
    let of = |window: &HeldWindow| {
        if window.is_in_use() {
            Instant::now()
        } else {
            window.last_used
        }
    };
    numbers
        .iter()
        .map(|number| of(&held.windows[number]))
        .max()
        .unwrap_or_else(Instant::now)
}

//! Watches reads, asks the policies, and fetches in the background what they call for.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::extent::Layout;
use super::fill::{self, Misses};
use super::readahead::{LARGEST_REQUEST, Locality, Streams, Surroundings, Verdict};
use super::{Content, Extent, Fetcher, Priority, SAMPLE_REQUEST, Source, WHOLE_READ_LIMIT};
use crate::error::Result;
use crate::id::ContentId;
use crate::range::{FileRange, ObjectRange};

/// More shards than a node reads at once.
const LAYOUTS_WATCHED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// A layout with no scattered read for this long has left the working set.
const WORKING_SET_AGE: Duration = Duration::from_secs(600);
/// The streams that order read-ahead within this time share the cache.
const STREAM_AGE: Duration = Duration::from_secs(5);

/// What may lie between two members that are neighbours.
const HEADERS: u64 = 4096;

pub(super) struct Patterns(Mutex<Watched>);

struct Watched {
    layouts: LruCache<ContentId, Pattern>,
    /// When each stream last ordered read-ahead, by its layout and where it began.
    streams: LruCache<(ContentId, u64), Instant>,
}

#[derive(Default)]
struct Pattern {
    streams: Streams,
    misses: Misses,
    /// The layout's size, and when it last had a scattered miss.
    scattered: Option<(u64, Instant)>,
    is_filling: bool,
}

impl Default for Patterns {
    fn default() -> Self {
        Self(Mutex::new(Watched {
            layouts: LruCache::sparse(LAYOUTS_WATCHED),
            streams: LruCache::sparse(LAYOUTS_WATCHED),
        }))
    }
}

impl Watched {
    fn active_streams(&mut self) -> u64 {
        while (self.streams.peek_lru()).is_some_and(|(_, at)| at.elapsed() > STREAM_AGE) {
            self.streams.pop_lru();
        }
        self.streams.len().max(1) as u64
    }

    fn working_set(&self) -> u64 {
        (self.layouts.iter())
            .filter_map(|(_, pattern)| pattern.scattered)
            .filter(|(_, at)| at.elapsed() < WORKING_SET_AGE)
            .fold(0, |total, (size, _)| total.saturating_add(size))
    }
}

impl Fetcher {
    /// Counts `range` of `trail` as a sample that has been read, for a decoder that gets it by
    /// `arrival`. Read-ahead and fill then work for the decoder, and keep to that trail.
    pub(crate) async fn watch<T>(
        self: &Arc<Self>,
        trail: &Content,
        range: FileRange,
        arrival: impl Future<Output = T>,
    ) -> T {
        let mut sample = trail.clone();
        // The decoder has asked for all of this sample, so only the next ones are in question.
        (sample.window, sample.locality) = (FileRange::at(range.start, 0), Locality::Sample(range));
        let (started, mut arrival) = (Instant::now(), pin!(arrival));
        let at_once = arrival.as_mut().now_or_never();
        let is_streaming = self.read_ahead(&sample, range);
        if let Some(arrived) = at_once {
            return arrived;
        }
        let arrived = arrival.await;
        if !is_streaming {
            self.consider_filling(&sample, started.elapsed());
        }
        arrived
    }

    /// Brings in a sample that has to be parsed, as a read of it would.
    pub(crate) async fn fetch_sample(
        self: &Arc<Self>,
        source: &Source,
        range: ObjectRange,
    ) -> Result<()> {
        self.launch(source, range, SAMPLE_REQUEST);
        let whole = Content::joined(source.id(), [Extent::all_of(source.clone())]);
        self.watch(
            &whole,
            FileRange::new(range.start, range.end),
            self.ensure(source, range),
        )
        .await
    }

    /// Brings in the files of a sample that will soon be read, neighbours in one request.
    pub(crate) async fn fetch_ahead(self: &Arc<Self>, files: &[Content]) -> Result<()> {
        let start = FileRange::at(0, WHOLE_READ_LIMIT);
        let mut wanted: Vec<_> = files
            .iter()
            .flat_map(|file| file.layout.stored(file.place(start)))
            .collect();
        wanted.sort_by_key(|(source, range)| (source.id().short(), range.start));
        wanted.dedup_by(|(source, range), (earlier_source, earlier)| {
            let is_near =
                source.id() == earlier_source.id() && range.start <= earlier.end + HEADERS;
            if is_near {
                *earlier = earlier.hull(*range);
            }
            is_near
        });
        let launch = |(source, range)| self.launch(source, range, SAMPLE_REQUEST);
        for arrival in wanted.into_iter().flat_map(launch).collect::<Vec<_>>() {
            arrival.wait().await?;
        }
        Ok(())
    }

    /// Orders what `read` makes due, and says whether it is part of a stream.
    pub(super) fn read_ahead(self: &Arc<Self>, file: &Content, read: FileRange) -> bool {
        let (layout, capacity) = (&file.layout, self.cache.capacity());
        let mut watched = self.patterns.0.lock();
        // What has just been read is fresher than what was fetched ahead, so eviction spares a
        // window only if the cache holds it twice over, with room to spare.
        let streams = watched.active_streams();
        let share_of_cache = capacity / 4 / streams;
        let around = Surroundings {
            locality: &file.locality,
            file: file.window,
            layout_end: layout.whole().end,
            widest: share_of_cache.min(self.slots.large_requests() * LARGEST_REQUEST),
            streams,
        };
        let pattern = watched
            .layouts
            .get_or_insert_mut(layout.id, Pattern::default);
        let verdict = pattern.streams.observe(read, &around);
        if let Verdict::Fetch { range, request } = verdict {
            let began = pattern.streams.latest_start();
            watched.streams.put((layout.id, began), Instant::now());
            drop(watched);
            let (fetcher, layout) = (self.clone(), layout.clone());
            // A failure is left for the read that needs those bytes to meet and report.
            tokio::spawn(async move {
                fetcher
                    .prefetch(&layout, range, request, Priority::ReadAhead)
                    .await
            });
        }
        verdict != Verdict::Scattered
    }

    /// Notes a scattered miss, and starts to fill the cache with the file's layout if that now pays.
    pub(super) fn consider_filling(self: &Arc<Self>, file: &Content, waited: Duration) {
        if !self.may_fill || matches!(file.locality, Locality::Columns(_)) {
            return;
        }
        let layout = file.layout.clone();
        let size = layout.whole().len();
        let mut watched = self.patterns.0.lock();
        let pattern = watched
            .layouts
            .get_or_insert_mut(layout.id, Pattern::default);
        pattern.scattered = Some((size, Instant::now()));
        if pattern.is_filling {
            return;
        }
        pattern.misses.note(waited);
        if !pattern.misses.have_paid_for(size) {
            return;
        }
        pattern.misses = Misses::default();
        if !fill::stays_cached(watched.working_set(), self.cache.capacity()) {
            return;
        }
        let set_filling = move |watched: &mut Watched, id, is_filling| {
            if let Some(pattern) = watched.layouts.peek_mut(&id) {
                pattern.is_filling = is_filling;
            }
        };
        set_filling(&mut watched, layout.id, true);
        let fetcher = self.clone();
        tokio::spawn(async move {
            let _ =
                (fetcher.prefetch(&layout, layout.whole(), LARGEST_REQUEST, Priority::Fill)).await;
            set_filling(&mut fetcher.patterns.0.lock(), layout.id, false);
        });
    }

    /// Brings `range` into the cache as slots come free, and stops at the first failure.
    async fn prefetch(
        self: &Arc<Self>,
        layout: &Layout,
        range: FileRange,
        request: u64,
        priority: Priority,
    ) -> Result<()> {
        let mut arrivals = VecDeque::new();
        for (source, stored) in layout.stored(range) {
            for mut rest in stored.split_at_multiples(request) {
                while !rest.is_empty() {
                    let permit = self.slots.transfer(priority).await;
                    let Some((end, arrival)) =
                        self.launch_in_background(source, rest, priority, permit)
                    else {
                        break;
                    };
                    rest = ObjectRange::new(end, rest.end);
                    arrivals.push_back(Box::pin(arrival.wait()));
                    while let Some(outcome) = arrivals.front_mut().and_then(FutureExt::now_or_never)
                    {
                        outcome?;
                        arrivals.pop_front();
                    }
                }
            }
        }
        for arrival in arrivals {
            arrival.await?;
        }
        Ok(())
    }
}

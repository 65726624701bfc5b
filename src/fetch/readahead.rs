//! The read-ahead policy: detects sequential streams and sizes the read-ahead window of each.
//!
//! A request's latency equals the transfer time of several megabytes, so a stream needs many large
//! requests in flight. But whatever is prefetched for a reader that stops is wasted. So the window
//! grows with the distance already read, and stays within the current sample or column chunk until
//! the reader has crossed several in a row. Nothing here does I/O.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use crate::id::ContentId;
use crate::range::{FileRange, KIB, MIB};
use crate::scheduler::LARGEST_REQUEST;

/// The streams of one layout that every read is compared with. Any others are [`Displaced`].
const MAX_STREAMS: usize = 64;
/// Far more than the readers of a node. They take about 2 MB.
const MAX_DISPLACED: NonZeroUsize = NonZeroUsize::new(16 * 1024).unwrap();
/// The kernel's own read-ahead makes any read look sequential for about this far.
const KERNEL_READ_AHEAD: u64 = 256 * KIB;
/// The gap that a stream may skip: enough for tar headers, small members, or a reordered read.
const SMALL_GAP: u64 = 64 * KIB;
/// The largest gap that a stream may skip, provided read-ahead already covers it. Such gaps arise
/// when several threads share one sequential scan.
const LARGE_GAP: u64 = 4 * MIB;
/// Consecutive samples that count as a sequential scan. Two in a row can happen by chance.
const SAMPLES_IN_A_STREAM: u32 = 3;
/// The window's growth factor for a stream that starts at the first byte, since such a reader
/// usually continues to the end.
const GROWTH_FROM_START: u64 = 16;
const SMALLEST_REQUEST: u64 = 256 * KIB;

/// The target number of requests across all streams' windows, so that even a single small window
/// uses many connections. Many streams use many connections anyway, so each makes fewer, larger
/// requests, which costs less CPU.
const TARGET_TOTAL_REQUESTS: u64 = 16;
const MIN_REQUESTS_PER_WINDOW: u64 = 2;
/// More streams than this wait for connections, so even new ones make larger requests.
const MANY_STREAMS: u64 = 64;

/// How a file's readers tend to move through its layout.
#[derive(Clone)]
pub(super) enum AccessPattern {
    /// Sequentially, from any offset to the end.
    Stream,
    /// Through the sample that spans this range, and perhaps on to the next.
    Sample(FileRange),
    /// Through some of the column chunks that start at these offsets.
    Columns(Arc<[u64]>),
}

/// The file and the limits that apply to one read.
pub(super) struct ReadContext<'a> {
    pub(super) layout: ContentId,
    pub(super) access_pattern: &'a AccessPattern,
    pub(super) file: FileRange,
    pub(super) layout_end: u64,
    /// The largest window that the scheduler allows the stream that started at an offset.
    pub(super) max_window: &'a dyn Fn(u64) -> u64,
    /// The number of active streams across all layouts; at least one.
    pub(super) streams: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// Not part of a stream: no read-ahead.
    Scattered,
    /// Part of a stream that needs no more read-ahead yet.
    Streaming,
    /// Part of a stream: prefetch `range`, in requests of `request` bytes.
    Fetch { range: FileRange, request: u64 },
}

/// The streams in one layout, the least recently read first.
#[derive(Default)]
pub(super) struct Streams(Vec<Stream>);

/// The streams of all layouts that have lost their place to newer ones, by the offset where each
/// stopped. Only a read at exactly that offset brings one back, so random reads rarely do.
pub(super) struct Displaced(LruCache<(ContentId, u64), Stream>);

impl Default for Displaced {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_DISPLACED))
    }
}

struct Stream {
    /// Where its first read was, which tells it from the layout's other streams.
    start: u64,
    /// The range read so far, from the lowest offset to the highest.
    run: FileRange,
    /// The offset up to which read-ahead has been requested.
    requested_to: u64,
    /// The size of the latest read-ahead requests.
    request: u64,
    /// The end of the current unit: a sample, a column chunk or the whole file.
    unit_end: u64,
    /// How many units the stream has entered.
    units: u32,
    largest_read: u64,
}

impl Streams {
    pub(super) fn observe(
        &mut self,
        read: FileRange,
        context: &ReadContext<'_>,
        displaced: &mut Displaced,
    ) -> Decision {
        // Among thousands of shuffled samples, many follow one that was read earlier.
        let may_resume = !matches!(context.access_pattern, AccessPattern::Sample(_));
        if may_resume && let Some(mut stream) = displaced.0.pop(&(context.layout, read.start)) {
            // The read after this one may have overtaken it, and begun a stream of its own.
            let overtaker = self.0.iter().position(|other| other.run.start == read.end);
            if let Some(other) = overtaker.map(|index| self.0.remove(index)) {
                stream.run = stream.run.hull(other.run);
                stream.requested_to = stream.requested_to.max(other.requested_to);
            }
            self.0.push(stream);
        }
        let continued = (0..self.0.len())
            .filter(|&index| self.0[index].is_continued_by(read, context.access_pattern))
            .max_by_key(|&index| self.0[index].run.len());
        let mut stream = match continued {
            Some(index) => self.0.remove(index),
            None => Stream {
                start: read.start,
                run: read,
                requested_to: read.end,
                request: SMALLEST_REQUEST,
                unit_end: 0,
                units: 0,
                largest_read: 0,
            },
        };
        let decision = stream.advance(read, context);
        while self.0.len() >= MAX_STREAMS {
            // Prefer to evict an older entry with no read-ahead, so that scattered reads do not
            // push out real streams.
            let idle = self
                .0
                .iter()
                .position(|stream| stream.prefetched_len() == 0);
            let oldest = self.0.remove(
                idle.filter(|&index| index < MAX_STREAMS * 3 / 4)
                    .unwrap_or(0),
            );
            if may_resume {
                displaced.0.put((context.layout, oldest.run.end), oldest);
            }
        }
        self.0.push(stream);
        decision
    }

    /// Where the most recently read stream started, and how far its read-ahead reaches beyond it.
    pub(super) fn latest(&self) -> (u64, u64) {
        self.0
            .last()
            .map_or((0, 0), |stream| (stream.start, stream.prefetched_len()))
    }

    /// `read`, the latest one observed, with the rest of the read-ahead request that it lies in.
    /// Requests count as no larger than `largest`.
    pub(super) fn with_rest_of_request(&self, read: FileRange, largest: u64) -> FileRange {
        let end = self.0.last().map_or(0, |stream| {
            (read.end.next_multiple_of(stream.request.min(largest))).min(stream.requested_to)
        });
        FileRange::new(read.start, end.max(read.end))
    }
}

impl Stream {
    /// How far read-ahead extends past the last byte read.
    fn prefetched_len(&self) -> u64 {
        self.requested_to.saturating_sub(self.run.end)
    }

    fn is_continued_by(&self, read: FileRange, access_pattern: &AccessPattern) -> bool {
        let smallest_gap = match access_pattern {
            // In a columnar file, even a small gap holds columns that the reader does not want.
            AccessPattern::Columns(_) => 0,
            _ => SMALL_GAP,
        };
        let gap = self.prefetched_len().clamp(smallest_gap, LARGE_GAP);
        let earliest =
            (self.run.start.saturating_sub(gap)).max(self.run.end.saturating_sub(LARGE_GAP));
        read.end >= earliest && read.start <= self.run.end + gap
    }

    fn advance(&mut self, read: FileRange, context: &ReadContext<'_>) -> Decision {
        self.run = self.run.hull(read);
        self.largest_read = self.largest_read.max(read.len());
        let unit = match context.access_pattern {
            AccessPattern::Stream => context.file,
            AccessPattern::Sample(sample) => *sample,
            AccessPattern::Columns(starts) => {
                chunk_at(starts, self.run.end - 1, context.layout_end)
            }
        };
        if unit.start >= self.unit_end {
            self.units += 1;
            self.unit_end = unit.end;
        }
        let Some((window, limit)) = self.window_and_limit(unit, context) else {
            return Decision::Scattered;
        };
        let window = window.min((context.max_window)(self.start));
        let requests = (TARGET_TOTAL_REQUESTS / context.streams).max(MIN_REQUESTS_PER_WINDOW);
        let request = (window / requests + 1).next_power_of_two() / 2;
        let smallest = SMALLEST_REQUEST * if context.streams > MANY_STREAMS { 2 } else { 1 };
        let request = request.clamp(smallest, LARGEST_REQUEST);
        // End on a multiple of the request size, so that the next requests are full-sized.
        let end = (self.run.end + window).next_multiple_of(request).min(limit);
        let range = FileRange::new(self.requested_to.max(self.run.end), end);
        if range.is_empty() {
            return Decision::Streaming;
        }
        self.requested_to = range.end;
        self.request = request;
        Decision::Fetch { range, request }
    }

    /// The stream's window size and the offset that read-ahead must not pass, or `None` if the
    /// stream does not qualify for read-ahead yet.
    fn window_and_limit(&self, unit: FileRange, context: &ReadContext<'_>) -> Option<(u64, u64)> {
        let crosses_units = self.units >= SAMPLES_IN_A_STREAM;
        let within = |bounds: FileRange| {
            let run = self.run.intersection(bounds);
            let from_start = run.start == bounds.start;
            (run.len() > KERNEL_READ_AHEAD)
                .then(|| (window_after(run.len(), from_start), bounds.end))
        };
        match context.access_pattern {
            AccessPattern::Sample(_) if crosses_units => Some((
                window_after(self.run.len(), self.run.start < SMALL_GAP),
                context.layout_end,
            )),
            AccessPattern::Stream | AccessPattern::Sample(_) => within(context.file),
            AccessPattern::Columns(_) => {
                // Kernel read-ahead can run up to two reads past the end of a chunk, into a chunk
                // that the reader does not want.
                let spill = KERNEL_READ_AHEAD.max(2 * self.largest_read);
                let began_here = self.run.start + KERNEL_READ_AHEAD > unit.start;
                let is_wanted = began_here || self.run.end - unit.start > spill;
                let inside = within(unit).filter(|_| is_wanted);
                // Across chunks, the window is half the distance read. That bounds the waste when
                // only a few adjacent columns are read, yet a copy of the whole file soon reaches
                // the full window.
                let onward = (crosses_units && self.run.len() > 4 * spill).then(|| {
                    let window = self.run.len() / 2;
                    (window, (self.run.end + window).min(context.layout_end))
                });
                [inside, onward]
                    .into_iter()
                    .flatten()
                    .reduce(|first, second| (first.0.max(second.0), first.1.max(second.1)))
            }
        }
    }
}

/// The window after `run` sequential bytes. A reader of scattered 1 MiB records wastes at most as
/// much as it reads. For longer runs, the window grows quadratically.
fn window_after(run: u64, from_start: bool) -> u64 {
    let growth = if from_start { GROWTH_FROM_START } else { 1 };
    run.saturating_mul(growth.max(run / MIB))
}

fn chunk_at(starts: &[u64], offset: u64, end: u64) -> FileRange {
    let next = starts.partition_point(|&start| start <= offset);
    let start = next.checked_sub(1).map_or(0, |index| starts[index]);
    FileRange::new(start, starts.get(next).copied().unwrap_or(end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::range::GIB;

    type History = (Streams, Displaced);

    const READ: u64 = 128 * KIB;
    const MAX_WINDOW: u64 = 128 * MIB;

    fn requested(
        (streams, displaced): &mut History,
        access_pattern: &AccessPattern,
        file: FileRange,
        read: FileRange,
    ) -> Option<FileRange> {
        let context = ReadContext {
            layout: ContentId::of("layout"),
            access_pattern,
            file,
            layout_end: GIB,
            max_window: &|_| MAX_WINDOW,
            streams: 1,
        };
        match streams.observe(read, &context, displaced) {
            Decision::Fetch { range, .. } => Some(range),
            _ => None,
        }
    }

    /// The furthest offset that read-ahead requests for `reads` of a 1 GiB file.
    fn furthest(
        access_pattern: &AccessPattern,
        reads: impl IntoIterator<Item = FileRange>,
    ) -> Option<u64> {
        let mut streams = History::default();
        (reads.into_iter())
            .filter_map(|read| requested(&mut streams, access_pattern, FileRange::at(0, GIB), read))
            .map(|range| range.end)
            .max()
    }

    #[test]
    fn scattered_reads_prefetch_nothing() {
        let reads = (0..500).map(|index| FileRange::at(index * 7919 % 1000 * MIB, READ));
        assert_eq!(furthest(&AccessPattern::Stream, reads), None);
    }

    #[test]
    fn a_stream_widens_to_the_limit_and_no_further() {
        let end = furthest(
            &AccessPattern::Stream,
            FileRange::at(0, 32 * MIB).pieces(READ),
        );
        assert_eq!(end, Some(32 * MIB + MAX_WINDOW));
        let last = FileRange::new(GIB - 32 * MIB, GIB).pieces(READ);
        assert_eq!(furthest(&AccessPattern::Stream, last), Some(GIB));
    }

    #[test]
    fn a_lone_record_wastes_no_more_than_its_size() {
        let record = FileRange::at(100 * MIB, MIB).pieces(READ);
        assert_eq!(furthest(&AccessPattern::Stream, record), Some(102 * MIB));
    }

    #[test]
    fn interleaved_and_reordered_streams_are_each_followed_and_fetch_nothing_twice() {
        let mut streams = History::default();
        let file = FileRange::at(0, GIB);
        let mut reached = [0; 4];
        for step in 0..128 {
            for (reader, reached) in reached.iter_mut().enumerate() {
                let start = reader as u64 * 256 * MIB;
                // Once under way, each pair of reads comes in the wrong order.
                let step = if step < 8 { step } else { step ^ 1 };
                let read = FileRange::at(start + step * READ, READ);
                if let Some(range) = requested(&mut streams, &AccessPattern::Stream, file, read) {
                    assert!(range.start >= *reached);
                    *reached = range.end;
                }
            }
        }
        assert_eq!(
            reached,
            [0, 256, 512, 768].map(|start| (start + 16) * MIB + MAX_WINDOW)
        );
    }

    #[test]
    fn hundreds_of_readers_in_turn_get_the_read_ahead_that_each_gets_alone() {
        let reached = |readers: u64| {
            let mut streams = History::default();
            let file = FileRange::at(0, GIB);
            let mut reached = vec![0; readers as usize];
            for pair in 0..6 {
                for (reader, reached) in (0..).zip(&mut reached) {
                    let start = (reader + 1) * 5 * MIB;
                    // After the first, each pair of reads comes in the wrong order.
                    for nth in if pair == 0 { [0, 1] } else { [1, 0] } {
                        let read = FileRange::at(start + (2 * pair + nth) * READ, READ);
                        let range = requested(&mut streams, &AccessPattern::Stream, file, read);
                        *reached = range.map_or(*reached, |range| range.end - start);
                    }
                }
            }
            reached
        };
        assert_eq!(reached(1), [3 * MIB]);
        assert_eq!(reached(200), [3 * MIB; 200]);
    }

    #[test]
    fn read_ahead_leaves_a_sample_only_at_the_third_in_a_row() {
        let mut streams = History::default();
        let beyond = [0, 1, 2].map(|index| {
            let sample = FileRange::at(100 * MIB + index * 20 * MIB, 20 * MIB);
            let access_pattern = AccessPattern::Sample(sample);
            let requests = sample
                .pieces(READ)
                .filter_map(|read| requested(&mut streams, &access_pattern, sample, read));
            requests.last().is_some_and(|range| range.end > sample.end)
        });
        assert_eq!(beyond, [false, false, true]);
    }

    #[test]
    fn read_ahead_stays_in_a_column_chunk_even_when_the_kernel_spills_into_the_next() {
        let columns = AccessPattern::Columns([4, 10 * MIB, 30 * MIB].into());
        for read in [READ, MIB] {
            let reads = FileRange::new(10 * MIB, 30 * MIB + 2 * read).pieces(read);
            assert_eq!(furthest(&columns, reads), Some(30 * MIB));
        }
    }

    #[test]
    fn a_copy_of_a_columnar_file_is_read_ahead_across_chunks() {
        let columns = AccessPattern::Columns((0..1024).map(|chunk| chunk * MIB).collect());
        let end = furthest(&columns, FileRange::at(0, 100 * MIB).pieces(READ));
        assert_eq!(end, Some(150 * MIB));
    }

    /// The decision on a first read, while the mount has `streams` streams.
    fn first_decision(access_pattern: &AccessPattern, read: FileRange, streams: u64) -> Decision {
        let context = ReadContext {
            layout: ContentId::of("layout"),
            access_pattern,
            file: FileRange::at(0, GIB),
            layout_end: GIB,
            max_window: &|_| MAX_WINDOW,
            streams,
        };
        Streams::default().observe(read, &context, &mut Displaced::default())
    }

    /// Where the stream began that the last of `reads` is part of.
    fn last_stream(
        access_pattern: &AccessPattern,
        reads: impl IntoIterator<Item = FileRange>,
    ) -> u64 {
        let mut streams = History::default();
        for read in reads {
            requested(&mut streams, access_pattern, FileRange::at(0, GIB), read);
        }
        streams.0.latest().0
    }

    #[test]
    fn more_streams_cut_their_windows_into_fewer_requests() {
        // The first mebibyte of a file gives a window of 16.
        for (streams, request, end) in [(1, 1, 17), (4, 4, 20), (16, 8, 24)] {
            let range = FileRange::new(MIB, end * MIB);
            let request = request * MIB;
            let decision = first_decision(&AccessPattern::Stream, FileRange::at(0, MIB), streams);
            assert_eq!(decision, Decision::Fetch { range, request });
        }
    }

    #[test]
    fn a_stream_begins_past_the_kernels_read_ahead_with_the_smallest_requests() {
        let decision = |len| first_decision(&AccessPattern::Stream, FileRange::at(MIB, len), 1);
        assert_eq!(decision(256 * KIB), Decision::Scattered);
        let range = FileRange::new(1536 * KIB, 2 * MIB);
        let request = 256 * KIB;
        assert_eq!(decision(512 * KIB), Decision::Fetch { range, request });
    }

    #[test]
    fn among_many_streams_a_new_one_makes_larger_requests() {
        let read = FileRange::at(MIB, 512 * KIB);
        for (streams, request) in [(64, 256 * KIB), (65, 512 * KIB)] {
            let range = FileRange::new(read.end, 2 * MIB);
            let decision = first_decision(&AccessPattern::Stream, read, streams);
            assert_eq!(decision, Decision::Fetch { range, request });
        }
    }

    #[test]
    fn a_stream_may_skip_more_once_it_has_a_window() {
        for (access_pattern, len, widest) in [
            (AccessPattern::Columns([0].into()), READ, 0),
            (AccessPattern::Stream, READ, 64 * KIB),
            (AccessPattern::Stream, 8 * MIB, 4 * MIB),
        ] {
            let first = FileRange::at(MIB, len);
            let continues = |gap| {
                last_stream(&access_pattern, [first, FileRange::at(first.end + gap, 1)]) == MIB
            };
            assert!(continues(widest) && !continues(widest + 1), "{widest}");
        }
    }

    #[test]
    fn scattered_reads_push_out_a_stream_only_when_streams_fill_three_quarters_of_the_table() {
        let oldest_survives = |count| {
            let streams = (1..=count).map(|index| FileRange::at(index * 10 * MIB, MIB));
            let scattered = (600..700).map(|index| FileRange::at(index * MIB, 1));
            let reads = streams
                .chain(scattered)
                .chain([FileRange::at(11 * MIB + 1, 1)]);
            last_stream(&AccessPattern::Stream, reads) == 10 * MIB
        };
        assert_eq!([1, 47, 48].map(oldest_survives), [true, true, false]);
    }

    #[test]
    fn samples_read_from_the_start_of_a_shard_get_a_wider_window() {
        let ahead = |start| {
            let mut streams = History::default();
            let run = FileRange::at(start, 3 * READ);
            let mut requests = run.pieces(READ).filter_map(|sample| {
                requested(&mut streams, &AccessPattern::Sample(sample), sample, sample)
            });
            requests.next().unwrap().len()
        };
        assert!(ahead(512) >= 16 * 3 * READ && ahead(64 * KIB) < MIB);
    }

    #[test]
    fn a_column_chunk_is_read_ahead_if_a_reader_starts_in_it_or_goes_well_into_it() {
        let columns = AccessPattern::Columns([4, 10 * MIB, 30 * MIB].into());
        let decision = |start| first_decision(&columns, FileRange::at(start, MIB), 1);
        assert!(matches!(decision(10 * MIB), Decision::Fetch { .. }));
        assert_eq!(decision(10 * MIB - 256 * KIB), Decision::Scattered);
        assert_eq!(decision(9 * MIB), Decision::Streaming);
        let reads = FileRange::new(9 * MIB, 12 * MIB).pieces(READ);
        assert_eq!(furthest(&columns, reads), Some(30 * MIB));
    }

    #[test]
    fn small_column_chunks_are_read_ahead_by_half_after_a_mebibyte() {
        let columns = AccessPattern::Columns((0..64).map(|chunk| chunk * READ).collect());
        let after = |len| furthest(&columns, FileRange::at(0, len).pieces(READ));
        assert_eq!([after(MIB), after(1152 * KIB)], [None, Some(1728 * KIB)]);
    }
}

//! These tests pause Tokio's clock, which then jumps ahead whenever every task is waiting.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::{Source, *};
use crate::ErrorKind;
use crate::id::ContentId;
use crate::range::{GIB, KIB};
use crate::scheduler::Priority;
use crate::store::Object;
use crate::store::memory::Fault;
use crate::testing::{Fixture, RETRY_FOR, noise};

const READ: u64 = 128 * KIB;

fn object(fixture: &Fixture, len: u64) -> (Content, Vec<u8>) {
    let bytes = noise(len, len as usize);
    (
        Content::object(fixture.store.put("object", bytes.clone())),
        bytes,
    )
}

async fn assert_reads(fixture: &Fixture, file: &Content, expected: &[u8], range: FileRange) {
    let whole = FileRange::at(0, expected.len() as u64);
    let read = fixture.fetcher.read(file, range).await.unwrap();
    assert!(
        read == expected[range.intersection(whole).within(whole)],
        "{range:?}"
    );
}

/// Waits for background fetches, then returns the bytes requested since the last call.
async fn fetched(fixture: &Fixture) -> u64 {
    tokio::time::sleep(Duration::from_secs(10)).await;
    fixture
        .store
        .take_gets()
        .iter()
        .map(|range| range.len())
        .sum()
}

#[tokio::test(start_paused = true)]
async fn concurrent_readers_of_the_same_bytes_share_one_request() {
    let fixture = Fixture::new();
    let (file, bytes) = object(&fixture, 4 * MIB);
    let range = FileRange::at(MIB + 5, 10_000);
    join_all((0..20).map(|_| assert_reads(&fixture, &file, &bytes, range))).await;
    assert_eq!(fixture.store.take_gets(), [ObjectRange::at(MIB, 3 * BLOCK)]);
}

#[tokio::test(start_paused = true)]
async fn a_sequential_read_fetches_each_byte_once_in_few_requests() {
    let fixture = Fixture::new();
    let (file, bytes) = object(&fixture, 40 * MIB + 1);
    for range in FileRange::at(0, 41 * MIB).pieces(READ).take(321) {
        assert_reads(&fixture, &file, &bytes, range).await;
    }
    assert!(fixture.stats.get_requests.get() < 80);
    assert_eq!(fetched(&fixture).await, 40 * MIB + 1);
}

#[tokio::test(start_paused = true)]
async fn streaming_ten_times_the_cache_evicts_nothing_before_it_is_read() {
    let fixture = Fixture::with_cache(16 * MIB, MIB);
    let (file, bytes) = object(&fixture, 160 * MIB);
    for range in FileRange::at(0, 160 * MIB).pieces(READ) {
        assert_reads(&fixture, &file, &bytes, range).await;
    }
    assert!(fetched(&fixture).await <= 176 * MIB);
}

async fn read_scattered(fixture: &Fixture, file: &Content, bytes: &[u8], count: u64) {
    for index in 0..count {
        let range = FileRange::at(index * 37 % 100 * 200 * KIB, BLOCK);
        assert_reads(fixture, file, bytes, range).await;
    }
}

#[tokio::test(start_paused = true)]
async fn scattered_reads_fetch_only_their_bytes_until_a_fill_pays() {
    let fixture = Fixture::new();
    let (file, bytes) = object(&fixture, 20 * MIB);
    read_scattered(&fixture, &file, &bytes, 10).await;
    assert_eq!(fetched(&fixture).await, 10 * BLOCK);
    read_scattered(&fixture, &file, &bytes, 100).await;
    assert_eq!(fetched(&fixture).await, 20 * MIB - 10 * BLOCK);
}

#[tokio::test(start_paused = true)]
async fn a_file_larger_than_the_cache_is_not_filled() {
    let fixture = Fixture::with_cache(16 * MIB, MIB);
    let (file, bytes) = object(&fixture, 20 * MIB);
    read_scattered(&fixture, &file, &bytes, 100).await;
    assert_eq!(fetched(&fixture).await, 100 * BLOCK);
}

#[tokio::test(start_paused = true)]
async fn a_cut_body_is_resumed_where_it_broke() {
    let fixture = Fixture::new();
    let (file, bytes) = object(&fixture, 100_000);
    fixture
        .store
        .inject([Fault::Refuse, Fault::CutAfter(60_000)]);
    assert_reads(&fixture, &file, &bytes, FileRange::at(0, READ)).await;
    let starts: Vec<_> = fixture
        .store
        .take_gets()
        .iter()
        .map(|get| get.start)
        .collect();
    assert_eq!(starts, [0, 0, 60_000]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_waited_out_once_and_not_again_for_the_kernels_repeats() {
    let fixture = Fixture::new();
    let (file, _) = object(&fixture, 100);
    fixture.store.inject([Fault::Refuse; 1000]);
    let started = Instant::now();
    for _ in 0..3 {
        let error = fixture
            .fetcher
            .read(&file, FileRange::at(0, 100))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
    }
    assert_eq!(started.elapsed().as_secs(), RETRY_FOR.as_secs());
}

#[tokio::test(start_paused = true)]
async fn a_replaced_object_gives_its_old_bytes_or_stale() {
    let fixture = Fixture::new();
    let (file, bytes) = object(&fixture, 4 * MIB);
    assert_reads(&fixture, &file, &bytes, FileRange::at(0, READ)).await;
    fixture.store.put("object", noise(9, bytes.len()));

    assert_reads(&fixture, &file, &bytes, FileRange::at(0, READ)).await;
    let straddling = fixture
        .fetcher
        .read(&file, FileRange::at(READ - 10, 20))
        .await;
    assert_eq!(straddling.unwrap_err().kind(), ErrorKind::Stale);
}

#[tokio::test(start_paused = true)]
async fn stalled_requests_are_hedged_within_a_budget() {
    let fixture = Fixture::with_cache(8 * MIB, MIB);
    let (file, bytes) = object(&fixture, 100 * MIB);
    let read = |index: u64| {
        assert_reads(
            &fixture,
            &file,
            &bytes,
            FileRange::at(index * 200 * KIB, 10),
        )
    };
    for index in 0..50 {
        read(index).await;
    }
    let stall = Fault::Stall(Duration::from_secs(1));
    fixture.store.inject([stall]);
    let started = Instant::now();
    read(50).await;
    assert!(started.elapsed() < Duration::from_millis(100));

    fixture.store.inject([stall; 1000]);
    for index in 51..400 {
        read(index).await;
    }
    assert!(fixture.stats.hedged_requests.get() <= 400 / 20);
}

#[tokio::test(start_paused = true)]
async fn a_foreground_read_does_not_queue_behind_read_ahead() {
    let fixture = Fixture::new();
    let (file, bytes) = object(&fixture, 200 * MIB);
    let starts = || (0..40).map(|stream| stream * 5 * MIB);
    let source = Source::Object(fixture.store.put("object", bytes.clone()));
    for start in starts() {
        fixture
            .fetcher
            .ensure(&source, ObjectRange::at(start, MIB))
            .await
            .unwrap();
    }
    fixture.store.take_gets();
    fixture.store.inject([Fault::Stall(RETRY_FOR); 1000]);
    for range in starts().flat_map(|start| FileRange::at(start, MIB).pieces(READ)) {
        assert_reads(&fixture, &file, &bytes, range).await;
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(fixture.store.take_gets().len() >= 36);

    fixture.store.heal();
    let started = Instant::now();
    assert_reads(&fixture, &file, &bytes, FileRange::at(199 * MIB, 10)).await;
    assert!(started.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_overtakes_its_queued_read_ahead_still_makes_large_requests() {
    let fixture = Fixture::new();
    let (file, bytes) = object(&fixture, 20 * MIB);
    let slots = &fixture.fetcher.scheduler.slots;
    let take_slot = || slots.transfer(Priority::ReadAhead).now_or_never();
    let _all_slots: Vec<_> = std::iter::from_fn(take_slot).collect();
    for range in FileRange::at(0, 20 * MIB).pieces(READ) {
        assert_reads(&fixture, &file, &bytes, range).await;
    }
    let gets = fixture.store.take_gets();
    // The first mebibyte opens a window of 16 in as many requests, which nearly covers the file.
    let last = ObjectRange::new(MIB, 20 * MIB).pieces(MIB);
    assert!(gets.ends_with(&last.collect::<Vec<_>>()), "{gets:?}");
    assert_eq!(gets.iter().map(|get| get.len()).sum::<u64>(), 20 * MIB);
}

struct Copies {
    object: Arc<Object>,
    bytes: Vec<u8>,
    runs: AtomicU32,
}

#[async_trait]
impl Derivation for Copies {
    fn object(&self) -> &Object {
        &self.object
    }

    async fn make(&self, _: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        self.runs.fetch_add(1, Ordering::Relaxed);
        assert!(!self.bytes.is_empty(), "a decoder's panic");
        self.bytes.chunks(70_001).for_each(|chunk| sink.push(chunk));
        Ok(sink)
    }
}

fn derived(fixture: &Fixture, bytes: &[u8], promised: u64) -> (Source, Arc<Copies>) {
    let derivation = Arc::new(Copies {
        object: fixture.store.put("input", "input"),
        bytes: bytes.to_vec(),
        runs: AtomicU32::new(0),
    });
    let source = Source::Derived {
        id: ContentId::of(bytes).nth(promised),
        len: promised,
        derivation: derivation.clone(),
    };
    (source, derivation)
}

#[tokio::test(start_paused = true)]
async fn a_derivation_runs_once_for_all_its_readers() {
    let fixture = Fixture::new();
    let bytes = noise(1, MIB as usize);
    let (source, derivation) = derived(&fixture, &bytes, MIB);
    let file = Content::joined(source.id(), [Extent::all_of(source)]);
    let reads = FileRange::at(0, MIB).pieces(READ);
    join_all(reads.map(|range| assert_reads(&fixture, &file, &bytes, range))).await;
    assert_eq!(derivation.runs.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_derivation_that_writes_the_wrong_length_or_panics_is_an_error() {
    let fixture = Fixture::new();
    for (made, promised) in [(MIB, MIB + 1), (MIB + 1, MIB), (2 * MIB, MIB), (0, 10)] {
        let (source, _) = derived(&fixture, &noise(1, made as usize), promised);
        let last = fixture
            .fetcher
            .bytes(&source, ObjectRange::new(promised - 1, promised))
            .await;
        assert_eq!(last.unwrap_err().kind(), ErrorKind::Damaged);
    }
}

#[tokio::test(start_paused = true)]
async fn random_extents_read_like_their_concatenation_whatever_the_cache_holds() {
    for (seed, (disk, memory)) in [(GIB, MIB), (0, 256 * KIB), (0, 0)].into_iter().enumerate() {
        let fixture = Fixture::with_cache(disk, memory);
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut extents = Vec::new();
        let mut expected = Vec::new();
        for index in 0..30 {
            let bytes = noise(index, random.usize(1..200_000));
            let part = ObjectRange::new(random.u64(..bytes.len() as u64), bytes.len() as u64);
            let shown = bytes[part.start as usize..].to_vec();
            let (extent, shown) = match random.u8(..4) {
                0 => (Extent::Inline(shown.clone().into()), shown),
                1 => (Extent::Zeros(part.len()), vec![0; shown.len()]),
                2 => (
                    Extent::Stored(derived(&fixture, &bytes, part.end).0, part),
                    shown,
                ),
                _ => {
                    let object = fixture.store.put(&index.to_string(), bytes);
                    (Extent::Stored(Source::Object(object), part), shown)
                }
            };
            extents.push(extent);
            expected.extend(shown);
        }
        let file = Content::joined(ContentId::of("joined"), extents);
        assert_eq!(file.len(), expected.len() as u64);
        for _ in 0..100 {
            let range = FileRange::at(random.u64(..=file.len()), random.u64(..300_000));
            assert_reads(&fixture, &file, &expected, range).await;
        }
    }
}

/// The same object over and over.
struct Repeated(Source);

#[async_trait]
impl ComputedExtents for Repeated {
    async fn extents(&self, range: FileRange) -> Result<(u64, Vec<Extent>)> {
        let copies = range.aligned(self.0.len(), u64::MAX);
        let extents = copies
            .pieces(self.0.len())
            .map(|_| Extent::all_of(self.0.clone()));
        Ok((copies.start, extents.collect()))
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_of_a_trillion_extents_computes_only_those_that_are_read() {
    let fixture = Fixture::new();
    let bytes = noise(1, 1000);
    let source = Source::Object(fixture.store.put("object", bytes.clone()));
    let file = Content::computed(source.id(), 1000 << 40, Arc::new(Repeated(source)));
    let last = FileRange::at(file.len() - 2500, READ);
    let read = fixture.fetcher.read(&file, last).await.unwrap();
    assert_eq!(read, bytes.repeat(3)[500..]);
    assert_eq!(fetched(&fixture).await, 1000);
}

/// While it is held, opening the file blocks, as it would on a disk that has stalled.
fn lease(path: &std::path::Path) -> std::fs::File {
    let file = std::fs::File::open(path).unwrap();
    for (command, argument) in [(libc::F_SETLEASE, libc::F_WRLCK), (libc::F_SETOWN, 0)] {
        // SAFETY: both commands take an integer. With no owner, no signal announces the waiter.
        let outcome = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
        assert_eq!(outcome, 0);
    }
    file
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn reads_and_writes_that_wait_for_the_disk_hold_up_no_other_read() {
    let fixture = Fixture::new();
    let [stalled, last, other] = ["stalled", "last", "other"].map(|key| {
        let object = fixture.store.put(key, noise(0, MIB as usize));
        Source::Object(object)
    });
    let read = |source: &Source, start| {
        let fetcher = fixture.fetcher.clone();
        let source = source.clone();
        tokio::spawn(async move { fetcher.bytes(&source, ObjectRange::at(start, 1)).await })
    };
    // The segment that was read last stays open, and an open file cannot be leased.
    for source in [&stalled, &last] {
        read(source, 0).await.unwrap().unwrap();
    }
    let id = stalled.id();
    let fetcher = fixture.fetcher.clone();
    let name = format!("{}/{id}.0", &id.to_string()[..1]);
    let lease = lease(&fetcher.cache().folder().path().join(name));
    let waiting = [read(&stalled, 0), read(&stalled, READ)];
    let writing = tokio::spawn(async move { fetcher.cache().write(id, MIB, &[0]) });

    assert_eq!(read(&other, 0).await.unwrap().unwrap(), noise(0, 8)[..1]);
    assert!(!writing.is_finished() && !waiting.iter().any(|task| task.is_finished()));
    drop(lease);
    for outcome in join_all(waiting).await {
        outcome.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_slower_store_gets_a_wider_window() {
    let fixture = Fixture::new();
    let (file, bytes) = object(&fixture, MIB);
    let usual = fixture.fetcher.scheduler.slots.large_requests();
    (0..100).for_each(|_| {
        fixture
            .fetcher
            .stats
            .first_byte
            .note(Duration::from_millis(300))
    });
    assert_reads(&fixture, &file, &bytes, FileRange::at(0, 1)).await;
    let most = fixture.fetcher.scheduler.concurrency().background_requests as u64;
    assert_eq!(
        fixture.fetcher.scheduler.slots.large_requests(),
        most.min(3 * usual)
    );
}

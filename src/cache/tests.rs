use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;

use tempfile::TempDir;

use super::eviction::{EVICTIONS_PER_WRITE, FILES_PER_WRITE};
use super::*;
use crate::range::{GIB, MIB};
use crate::testing::noise;

fn open(root: &Path, size: u64) -> Cache {
    Cache::open(root, Some(size), 4 * MIB, Arc::default())
}

fn user_folder(root: &Path) -> PathBuf {
    CacheFolder::in_root(root).path().to_owned()
}

fn read(cache: &Cache, id: ContentId, offset: u64, len: usize) -> Option<Vec<u8>> {
    let mut out = vec![0; len];
    cache.read(id, offset, &mut out).then_some(out)
}

fn segment_files(root: &Path) -> Vec<PathBuf> {
    let subfolders = fs::read_dir(user_folder(root)).unwrap().flatten();
    subfolders
        .filter_map(|subfolder| fs::read_dir(subfolder.path()).ok())
        .flat_map(|entries| entries.map(|entry| entry.unwrap().path()))
        .collect()
}

fn disk_use(root: &Path) -> u64 {
    let blocks = |path: &PathBuf| path.metadata().unwrap().blocks();
    segment_files(root).iter().map(blocks).sum::<u64>() * 512
}

#[test]
fn bytes_outlive_the_process_that_wrote_them() {
    let root = TempDir::new().unwrap();
    let id = ContentId::of("a");
    let bytes = noise(1, 5 * MIB as usize + 17);
    open(root.path(), GIB).write(id, 3 * MIB, &bytes);

    let cache = open(root.path(), GIB);
    assert_eq!(read(&cache, id, 3 * MIB, bytes.len()), Some(bytes));
    assert_eq!(read(&cache, ContentId::of("b"), 3 * MIB, 4096), None);
    assert_eq!(read(&cache, id, 3 * MIB - BLOCK, 8192), None);
    assert_eq!(
        cache.missing(id, ObjectRange::new(MIB, 9 * MIB)),
        [
            ObjectRange::new(MIB, 3 * MIB),
            ObjectRange::new(8 * MIB + BLOCK, 9 * MIB)
        ]
    );
}

#[test]
fn a_flipped_bit_loses_its_block_and_no_other() {
    let root = TempDir::new().unwrap();
    let id = ContentId::of("a");
    let cache = open(root.path(), GIB);
    let bytes = noise(2, 4 * BLOCK as usize);
    cache.write(id, 0, &bytes);
    let file = fs::File::options()
        .write(true)
        .open(&segment_files(root.path())[0])
        .unwrap();
    let last = file.metadata().unwrap().len() - 1;
    file.write_all_at(&[bytes[bytes.len() - 1] ^ 1], last)
        .unwrap();

    assert_eq!(read(&cache, id, 0, bytes.len()), None);
    let missing = cache.missing(id, ObjectRange::at(0, 4 * BLOCK));
    assert_eq!(missing, [ObjectRange::at(3 * BLOCK, BLOCK)]);
}

#[test]
fn a_truncated_or_swapped_file_is_a_miss() {
    let root = TempDir::new().unwrap();
    let cache = open(root.path(), GIB);
    let ids = ["a", "b"].map(ContentId::of);
    for (seed, id) in ids.iter().enumerate() {
        cache.write(*id, 0, &noise(seed as u64, 8192));
    }
    let files = segment_files(root.path());
    fs::copy(&files[0], &files[1]).unwrap();
    let first = fs::File::options().write(true).open(&files[0]).unwrap();
    first
        .set_len(first.metadata().unwrap().len() - 100)
        .unwrap();

    assert_eq!(ids.map(|id| read(&cache, id, 0, 8192)), [None, None]);
}

#[test]
fn two_caches_in_one_folder_stay_under_the_limit_and_keep_the_newest() {
    let root = TempDir::new().unwrap();
    let limit = 16 * MIB;
    let caches = [open(root.path(), limit), open(root.path(), limit)];
    let bytes = noise(3, MIB as usize);
    let id = |number| ContentId::of("object").nth(number);
    for number in 0..64 {
        caches[number as usize % 2].write(id(number), 0, &bytes);
        assert!(disk_use(root.path()) <= limit);
    }
    assert!(disk_use(root.path()) > limit / 2);
    assert_eq!(read(&caches[0], id(0), 0, bytes.len()), None);
    assert_eq!(read(&caches[0], id(63), 0, bytes.len()), Some(bytes));
}

#[test]
fn eviction_follows_no_symbolic_link() {
    let root = TempDir::new().unwrap();
    let elsewhere = TempDir::new().unwrap();
    let cache = open(root.path(), 16 * MIB);
    let file = elsewhere.path().join("notes");
    fs::write(&file, "kept").unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), user_folder(root.path()).join("link")).unwrap();
    write_others(&cache, 0..64);
    assert_eq!(fs::read(file).unwrap(), b"kept");
}

#[test]
fn deleting_the_folder_under_a_running_cache_loses_only_its_contents() {
    let root = TempDir::new().unwrap();
    let id = ContentId::of("a");
    let cache = open(root.path(), GIB);
    let bytes = noise(4, 8192);
    cache.write(id, 0, &bytes);
    fs::remove_dir_all(user_folder(root.path())).unwrap();
    assert_eq!(read(&cache, id, 0, 8192), None);

    cache.write(id, 0, &bytes);
    assert_eq!(read(&open(root.path(), GIB), id, 0, 8192), Some(bytes));
}

#[test]
fn the_segment_that_stays_open_hides_neither_its_eviction_nor_its_replacement() {
    let root = TempDir::new().unwrap();
    let id = ContentId::of("a");
    let cache = open(root.path(), GIB);
    let bytes = noise(1, BLOCK as usize);
    cache.write(id, 0, &bytes);
    assert!(read(&cache, id, 0, bytes.len()).is_some());
    cache.clear().unwrap();
    assert_eq!(read(&cache, id, 0, bytes.len()), None);

    cache.write(id, 0, &bytes);
    assert!(read(&cache, id, 0, bytes.len()).is_some());
    fs::rename(&segment_files(root.path())[0], root.path().join("moved")).unwrap();
    cache.write(id, BLOCK, &bytes);
    assert_eq!(read(&cache, id, BLOCK, bytes.len()), Some(bytes));
}

#[test]
fn a_folder_that_cannot_be_made_gives_a_warning_and_a_cache_in_memory() {
    let root = TempDir::new().unwrap();
    let stats = Arc::<Stats>::default();
    fs::write(root.path().join("file"), "").unwrap();
    let cache = Cache::open(&root.path().join("file"), None, MIB, stats.clone());
    let id = ContentId::of("a");
    let bytes = noise(5, 10_000);
    cache.write(id, 0, &bytes);

    assert_eq!(read(&cache, id, 0, bytes.len()), Some(bytes));
    assert_eq!(cache.capacity(), MIB);
    assert!(stats.warnings.latest()[0].cause.contains("--cache-dir"));
}

#[test]
fn only_the_owner_can_enter() {
    let root = TempDir::new().unwrap();
    open(root.path(), GIB);
    let folder = user_folder(root.path()).metadata().unwrap();
    assert_eq!(folder.permissions().mode() & 0o777, 0o700);
}

#[test]
fn records_of_any_length_come_back_whole() {
    let root = TempDir::new().unwrap();
    let cache = open(root.path(), GIB);
    for len in [0, 1, 4079, 4080, 4081, 8176, 100_000, 5 << 20] {
        let id = ContentId::of("record").nth(len);
        let record = noise(len, len as usize);
        assert_eq!(cache.read_record(id), None);
        cache.write_record(id, &record);
        assert_eq!(cache.read_record(id), Some(record.into()));
    }
}

/// Writes an object of 1 MiB for each of `numbers`.
fn write_others(cache: &Cache, numbers: std::ops::Range<u64>) {
    for number in numbers {
        let id = ContentId::of("other").nth(number);
        cache.write(id, 0, &noise(number, MIB as usize));
    }
}

#[test]
fn released_blocks_stay_until_room_is_needed_and_then_go_before_older_ones() {
    let root = TempDir::new().unwrap();
    let limit = 16 * MIB;
    let cache = open(root.path(), limit);
    let bytes = noise(1, 9 * MIB as usize);
    let [old, window] = ["old", "window"].map(ContentId::of);
    cache.write(old, 0, &bytes[..MIB as usize]);
    cache.write(window, 0, &bytes);
    // The release starts inside one segment, covers the next and ends inside a third.
    let whole = ObjectRange::at(0, 9 * MIB);
    let released = ObjectRange::new(MIB, 8 * MIB + BLOCK);
    cache.release(window, released);
    write_others(&cache, 0..4);
    assert_eq!(cache.missing(window, whole), []);

    write_others(&cache, 4..11);
    assert!(disk_use(root.path()) <= limit);
    let [dropped] = cache.missing(window, whole)[..] else {
        panic!("one range is dropped");
    };
    assert!(released.contains(dropped) && dropped.len() >= 7 * MIB);
    let start = Some(bytes[..MIB as usize].to_vec());
    assert_eq!(read(&cache, old, 0, MIB as usize), start);
    assert_eq!(read(&cache, window, 0, MIB as usize), start);
    assert_eq!(read(&cache, window, MIB, BLOCK as usize), None);
}

#[test]
fn dropping_released_blocks_leaves_the_rest_of_their_segment_as_old_as_it_was() {
    let root = TempDir::new().unwrap();
    let id = ContentId::of("window");
    let cache = open(root.path(), 16 * MIB);
    cache.write(id, 0, &noise(1, MIB as usize));
    let (_, mut files) = walk::walk(cache.folder()).unwrap();
    let segment = files.next().unwrap().unwrap();
    // Longer than a tick of the clock that files get their times from.
    std::thread::sleep(Duration::from_millis(20));
    cache.release(id, ObjectRange::at(0, MIB / 2));
    assert!(cache.drop_released().is_some_and(|freed| freed > 0));
    assert!(segment.is_unchanged(cache.folder()));
}

#[test]
fn keeping_takes_back_part_of_a_release() {
    let root = TempDir::new().unwrap();
    let id = ContentId::of("window");
    let cache = open(root.path(), 16 * MIB);
    let bytes = noise(1, 4 * MIB as usize);
    let whole = ObjectRange::at(0, 4 * MIB);
    cache.write(id, 0, &bytes);
    cache.release(id, whole);
    cache.keep(id, ObjectRange::at(MIB, BLOCK));

    write_others(&cache, 0..13);
    assert_eq!(
        cache.missing(id, whole),
        [
            ObjectRange::new(0, MIB),
            ObjectRange::new(MIB + BLOCK, 4 * MIB)
        ]
    );
    let kept = bytes[MIB as usize..][..BLOCK as usize].to_vec();
    assert_eq!(read(&cache, id, MIB, BLOCK as usize), Some(kept));
}

/// Writes an object of one block for each of `numbers`.
fn write_small(cache: &Cache, numbers: std::ops::Range<u64>) {
    for number in numbers {
        cache.write(ContentId::of("small").nth(number), 0, &[7; BLOCK as usize]);
    }
}

fn wait_for_survey(cache: &Cache) {
    cache.evictor.as_ref().unwrap().wait_for_survey();
}

#[test]
fn a_cache_too_large_for_a_writer_to_survey_keeps_its_limit_and_its_newest() {
    let root = TempDir::new().unwrap();
    let limit = 16 * MIB;
    let cache = open(root.path(), limit);
    for first in (0..6000).step_by(20) {
        write_small(&cache, first..first + 20);
        wait_for_survey(&cache);
    }
    assert!(segment_files(root.path()).len() > 2 * FILES_PER_WRITE);
    assert!((limit * 3 / 4..=limit).contains(&disk_use(root.path())));
    let is_cached = |number| read(&cache, ContentId::of("small").nth(number), 0, 4096).is_some();
    assert!(!(0..3000).any(is_cached));
    assert!((5500..6000).all(is_cached));
}

#[test]
fn a_cache_far_over_its_limit_shrinks_a_few_files_with_each_write() {
    let root = TempDir::new().unwrap();
    let limit = 8 * MIB;
    write_small(&open(root.path(), GIB), 0..4000);
    let cache = open(root.path(), limit);
    write_small(&cache, 4000..4001);
    // The write is charged once for its block and once for its new file.
    let evicted = 4001 - segment_files(root.path()).len() as u64;
    assert!((EVICTIONS_PER_WRITE..=2 * EVICTIONS_PER_WRITE).contains(&evicted));

    wait_for_survey(&cache);
    write_small(&cache, 4001..4001 + 4000 / EVICTIONS_PER_WRITE);
    assert!(disk_use(root.path()) <= limit);
}

#[test]
fn a_segment_that_is_read_after_the_survey_is_not_evicted() {
    let root = TempDir::new().unwrap();
    let cache = open(root.path(), 64 * MIB);
    let id = ContentId::of("other");
    let is_cached = |&number: &u64| {
        let missing = cache.missing(id.nth(number), ObjectRange::at(0, MIB));
        missing.is_empty()
    };
    write_others(&cache, 0..62);
    let oldest = (0..62).find(is_cached).unwrap();
    assert!(oldest > 0 && read(&cache, id.nth(oldest), 0, 4096).is_some());
    write_others(&cache, 62..72);
    assert!(is_cached(&oldest) && !is_cached(&(oldest + 1)));
}

#[test]
fn a_lock_that_is_never_given_back_stops_no_write_and_loses_no_count() {
    let root = TempDir::new().unwrap();
    let limit = 16 * MIB;
    let cache = open(root.path(), limit);
    write_others(&cache, 0..1);
    let stopped = fs::File::open(user_folder(root.path()).join("ledger")).unwrap();
    stopped.lock().unwrap();
    write_others(&cache, 1..40);
    assert!((limit / 2..=limit).contains(&disk_use(root.path())));

    std::thread::sleep(ledger::STUCK_AFTER);
    write_others(&cache, 40..41);
    let later = Cache::open(root.path(), None, 0, Arc::default());
    assert_eq!(later.disk_used(), cache.disk_used());
    assert!((disk_use(root.path())..=limit).contains(&later.disk_used()));
    let ledger = ledger::Ledger::open(later.folder()).unwrap();
    assert_eq!(ledger.given_size(), Some(limit));
}

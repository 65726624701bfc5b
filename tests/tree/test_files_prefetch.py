"""What a reader of small objects in `files/` has fetched for it before it asks."""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.mounts import wait_until
from support import noise
from support.traffic import BLOCK, distinct, sent_so_far, total, without_hedges

FILES, SIZE, AHEAD = 400, 20_000, 128
LARGEST_PREFETCHED = 1 << 20
NAMES = [f"{number:04}.jpg" for number in range(FILES)]
REFUSAL = [{"on": "get", "fault": {"status": 403}}]


@pytest.fixture
def loose(dataset):
    for number, name in enumerate(NAMES):
        (dataset / name).write_bytes(noise(SIZE, number))
    return dataset


def read(dataset, mount, names):
    for name in names:
        assert (mount / "files" / name).read_bytes() == (dataset / name).read_bytes()


def fetched(server, mount):
    """How often each object was fetched, once the mount has ended and can ask for no more."""
    hedges = mount.stats()["hedged_requests"]
    mount.unmount()
    counts = Counter(get.key.rpartition("/")[2] for get in server.take_gets())
    assert counts.total() - len(counts) <= hedges
    return sorted(counts)


def wait_for_bytes(server, count):
    wait_until(lambda: sent_so_far(server) >= count)


def cached_objects(mount):
    """A segment starts with its first block's checksum, which is written after the data."""
    return sum(any(path.read_bytes()[:8]) for path in mount.home.glob("cache/shardfs/*/*/*"))


@pytest.mark.parametrize("step", [1, 2])
def test_the_next_objects_arrive_unasked_and_no_more_once_the_reader_stops(loose, server, step):
    mount, names = loose.mount(), NAMES[::step]
    assert os.listdir(mount / "files") == NAMES
    read(loose, mount, names[:20])
    wait_for_bytes(server, (20 + AHEAD) * SIZE)
    # Bytes are sent before they are cached, and unmounting waits for no write.
    wait_until(lambda: cached_objects(mount) >= 20 + AHEAD)
    assert fetched(server, mount) == names[: 20 + AHEAD]

    server.configure(faults=REFUSAL)
    read(loose, loose.mount(), names[: 20 + AHEAD])


def test_enough_requests_are_in_flight_for_800_files_a_second_at_30_ms(loose, server):
    mount, needed = loose.mount(), 800 * 30 // 1000
    read(loose, mount, NAMES[:20])
    wait_until(lambda: cached_objects(mount) >= 20 + AHEAD)
    server.take_requests()
    # No request is answered from here on, so all that are sent are in flight together.
    server.configure(faults=[{"on": "get", "fault": "hold"}])
    read(loose, mount, NAMES[20 : 20 + 2 * needed])
    wait_until(lambda: len(distinct(server.peek_gets())) >= 1.5 * needed)
    assert (total(server.take_gets()), mount.stats()["retried_requests"]) == (0, 0)


@pytest.mark.parametrize("workers", [1, 4])
def test_a_whole_folder_costs_each_object_once(loose, server, workers):
    mount = loose.mount()
    batches = [NAMES[first : first + 8] for first in range(0, FILES, 8)]
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(lambda batch: read(loose, mount, batch), batches))
    gets = without_hedges(server.take_gets(), mount)
    assert (len(gets), total(gets)) == (FILES, FILES * SIZE)


def test_a_shuffled_order_fetches_only_what_it_reads(loose, server):
    mount, names = loose.mount(), random.Random(0).sample(NAMES, FILES * 3 // 4)
    read(loose, mount, names)
    assert fetched(server, mount) == sorted(names)


def test_listing_and_stat_fetch_nothing(loose, server):
    mount = loose.mount()
    assert [entry.stat().st_size for entry in os.scandir(mount / "files")] == [SIZE] * FILES
    assert fetched(server, mount) == []


def test_large_objects_and_subfolders_are_passed_over(dataset, server):
    for number, name in enumerate(NAMES[:30]):
        (dataset / name).write_bytes(noise(SIZE, number))
    (dataset / NAMES[22]).write_bytes(noise(LARGEST_PREFETCHED + 1))
    (dataset / NAMES[23]).write_bytes(noise(LARGEST_PREFETCHED))
    dataset.put("0024/inner.jpg", b"inner")
    mount = dataset.mount()
    read(dataset, mount, NAMES[:20])
    wait_for_bytes(server, 28 * SIZE + LARGEST_PREFETCHED)
    assert fetched(server, mount) == NAMES[:22] + NAMES[23:30]


def test_prefetching_keeps_to_a_quarter_of_a_small_cache(dataset, server):
    size, cache = 500_000, 16 << 20
    for number, name in enumerate(NAMES[:100]):
        (dataset / name).write_bytes(noise(size, number))
    # An object also takes its checksums and the rest of its last block.
    ahead = cache // 4 // (size + 3 * BLOCK)
    mount = dataset.mount("--cache-size", cache)
    read(dataset, mount, NAMES[:80])
    wait_for_bytes(server, (80 + ahead) * size)
    assert fetched(server, mount) == NAMES[: 80 + ahead]


def test_a_prefetch_that_fails_is_not_the_readers_error(loose, server):
    mount = loose.mount()
    read(loose, mount, NAMES[:20])
    wait_for_bytes(server, (20 + AHEAD) * SIZE)
    server.take_requests()
    server.configure(faults=REFUSAL)
    read(loose, mount, NAMES[20:30])
    refused = []
    wait_until(lambda: refused.extend(server.take_gets()) or len(refused) >= 10)
    server.configure()
    read(loose, mount, NAMES[30:])
    assert mount.stats()["last_errors"] == []

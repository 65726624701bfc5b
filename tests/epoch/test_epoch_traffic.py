"""What an epoch fetches, as the server counts it, when the data is over four times the cache."""

import json
import os
import random
import shutil
import threading
import time
from functools import partial

import pytest

from harness import writers
from harness.mounts import wait_until
from support import noise, write_tar
from support.epochs import BLOCK_TARGET, KIB, MIB, tar_samples
from support.large_series import (
    CACHE,
    ONCE,
    ORDER,
    SEQUENCE_LENGTH,
    WINDOW,
    WRITERS,
    fetched,
    in_threads,
)
from support.traffic import sent_so_far, total

FETCHED_BY_BLOCK = ["tar", "zip deflated", "mds", "tfrecord", "jsonl", "raw tokens"]
SAMPLE_SERIES = [name for name in WRITERS if "token" not in name]


def assert_fetched_once(series, server, mount):
    gets = fetched(server, mount)
    assert total(gets) / series.size <= ONCE
    assert mount.stats()["last_warnings"] == []
    return gets


def at_the_ends(name, series):
    """The row groups at both ends of a range of windows are fetched whole."""
    return 2 * series.size / series.shard_count if name == "image parquet" else 0


def assert_large_requests(name, series, gets):
    # The series' counts and blocks, and for each shard its index, its codec and its footer.
    for_metadata = 2 + 3 * series.shard_count
    if name in FETCHED_BY_BLOCK:
        # Shards' ends make blocks up to half as large. Windows' ends cut them, and so does every
        # multiple of the largest request.
        for_samples = (
            2 * series.size / BLOCK_TARGET + series.size / WINDOW + series.size / (8 * MIB)
        )
    else:
        # A decoder asks for a thirty-second of the cache at a time, and then for the remainder.
        for_samples = 2 * series.size / (CACHE / 32)
    # The first 512 KiB of sequences are fetched singly, and leave as many gaps in their window.
    for_first_look = 2 * 512 * KIB // (2 * SEQUENCE_LENGTH) if "token" in name else 0
    assert len(gets) <= for_metadata + for_samples + for_first_look


@pytest.mark.parametrize("name", WRITERS)
def test_a_reader_of_positions_fetches_each_byte_once(large_series, dataset, server, name):
    series = large_series(name)
    mount = series.mount(dataset)
    series.assert_epoch(series.read_positions(mount, range(series.count)))
    assert_large_requests(name, series, assert_fetched_once(series, server, mount))


@pytest.mark.parametrize("name", SAMPLE_SERIES)
def test_a_reader_of_resharded_files_fetches_each_byte_once(large_series, dataset, server, name):
    series = large_series(name)
    mount = series.mount(dataset)
    paths = series.shards(mount, suffix=".jsonl" if name == "text parquet" else ".tar")
    series.assert_epoch(series.read_shards(paths))
    assert_large_requests(name, series, assert_fetched_once(series, server, mount))


@pytest.mark.parametrize("name", ["tar", "image parquet", "large row groups", "token parquet"])
def test_ranks_that_take_batches_in_turn_share_every_fetch(large_series, dataset, server, name):
    series, ranks, batch = large_series(name), 4, 32 if "token" in name else 4
    mount = series.mount(dataset)
    # Ranks wait for each other after every step, to exchange gradients.
    step = threading.Barrier(ranks, timeout=60)

    def read(rank):
        found = []
        for first in range(0, series.count, ranks * batch):
            own = range(first, series.count)[rank * batch :][:batch]
            found += series.read_positions(mount, own)
            step.wait()
        return found

    series.assert_epoch(in_threads(read, range(ranks)))
    assert_fetched_once(series, server, mount)


@pytest.mark.parametrize("name", ["tar", "image parquet"])
def test_workers_on_resharded_files_need_four_windows_each(large_series, dataset, server, name):
    series, workers = large_series(name), 2
    mount = series.mount(dataset)
    paths = series.shards(mount, f"7-{WINDOW // workers}")
    shares = [paths[worker::workers] for worker in range(workers)]
    series.assert_epoch(in_threads(series.read_shards, shares))
    assert_fetched_once(series, server, mount)


@pytest.mark.parametrize("name", ["tar", "image parquet", "raw tokens", "token parquet"])
def test_a_node_that_takes_a_quarter_fetches_a_quarter(large_series, dataset, server, name):
    series = large_series(name)
    mount = series.mount(dataset)
    series.read_positions(mount, range(series.count // 4, series.count // 2))
    # The windows at both ends are shared with other nodes, and one more is prefetched.
    assert total(fetched(server, mount)) <= ONCE * (series.size / 4 + 3 * WINDOW)


@pytest.mark.parametrize("dealing", ["consecutive", "in turn", "shuffled"])
def test_a_node_fetches_only_its_own_resharded_files(large_series, dataset, server, dealing):
    series = large_series("tar")
    mount = series.mount(dataset)
    paths = series.shards(mount, "7-2M")
    quarter = len(paths) // 4
    own = {
        "consecutive": paths[quarter : 2 * quarter],
        "in turn": paths[1::4],
        "shuffled": random.Random(0).sample(paths, quarter),
    }[dealing]
    series.read_shards(own)
    # Until a second file has been opened, the first one's neighbour is taken to be next.
    windows = len(own) + (1 if dealing != "in turn" else 2)
    assert total(fetched(server, mount)) <= ONCE * windows * 2 * MIB


@pytest.mark.parametrize("name", ["tar", "image parquet", "raw tokens"])
def test_resuming_costs_the_window_that_holds_the_position(large_series, dataset, server, name):
    series = large_series(name)
    mount = series.mount(dataset)
    series.read_positions(mount, range(series.count // 2, series.count // 2 + 3))
    if "token" not in name:
        wait_until(lambda: sent_so_far(server) > 0.9 * WINDOW)
    assert total(fetched(server, mount)) <= ONCE * WINDOW + at_the_ends(name, series)


@pytest.mark.parametrize("name", ["tar", "image parquet", "large row groups"])
def test_the_rest_of_a_resumed_epoch_is_fetched_once(large_series, dataset, server, name):
    series = large_series(name)
    mount = series.mount(dataset)
    first = series.windows(mount)[1]
    series.read_positions(mount, range(first[len(first) // 2], series.count))
    # Leaving out the first window more than pays for the indexes, unless it shares a row group.
    assert total(fetched(server, mount)) <= 1.01 * series.size
    assert mount.stats()["last_warnings"] == []


@pytest.mark.parametrize("name", ["tar", "image parquet"])
def test_ranks_may_each_take_a_range_of_their_own(large_series, dataset, server, name):
    series = large_series(name)
    mount = series.mount(dataset, 2 * CACHE)
    halves = [range(series.count // 2), range(series.count // 2, series.count)]
    series.assert_epoch(in_threads(partial(series.read_positions, mount), halves))
    # The second rank is long past its start when the first gets there. So the window that they
    # share comes twice, and so does the one after it, which is prefetched for the first.
    again = 2 * WINDOW + at_the_ends(name, series)
    assert total(fetched(server, mount)) <= 1.01 * series.size + again


@pytest.mark.parametrize("view", ["streamed", "resharded"])
def test_the_next_window_arrives_while_this_one_is_read(large_series, dataset, server, view):
    series = large_series("tar")
    mount = series.mount(dataset)
    if view == "streamed":
        read, windows = partial(series.read_positions, mount), series.windows(mount)
    else:
        read, windows = series.read_shards, [[path] for path in series.shards(mount)]
    read(windows[0])
    wait_until(lambda: sent_so_far(server) > 1.9 * series.size / len(windows))
    server.configure(faults=[{"on": "get", "fault": {"status": 403}}])
    assert set(read(windows[1])) < set(series.checksums)


@pytest.mark.parametrize("second_order", [ORDER, "8-4M"])
@pytest.mark.parametrize("name", ["tar", "image parquet"])
def test_a_second_epoch_costs_no_more_than_the_first(
    large_series, dataset, server, name, second_order
):
    series = large_series(name)
    mount = series.mount(dataset)
    series.assert_epoch(series.read_positions(mount, range(series.count)))
    server.take_requests()
    forget_pages(mount / series.path / "streamed" / ORDER, series)
    series.assert_epoch(series.read_positions(mount, range(series.count), second_order))
    assert_fetched_once(series, server, mount)


def forget_pages(folder, series):
    """The kernel would otherwise serve a second pass from its own cache."""
    for position in range(series.count):
        with (folder / f"{position}/{series.main}").open("rb", 0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("name", ["tar", "image parquet"])
def test_data_that_fits_the_cache_is_fetched_for_one_epoch_only(
    large_series, dataset, server, name
):
    series = large_series(name)
    mount = series.mount(dataset, 4 * series.size)
    series.assert_epoch(series.read_shards(series.shards(mount)))
    server.take_requests()
    series.assert_epoch(series.read_shards(series.shards(mount, "8-4M")))
    assert server.take_gets() == []


@pytest.mark.parametrize("view", ["streamed", "resharded"])
def test_only_the_columns_that_are_read_are_fetched(large_series, dataset, server, view):
    series = large_series("image parquet")
    mount = series.mount(dataset)
    if view == "streamed":
        folder = mount / series.path / "streamed" / ORDER
        rows = [(folder / f"{at}/row.json").read_bytes() for at in range(series.count)]
    else:
        paths = series.shards(mount, suffix=".jsonl")
        rows = [line for path in paths for line in path.read_bytes().splitlines()]
    assert sorted(json.loads(row)["label"] for row in rows) == list(range(series.count))
    # Each of the 20 shards costs the read of its footer, which takes in the labels before it.
    assert total(fetched(server, mount)) <= 20 * 128 * 1024


@pytest.mark.parametrize("name", ["tar", "image parquet", "raw tokens"])
def test_finished_windows_are_dropped_before_other_cached_data(large_series, dataset, server, name):
    series, other = large_series(name), noise(2 * MIB)
    writers.write_file(dataset / "validation", other)

    def read_other():
        mount = dataset.mount("--cache-size", CACHE + len(other))
        assert (mount / "files/validation").read_bytes() == other
        mount.unmount()

    read_other()
    mount = series.mount(dataset, CACHE + len(other))
    series.assert_epoch(series.read_positions(mount, range(series.count)))
    mount.unmount()
    server.take_requests()
    read_other()
    assert server.take_gets() == []


def test_a_glance_does_not_fetch_the_whole_window(dataset, server):
    # Each shard is a block, and this many are fetched at a time.
    at_once = 16 * len(os.sched_getaffinity(0))
    images = [noise(100_000, number) for number in range(6 * at_once)]
    for number, image in enumerate(images):
        write_tar(dataset / f"shard-{number}.tar", [(f"{number}.jpg", image)])
    assert dataset.run("index").returncode == 0
    shutil.rmtree(dataset.home)
    mount = dataset.mount()
    path = mount / "datasets/shard.tar/resharded/7/shard-000000.tar"
    with path.open("rb", 0) as file:
        server.take_requests()
        # The reader's request and the first round pass. The second round waits at the server.
        second_round = {"on": "get", "fault": "hold", "skip": at_once + 1}
        server.configure(first_byte_ms=500, faults=[second_round])
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        file.read(512)
    # The fetch pauses two seconds after the read, unseen. Either wait may overrun without harm.
    time.sleep(3.5)
    server.configure()
    # A fetch that had not paused would now go on to its third round.
    time.sleep(2)
    assert at_once <= len({get.key for get in server.take_gets()}) <= 2 * at_once + 1
    assert sorted(files["jpg"] for _, files in tar_samples(path)) == sorted(images)

"""What a reader of `shuffled/` has fetched for it before it asks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import writers
from harness.mounts import wait_until
from support import noise
from support.traffic import in_blocks, sent_so_far, total, without_hedges

SAMPLES, SIZE, AHEAD = 2000, 20_000, 128
# What the first look inside a tar reads of its start.
TAR_HEAD = 64 * 1024


@pytest.fixture
def shuffled(dataset, server):
    """Gives a function that mounts an indexed series, and returns the mount and a seed's folder."""
    for shard in range(4):
        keys = range(shard * SAMPLES // 4, (shard + 1) * SAMPLES // 4)
        samples = ({"__key__": str(n), "jpg": noise(SIZE, n), "wav": noise(SIZE, n)} for n in keys)
        writers.write_shard(dataset / f"{shard}.tar", samples)
    assert dataset.run("index", "--cache-dir", dataset.home / "other").returncode == 0

    def mount_with(cache_size):
        mount = dataset.mount("--cache-size", cache_size)
        server.take_requests()
        return mount, mount / "datasets/default.tar/shuffled/1"

    return mount_with


def read(folder, positions):
    for position in positions:
        key = int((folder / f"{position}/__key__").read_text())
        assert (folder / f"{position}/sample.jpg").read_bytes() == noise(SIZE, key)


@pytest.mark.parametrize(("start", "stride"), [(0, 1), (603, 8)])
def test_the_coming_samples_arrive_unasked_and_only_the_members_being_read(
    shuffled, server, start, stride
):
    # Prefetching keeps to an eighth of the cache, which has to hold AHEAD samples.
    mount, folder = shuffled("48M")
    positions, gets = range(start, SAMPLES, stride), []

    def requests_for_samples():
        gets.extend(server.take_gets())
        of_shards = {(get.key, get.range) for get in gets if get.key.endswith(".tar")}
        return sum(not span.startswith("bytes=0-") for _, span in of_shards)

    read(folder, positions[:20])
    wait_until(lambda: requests_for_samples() >= 20 + AHEAD)
    server.configure(faults=[{"on": "get", "fault": {"status": 403}}])
    read(folder, positions[20:50])
    server.configure()
    read(folder, positions[50:170])

    answered = [get for get in gets + server.take_gets() if get.bytes]
    of_shards = without_hedges([get for get in answered if get.key.endswith(".tar")], mount)
    # A sample that was not prefetched comes with its other member. That is so for the three that
    # reveal the stride, and for the one that each of the 30 reads above failed to prefetch.
    members = len(positions[: 170 + AHEAD]) + 3 + 30
    assert total(of_shards) <= 4 * TAR_HEAD + members * in_blocks(SIZE)
    # The series' counts and each shard's index come once.
    assert len(without_hedges(answered, mount)) - len(of_shards) == 1 + 4


def test_an_epoch_by_several_workers_through_a_small_cache_fetches_little_twice(shuffled, server):
    mount, folder = shuffled("40M")
    batches = [range(first, first + 8) for first in range(0, SAMPLES, 8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda batch: read(folder, batch), batches))
    # Whole blocks make a member this small a quarter larger.
    assert sum(get.bytes for get in server.take_gets()) < 1.5 * SIZE * SAMPLES
    assert mount.stats()["warnings"] == 0


def test_a_table_is_fetched_ahead_in_the_column_being_read(dataset, server):
    clips = [noise(150_000, row) for row in range(300)]
    options = writers.as_hugging_face_stores_media(1) | {"data_page_size": 1}
    writers.write_table(dataset / "t.parquet", {"clip": clips, "other": clips}, **options)
    mount = dataset.mount("--fill", "never")
    folder = mount / "datasets/t.parquet/shuffled/1"
    assert all((folder / f"{position}/clip").read_bytes() in clips for position in range(8))
    wait_until(lambda: sent_so_far(server) > 50 * 150_000)
    assert {(folder / f"{position}/clip").read_bytes() for position in range(300)} == set(clips)
    assert sum(get.bytes for get in server.take_gets()) < 1.1 * 300 * 150_000


def test_a_shuffle_that_would_thrash_the_cache_is_warned_of(dataset):
    clips = [noise(50_000, row) for row in range(400)]
    writers.write_table(dataset / "t.parquet", {"clip": clips}, row_group_size=40)
    mount = dataset.mount("--cache-size", "16M")
    assert (mount / "datasets/t.parquet/shuffled/1/0/clip").read_bytes() in clips
    wait_until(lambda: "reading one sample decodes about 40" in mount.log())
    assert "read datasets/t.parquet/streamed/1-4M, or raise --cache-size" in mount.log()

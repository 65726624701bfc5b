"""What a reader of `shuffled/` has fetched for it before it asks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import writers
from harness.mounts import wait_until
from support import noise

SAMPLES, SIZE, AHEAD = 2000, 20_000, 128


@pytest.fixture
def shuffled(dataset, server):
    """Gives a function that mounts an indexed series, and the mount and a seed's folder."""
    for shard in range(4):
        keys = range(shard * SAMPLES // 4, (shard + 1) * SAMPLES // 4)
        samples = ({"__key__": str(n), "jpg": noise(SIZE, n), "wav": noise(SIZE, n)} for n in keys)
        writers.write_shard(dataset / f"{shard}.tar", samples)
    assert dataset.run("index", "--cache-dir", dataset.home / "other").returncode == 0
    mount = dataset.mount("--cache-size", "40M")
    server.take_requests()
    return mount, mount / "datasets/default.tar/shuffled/1"


def read(folder, positions):
    for position in positions:
        key = int((folder / f"{position}/__key__").read_text())
        assert (folder / f"{position}/sample.jpg").read_bytes() == noise(SIZE, key)


@pytest.mark.parametrize(("start", "stride"), [(0, 1), (603, 8)])
def test_the_coming_samples_arrive_unasked_and_only_the_members_being_read(
    shuffled, server, start, stride
):
    mount, folder = shuffled
    positions = range(start, SAMPLES, stride)
    read(folder, positions[:20])
    wait_until(lambda: mount.stats()["bytes_fetched"] > (20 + AHEAD) * SIZE)
    server.configure(faults=[{"on": "get", "fault": {"status": 403}}])
    read(folder, positions[20:50])
    server.configure()
    read(folder, positions[50:170])
    # Whole blocks add a quarter, and a sample that was refused ahead comes with its other member.
    # With both members of all, this would be 2.25.
    assert sum(get.bytes for get in server.take_gets()) < 1.75 * SIZE * (170 + AHEAD)


def test_an_epoch_by_several_workers_through_a_small_cache_fetches_little_twice(shuffled, server):
    mount, folder = shuffled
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
    wait_until(lambda: mount.stats()["bytes_fetched"] > 50 * 150_000)
    assert {(folder / f"{position}/clip").read_bytes() for position in range(300)} == set(clips)
    assert sum(get.bytes for get in server.take_gets()) < 1.1 * 300 * 150_000


def test_a_shuffle_that_would_thrash_the_cache_is_warned_of(dataset):
    clips = [noise(50_000, row) for row in range(400)]
    writers.write_table(dataset / "t.parquet", {"clip": clips}, row_group_size=40)
    mount = dataset.mount("--cache-size", "16M")
    assert (mount / "datasets/t.parquet/shuffled/1/0/clip").read_bytes() in clips
    wait_until(lambda: "reading one sample decodes about 40" in mount.log())

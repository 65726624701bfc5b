import signal
import subprocess

import pytest

from harness import SHARDFS
from harness.mounts import contents, wait_until
from harness.servers import BUCKET, CountingServer, environment
from harness.writers import image_samples, write_file, write_shard
from support import members, names
from support.traffic import BLOCK, in_blocks, total, without_hedges


@pytest.fixture
def corpus(dataset):
    for number in range(5):
        write_shard(dataset / f"shards/{number}.tar", image_samples(number, 100, 20_000))
    write_file(dataset / "README", b"no shard")
    return dataset


def index(dataset, *options, source=None):
    """With a cache of its own, as on another node."""
    outcome = dataset.run("index", "--cache-dir", dataset.home / "other", *options, source=source)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout.decode().split(";")[0]


def stored_keys(dataset):
    """Of the shards' indexes, and not their series'."""
    index_prefix = f"{dataset.prefix}/.shardfs/"
    listed = dataset.server.client.list_objects_v2(Bucket=BUCKET, Prefix=index_prefix)
    keys = [found["Key"].removeprefix(f"{dataset.prefix}/") for found in listed.get("Contents", [])]
    return [key for key in keys if "default.tar" not in key]


@pytest.mark.core
@pytest.mark.parametrize("place", ["beside", "prefix", "folder", "beside a local source"])
def test_an_indexed_shard_is_not_scanned_again(corpus, place, server):
    url = {"prefix": f"{corpus.url}-indexes", "folder": corpus.home / "new/indexes"}.get(place)
    source = corpus.folder if "local" in place else None
    to, index_url = (["--to", url], ["--index-url", url]) if url else ([], [])
    assert index(corpus, *to, source=source) == "5 indexed, 0 already done, 0 failed"
    assert index(corpus, *to, source=source) == "0 indexed, 5 already done, 0 failed"
    assert len(stored_keys(corpus)) == (5 if place == "beside" else 0)

    # MinIO and a local folder keep no count, so there only shardfs's own can be checked.
    is_counted = isinstance(server, CountingServer) and place in ["beside", "prefix"]
    if is_counted:
        server.take_requests()
    mount = corpus.mount(*index_url, source=source)
    expected = members(corpus / "shards/3.tar")
    assert (mount / "samples/shards/3.tar/000042.jpg").read_bytes() == expected["000042.jpg"]
    stats = mount.stats()
    # The index with 50 bytes a member, the block that tells the codec, and the sample.
    needed = 200 * 50 + BLOCK + in_blocks(20_000 + 2 * 2048)
    assert (stats["get_requests"], stats["bytes_fetched"] <= needed) == (3, True)
    if is_counted:
        gets = without_hedges(server.take_gets(), mount)
        assert (len(gets), total(gets) <= needed) == (3, True)
    assert contents(mount / "samples/shards/3.tar") == expected
    assert names(mount / "samples") == names(mount / "tokens") == ["shards"]


@pytest.mark.parametrize("first", [0, 1])
def test_parts_cover_every_shard_once(corpus, first):
    done = [index(corpus, "--part", f"{part}/3") for part in range(first, first + 3)]
    assert sorted(done) == [f"{count} indexed, 0 already done, 0 failed" for count in [1, 2, 2]]


def test_a_replaced_shard_or_a_damaged_index_brings_a_scan(corpus):
    index(corpus)
    replacement = write_shard(corpus.home / "new.tar", image_samples(9, 100, 20_000, first=500))
    corpus.put("shards/0.tar", replacement.read_bytes())
    key = stored_keys(corpus)[1]
    stored = corpus.run("cat", f"files/{key}").stdout
    corpus.put(key, stored[:200] + bytes([stored[200] ^ 1]) + stored[201:])

    mount = corpus.mount()
    assert contents(mount / "samples/shards/0.tar") == members(replacement)
    assert contents(mount / "samples/shards/1.tar") == members(corpus / "shards/1.tar")
    damaged, replaced = mount.stats()["last_warnings"]
    assert (damaged["path"].endswith(key), "checksum" in damaged["cause"]) == (True, True)
    assert replaced["path"].endswith("shards/0.tar")
    assert index(corpus) == "1 indexed, 4 already done, 0 failed"


def test_a_damaged_shard_is_named_and_the_rest_are_indexed(corpus):
    write_file(corpus / "shards/cut.tar", (corpus / "shards/0.tar").read_bytes()[:50_000])
    outcome = corpus.run("index")
    assert (outcome.returncode, len(stored_keys(corpus))) == (1, 5)
    assert b"cut.tar: is damaged at offset" in outcome.stderr


def test_a_store_that_refuses_writes_suggests_another_place(corpus, server):
    corpus.upload()
    server.configure(faults=[{"on": "other", "fault": {"status": 403}}])
    outcome = corpus.run("index")
    assert (outcome.returncode, b"pass --to" in outcome.stderr) == (1, True)


def test_an_interrupted_run_is_finished_by_the_next(corpus, server):
    corpus.upload()
    server.configure(faults=[{"on": "other", "fault": {"status": 503}, "skip": 2}])
    command = [SHARDFS, "index", corpus.url, "--endpoint-url", server.url]
    with subprocess.Popen(
        [*command, "--cache-dir", corpus.home / "first"], env=environment()
    ) as run:
        try:
            wait_until(lambda: len(stored_keys(corpus)) == 2)
        finally:
            run.send_signal(signal.SIGINT)
    server.configure()
    assert index(corpus) == "3 indexed, 2 already done, 0 failed"
    mount = corpus.mount()
    for shard in (corpus / "shards").iterdir():
        assert names(mount / "samples/shards" / shard.name) == sorted(members(shard))
    assert mount.stats()["warnings"] == 0


@pytest.mark.parametrize("state", ["missing", "damaged"])
def test_a_series_without_its_stored_blocks_has_the_same_epoch(corpus, state):
    """Missing, as after `index` by a release that stored none."""
    assert corpus.run("index", source=corpus.folder).returncode == 0

    def epoch(cache):
        mount = corpus.mount_locally("--cache-dir", corpus.home / cache)
        return mount, contents(mount / "datasets/shards/default.tar/resharded/7-3M")

    _, expected = epoch("with blocks")
    indexes = {path: path.read_bytes() for path in corpus.folder.rglob("default.tar.*")}
    [blocks] = [path for path, content in indexes.items() if b"\x06\0\0\0blocks" in content]
    if state == "missing":
        blocks.unlink()
    else:
        blocks.write_bytes(indexes[blocks][:-20] + b"spoiled" + indexes[blocks][-13:])
    mount, found = epoch("without")
    assert found == expected
    warned_of = [warning["path"] for warning in mount.stats()["last_warnings"]]
    assert [path.endswith(blocks.name) for path in warned_of] == [True] * (state == "damaged")
    if state == "missing":
        assert b"series: 1 indexed" in corpus.run("index", source=corpus.folder).stdout
        assert blocks.read_bytes() == indexes[blocks]

"""A worker reads what its parent has pinned, for as long as the store has it."""

import errno
import json
from operator import methodcaller

import pytest

import shardfs
from harness import writers
from shardfs.filesystem import ShardFileSystem
from support.hub import MockHub
from support.package import write_images
from support.workers import METHODS, in_worker

pytestmark = pytest.mark.parametrize("method", METHODS)


def numbers(samples):
    return [json.loads(sample["row.json"])["n"] for sample in samples]


def lines(*numbers):
    return b"".join(b'{"n": %d}\n' % number for number in numbers)


def test_a_series_that_has_grown(dataset, source, method):
    expected = write_images(dataset)
    samples = shardfs.open(source()).dataset("s.tar")
    dataset.put("s-9.tar", (dataset / "s-0.tar").read_bytes())
    assert in_worker(samples, method) == expected
    assert in_worker(samples.epoch(7), method) == list(samples.epoch(7))


def test_a_shard_that_was_replaced(dataset, source, method):
    writers.write_table(dataset / "t.parquet", {"n": range(100_000)}, compression="none")
    samples = shardfs.open(source()).dataset("t.parquet")
    dataset.put("t.parquet", b"other")
    with pytest.raises(OSError, match=r"t\.parquet") as stale:
        in_worker(samples, method)
    assert stale.value.errno == errno.ESTALE


def test_relative_paths_variables_and_an_edited_file_of_views(dataset, source, monkeypatch, method):
    source()
    writers.write_table(dataset / "t.parquet", {"n": range(4), "id": list("abcd")})
    views = dataset.home / "views.toml"
    views.write_text('datasets.v = { from = "t.parquet", where = "n > 1" }')
    monkeypatch.chdir(dataset.home)
    monkeypatch.setenv("SHARDFS_KEY_COLUMN", "id")
    view = shardfs.open("dataset", views="views.toml", cache_dir="own").dataset("v")
    monkeypatch.chdir(dataset.folder)
    monkeypatch.setenv("SHARDFS_KEY_COLUMN", "n")
    views.write_text('datasets.v = { from = "t.parquet", where = "n < 1" }')
    assert numbers(in_worker(view, method)) == [2, 3]
    views.unlink()
    assert numbers([in_worker(view, method, methodcaller("__getitem__", "d"))]) == [3]
    assert not (dataset / "own").exists()


def test_the_hubs_main_after_a_commit(dataset, source, monkeypatch, method):
    hub = MockHub(dataset, {"t.jsonl": lines(1, 2)})
    for name, value in hub.env.items():
        monkeypatch.setenv(name, value)
    data, files = shardfs.open(hub.source), ShardFileSystem(hub.source)
    samples = data.dataset("t.jsonl")
    hub.commit({"t.jsonl": lines(3)})
    assert numbers(in_worker(samples, method)) == [1, 2]
    assert in_worker(data, method, methodcaller("read", "files/t.jsonl")) == lines(1, 2)
    assert in_worker(files, method, methodcaller("cat", "files/t.jsonl")) == lines(1, 2)

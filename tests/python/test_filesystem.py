"""The fsspec filesystem, under fsspec's own tests and under the libraries that read through it."""

import errno
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import duckdb
import fsspec
import pandas as pd
import pytest
from fsspec.tests import abstract

from harness import writers
from shardfs.filesystem import ShardFileSystem

# The wheel does this by an entry point.
fsspec.register_implementation("shardfs", ShardFileSystem, clobber=True)


class WithWritableSource(ShardFileSystem):
    """fsspec's tests make their files through the filesystem, so those go to its source."""

    def stored(self, path):
        return Path(self.storage_args[0], self._strip_protocol(path).removeprefix("files/"))

    def mkdir(self, path, **_):
        self.stored(path).mkdir(parents=True, exist_ok=True)

    makedirs = mkdir

    def touch(self, path, **_):
        self.pipe(path, b"")

    def pipe(self, path, value, **_):
        writers.write_file(self.stored(path), value)

    def rm(self, path, **_):
        shutil.rmtree(self.stored(path))


class TestGet(abstract.AbstractGetTests, abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, dataset):
        return WithWritableSource(dataset.folder, cache_dir=dataset.home / "cache", refresh="0s")

    @pytest.fixture
    def fs_join(self):
        return lambda *parts: "/".join(parts)

    @pytest.fixture
    def fs_path(self):
        return "files"


@pytest.fixture
def options(dataset, source):
    for number in range(2):
        writers.write_table(dataset / f"t-{number}.parquet", {"n": [2 * number, 2 * number + 1]})
    return {"source": source()}


def test_ranges_pickling_and_refused_writes(options, dataset):
    fs = pickle.loads(pickle.dumps(fsspec.filesystem("shardfs", **options)))
    stored = (dataset / "t-1.parquet").read_bytes()
    assert fs.cat_file("shardfs:///files/t-1.parquet", -20, -4) == stored[-20:-4]
    assert fs.glob("files/*") == ["files/t-0.parquet", "files/t-1.parquet"]
    assert (fs.size("files/t-1.parquet"), fs.exists("files/x")) == (len(stored), False)
    for write in [fs.touch, fs.mkdir, fs.rm]:
        with pytest.raises(OSError, match="Read-only") as refused:
            write("files/t-0.parquet")
        assert refused.value.errno == errno.EROFS


def test_a_failure_is_not_taken_for_a_missing_file(dataset, source):
    writers.write_table(dataset / "a.parquet", {"n": [1]})
    writers.write_file(dataset / "b.parquet", b"not a table at all")
    fs = fsspec.filesystem("shardfs", source=source())
    assert (fs.glob("columns/x/*"), fs.exists("columns/a.parquet/x")) == ([], False)
    for call, path in [(fs.glob, "columns/*/n/*.npy"), (fs.exists, "columns/b.parquet/n")]:
        with pytest.raises(OSError, match=r"b\.parquet"):
            call(path)
    with pytest.raises(OSError, match="cache_size"):
        fsspec.filesystem("shardfs", source=dataset.url, cache_size="much")


def test_times_are_those_of_the_mount(options, dataset):
    fs, path = fsspec.filesystem("shardfs", **options), "files/t-1.parquet"
    expected = pytest.approx((dataset.mount() / path).stat().st_mtime, abs=1e-3)
    assert [fs.modified(path).timestamp(), fs.info(path)["mtime"]] == [expected] * 2


def test_threads_share_one_listing(options, server):
    def listed(_):
        return fsspec.filesystem("shardfs", **options).ls("files", detail=False)

    expected = listed(None)
    server.take_requests()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(listed, range(4))) == [expected] * 4
    assert server.take_requests() == []


def test_pandas(options):
    frame = pd.read_parquet(
        "shardfs://columns/t-1.parquet/n/values.parquet", storage_options=options
    )
    assert frame["n"].tolist() == [2, 3]


def test_duckdb(options):
    with duckdb.connect() as connection:
        connection.register_filesystem(fsspec.filesystem("shardfs", **options))
        assert connection.sql("select sum(n) from 'shardfs://files/*.parquet'").fetchall() == [(6,)]


def test_datasets(options, tmp_path):
    rows = datasets.load_dataset(
        "json",
        data_files="shardfs://datasets/t.parquet/resharded/7/*.jsonl",
        storage_options=options,
        split="train",
        streaming=True,
        cache_dir=tmp_path / "datasets",
    )
    assert sorted(row["n"] for row in rows) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("builder", "path"),
    [("json", "datasets/t.parquet/resharded/7/*.jsonl"), ("parquet", "files/t.parquet")],
)
def test_the_cache_of_datasets_tells_sources_apart(dataset, source, monkeypatch, builder, path):
    # Offline mode refuses every protocol. It stays on for the Hub.
    monkeypatch.setattr("datasets.utils.file_utils._raise_if_offline_mode_is_enabled", bool)
    for version in [3, 4]:
        writers.write_table(dataset / f"v{version}/t.parquet", {"n": [version]})
    url = source()
    for version in [3, 4]:
        rows = datasets.load_dataset(
            builder,
            data_files=f"shardfs://{path}",
            storage_options={"source": f"{url}/v{version}"},
            split="train",
            cache_dir=dataset.home / "datasets",
        )
        assert list(rows) == [{"n": version}]

import contextlib
import errno
import json
import os
import runpy
import tarfile

import duckdb
import numpy as np
import pytest
import webdataset

from harness import PROJECT, SHARDFS
from harness.mounts import contents
from harness.servers import CountingServer
from harness.writers import image_samples, write_file, write_shard, write_sidecar, write_table
from support import assert_damage, fails_with, names, noise, run, write_tar
from support.descriptors import descriptor, file_set, keyed_records
from support.epochs import MASK, info, sample_at


def write_series(dataset, counts, size=500):
    first = 0
    for number, count in enumerate(counts):
        write_shard(dataset / f"shard-{number}.tar", image_samples(number, count, size, first))
        first += count


@pytest.mark.core
def test_every_order_shows_the_samples_that_webdataset_yields(dataset):
    write_series(dataset, [30, 0, 1, 20])
    entries = [
        (f"z/{n}.{extension}", b"%d" % n) for n in [9, 3] for extension in ["seg.PNG", "txt"]
    ]
    entries += [(name, b"no sample") for name in ["README", "__meta__/a.json", "._x.jpg"]]
    write_sidecar(write_tar(dataset / "shard-10.tar", entries))
    shards = [str(dataset / f"shard-{number}.tar") for number in [0, 2, 3, 10]]
    expected = [
        {f"sample.{name}": value for name, value in sample.items() if not name.startswith("__")}
        | {"__key__": sample["__key__"].encode()}
        for sample in webdataset.WebDataset(shards, shardshuffle=False)
    ]
    series = dataset.mount() / "datasets/shard.tar"

    assert names(series) == ["by-index", "by-key", "info.json", "resharded", "shuffled", "streamed"]
    assert (info(series)["samples"], len(expected)) == (53, 53)
    assert info(series)["shards"][3] == {"name": "shard-3.tar", "samples": 20, "first_index": 31}
    assert (
        names(series / "by-index") == names(series / "shuffled/7") == [f"{n:09}" for n in range(53)]
    )
    keys = [sample["__key__"].decode().replace("/", "%2F") for sample in expected]
    assert names(series / "by-key") == sorted(keys)
    for number, sample in enumerate(expected):
        assert (
            contents(series / f"by-index/{number}")
            == contents(series / "by-key" / keys[number])
            == sample
        )
        for seed in [0, MASK]:
            assert (
                contents(series / f"shuffled/{seed}/{number}")
                == expected[sample_at(number, 53, seed)]
            )
    assert names(series / "shuffled") == []
    for absent in [
        "by-index/53",
        "by-key/53",
        "shuffled/x",
        f"shuffled/{MASK + 1}",
        "by-index/0/jpg",
    ]:
        with fails_with(errno.ENOENT):
            (series / absent).stat()


def test_a_sample_is_whole_when_its_members_are_apart_or_linked(dataset):
    entries = [
        ("a.cls", b"1"),
        ("c.jpg", b"c"),
        ("b.cls", tarfile.LNKTYPE, "a.cls"),
        ("b.jpg", b"b"),
    ]
    write_tar(dataset / "t.tar", [("a.jpg", b"a"), *entries, ("c.cls", b"2")])
    folder = dataset.mount() / "datasets/t.tar/by-index"
    assert [list(contents(folder / str(number)).values()) for number in range(3)] == [
        [b"a", b"1", b"a"],
        [b"c", b"2", b"c"],
        [b"b", b"1", b"b"],
    ]


@pytest.mark.core
@pytest.mark.parametrize("told_by", ["option", "descriptor", "nothing"])
def test_tables_are_keyed_by_an_option_or_a_descriptor(dataset, told_by):
    for shard in range(2):
        rows = range(10 * shard, 10 * shard + 10)
        columns = {"id": [100 + row for row in rows], "clip": [noise(99, row) for row in rows]}
        write_table(dataset / f"data/train-{shard}.parquet", columns, row_group_size=4)
    write_table(dataset / "data/test-0.parquet", {"id": [0]})
    if told_by == "descriptor":
        described = descriptor(file_set("all", "*.parquet"), recordSet=[keyed_records("all", "id")])
        text = json.dumps(described | {"license": "CC-BY-4.0"})
        write_file(dataset / "metadata.json", text.encode("utf-8-sig"))
    mount = dataset.mount(*["--key-column", "train*=id"] * (told_by == "option"))
    series = mount / "datasets/data/train.parquet"

    assert names(series.parent) == ["test.parquet", "train.parquet"]
    row = contents(mount / "samples/data/train-1.parquet/3")
    assert contents(series / "by-index/13") == row
    assert (series / "shuffled/5/2/clip").read_bytes() == noise(99, sample_at(2, 20, 5))
    assert info(series)["license"] == ("CC-BY-4.0" if told_by == "descriptor" else None)
    if told_by == "nothing":
        assert names(series) == [
            "by-index",
            "columns",
            "info.json",
            "resharded",
            "shuffled",
            "streamed",
        ]
    else:
        assert (info(series)["key_column"], contents(series / "by-key/113")) == ("id", row)


def test_ranks_cover_an_epoch_once_across_a_remount_and_another_world_size(dataset):
    write_series(dataset, [100, 57, 100])
    path, keys, consumed = "datasets/shard.tar", [], 0
    for world, steps in [(4, 20), (3, 11), (7, 1000)]:
        mount = dataset.mount()
        path = path if "@" in path else f"{path}@{info(mount / path)['fingerprint']}"
        for rank in range(world):
            positions = range(consumed + rank, 257, world)[:steps]
            keys += [(mount / f"{path}/shuffled/3/{at}/__key__").read_text() for at in positions]
        consumed += world * steps
        mount.unmount()
    assert sorted(keys) == [f"{number:06}" for number in range(257)] != keys


@pytest.mark.parametrize("is_indexed", [False, True])
def test_what_is_wrong_with_a_series_is_named(dataset, is_indexed):
    for name in ["twice-0", "twice-1", "cut-0"]:
        whole = write_shard(dataset / f"{name}.tar", image_samples(1, 3, 999)).read_bytes()
    write_file(dataset / "cut-1.tar", whole[:2000])
    write_table(dataset / "drift-0.parquet", {"a": [1]})
    write_table(dataset / "drift-1.parquet", {"a": ["text"]})
    if is_indexed:
        outcome = dataset.run("index", "--cache-dir", dataset.home / "other")
        assert (outcome.returncode, b"series: 1 indexed" in outcome.stdout) == (1, True)
    mount = dataset.mount()
    for path, subject, cause in [
        ("twice.tar/by-key/000001", "twice.tar", "1 in twice-0.tar and 4 in twice-1.tar"),
        ("cut.tar/by-index/0", "cut-1.tar", "ends inside member"),
        ("drift.parquet/info.json", "drift-1.parquet", "a of type string where drift-0.parquet"),
    ]:
        assert_damage(mount, (mount / "datasets" / path).stat, subject, cause)
    assert (mount / "datasets/twice.tar/by-index/4/__key__").read_text() == "000001"


def test_a_series_too_large_to_scan_names_the_command_to_run(dataset):
    for number in range(3):
        with (dataset / f"shard-{number}.tar").open("wb") as file:
            file.truncate(3 << 30)
    mount = dataset.mount_locally()
    cause = f"scanning 9.00 GiB of shards; run `shardfs index {dataset.folder}/`"
    assert_damage(mount, (mount / "datasets/shard.tar/by-index/0").stat, "shard.tar", cause)
    assert mount.stats()["get_requests"] == 0


@pytest.mark.core
def test_with_stored_indexes_a_key_costs_a_few_requests_whatever_the_shards(dataset, server):
    write_series(dataset, [40] * 30)
    printed = [
        dataset.run("index", "--part", f"{part}/2", "--cache-dir", dataset.home / f"{part}").stdout
        for part in [0, 1, 1]
    ]
    assert [text.split(b"series: ")[1][:36] for text in printed] == [
        b"0 indexed, 0 already done, 1 waiting",
        b"1 indexed, 0 already done, 0 waiting",
        b"0 indexed, 1 already done, 0 waiting",
    ]
    # MinIO keeps no count, so there only shardfs's own can be checked.
    is_counted = isinstance(server, CountingServer)
    if is_counted:
        server.take_requests()
    mount = dataset.mount()
    folder = mount / "datasets/shard.tar/by-key"
    assert (folder / "000777/sample.json").read_bytes() == b'{"label": 777}'
    stats = mount.stats()
    assert (stats["get_requests"] <= 6, stats["list_requests"] <= 6) == (True, True)
    if is_counted:
        operations = [request.operation for request in server.take_requests()]
        assert (operations.count("get") <= 6, operations.count("list") <= 6) == (True, True)
    assert all((folder / f"{number:06}").is_dir() for number in range(1200))
    assert not (folder / "001200").exists()


def test_a_damaged_page_of_keys_is_an_error_and_not_a_missing_key(dataset):
    write_series(dataset, [40])
    assert dataset.run("index", source=dataset.folder).returncode == 0
    volume = max(dataset.folder.rglob("shard.tar.*"), key=os.path.getsize)
    volume.write_bytes(volume.read_bytes()[:300] + b"spoiled" + volume.read_bytes()[307:])
    mount = dataset.mount_locally("--cache-dir", dataset.home / "other")
    assert_damage(mount, (mount / "datasets/shard.tar/by-key/000001").stat, volume.name, "checksum")


def test_a_duckdb_filter_is_warmed_and_read_by_key(dataset, server):
    write_series(dataset, [50, 50], size=20_000)
    columns = {"key": [f"{n:06}" for n in range(100)], "score": [n / 100 for n in range(100)]}
    write_table(dataset / "scores.parquet", columns)
    mount = dataset.mount()
    example = runpy.run_path(str(PROJECT / "examples/filtered_samples.py"))
    keys = example["select"](duckdb.connect(), mount / "files/scores.parquet", 0.9)
    folders = example["warm"](mount / "datasets/shard.tar", keys, SHARDFS)
    server.take_requests()
    labels = [json.loads((folder / "sample.json").read_bytes())["label"] for folder in folders]
    assert (labels, server.take_gets()) == (list(range(91, 100)), [])
    assert run("ls", folders[0]).split() == [b"__key__", b"sample.jpg", b"sample.json"]


@pytest.mark.parametrize("first", ["tokens", "datasets"])
def test_a_named_series_never_drops_the_shards_that_a_tree_cannot_read(dataset, first):
    write_table(dataset / "a.parquet", {"tokens": [[1, 2]]})
    np.save(dataset / "b.npy", np.array([3]))
    mount = dataset.mount("--series", "all=*")
    with contextlib.suppress(OSError):
        (mount / first / "all/info.json").read_bytes()
    assert_damage(mount, (mount / "datasets/all/info.json").read_bytes, "b.npy", "narrow its glob")
    assert np.load(mount / "tokens/all/tokens.npy").tolist() == [1, 2, 3]

"""What holds for Delta, Iceberg and Lance alike, compared with the library that wrote the table."""

import errno
import json
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from harness.mounts import contents
from harness.servers import BUCKET
from support import assert_damage, fails_with, names
from support.epochs import info
from support.lakehouse import WRITERS, Delta, Iceberg, Lance, assert_table, rows
from support.reports import findings, statuses, verify
from support.survival import clear_cache, held, read_afresh, read_in
from support.views import assert_dataset, assert_documents, mount_views, samples_in

VARIANTS = {
    **WRITERS,
    "delta with partitions": partial(Delta, partition_by=["language"]),
    "delta with names mapped": partial(
        Delta, partition_by=["language"], **{"columnMapping.mode": "name"}
    ),
    "delta with ids mapped": partial(Delta, **{"columnMapping.mode": "id"}),
    "iceberg 1": partial(Iceberg, version=1),
    "iceberg with partitions": partial(Iceberg, partition_by=["language"]),
    "lance 2.0": partial(Lance, version="2.0"),
    "lance 2.1": partial(Lance, version="2.1"),
}
WITH_DELETES = {
    "delta vectors": partial(Delta, enableDeletionVectors="true"),
    "iceberg positions": Iceberg,
    "iceberg vectors": partial(Iceberg, version=3),
    "lance": Lance,
}
# Whole row groups, the ends of files, single rows, and all of the last file.
DELETED = {0, 1, 7, *range(16, 32), 45, 59, 60, 61, 100, *range(120, 130)}


@pytest.fixture(params=WRITERS)
def table(request, dataset):
    table = WRITERS[request.param](dataset / "t")
    table.write(rows(range(40)))
    table.write(rows(range(40, 60)))
    return table


@pytest.fixture(params=WITH_DELETES)
def thinned(request, dataset):
    table = WITH_DELETES[request.param](dataset / "t")
    for numbers in [range(60), range(60, 120), range(120, 130)]:
        table.write(rows(numbers))
    table.mark_deleted(DELETED)
    assert set(table.read()["n"].to_pylist()) == set(range(130)) - DELETED
    return table


def data_files(table):
    return [*table.folder.rglob("*.parquet"), *table.folder.rglob("data/*.lance")]


def numbers(series):
    return sorted(np.load(series / "columns/n/values.npy").tolist())


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_version_has_the_rows_that_its_library_reads(dataset, variant):
    table, versions = VARIANTS[variant](dataset / "t"), []
    for change in [
        lambda: table.write(rows(range(200, 210))),
        lambda: table.write(rows(range(40)), "overwrite"),
        lambda: table.write(rows(range(40, 60))),
        lambda: table.delete(10, 45),
        table.compact,
        lambda: table.write(rows(range(60, 70))),
    ]:
        change()
        versions.append(table.version())
    # deltalake adds none to a table with mapped columns.
    if "mapped" not in variant:
        table.add_column("added")
        assert table.read().column_names[-1] == "added"
    mount = dataset.mount()
    for version in versions:
        series = mount / f"datasets/t@v{version}"
        assert info(series)["table"] == {"format": variant.split()[0], "version": str(version)}
        assert_table(series, table.read(version))
    assert_table(mount / "datasets/t", table.read())
    assert not (mount / "datasets/t@v999").exists()
    assert mount.stats()["warnings"] == 0


def test_a_deleted_row_is_in_no_order_column_or_token_array(thinned, dataset):
    mount = dataset.mount("--key-column", "n")
    series = mount / "datasets/t"
    expected = assert_table(series, thinned.read())
    assert_dataset(series, samples_in(series / "by-index"))
    assert names(series / "by-key") == sorted(map(str, expected["n"].to_pylist()))
    assert_documents(mount / "tokens/t", expected["input_ids"].to_pylist(), np.int32)
    described = json.loads((series / "columns/schema.json").read_text())["columns"][0]
    assert described["min"] not in DELETED


def test_a_view_of_a_table_has_no_deleted_row(thinned, dataset):
    views = f"""
        datasets.some = {{ from = "t", where = "n < 62 and language = 'en'" }}
        datasets.then = {{ from = "t@v{thinned.version()}", where = "n > 100" }}
        tokens.few = {{ from = "t", where = "n < 9" }}
    """
    mount = mount_views(dataset, views)
    assert numbers(mount / "datasets/some") == [n for n in range(0, 62, 3) if n not in DELETED]
    assert numbers(mount / "datasets/then") == list(range(101, 120))
    assert_documents(mount / "tokens/few", [[n] * n for n in [2, 3, 4, 5, 6, 8]], np.int32)


def test_the_count_comes_from_the_log_alone(thinned, dataset, server):
    mount = dataset.mount()
    assert info(mount / "datasets/t")["samples"] == 130 - len(DELETED)
    fetched = {get.key.rpartition("/")[2] for get in server.take_gets()}
    assert not fetched & {path.name for path in data_files(thinned)}


def test_an_index_is_of_one_version_and_spares_decoding_tokens(thinned, dataset, server):
    indexed = dataset.run("index", "--key-column", "n", "--cache-dir", dataset.home / "other")
    assert (indexed.returncode, indexed.stderr) == (0, b"")
    assert b"series: 1 indexed" in indexed.stdout
    mount = dataset.mount("--key-column", "n")
    documents = assert_table(mount / "datasets/t", thinned.read())["input_ids"].to_pylist()
    server.take_requests()
    assert info(mount / "tokens/t")["tokens"] == sum(map(len, documents))
    # One index for each file that has rows left, and nothing else.
    assert [".shardfs/" in key for key in {get.key for get in server.take_gets()}] == [True] * 2
    assert_documents(mount / "tokens/t", documents, np.int32)

    thinned.write(rows(range(130, 140)))
    thinned.delete(8, 9)
    dataset.is_uploaded = False
    later = dataset.mount("--key-column", "n")
    documents = assert_table(later / "datasets/t", thinned.read())["input_ids"].to_pylist()
    assert_documents(later / "tokens/t", documents, np.int32)


def test_a_mount_keeps_the_version_of_its_first_use_through_a_compaction_and_a_crash(
    table, dataset
):
    mount = dataset.mount_locally("--refresh", "1ms")
    table.delete(0, 5)
    series, expected = mount / "datasets/t", table.read()
    before, sample = info(series), contents(series / "by-index/3")
    with held([series / "by-index/3/row.json", series / "by-index"]) as [file, folder]:
        table.delete(5, 50)
        table.compact()
        mount.crash()
        clear_cache(mount)
        assert read_afresh(file) == read_in(folder, "3/row.json") == sample["row.json"]
    assert info(series) == before
    assert_table(series, expected)
    assert info(mount / f"datasets/t@{before['fingerprint']}") == before
    later = dataset.mount_locally() / "datasets/t"
    assert numbers(later) == list(range(50, 60))
    assert info(later)["fingerprint"] != before["fingerprint"]


def test_a_vacuumed_file_says_so(table, dataset, server):
    mount, before = dataset.mount(), set(data_files(table))
    assert info(mount / "datasets/t")["samples"] == 60
    table.write(rows(range(5)), "overwrite")
    table.vacuum()
    for path in before - set(data_files(table)):
        key = f"{dataset.prefix}/{path.relative_to(dataset.folder)}"
        server.client.delete_object(Bucket=BUCKET, Key=key)
    with fails_with(errno.ESTALE):
        (mount / "datasets/t/by-index/3/row.json").read_bytes()
    assert "has been vacuumed" in mount.log()


def test_a_copy_has_the_same_fingerprint_and_at_the_root_is_named_default(table, dataset):
    expected = table.read()
    original = info(dataset.mount_locally() / "datasets/t")
    copy = shutil.move(table.folder, dataset.home / "copy")
    mount = dataset.mount_locally(source=copy)
    assert "default" in set(names(mount / "datasets")) & set(names(mount / "tokens"))
    assert info(mount / "datasets/default") == original
    assert_table(mount / f"datasets/default@v{original['table']['version']}", expected)


def test_the_folder_keeps_its_entries_and_gains_those_of_a_series(table, dataset):
    (table.folder / "shuffled").mkdir()
    (table.folder / "shuffled/notes.txt").write_text("kept")
    subfolders = {path.name for path in table.folder.iterdir() if path.is_dir()}
    series = dataset.mount() / "datasets/t"
    gained = {"by-index", "columns", "info.json", "resharded", "streamed"}
    assert names(series) == sorted(subfolders | gained)
    assert not (series / "shuffled/7").exists()
    assert not list(series.glob("metadata/*"))


def test_a_table_with_no_rows_has_its_columns(table, dataset):
    table.delete(0, 60)
    mount = dataset.mount()
    described = info(mount / "datasets/t")
    assert (described["samples"], described["shards"]) == (0, [])
    assert names(mount / "datasets/t/by-index") == []
    assert np.load(mount / "datasets/t/columns/n/values.npy").shape == (0,)
    assert np.load(mount / "tokens/t/tokens.npy").shape == (0,)
    assert statuses(verify(dataset), "failed") == []


def test_verify_checks_the_current_version_alone(thinned, dataset, server):
    report = verify(dataset, "--key-column", "n")
    assert report["samples"] == 130 - len(DELETED)
    assert {"files", "shards", "schemas", "keys"} <= set(statuses(report, "passed"))
    thinned.write(rows([7, 8]))
    dataset.is_uploaded = False
    assert "repeats the key 8 " in (
        causes := findings(verify(dataset, "--key-column", "n"), "keys")[1]
    )
    assert "the key 7 " not in causes
    name = info(dataset.mount() / "datasets/t")["shards"][0]["name"]
    server.client.delete_object(Bucket=BUCKET, Key=f"{dataset.prefix}/t/{name}")
    assert findings(verify(dataset), "files") == (
        [(f"t/{name}", None, None)],
        "is in its table's log, but is missing",
    )


def test_a_file_that_is_not_as_the_log_says_fails_alone(table, dataset):
    first, second = (
        shard["name"] for shard in info(dataset.mount_locally() / "datasets/t")["shards"]
    )
    stored = (table.folder / first).read_bytes()
    (table.folder / first).write_bytes(stored[:-4] + bytes(4))
    mount = dataset.mount_locally("--cache-dir", dataset.home / "other")
    assert_damage(mount, (mount / "datasets/t/by-index/0/row.json").read_bytes, first, "again")
    assert json.loads((mount / "datasets/t/by-index/59/row.json").read_text())["n"] == 59
    (table.folder / second).write_bytes(stored)
    uncached = dataset.mount_locally("--cache-dir", dataset.home / "third")
    with fails_with(errno.ESTALE):
        (uncached / "datasets/t/by-index/58/image").read_bytes()


def test_a_damaged_log_is_named_and_stops_no_walk(table, dataset):
    patterns = ["_delta_log/*.json", "metadata/snap-*", "_versions/*.manifest"]
    for path in (path for pattern in patterns for path in table.folder.glob(pattern)):
        path.write_bytes(path.read_bytes()[:-20])
    mount = dataset.mount()
    assert "info.json" not in names(mount / "datasets/t")
    assert mount.stats()["warnings"] == 1
    with fails_with(errno.EIO):
        info(mount / "datasets/t")
    assert f"{dataset.url}/t/" in mount.stats()["last_errors"][0]["path"]
    assert statuses(verify(dataset), "failed") == ["shards"]
    assert dataset.run("index").returncode == 1


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_token_window_costs_its_pages_once_indexed(dataset, server, kind):
    tokens = np.random.default_rng(0).integers(0, 2**30, (3000, 2000), np.int32)
    table = WRITERS[kind](dataset / "t", rows_per_group=len(tokens))
    table.write(pa.table({"input_ids": pa.array(list(tokens), pa.list_(pa.int32()))}))
    assert dataset.run("index", "--cache-dir", dataset.home / "other").returncode == 0
    found = np.load(dataset.mount("--fill", "never") / "tokens/t/tokens.npy", "r")
    server.take_requests()
    assert np.array_equal(found[4_000_000:4_002_000], tokens[2000])
    assert sum(get.bytes for get in server.take_gets()) < tokens.nbytes / 2


def test_inspect_shows_the_table_and_not_its_files(thinned, dataset):
    report = json.loads(dataset.run("inspect", "--json").stdout)
    [found] = report["datasets"]
    assert (found["name"], found["version"]) == ("t", str(thinned.version()))
    assert found["samples"] == {"value": 130 - len(DELETED), "is_estimate": False}
    assert [column["name"] for column in found["columns"]] == thinned.read().column_names
    assert "tokens/t/tokens.npy" in found["paths"]
    assert report["other_objects"] == []

"""An order that does not fit is answered with one that does, and that one is then tried."""

import errno
import json
import re

import pytest

from harness import writers
from harness.mounts import wait_until
from support import fails_with
from support.epochs import MIB, shard_paths
from support.large_series import ONCE, SEQUENCE_LENGTH, fetched
from support.traffic import total


def only_warning(mount):
    wait_until(lambda: mount.stats()["warnings"])
    [warning] = mount.stats()["last_warnings"]
    assert f"{warning['path']}: {warning['cause']}" in mount.log()
    return warning


def assert_works_quietly(series, dataset, order, view="streamed"):
    mount = series.mount(dataset)
    if view == "streamed":
        series.assert_epoch(series.read_positions(mount, range(series.count), order))
    else:
        series.assert_epoch(series.read_shards(series.shards(mount, order)))
    assert mount.stats()["last_warnings"] == []
    assert total(fetched(dataset.server, mount)) <= ONCE * series.size


@pytest.mark.parametrize(
    ("name", "view"),
    [
        ("tar", "streamed"),
        ("image parquet", "streamed"),
        ("image parquet", "resharded"),
        ("raw tokens", "streamed"),
    ],
)
def test_a_window_too_large_for_the_cache_names_an_order_that_fits(
    large_series, dataset, name, view
):
    series = large_series(name)
    mount = series.mount(dataset)
    if view == "streamed":
        found = series.read_positions(mount, range(200 if "tokens" in name else 5), "7-24M")
        assert set(found) <= set(series.checksums)
    else:
        series.shards(mount, "7-24M")[0].stat()
    warning = only_warning(mount)
    assert warning["path"] == f"{series.url}/{series.path.partition('/')[2]}"
    [order] = re.fullmatch(
        r"a window of order 7-24M needs [\d.]+ MiB of the cache, which has room for 12.80 MiB; "
        r"use the order (7-\d+M), or raise --cache-size",
        warning["cause"],
    ).groups()
    mount.unmount()
    assert_works_quietly(series, dataset, order, view)


def test_the_windows_of_several_workers_are_judged_together(large_series, dataset):
    series = large_series("tar")
    mount = series.mount(dataset)
    for path in series.shards(mount)[:4]:
        with path.open("rb", 0) as file:
            file.read(512)
    assert only_warning(mount)["cause"].startswith(
        "the 4 windows of order 7-4M that are being read"
    )


@pytest.mark.parametrize("order", ["7-1M", "7-16M"])
def test_a_row_group_too_large_for_the_cache_is_not_blamed_on_the_window(
    large_series, dataset, order
):
    series = large_series("large row groups")
    mount = series.mount(dataset, 9 * MIB)
    assert set(series.read_positions(mount, range(3), order)) <= set(series.checksums)
    remedy = "raise --cache-size, or write smaller row groups or compressed shards"
    assert only_warning(mount)["cause"].endswith(remedy)


# At 36 bytes each, these take over three times the 6 MiB that windows have of a limit of 32 MiB.
ROWS = 540_000


def read_labels(folder):
    paths = shard_paths(folder, ".jsonl")
    return sorted(
        json.loads(line)["n"] for path in paths for line in path.read_bytes().splitlines()
    )


@pytest.mark.parametrize("path", ["streamed/7/0/row.json", "resharded/7/shard-000000.jsonl"])
def test_a_window_with_far_too_many_samples_for_memory_is_an_error(dataset, path):
    writers.write_table(dataset / "t.parquet", {"n": range(ROWS)}, row_group_size=4000)
    mount = dataset.mount("--memory-limit", "32M")
    series = mount / "datasets/t.parquet"
    with fails_with(errno.EIO):
        (series / path).read_bytes()
    [order] = re.fullmatch(
        r"a window of order 7 needs [\d.]+ MiB of memory, which has room for 6.00 MiB; "
        r"use the order (7-\d+M), or raise --memory-limit",
        mount.stats()["last_errors"][0]["cause"],
    ).groups()
    assert read_labels(series / "resharded" / order) == list(range(ROWS))
    assert mount.stats()["last_warnings"] == []


def test_a_row_group_with_far_too_many_rows_for_memory_is_an_error_in_any_order(dataset):
    writers.write_table(dataset / "t.parquet", {"n": range(ROWS)})
    mount = dataset.mount("--memory-limit", "32M")
    with fails_with(errno.EIO):
        (mount / "datasets/t.parquet/streamed/7-1M/0/row.json").read_bytes()
    remedy = "raise --memory-limit, or write smaller row groups or compressed shards"
    assert mount.stats()["last_errors"][0]["cause"].endswith(remedy)


def write_wide_table(dataset, rows):
    """Each row has nine files."""
    columns = {f"text {n}": ["x"] * rows for n in range(8)}
    writers.write_table(dataset / "t.parquet", columns, row_group_size=2000)


def test_every_column_of_a_tar_counts_toward_memory(dataset):
    write_wide_table(dataset, ROWS // 9)
    mount = dataset.mount("--memory-limit", "32M")
    folder = mount / "datasets/t.parquet/resharded/7"
    with fails_with(errno.EIO):
        (folder / "shard-000000.tar").stat()
    assert "of memory, which has room for 6.00 MiB" in mount.stats()["last_errors"][0]["cause"]
    assert (folder / "shard-000000.jsonl").read_bytes().count(b"\n") == ROWS // 9


def test_a_window_whose_many_files_exceed_memory_is_warned_of(dataset):
    write_wide_table(dataset, ROWS // 18)

    def read(order):
        mount = dataset.mount("--memory-limit", "32M")
        with (mount / f"datasets/t.parquet/resharded/{order}/shard-000000.tar").open("rb") as file:
            assert file.read(512)[257:262] == b"ustar"
        return mount

    advice = r"of memory, which has room for 6.00 MiB; use the order (\S+), or raise --memory-limit"
    [order] = re.search(advice, only_warning(read("7"))["cause"]).groups()
    assert read(order).stats()["last_warnings"] == []


@pytest.mark.parametrize("name", ["image parquet", "token parquet"])
def test_a_global_shuffle_that_thrashes_names_a_path_that_does_not(large_series, dataset, name):
    series = large_series(name)
    mount = series.mount(dataset)
    length = f"/{SEQUENCE_LENGTH}" * ("token" in name)
    with (mount / series.path / f"shuffled/5{length or '/0'}" / series.main).open("rb", 0) as file:
        file.read(1)
    advice = f"read {series.path}/streamed/5-4M{length}, or raise --cache-size"
    assert only_warning(mount)["cause"].endswith(advice)
    mount.unmount()
    assert_works_quietly(series, dataset, "5-4M")

"""What the cells of a table cost, as the server counts it."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from harness import writers
from harness.mounts import wait_until
from support import noise, run
from support.traffic import in_blocks, sent_so_far, without_hedges

CELL = 150_000
INDEXED = writers.as_hugging_face_stores_media(1) | {"data_page_size": 1}
UNINDEXED = INDEXED | {"write_page_index": False, "compression": "snappy"}


def write_clips(dataset, rows, **options):
    """Between two other columns that are as large."""
    clips = [noise(CELL, row) for row in range(rows)]
    columns = {"before": clips[::-1], "clip": clips, "after": clips[::-1]}
    writers.write_table(dataset / "t.parquet", columns, **options)
    return clips


def read(mount, row):
    return (mount / f"samples/t.parquet/{row}/clip").read_bytes()


def fetched(server):
    return sum(get.bytes for get in server.take_gets())


def test_a_plain_cell_is_the_objects_own_bytes_and_is_cached_once(dataset):
    clips = write_clips(dataset, 100, **INDEXED)
    mount = dataset.mount()
    assert [read(mount, row) for row in range(100)] == clips
    assert (
        int(run("du", "-s", "--block-size=1", dataset.home / "cache").split()[0]) < 1.3 * 100 * CELL
    )


@pytest.mark.parametrize(
    "options", [INDEXED, UNINDEXED, {"row_group_size": 2}], ids=["index", "no index", "groups"]
)
def test_rows_in_order_are_read_ahead_within_their_column(dataset, server, options):
    clips = write_clips(dataset, 120, **options)
    mount = dataset.mount("--fill", "never")
    assert [read(mount, row) for row in range(30)] == clips[:30]
    wait_until(lambda: sent_so_far(server) > 90 * CELL)
    assert [read(mount, row) for row in range(30, 120)] == clips[30:]
    assert fetched(server) < 1.1 * 120 * CELL


def test_scattered_rows_fill_their_column_alone(dataset, server):
    clips = write_clips(dataset, 120, **INDEXED)
    server.configure(first_byte_ms=10)
    mount = dataset.mount()
    for row in np.random.default_rng(0).permutation(range(0, 120, 4)):
        assert read(mount, row) == clips[row]
    wait_until(lambda: sent_so_far(server) >= 120 * CELL)
    assert fetched(server) < 1.1 * 120 * CELL


def test_pages_with_no_index_are_learnt_once_and_only_as_far_as_needed(dataset, server):
    clips = write_clips(dataset, 120, **UNINDEXED)
    mount = dataset.mount()
    assert read(mount, 3) == clips[3]
    assert fetched(server) < 35 * CELL
    assert read(mount, 119) == clips[119]
    mount.unmount()
    # The object's own segments are the only large ones.
    for segment in (dataset.home / "cache").rglob("*.*"):
        if segment.stat().st_size > 2 * CELL:
            segment.unlink()
    server.take_requests()
    assert read(dataset.mount(), 77) == clips[77]
    assert fetched(server) < 2 * CELL


def test_a_dictionary_of_blobs_is_decoded_once_and_not_for_rows_beyond_it(dataset, server):
    options = {"write_batch_size": 20, "write_page_index": True, "data_page_size": 1}
    clips = write_clips(dataset, 60, **options)
    mount = dataset.mount("--fill", "never")
    assert read(mount, 50) == clips[50]
    assert fetched(server) < 22 * CELL
    assert read(mount, 0) == clips[0]
    for segment in (dataset.home / "cache").rglob("*.[1-9]*"):
        segment.unlink()
    server.take_requests()
    assert [read(mount, row) for row in range(1, 5)] == clips[1:5]
    assert fetched(server) < CELL


def test_a_row_costs_one_request_when_the_footers_fit_neither_memory_nor_the_cache(dataset, server):
    shards, rows = 60, 2000
    columns = {f"n{factor}": np.arange(rows) * factor for factor in range(20)}
    first = writers.write_table(dataset / "t-00.parquet", columns, row_group_size=10)
    for number in range(1, shards):
        (dataset / f"t-{number:02}.parquet").hardlink_to(first)
    footer = pq.read_metadata(first).serialized_size
    assert shards * footer > 20 << 20
    options = ["--memory-limit", "32M", "--cache-size"]
    series = dataset.mount(*options, "20M") / "datasets/t.parquet"
    assert json.loads((series / "info.json").read_text())["samples"] == shards * rows

    # The second mount finds the compact footers of the first. It needs room of its own, since only
    # the first knows which cached bytes were released.
    mount = dataset.mount(*options, "24M")
    server.take_gets()
    random = np.random.default_rng(0)
    for shard, row in zip(random.permutation(shards), random.choice(1500, shards), strict=True):
        text = (mount / f"datasets/t.parquet/by-index/{shard * rows + row}/row.json").read_text()
        assert json.loads(text) == {name: values[row] for name, values in columns.items()}
    gets = without_hedges(server.take_gets(), mount)
    assert len(gets) == shards
    assert max(get.bytes for get in gets) <= in_blocks((first.stat().st_size - footer) // 190)

"""Small files that decode to far more than they store: served or refused, under a memory cap."""

import gzip
import json
import os
import resource

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest

from harness.writers import write_file, write_table
from support import assert_damage, members, write_tar

MIB = 1 << 20
FRAME = 1920 * 1080 * 3
ROW_LIMIT = "a row decodes to over the limit of 1.00 GiB"


def capped_mount(dataset):
    mount = dataset.mount("--memory-limit", "256M")
    resource.prlimit(mount.pid, resource.RLIMIT_AS, (3 * 10**9,) * 2)
    return mount


def null_blobs(count, width):
    """NumPy's zeros take no memory until they are touched."""
    buffers = [pa.py_buffer(np.zeros(size, np.uint8)) for size in [count, count * width]]
    return pa.Array.from_buffers(pa.binary(width), count, buffers)


def repeated(text, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [text])


def one_list(elements):
    return pa.ListArray.from_arrays([0, len(elements)], elements)


def write_parquet(path, columns, **options):
    write_table(path, columns, dictionary_pagesize_limit=64 * MIB, store_schema=False, **options)


def write_arrow(path, columns, **options):
    pyarrow.feather.write_feather(pa.table(columns), path, chunksize=1 << 30, **options)


WRITERS = {"t.parquet": write_parquet, "t.arrow": write_arrow}


def test_a_frame_among_many_null_ones(dataset):
    frames = [pa.array([bytes([byte]) * FRAME], pa.binary(FRAME)) for byte in [1, 2]]
    column = pa.chunked_array([frames[0], *[null_blobs(10, FRAME)] * 5000, frames[1]])
    write_table(dataset / "t.parquet", {"frame": column}, compression="zstd")
    mount = capped_mount(dataset)
    rows = mount / "samples/t.parquet"
    assert (rows / "0/frame").read_bytes() == b"\1" * FRAME
    assert os.listdir(rows / "25000") == ["row.json"]
    assert (rows / "50001/frame").read_bytes() == b"\2" * FRAME
    assert mount.stats()["cache_bytes"] < 100 * MIB


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("length", "rows"), [(MIB, 20_000), (8000, 200_000)])
def test_a_repeated_text_costs_a_few_of_its_rows(dataset, name, length, rows):
    WRITERS[name](dataset / name, {"id": np.arange(rows), "prompt": repeated("x" * length, rows)})
    for row in [0, rows // 2, rows - 1]:
        # Each later mount finds the splits of the one before in the cache.
        mount = capped_mount(dataset)
        before, folder = mount.stats()["cache_bytes"], mount / f"samples/{name}/{row}"
        assert (folder / "prompt.txt").read_text() == "x" * length
        assert json.loads((folder / "row.json").read_text()) == {"id": row, "prompt": "x" * length}
        assert mount.stats()["cache_bytes"] - before < 100 * MIB


def test_an_epoch_reads_a_row_group_that_single_reads_have_split(dataset):
    columns = {"id": np.arange(400), "prompt": repeated("x" * 100_000, 400)}
    write_parquet(dataset / "t.parquet", columns)
    mount = dataset.mount()
    assert json.loads((mount / "samples/t.parquet/399/row.json").read_text())["id"] == 399
    files = members(mount / "datasets/t.parquet/resharded/7/shard-000000.tar")
    rows = [json.loads(content) for name, content in files.items() if name.endswith(".json")]
    assert sorted(row["id"] for row in rows) == list(range(400))
    assert {row["prompt"] for row in rows} == {"x" * 100_000}


def test_values_arrow_keeps_its_batches_until_one_is_past_the_limit(dataset):
    columns = {"short": repeated("x" * 3000, 20_000), "long": repeated("x" * MIB, 20_000)}
    write_arrow(dataset / "t.arrow", columns, compression="uncompressed")
    mount = capped_mount(dataset)
    folder = mount / "columns/t.arrow"
    batches = pa.ipc.open_file((folder / "short/values.arrow").read_bytes()).read_all()["short"]
    assert [len(batch) for batch in batches.chunks] == [8192, 8192, 3616]
    assert batches.unique().to_pylist() == ["x" * 3000]
    cause = "a batch of rows decodes to over the limit of 1.00 GiB"
    assert_damage(mount, (folder / "long/values.arrow").read_bytes, "t.arrow", cause)


TOO_LARGE = {
    "wide.parquet": (lambda: null_blobs(1, 1 << 30), "v", ROW_LIMIT),
    "long.parquet": (lambda: one_list(pa.nulls(60_000_000, pa.string())), "row.json", ROW_LIMIT),
    "long.arrow": (lambda: one_list(pa.nulls(2**31 - 1)), "row.json", ROW_LIMIT),
    "repeats.parquet": (lambda: one_list(repeated("x" * MIB, 5000)), "row.json", ROW_LIMIT),
    "repeats.arrow": (lambda: one_list(repeated("x" * MIB, 5000)), "row.json", ROW_LIMIT),
    "files.parquet": (lambda: one_list(pa.repeat(b"", 1_000_001)), "v.0.bin", "1,000,000 files"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_row_past_a_limit_is_refused_and_the_mount_goes_on(dataset, name):
    make, file, cause = TOO_LARGE[name]
    write = write_arrow if name.endswith("arrow") else write_parquet
    write(dataset / name, {"id": [7], "v": make()})
    mount = capped_mount(dataset)
    assert_damage(mount, (mount / f"samples/{name}/0/{file}").read_bytes, name, cause)
    assert np.load(mount / f"columns/{name}/id/values.npy").tolist() == [7]


def test_paths_that_imply_millions_of_folders_are_refused(dataset):
    def write(name, count):
        entries = [(f"{number}/{'a/' * 8000}f", b"") for number in range(count)]
        tar = write_tar(dataset.home / "t.tar", entries)
        write_file(dataset / name, gzip.compress(tar.read_bytes()))

    write("many.tar.gz", 2000)
    write("few.tar.gz", 20)
    mount = capped_mount(dataset)
    cause = "folders over the limit of 250,000 plus 8 for each member"
    assert_damage(mount, lambda: os.listdir(mount / "samples/many.tar.gz"), "many.tar.gz", cause)
    assert len(os.listdir(mount / "samples/few.tar.gz")) == 20


def skewed_column(random, kind):
    """Small rows, with clusters that are far over a batch's limit."""
    sizes = random.integers(0, 5, 6000)
    for start in random.integers(0, 5980, 2):
        count = random.choice([1, 3, 20])
        sizes[start : start + count] = 14 * MIB // count
    if kind == "text":
        return pa.array([None if size == 4 else "x" * size + str(size % 7) for size in sizes])
    offsets = np.concatenate([[0], np.cumsum(np.where(sizes > 4, sizes // 8, sizes))])
    return pa.ListArray.from_arrays(offsets, random.integers(0, 9, offsets[-1], np.int64))


SMALL_PAGES = {"use_dictionary": False, "write_batch_size": 4, "data_page_size": 50_000}
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
SKEWED = [
    ("t.parquet", "text", {}),
    ("t.parquet", "text", SMALL_PAGES),
    ("t.parquet", "text", DELTA),
    ("t.parquet", "text", DELTA | {"data_page_version": "2.0"}),
    ("t.parquet", "list", {}),
    ("t.parquet", "list", SMALL_PAGES | {"write_page_index": True}),
    ("t.parquet", "list", SMALL_PAGES | {"data_page_version": "2.0"}),
    ("t.arrow", "text", {"compression": "uncompressed"}),
    ("t.arrow", "list", {}),
]


@pytest.mark.parametrize("seed", range(len(SKEWED)))
def test_rows_of_very_different_sizes_are_each_served_once(dataset, seed):
    name, kind, options = SKEWED[seed]
    column = skewed_column(np.random.default_rng(seed), kind)
    WRITERS[name](dataset / name, {"v": column}, **options)
    mount, expected = capped_mount(dataset), column.to_pylist()
    folder = mount / "columns" / name / "v"
    assert list(map(json.loads, (folder / "values.jsonl").read_text().splitlines())) == expected
    stored = (folder / "values.arrow").read_bytes()
    assert pa.ipc.open_file(stored).read_all()["v"].combine_chunks().cast(column.type) == column
    largest = max(range(len(expected)), key=lambda row: len(expected[row] or ""))
    for row in [0, largest, largest + 1, len(expected) - 1]:
        text = (mount / f"samples/{name}/{row}/row.json").read_text()
        assert json.loads(text) == {"v": expected[row]}

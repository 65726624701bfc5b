"""Small files that decode to far more than they store: served or refused, under a memory cap."""

import gzip
import json
import os
import resource

import numpy as np
import pyarrow as pa
import pytest

from harness import fuzz_files
from harness.expanding import (
    frame,
    null_blobs,
    repeated,
    write_arrow,
    write_parquet,
    write_sparse_frames,
)
from harness.writers import write_file
from support import assert_damage, members, write_tar

MIB = 1 << 20
ROW_LIMIT = "a row decodes to over the limit of 1.00 GiB"


def capped_mount(dataset):
    mount = dataset.mount("--memory-limit", "256M")
    resource.prlimit(mount.pid, resource.RLIMIT_AS, (3 * 10**9,) * 2)
    return mount


def one_list(elements):
    return pa.ListArray.from_arrays([0, len(elements)], elements)


WRITERS = {"t.parquet": write_parquet, "t.arrow": write_arrow}


def test_a_frame_among_many_null_ones(dataset):
    write_sparse_frames(dataset / "t.parquet")
    mount = capped_mount(dataset)
    rows = mount / "samples/t.parquet"
    assert (rows / "0/frame").read_bytes() == frame(1)
    assert os.listdir(rows / "25000") == ["row.json"]
    assert (rows / "50001/frame").read_bytes() == frame(2)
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


def test_values_arrow_takes_fewer_rows_at_a_time_where_they_are_large(dataset):
    write_arrow(
        dataset / "t.arrow", {"v": repeated("x" * 30_000, 5000)}, compression="uncompressed"
    )
    with pa.memory_map(str(capped_mount(dataset) / "columns/t.arrow/v/values.arrow")) as file:
        batches = pa.ipc.open_file(file).read_all()["v"]
        assert (len(batches), batches.unique().to_pylist()) == (5000, ["x" * 30_000])
        assert max(batch.nbytes for batch in batches.chunks) < 16 * MIB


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


def generated_column(random, rows):
    """A column of over 6 GB once decoded, and a function from a row to its files' bytes."""
    width = int(random.integers(6 * 10**9 // rows, 12 * 10**9 // rows))
    values = [random.bytes(8) * (width // 8) for _ in range(3)]
    kind = random.choice(["nulls", "runs", "lists"])
    if kind == "nulls":
        step = rows // 4
        nulls = [null_blobs(step // 100, len(values[0]))] * 100
        present = [pa.array([value], pa.binary(len(value))) for value in values]
        column = pa.chunked_array([part for one in present for part in [one, *nulls]] + nulls)
        cells = {number * (step + 1): [value] for number, value in enumerate(values)}
        return column[:rows], lambda row: cells.get(row, [])
    count = 1 if kind == "runs" else int(random.integers(2, 30))
    values = [value[: width // count] for value in values]
    codes = np.repeat(random.integers(0, 3, rows // 100 * count), 100).astype(np.int32)
    column = pa.DictionaryArray.from_arrays(codes, values)
    if kind == "lists":
        column = pa.ListArray.from_arrays(np.arange(rows + 1) * count, column)
    return column, lambda row: [values[code] for code in codes[row * count :][:count]]


@pytest.mark.parametrize("seed", range(8))
def test_a_row_of_any_generated_table_costs_little_of_it(dataset, seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([4000, 40_000]))
    column, files_of = generated_column(random, rows)
    if isinstance(column, pa.Array) and random.random() < 0.5:
        column = pa.StructArray.from_arrays([column], ["inner"])
    # Arrow's format would store every null at its full size.
    name = "t.parquet" if isinstance(column, pa.ChunkedArray) or seed % 3 else "t.arrow"
    version = {"data_page_version": random.choice(["1.0", "2.0"])} if name == "t.parquet" else {}
    WRITERS[name](dataset / name, {"v": column}, **version)
    mount = capped_mount(dataset)
    for row in [rows // 4 + 1, *random.integers(0, rows, 2)]:
        before, folder = mount.stats()["cache_bytes"], mount / f"samples/{name}/{row}"
        found = [path.read_bytes() for path in folder.glob("v*")]
        assert sorted(found) == sorted(files_of(row))
        assert mount.stats()["cache_bytes"] - before < 100 * MIB


def test_every_read_of_mutated_shards_is_answered(tmp_path):
    served = fuzz_files.run_batch(tmp_path, 0, list(fuzz_files.seeds(tmp_path)))
    assert 0 < served < fuzz_files.BATCH

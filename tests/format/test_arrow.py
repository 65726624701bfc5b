"""Arrow files and streams, held to pyarrow as Parquet is."""

import json

import datasets
import numpy as np
import polars
import pyarrow as pa
import pyarrow.feather
import pytest

from harness.check_parquet import check_table
from support import assert_damage, names
from support.formats import write_batches
from support.tables import random_columns, usual_table
from support.traffic import BLOCK, KERNEL_WINDOW, in_blocks, total, without_hedges


def read(path):
    content = path.read_bytes()
    return (pa.ipc.open_file if content[:6] == b"ARROW1" else pa.ipc.open_stream)(
        content
    ).read_all()


def with_datasets(path, table):
    datasets.Dataset(table).cast_column("audio", datasets.Pdf(decode=False)).save_to_disk(
        path.parent / "saved"
    )
    (path.parent / "saved/data-00000-of-00001.arrow").rename(path)


WRITERS = {
    "file": write_batches,
    "stream": lambda path, table: write_batches(path, table, pa.ipc.new_stream, 7),
    "zstd": lambda path, table: write_batches(path, table, rows=25, compression="zstd"),
    "of 2019": lambda path, table: write_batches(
        path, table, pa.ipc.new_stream, use_legacy_format=True
    ),
    "Feather": lambda path, table: pa.feather.write_feather(table, path),
    "Polars": lambda path, table: polars.from_arrow(table).write_ipc(path),
    "Polars stream": lambda path, table: polars.from_arrow(table).write_ipc_stream(
        path, compression="lz4"
    ),
    "datasets": with_datasets,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_file_of_a_table_equals_pyarrows(dataset, writer):
    WRITERS[writer](dataset / "t.arrow", usual_table())
    mount = dataset.mount()
    check_table(read(dataset / "t.arrow"), mount, "t.arrow")
    series, documents = mount / "tokens/t.arrow", usual_table()["input_ids"].combine_chunks()
    assert np.array_equal(np.load(series / "tokens.npy"), documents.values)
    assert np.array_equal(np.load(series / "offsets.npy"), documents.offsets)


def test_random_tables(dataset):
    for seed in range(60):
        random = np.random.default_rng(seed)
        table = pa.table(random_columns(random)).slice(seed % 3 == 0)
        new, codec = (
            [pa.ipc.new_file, pa.ipc.new_stream][seed % 2],
            random.choice([None, None, "lz4", "zstd"]),
        )
        write_batches(
            dataset / f"{seed}.arrow", table, new, random.choice([7, 1000]), compression=codec
        )
    mount = dataset.mount()
    for path in dataset.folder.iterdir():
        check_table(read(path), mount, path.name)


def test_any_row_of_a_large_batch(dataset):
    random, rows = np.random.default_rng(0), 50_000
    texts = [None if size == 7 else "é" * size for size in random.integers(40, size=rows)]
    lists = [None if row % 11 == 0 else [row] * (row % 9) for row in range(rows)]
    table = pa.table(
        {
            "text": texts,
            "view": pa.array(texts, pa.string_view()),
            "list": lists,
            "flag": random.random(rows) < 0.5,
        }
    )
    write_batches(dataset / "t.arrow", table)
    folder = dataset.mount() / "samples/t.arrow"
    for row in [0, rows - 1, *random.integers(rows, size=100)]:
        assert (
            json.loads((folder / f"{row}/row.json").read_text())
            == table.slice(row, 1).to_pylist()[0]
        )


def test_strings_that_polars_has_shuffled(dataset):
    frame = polars.DataFrame({"text": [f"{row:0200}" for row in range(30_000)]})
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    frame.write_ipc(dataset / "t.arrow")
    mount = dataset.mount()
    assert (mount / "samples/t.arrow/20000/text.txt").read_text() == frame["text"][20_000]
    lines = (mount / "columns/t.arrow/text/values.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == frame["text"].to_list()


def test_what_lies_under_a_null_or_between_lists_is_no_token(dataset):
    tokens, is_null = pa.array(range(6), pa.int32()), pa.array([False, True, False])
    columns = {
        "masked": pa.ListArray.from_arrays([0, 2, 4, 6], tokens, mask=is_null),
        "fixed": pa.array([[0, 1], None, [4, 5]], pa.list_(pa.int32(), 2)),
        "views": pa.ListViewArray.from_arrays([4, 0, 1], [2, 0, 2], tokens),
    }
    for name, column in columns.items():
        write_batches(dataset / f"{name}.arrow", pa.table({"input_ids": column}))
    mount = dataset.mount()
    for name, wanted in {
        "masked": [0, 1, 4, 5],
        "fixed": [0, 1, 4, 5],
        "views": [4, 5, 1, 2],
    }.items():
        assert np.load(mount / f"tokens/{name}.arrow/tokens.npy").tolist() == wanted
        assert np.load(mount / f"tokens/{name}.arrow/offsets.npy").tolist() == [0, 2, 2, 4]


@pytest.mark.parametrize("has_deltas", [False, True])
def test_a_dictionary_that_changes_between_batches(dataset, has_deltas):
    words = [["a", None, "b"], ["a", "b", "c", "a"], ["z"]]
    table = pa.table(
        {"word": pa.chunked_array(pa.array(part).dictionary_encode() for part in words)}
    )
    write_batches(dataset / "t.arrow", table, pa.ipc.new_stream, emit_dictionary_deltas=has_deltas)
    lines = (dataset.mount() / "columns/t.arrow/word/values.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == table["word"].to_pylist()


def test_uncompressed_numbers_are_ranges_of_the_object(dataset, server):
    numbers = np.random.default_rng(0).random((50_000, 128), np.float32)
    embeddings = pa.FixedSizeListArray.from_arrays(numbers.ravel(), 128)
    write_batches(dataset / "t.arrow", pa.table({"embedding": embeddings}))
    mount = dataset.mount("--fill", "never")
    mapped = np.load(mount / "columns/t.arrow/embedding/values.npy", mmap_mode="r")
    assert np.array_equal(mapped[12_345], numbers[12_345])
    # The object's first block, and the 64 KiB at its end in which the footer is looked for.
    metadata = BLOCK + in_blocks(64 * 1024)
    # NumPy's read of the header brings one of the kernel's windows and starts the next. The page
    # fault brings a third.
    values = in_blocks(2 * KERNEL_WINDOW) + in_blocks(KERNEL_WINDOW)
    assert total(without_hedges(server.take_gets(), mount)) <= metadata + values
    assert np.array_equal(mapped, numbers)


def test_a_union_fails_alone(dataset):
    union = pa.UnionArray.from_sparse(
        pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]
    )
    write_batches(dataset / "t.arrow", pa.table({"union": union, "text": ["x", "y"]}))
    mount = dataset.mount()
    assert (mount / "samples/t.arrow/1/text.txt").read_text() == "y"
    assert_damage(mount, (mount / "samples/t.arrow/1/row.json").read_bytes, "t.arrow", "union")


def test_what_is_not_one_arrow_table_is_refused(dataset):
    write_batches(dataset / "two.arrow", pa.table({"a": [1]}), pa.ipc.new_stream)
    (dataset / "two.arrow").write_bytes((dataset / "two.arrow").read_bytes() * 2)
    (dataset / "old.feather").write_bytes(b"FEA1" + bytes(100) + b"FEA1")
    mount = dataset.mount()
    for name, cause in {
        "two.arrow": "two files in one",
        "old.feather": "Feather version 1",
    }.items():
        assert_damage(mount, lambda name=name: names(mount / "samples" / name), name, cause)


def test_what_hugging_face_has_computed_beside_its_shards_is_no_series(dataset):
    datasets.Dataset.from_dict({"tokens": [[1], [2]]}).save_to_disk(dataset.folder)
    datasets.load_from_disk(dataset.folder).map(lambda row: row)
    mount = dataset.mount("--token-column", "tokenz")
    assert [name.split("-")[0] for name in names(mount / "samples")] == ["cache", "data"]
    assert (names(mount / "datasets"), names(mount / "tokens")) == (["data.arrow"], [])
    assert "no list of integers named tokenz" in mount.log()

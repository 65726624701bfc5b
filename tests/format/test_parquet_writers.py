"""Whole tables from each common writer, held to pyarrow by the conformance script's comparison."""

import json
import os

import datasets
import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import writers
from harness.check_parquet import Difference, check_table, difference
from support import run
from support.tables import ROWS, random_columns, usual_table


def with_pyarrow(**options):
    return lambda table, path: pq.write_table(table, path, **options)


def with_datasets(table, path):
    dataset = datasets.Dataset(table).cast_column("audio", datasets.Pdf(decode=False))
    dataset.to_parquet(path, batch_size=25)


TINY_PAGES = {"data_page_size": 1, "write_batch_size": 2}
WRITERS = {
    "pyarrow": with_pyarrow(),
    "tiny pages": with_pyarrow(**TINY_PAGES, dictionary_pagesize_limit=100_000),
    "tiny indexed pages": with_pyarrow(**TINY_PAGES, write_page_index=True, compression="none"),
    "version 2": with_pyarrow(**TINY_PAGES, data_page_version="2.0", use_dictionary=False),
    "no statistics": with_pyarrow(write_statistics=False, row_group_size=25, compression="brotli"),
    "DuckDB": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
    "Polars": lambda table, path: polars.from_arrow(table).write_parquet(path, row_group_size=25),
    "datasets": with_datasets,
}


@pytest.mark.core
@pytest.mark.parametrize("writer", WRITERS)
def test_every_file_of_a_table_equals_pyarrows(dataset, writer):
    table = usual_table()
    WRITERS[writer](table, dataset / "t.parquet")
    mount = dataset.mount()
    assert difference(dataset / "t.parquet", mount, "t.parquet") is None
    series, documents = mount / "tokens/t.parquet", table["input_ids"].combine_chunks()
    assert np.array_equal(np.load(series / "tokens.npy"), documents.values)
    assert np.array_equal(np.load(series / "offsets.npy"), documents.offsets)


@pytest.mark.parametrize("column", usual_table().column_names)
def test_the_comparison_notices_a_column_in_the_wrong_order(dataset, column):
    table = usual_table().select([column])
    pq.write_table(table, dataset / "t.parquet")
    with pytest.raises(Difference):
        check_table(table.take(list(reversed(range(ROWS)))), dataset.mount(), "t.parquet")


def write_random_table(path, random):
    columns = random_columns(random)
    choices = {
        "compression": ["none", "snappy", "gzip", "zstd", "lz4"],
        "data_page_version": ["1.0", "2.0"],
        "data_page_size": [1, 1 << 20],
        "write_batch_size": [3, 1024],
        "row_group_size": [7, 1000],
        "use_dictionary": [True, False],
        "write_statistics": [True, False],
        "write_page_index": [True, False],
    }
    options = {name: values[random.integers(len(values))] for name, values in choices.items()}
    writers.write_table(path, columns, **options)


def test_random_tables_read_right_whole_and_at_random_offsets(dataset):
    for seed in range(40):
        write_random_table(dataset / f"{seed}.parquet", np.random.default_rng(seed))
    mount, random = dataset.mount(), np.random.default_rng(0)
    # With a cache of its own, so that these reads are the first of their bytes.
    other = dataset.mount("--cache-dir", dataset.home / "other")
    for table in dataset.folder.iterdir():
        assert difference(table, mount, table.name) is None
        for path in (mount / "columns" / table.name).rglob("values.*"):
            whole = path.read_bytes()
            with (other.path / path.relative_to(mount.path)).open("rb", 0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
                for start, size in random.integers(len(whole) + 1, size=(3, 2)):
                    assert os.pread(file.fileno(), size, start) == whole[start : start + size]


@pytest.mark.parametrize(
    "encoding",
    ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"],
)
def test_other_encodings(dataset, encoding):
    column = usual_table()["text" if "BYTE_ARRAY" in encoding else "id"]
    options = {"use_dictionary": False, "column_encoding": encoding, "compression": "none"}
    path = writers.write_table(dataset / "t.parquet", {"column": column}, **options)
    assert difference(path, dataset.mount(), path.name) is None


def test_thousands_of_columns_and_names_that_clash(dataset):
    names = ["same", "same", "", "schema.json", "x" * 300, *map(str, range(3000))]
    table = pa.Table.from_arrays([pa.array([n, -n]) for n in range(len(names))], names)
    pq.write_table(table, dataset / "t.parquet")
    mount = dataset.mount()
    folder = mount / "columns/t.parquet"
    described = json.loads((folder / "schema.json~1").read_text())["columns"]
    assert [column["folder"] for column in described[:4]] == ["same", "same~1", "~1", "schema.json"]
    assert len(os.listdir(folder)) == len(names) + 1
    for number in [0, 1, 2, 3, 4, 3004]:
        path = folder / described[number]["folder"] / "values.npy"
        assert np.load(path).tolist() == [number, -number]
    assert json.loads((mount / "samples/t.parquet/1/row.json").read_text())["2999"] == -3004


def test_duckdb_polars_and_jq_read_column_files(dataset):
    for part in range(3):
        columns = {"text": [f"{part}-{row}" for row in range(50)], "score": np.arange(50.0) + part}
        writers.write_table(dataset / f"part-{part}.parquet", columns, row_group_size=20)
    columns = dataset.mount() / "columns"
    query = f"select count(*), sum(score) from '{columns}/*/score/values.parquet' where score > 49"
    assert duckdb.sql(query).fetchall() == [(3, 151.0)]
    excerpt = columns / "part-1.parquet/score/values.parquet"
    assert polars.read_parquet(excerpt)["score"].to_list() == list(range(1, 51))
    statistics = pq.read_metadata(excerpt).row_group(1).column(0).statistics
    assert (statistics.min, statistics.max) == (21, 40)
    assert run("jq", "-rs", ".[42]", columns / "part-2.parquet/text/values.jsonl") == b"2-42\n"

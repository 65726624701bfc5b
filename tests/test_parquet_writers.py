"""Whole tables from each common writer, held to pyarrow by the conformance script's comparison."""

import datetime
import decimal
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
from support import noise, run

ROWS = 60


def usual_table():
    random = np.random.default_rng(0)
    rows = range(ROWS)

    def with_nulls(values):
        return [None if row % 7 == 3 else value for row, value in enumerate(values)]

    return pa.table(
        {
            "id": list(rows),
            "score": with_nulls(random.random(ROWS)),
            "text": with_nulls(f"row {row % 5} 猫" for row in rows),
            "when": [datetime.datetime(2024, 1, 1) + datetime.timedelta(row, row) for row in rows],
            "price": with_nulls(decimal.Decimal(row) / 4 for row in rows),
            "input_ids": [random.integers(0, 50_000, 50 * (row % 9)).tolist() for row in rows],
            "audio": with_nulls({"bytes": noise(20_000, row), "path": "a.wav"} for row in rows),
            "frames": with_nulls([noise(9000, row + n) for n in range(row % 3)] for row in rows),
            "meta": with_nulls({"tags": ["a"] * (row % 3), "inner": {"n": row}} for row in rows),
        }
    )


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


LEAVES = {
    pa.bool_(): lambda random: bool(random.integers(2)),
    pa.int8(): lambda random: int(random.integers(-128, 128)),
    pa.uint32(): lambda random: int(random.integers(2**32)),
    pa.int64(): lambda random: int(random.integers(-(2**63), 2**63)),
    pa.float16(): lambda random: np.float16(random.normal()),
    pa.float32(): lambda random: random.choice([random.normal(), np.nan, -np.inf]),
    pa.decimal128(20, 3): lambda random: decimal.Decimal(int(random.integers(-(10**9), 10**9))) / 8,
    pa.string(): lambda random: "é\n" * random.integers(20),
    pa.large_string(): lambda random: random.bytes(random.integers(2000)).hex(),
    pa.binary(): lambda random: random.bytes(random.integers(12_000)),
    pa.binary(3): lambda random: random.bytes(3),
    pa.date32(): lambda random: int(random.integers(-9999, 99999)),
    pa.time64("us"): lambda random: int(random.integers(86_400 * 10**6)),
    pa.duration("ms"): lambda random: int(random.integers(-(10**9), 10**9)),
    pa.timestamp("ns", "Europe/Paris"): lambda random: int(random.integers(2**62)),
}
NAMES = ["a", "b c", "d/e", "f%", "..", "猫", "A"]


def random_type(random, depth):
    def inner():
        return random_type(random, depth - 1)

    match random.integers(9) if depth else None:
        case 0:
            return pa.list_(inner())
        case 1:
            return pa.large_list(inner())
        case 2:
            return pa.list_(inner(), 2)
        case 3:
            names = random.permutation(NAMES)[: random.integers(1, 4)]
            return pa.struct({str(name): inner() for name in names})
        case 4:
            return pa.map_(pa.int8(), inner())
    return list(LEAVES)[random.integers(len(LEAVES))]


def random_value(random, kind, nulls):
    is_fixed = pa.types.is_fixed_size_list(kind)
    # pyarrow cannot read back a null list of fixed size.
    if random.random() < nulls and "fixed_size_list" not in str(kind):
        return None
    if pa.types.is_struct(kind):
        return {field.name: random_value(random, field.type, nulls) for field in kind}
    length = kind.list_size if is_fixed else random.integers(4)
    if pa.types.is_map(kind):
        return [(key, random_value(random, kind.item_type, nulls)) for key in range(length)]
    if pa.types.is_nested(kind):
        return [random_value(random, kind.value_type, nulls) for _ in range(length)]
    return LEAVES[kind](random)


def write_random_table(path, random):
    rows, columns = random.choice([0, 1, 30, 90]), {}
    for name in random.permutation(NAMES)[:4]:
        kind, nulls = random_type(random, 3), random.choice([0, 0, 0.2, 1])
        columns[str(name)] = pa.array(
            [random_value(random, kind, nulls) for _ in range(rows)], kind
        )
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

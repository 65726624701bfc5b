import datetime
import decimal
import json
import os

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.writers import write_table
from support import assert_damage, names, noise
from support.corrected import TIMES, write_int96

ROWS = 5000
ALWAYS = ["values.arrow", "values.jsonl", "values.parquet"]
LAYOUTS = {
    "defaults": {},
    "small groups and pages": {"row_group_size": 777, "data_page_size": 500},
    "no statistics": {"write_statistics": False, "compression": "gzip"},
    "version 2": {"data_page_version": "2.0", "use_dictionary": False, "compression": "zstd"},
}


def load(path):
    return np.load(path, mmap_mode="r")


def json_lines(path):
    lines = path.read_text().splitlines()
    return [json.loads(line, parse_float=decimal.Decimal) for line in lines]


@pytest.mark.core
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_mapped_column_equals_pyarrows(dataset, layout):
    random = np.random.default_rng(0)
    integers = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
    columns = {name: np.frombuffer(noise(8 * ROWS), name)[:ROWS] for name in integers}
    columns |= {name: random.random(ROWS).astype(name) for name in ["float16", "float32"]}
    columns["float with nulls"] = pa.array(random.random(ROWS), mask=random.random(ROWS) < 0.1)
    columns["bool"] = random.random(ROWS) < 0.5
    for unit in ["D", "ms", "us", "ns"]:
        columns[unit] = random.integers(-9999, 99999, ROWS).astype(f"datetime64[{unit}]")
    path = write_table(dataset / "t.parquet", columns, **LAYOUTS[layout])
    folder = dataset.mount() / "columns/t.parquet"

    assert names(folder) == sorted([*columns, "schema.json"])
    for name, column in zip(columns, pq.read_table(path).columns, strict=True):
        np.testing.assert_array_equal(
            load(folder / name / "values.npy"), column.to_numpy(), err_msg=name, strict=True
        )


@pytest.mark.core
@pytest.mark.parametrize("layout", LAYOUTS)
def test_lists_of_numbers(dataset, layout):
    random = np.random.default_rng(0)
    embeddings = random.random((ROWS, 8), np.float32)
    ragged = [random.integers(0, 99, row % 5).tolist() for row in range(ROWS)]
    columns = {
        "embedding": pa.FixedSizeListArray.from_arrays(embeddings.ravel(), 8),
        "ragged": pa.array(ragged, pa.large_list(pa.int32())),
        "holes": [[1.5, None], []] * (ROWS // 2),
        "null number": [[1, None], []] * (ROWS // 2),
        "null list": [[1], None] * (ROWS // 2),
    }
    write_table(dataset / "t.parquet", columns, **LAYOUTS[layout])
    folder = dataset.mount() / "columns/t.parquet"

    np.testing.assert_array_equal(load(folder / "embedding/values.npy"), embeddings, strict=True)
    assert names(folder / "embedding") == sorted([*ALWAYS, "values.npy"])
    values, offsets = load(folder / "ragged/values.npy"), load(folder / "ragged/offsets.npy")
    assert (values.dtype, offsets.dtype) == (np.int32, np.uint64)
    assert [row.tolist() for row in np.split(values, offsets[1:-1])] == ragged
    assert (offsets[0], offsets[-1]) == (0, len(values))
    np.testing.assert_array_equal(load(folder / "holes/values.npy"), [1.5, np.nan] * (ROWS // 2))
    assert names(folder / "null number") == names(folder / "null list") == ALWAYS


@pytest.mark.core
def test_json_lines_lose_nothing(dataset):
    moment = datetime.datetime(2024, 2, 29, 23, 59, 1, 500000, datetime.UTC)
    exact = decimal.Decimal("12345678901234567890.1234567890")
    cases = {
        "text": (['a "b"\n猫', None], ['a "b"\n猫', None]),
        "category": (pa.array(["x", None]).dictionary_encode(), ["x", None]),
        "integer": ([2**63 - 1, None], [2**63 - 1, None]),
        "unusual": ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
        "decimal": ([exact, None], [exact, None]),
        "binary": ([b"\x00\xff", b""], ["AP8=", ""]),
        "date": ([moment.date(), None], ["2024-02-29", None]),
        "zoned": (
            pa.array([moment, None], pa.timestamp("us", "Asia/Tokyo")),
            ["2024-02-29T23:59:01.500Z", None],
        ),
        "nested": ([[{"a": [1, None]}], None], [[{"a": [1, None]}], None]),
        "map": (pa.array([[(1, "x")], []], pa.map_(pa.int8(), pa.string())), [{"1": "x"}, {}]),
        "nothing": (pa.nulls(2), [None, None]),
    }
    columns = {name: stored for name, (stored, _) in cases.items()}
    write_table(dataset / "t.parquet", columns, row_group_size=1)
    folder = dataset.mount() / "columns/t.parquet"
    found = {name: json_lines(folder / name / "values.jsonl") for name in cases}
    assert found == {name: expected for name, (_, expected) in cases.items()}
    assert names(folder / "integer") == ALWAYS


@pytest.mark.core
def test_structs_are_folders_and_the_schema_describes_them(dataset):
    columns = {
        "audio": [{"bytes": noise(20_000, row), "path": f"{row}.wav"} for row in range(3)],
        "meta": [{"score": 0.5, "inner": {"n": 7}}, None, {"score": -2.0, "inner": {"n": 9}}],
        "a/b": [3, 1, 2],
    }
    path = write_table(dataset / "t.parquet", columns, row_group_size=2)
    folder = dataset.mount() / "columns/t.parquet"

    assert names(folder / "audio") == ["bytes", "path", "values.parquet"]
    assert names(folder / "audio/bytes") == []
    assert json_lines(folder / "audio/path/values.jsonl") == ["0.wav", "1.wav", "2.wav"]
    assert json_lines(folder / "meta/inner/n/values.jsonl") == [7, None, 9]
    np.testing.assert_array_equal(load(folder / "meta/score/values.npy"), [0.5, np.nan, -2])

    schema = json.loads((folder / "schema.json").read_text())
    groups = [pq.read_metadata(path).row_group(group) for group in range(2)]
    assert (schema["rows"], schema["row_groups"]) == (3, 2)
    assert schema["columns"][2] == {
        "name": "a/b",
        "folder": "a%2Fb",
        "type": "int64",
        "nulls": 0,
        "min": 1,
        "max": 3,
        "stored_bytes": sum(group.column(4).total_compressed_size for group in groups),
    }
    score = schema["columns"][1]["fields"][0]
    assert (score["nulls"], score["min"], score["max"]) == (1, -2, 0.5)


def test_sparks_end_of_time_does_not_wrap_around(dataset):
    table = pa.table({"until": [datetime.datetime(9999, 12, 31)]})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter(dataset / "t.parquet", table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "3.5.0"})
    column = dataset.mount() / "columns/t.parquet/until"
    assert json_lines(column / "values.jsonl") == ["9999-12-31T00:00:00"]


def test_int96_times_of_any_year_are_those_of_duckdb(dataset):
    exact = pa.array([1, 2, 3], pa.timestamp("ns"))
    columns = {"at": TIMES, "nested": [{"n": 1, "all": [time]} for time in TIMES]}
    path = write_int96(dataset / "t.parquet", columns)
    write_table(dataset / "noted.parquet", {"at": exact}, use_deprecated_int96_timestamps=True)
    expected = duckdb.read_parquet(str(path)).to_arrow_table()
    assert expected["at"].to_pylist() == TIMES
    mount = dataset.mount()
    assert np.load(mount / "columns/t.parquet/at/values.npy").tolist() == TIMES
    for name in columns:
        found = pa.ipc.open_file(mount / f"columns/t.parquet/{name}/values.arrow").read_all()
        assert found[name].to_pylist() == expected[name].to_pylist()
    row = json.loads((mount / "samples/t.parquet/1/row.json").read_text())
    assert row["at"] == row["nested"]["all"][0] == TIMES[1].isoformat()
    assert np.load(mount / "columns/noted.parquet/at/values.npy").tolist() == [1, 2, 3]


def test_a_footer_that_miscounts_a_list_column_fails_its_files(dataset):
    lists = {"lists": [[7] * 12_345, [8] * 50_000]}
    path = write_table(dataset / "t.parquet", lists, row_group_size=1)
    whole = path.read_bytes()
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    # 12,345 and 12,346 as Thrift stores them.
    path.write_bytes(whole[:footer] + whole[footer:].replace(b"\xf2\xc0\x01", b"\xf4\xc0\x01"))
    assert pq.read_metadata(path).row_group(0).column(0).num_values == 12_346
    mount = dataset.mount()
    column = mount / "columns/t.parquet/lists"
    with (column / "values.npy").open("rb") as file:
        assert_damage(mount, file.read, "t.parquet", "not as long as")
        assert_damage(mount, lambda: os.pread(file.fileno(), 8, 450_000), "t.parquet", "as long")
    mount.unmount()
    mount = dataset.mount()
    for name in ["values.npy", "offsets.npy"]:
        assert_damage(mount, (mount / f"columns/t.parquet/lists/{name}").stat, "t.parquet", "long")

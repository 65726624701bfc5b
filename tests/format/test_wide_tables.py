"""Tables with more columns than a decoder's memory holds at once."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from support import assert_damage

COLUMNS, ROWS = 400, 300
# At this limit a stripe has 9 MiB, which is a fraction of the columns in Parquet.
SMALL_MEMORY = ["--memory-limit", "64M"]


def wide_table(rows=ROWS):
    def column(number):
        match number % 5:
            case 0:
                return pa.array(np.arange(rows) * number)
            case 1:
                return [f'text "{row}" of {number}' * 8 if row % 7 else None for row in range(rows)]
            case 2:
                return [[row, number][: row % 3] for row in range(rows)]
            case 3:
                return [{"name": f"n{row}", "blob": b"%d" % number} for row in range(rows)]
        return [b"only a file %d" % row for row in range(rows)]

    return pa.table({f"c{number}": column(number) for number in range(COLUMNS)})


def row_json(row, **partitions):
    def without_blobs(value):
        return {"name": value["name"]} if isinstance(value, dict) else value

    kept = {name: without_blobs(cell) for name, cell in row.items() if not isinstance(cell, bytes)}
    return json.dumps(kept | partitions, separators=(",", ":")).encode() + b"\n"


WRITERS = {
    "t.parquet": lambda path: pq.write_table(wide_table(), path, compression="zstd"),
    # Only its buffers count, so it takes more rows to pass a stripe's memory.
    "t.arrow": lambda path: feather.write_feather(wide_table(3 * ROWS), path, compression="zstd"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_rows_are_the_same_in_stripes(dataset, name):
    (dataset / "lang=en").mkdir(parents=True)
    path = dataset / "lang=en" / name
    WRITERS[name](path)
    table = (
        pq.read_table(path, partitioning=None) if "parquet" in name else feather.read_table(path)
    )
    expected = [row_json(row, lang="en") for row in table.to_pylist()]
    mount = dataset.mount(*SMALL_MEMORY)
    for row in [0, 7, len(expected) - 1]:
        assert (mount / f"samples/lang=en/{name}/{row}/row.json").read_bytes() == expected[row]
    shards = (mount / f"datasets/lang=en/{name}/resharded/7").glob("*.jsonl")
    lines = [line for shard in shards for line in shard.read_bytes().splitlines(keepends=True)]
    assert sorted(lines) == sorted(expected)


def test_repeated_values_in_stripes_cost_a_few_of_their_rows(dataset):
    rows, text = 20_000, "x" * 200
    repeated = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [text])
    table = pa.table({"id": np.arange(rows)} | {f"c{number}": repeated for number in range(200)})
    pq.write_table(table, dataset / "t.parquet", compression="zstd")
    mount = dataset.mount(*SMALL_MEMORY)
    found = json.loads((mount / "samples/t.parquet/15000/row.json").read_text())
    assert found == {"id": 15_000} | {f"c{number}": text for number in range(200)}
    assert mount.stats()["cache_bytes"] < rows * 200 * len(text) // 10


def test_damage_in_a_late_stripe_fails_the_row(dataset):
    path = dataset / "t.parquet"
    WRITERS["t.parquet"](path)
    last_number = pq.read_metadata(path).row_group(0).column(COLUMNS * 6 // 5 - 6)
    with path.open("r+b") as file:
        file.seek(last_number.data_page_offset)
        file.write(b"\xff" * 16)
    mount = dataset.mount(*SMALL_MEMORY)
    read = (mount / "samples/t.parquet/0/row.json").read_bytes
    assert_damage(mount, read, "t.parquet", "a column in row group 0")


def test_a_file_is_found_among_columns_with_names_alike(dataset):
    long = "n" * 260
    names = ["a", "a.b", "a.txt", "ab", "row", long + "1", long + "2", "n" * 200, "n" * 199]
    pq.write_table(pa.table({name: [name] for name in names}), dataset / "t.parquet")
    listed = dataset.mount() / "samples/t.parquet/0"
    files = {name: (listed / name).read_text() for name in os.listdir(listed) if name != "row.json"}
    assert sorted(files.values()) == sorted(names)
    # This folder has not been listed, so each name is looked up.
    unlisted = listed.with_name("00")
    assert {name: (unlisted / name).read_text() for name in files} == files

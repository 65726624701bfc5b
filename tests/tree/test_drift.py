"""Series whose shards differ in their columns, against pyarrow's permissive concatenation."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.mounts import contents
from support import assert_damage, names, views
from support.traffic import without_hedges

NOON = datetime.datetime(2024, 1, 2, 12)
# A column in one shard and in the other. None where a shard lacks it.
KINDS = {
    "all null": (pa.nulls(2), pa.array(["a", None])),
    "added": (None, pa.array([b"\x89PNG\r\n\x1a\n", None])),
    "added list": (None, pa.array([[1, 2], None], pa.list_(pa.int8(), 2))),
    "struct gains": (
        pa.array([{"a": 1}, None]),
        pa.array([{"b": [b"x"], "a": 2, "c": {"d": 1}}, {"a": None}]),
    ),
    "list of structs": (pa.array([[{"a": "x"}], []]), pa.array([[{"b": 0.5}, None], None])),
    "empty lists": (pa.array([[], None]), pa.array([[{"a": 1}], None])),
    "floats": (pa.array([1, 2**53]), pa.array([0.5, None])),
    "narrow floats": (pa.array([1, 2], pa.int16()), pa.array([0.5, 1], pa.float32())),
    "signs": (pa.array([255, 0], pa.uint8()), pa.array([-1, 0], pa.int8())),
    "decimals": (pa.array([Decimal("123.4"), None]), pa.array([Decimal("0.001")] * 2)),
    "widths": (pa.array([[1], []], pa.list_(pa.uint16())), pa.array([[70_000], [2]])),
    "lengths": (pa.array([[1], [2]], pa.list_(pa.int8(), 1)), pa.array([[1, 2], None])),
    "units": (pa.array([NOON] * 2, pa.timestamp("ms")), pa.array([NOON] * 2, pa.timestamp("us"))),
    "maps": tuple(
        pa.array([[("k", 1)], None], pa.map_(pa.string(), kind))
        for kind in [pa.int8(), pa.float64()]
    ),
    "dictionary": (pa.nulls(2), pa.array(["a", "b"]).dictionary_encode()),
}


def write(path, table):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        return pq.write_table(table, path)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def write_shards(dataset, columns, suffix=".parquet"):
    tables = []
    for number, column in enumerate(columns):
        own = {"id": [2 * number, 2 * number + 1]} | ({} if column is None else {"v": column})
        write(dataset / f"part-{number}{suffix}", pa.table(own))
        tables.append(pa.table(own))
    return tables


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("kind", KINDS)
def test_a_series_reads_as_if_pyarrow_had_unified_it(dataset, kind, order, suffix):
    tables = write_shards(dataset, KINDS[kind][::order], suffix)
    whole = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
    write(dataset / f"whole{suffix}", whole)
    mount = dataset.mount_locally()
    found, expected = (mount / f"datasets/{name}{suffix}" for name in ["part", "whole"])
    assert contents(found / "by-index") == contents(expected / "by-index")
    for position in range(4):
        row = json.loads((found / f"streamed/1/{position}/row.json").read_bytes())
        assert contents(found / f"streamed/1/{position}") == contents(
            expected / f"by-index/{row['id']}"
        )
    columns = [contents(series / "columns/v") for series in [found, expected]]
    arrows = [[own.pop(name) for name in sorted(own) if name.endswith(".arrow")] for own in columns]
    assert columns[0] == columns[1]
    values = [[pa.ipc.open_file(file).read_all().to_pylist() for file in own] for own in arrows]
    assert values[0] == values[1]
    [drift] = json.loads((found / "info.json").read_bytes())["drift"]
    assert (
        drift["type"]
        == json.loads((expected / "columns/schema.json").read_bytes())["columns"][1]["type"]
    )


def test_drift_is_reported_is_stored_with_the_counts_and_fails_verify(dataset, server):
    write_shards(dataset, [pa.array([1, 2]), None, pa.array([0.5, 1]), pa.array([3, 4])])
    assert dataset.run("index", "--cache-dir", dataset.home / "other").returncode == 0
    server.take_requests()
    mount = dataset.mount()
    series = mount / "datasets/part.parquet"
    found = [("int64", 2, 0), (None, 1, 1), ("float64", 1, 2)]
    found = [{"type": own, "shards": n, "first": f"part-{at}.parquet"} for own, n, at in found]
    drift = json.loads((series / "info.json").read_bytes())["drift"]
    assert drift == [{"column": "v", "type": "float64", "found": found}]
    assert len(without_hedges(server.take_gets(), mount)) == 1
    mount.crash()
    assert (series / "by-index/2/row.json").read_bytes() == b'{"id":2,"v":null}\n'
    assert (mount / "samples/part-0.parquet/0/row.json").read_bytes() == b'{"id":0,"v":1}\n'
    assert (series / "by-index/0/row.json").read_bytes() == b'{"id":0,"v":1.0}\n'
    cached = dataset.run("cat", "datasets/part.parquet/by-index/3/row.json")
    assert cached.stdout == b'{"id":3,"v":null}\n'
    assert dataset.run("verify").returncode == 1


@pytest.mark.parametrize(("where", "ids"), [("v > 1.5", [1, 5]), ("v is null", [2, 3])])
def test_a_condition_sees_the_unified_column(dataset, where, ids):
    write_shards(dataset, [pa.array([1, 2]), None, pa.array([0.5, 7])])
    mount = views.mount_views(
        dataset, f'datasets.v = {{ from = "part.parquet", where = "{where}" }}'
    )
    assert np.load(mount / "datasets/v/columns/id/values.npy").tolist() == ids
    lines = (mount / "datasets/v/columns/v/values.jsonl").read_text().split()
    assert lines == (["2.0", "7.0"] if ids == [1, 5] else ["null"] * 2)


@pytest.mark.parametrize(
    "columns",
    [
        [pa.array([2**53 + 2, 0]), pa.array([0.5, 1])],
        [pa.array([2**63, 0], pa.uint64()), pa.array([-1, 1])],
        [pa.array([Decimal("0.12345678901234567891")] * 2), pa.array([0.5, 1])],
    ],
)
def test_a_value_that_would_change_is_an_error(dataset, columns):
    write_shards(dataset, columns)
    mount = dataset.mount()
    rows = mount / "datasets/part.parquet/by-index"
    assert_damage(mount, (rows / "0/row.json").read_bytes, "part-0.parquet", "would change as")
    assert json.loads((rows / "3/row.json").read_bytes()) == {"id": 3, "v": 1}


def test_a_conflict_names_both_shards(dataset):
    write_shards(dataset, [None, pa.array([{"a": 1}] * 2), pa.array([{"a": "x"}] * 2)])
    mount = dataset.mount()
    cause = "has column v.a of type string where part-1.parquet in the same series has int64"
    listing = mount / "datasets/part.parquet/by-index"
    assert_damage(mount, lambda: names(listing), "part-2.parquet", cause)


def test_token_lists_widen_and_a_shard_of_nulls_has_empty_documents(dataset):
    lists = [
        pa.array([[1, 2], [3]], pa.list_(pa.uint16())),
        pa.nulls(2),
        pa.array([[70_000], [5] * 99]),
    ]
    write_shards(dataset, lists)
    series = dataset.mount("--token-column", "v") / "tokens/part.parquet"
    tokens = np.load(series / "tokens.npy")
    assert (tokens.dtype, tokens.tolist()) == (np.int64, [1, 2, 3, 70_000] + [5] * 99)
    assert np.load(series / "offsets.npy").tolist() == [0, 2, 3, 3, 3, 4, 103]
    assert json.loads((series / "info.json").read_bytes())["drift"][0]["type"] == "list<int64>"

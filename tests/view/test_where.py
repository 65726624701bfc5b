"""`where`, with DuckDB as the oracle."""

import datetime
import json
import math
from decimal import Decimal
from random import Random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import writers
from support import corrected, views
from support.traffic import in_blocks, total, without_hedges

FLOATS = [0.0, -0.0, 0.1, 0.5, 0.98, 1.0, -2.5, 3.0, 2.0**24, 1e30, math.inf, -math.inf, math.nan]
TEXTS = ["", "a", "ab", "A", "a%", "a_b", "a\\b", "a\nb", "b", "é", "it's", "猫"]
DAYS = [datetime.datetime(*day) for day in [(1969, 12, 31, 23), (2024, 1, 31), (2024, 1, 31, 12)]]
COLUMNS = {
    "i8": (pa.int8(), [-128, -1, 0, 1, 3, 127]),
    "u32": (pa.uint32(), [0, 1, 3, 2**24 + 1, 2**32 - 1]),
    "i64": (pa.int64(), [-(2**63), -1, 0, 1, 2**53 + 1, 2**63 - 1]),
    "u64": (pa.uint64(), [0, 1, 2**53 + 1, 2**63, 2**64 - 1]),
    "price": (pa.decimal128(9, 2), list(map(Decimal, ["-2.50", "0.10", "0.98", "3.00"]))),
    "f32": (pa.float32(), FLOATS),
    "f64": (pa.float64(), [*FLOATS, -math.nan]),
    "text": (pa.string(), TEXTS),
    "label": (pa.dictionary(pa.int32(), pa.string()), TEXTS[:4]),
    "flag": (pa.bool_(), [True, False]),
    "day": (pa.date32(), [day.date() for day in DAYS]),
    "moment": (pa.timestamp("us"), DAYS),
    "uid": (pa.uuid(), [one.bytes for one in corrected.IDS]),
    "blob": (pa.binary(), [b"", b"a", b"a\x00", b"\\", b"\xaa\x01", b"\xff"]),
}
NUMBERS = [*map(str, [0, 1, -1, 3, 200, 2**24 + 1, 2**53 + 1, 0.1, 0.5, 0.98, -2.5, -0.0])]
NUMBERS += ["3.00", "1e30", "1e-1"]
FAMILIES = [
    (["i8", "u32", "i64", "U64", "price", "f32", "f64", "meta.f32", "meta.inner.i8"], NUMBERS),
    (["text", "label", "meta.text"], ["'{}'".format(text.replace("'", "''")) for text in TEXTS]),
    (["flag"], ["true", "false"]),
    (["day", "moment"], ["date '2024-01-31'", "timestamp '2024-01-31 12:00:00'", "'1970-01-01'"]),
    (["uid"], [f"'{own}'" for one in corrected.IDS for own in [one, one.hex.upper()]]),
    (["blob"], ["''", "'a'", r"'a\x00'", r"'\x5C'", r"'\xAA\x01'", r"'\xff'"]),
]
PATTERNS = ["'a%'", "'%b'", "'a_b'", "'_'", "'%'", "'a\\b'", "'a\\%'", "'a!%' escape '!'", "'%é%'"]


def random_table(random, rows):
    """Values come in runs, so that the statistics of small row groups rule some out."""

    def column(name):
        kind, values = COLUMNS[name]
        values, nulls = random.sample(values, len(values)), random.choice([0, 0.3])
        runs = sorted(random.choices(range(len(values) + 1), k=rows))
        own = [[*values, None][run] if random.random() >= nulls else None for run in runs]
        return pa.array(own, kind)

    def struct(**fields):
        mask = pa.array([random.random() < 0.1 for _ in range(rows)])
        return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)

    meta = struct(f32=column("f32"), text=column("text"), inner=struct(i8=column("i8")))
    return pa.table({"id": range(rows), **{name: column(name) for name in COLUMNS}, "meta": meta})


def random_condition(random, depth=2):
    if depth and random.random() < 0.6:
        first, second = (random_condition(random, depth - 1) for _ in range(2))
        return random.choice(
            [f"({first} and {second})", f"({first} or {second})", f"not ({first})"]
        )
    [(columns, literals)] = random.choices(FAMILIES, [6, 3, 1, 2, 1, 1])
    column, no = random.choice(columns), random.choice(["", "not "])

    def other():
        return random.choice(random.choices([literals, columns, ["null"]], [12, 3, 1])[0])

    comparison = random.choice(["=", "<>", "!=", "<", "<=", ">", ">="])
    tests = [
        f"{column} {comparison} {other()}",
        f"{other()} {comparison} {column}",
        f"{column} {no}in ({', '.join(other() for _ in range(random.randint(1, 3)))})",
        f"{column} {no}between {other()} and {other()}",
        f"{random.choice([column, 'meta', 'meta.inner'])} is {no}null",
    ]
    if "text" in columns:
        tests += [f"{column} {no}{random.choice(['like', 'ilike'])} {random.choice(PATTERNS)}"] * 3
    if "flag" in columns:
        tests += [f"{no}flag", f"flag is {no}{random.choice(literals)}"] * 2
    return random.choice(tests)


def filters(conditions, source):
    return "\n".join(
        f"[datasets.{number}]\nfrom = '{source}'\nwhere = {json.dumps(own, ensure_ascii=False)}"
        for number, own in enumerate(conditions)
    )


def kept(mount, view):
    path = mount / f"datasets/{view}/columns/id/values.npy"
    try:
        return np.load(path).tolist()
    except OSError:
        assert "where leaves no sample" in views.latest_error(mount, path)
        return []


def write_arrow(table, path, rows):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, rows)


def oracle(table):
    """A table of DuckDB's own, since its Parquet reader prunes as if floats had no NaN."""
    database = duckdb.connect()
    database.sql("pragma disable_optimizer")
    database.from_arrow(table).create("rows")
    query = "select id from rows where {} order by id"
    return lambda condition: [own for (own,) in database.sql(query.format(condition)).fetchall()]


WRITERS = {
    "rows.parquet": lambda table, path: pq.write_table(table, path, row_group_size=7),
    "duckdb.parquet": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
    "rows.arrow": lambda table, path: write_arrow(table, path, 50),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate([*WRITERS, *["rows.parquet"] * 3])))
def test_random_conditions_keep_what_duckdb_keeps(dataset, seed, name):
    random = Random(seed)
    table = random_table(random, 120)
    WRITERS[name](table, dataset / name)
    conditions = [random_condition(random) for _ in range(150)]
    mount, expected = views.mount_views(dataset, filters(conditions, name)), oracle(table)
    for number, condition in enumerate(conditions):
        assert kept(mount, number) == expected(condition), condition


def test_random_conditions_skip_no_page_that_they_need(dataset):
    random = Random(9)
    table = random_table(random, 60_000)
    plain = {"use_dictionary": False, "compression": "none", "max_rows_per_page": 2500}
    pq.write_table(table, dataset / "rows.parquet", write_page_index=True, **plain)
    conditions = [random_condition(random, 1) for _ in range(80)]
    mount, expected = views.mount_views(dataset, filters(conditions, "rows.parquet")), oracle(table)
    for number, condition in enumerate(conditions):
        assert kept(mount, number) == expected(condition), condition


FOLDER_VALUES = {
    "month": ["1", "2", "10", "11", "12", "-3"],
    "padded": ["01", "02", "10", "11", "12", "003"],
    "day": ["2024-1-5", "2024-01-31", "2024-2-1", "2024-10-01", "2024-9-30", "2023-12-31"],
    "word": ["1", "2", "10", "11", "a", "B"],
}


def test_quoted_values_compare_with_folders_as_in_duckdb(dataset):
    for row in range(6):
        folder = "/".join(f"{key}={values[row]}" for key, values in FOLDER_VALUES.items())
        writers.write_table(dataset / f"t/{folder}/0.parquet", {"id": [row]})
    random, conditions = Random(3), ["month between '2' and '11'"]
    for key, values in FOLDER_VALUES.items():
        for how in [
            "= '{}'",
            "< '{}'",
            ">= '{}'",
            "between '{}' and '{}'",
            "not in ('{}', '{}')",
        ] * 3:
            conditions.append(f"{key} {how.format(*random.sample(values, 2))}")
    mount = views.mount_views(dataset, filters(conditions, "t1"), "--series", "t1=t/**/*.parquet")
    tables = f"read_parquet('{dataset.folder}/t/**/*.parquet', hive_partitioning = true)"
    for number, condition in enumerate(conditions):
        expected = duckdb.sql(f"select id from {tables} where {condition} order by id").fetchall()
        assert sorted(kept(mount, number)) == [own for (own,) in expected], condition


def test_folders_are_columns_of_the_type_that_they_are_compared_with(dataset):
    folders = [
        "year=2023/lang=en",
        "year=2024/lang=de",
        "year=2024/lang=__HIVE_DEFAULT_PARTITION__",
    ]
    for number, folder in enumerate([*folders, "year=999/lang=en"]):
        writers.write_table(dataset / f"t/{folder}/0.parquet", {"id": [2 * number, 2 * number + 1]})
    conditions = ["year >= 2023.5", "year < 1000 or id = 3", "lang is null", "not lang like 'e%'"]
    mount = views.mount_views(dataset, filters(conditions, "t1"), "--series", "t1=t/**/*.parquet")
    tables = f"read_parquet('{dataset.folder}/t/**/*.parquet', hive_partitioning = true)"
    for number, condition in enumerate(conditions):
        expected = duckdb.sql(f"select id from {tables} where {condition} order by id").fetchall()
        assert sorted(kept(mount, number)) == [own for (own,) in expected]
    assert (mount / "datasets/3/columns/lang/values.jsonl").read_text() == '"de"\n' * 2


ROWS, GROUPS, PAGES = 400_000, 4, 10


def filter_traffic(dataset, condition, **options):
    """The rows that pass, the bytes fetched after the footers, and the size of a chunk."""
    random = np.random.default_rng(0)
    columns = {"id": np.arange(ROWS), "a": random.random(ROWS), "b": random.random(ROWS)}
    for folder in ["split=train", "split=test"]:
        path = dataset / f"{folder}/0.parquet"
        plain = {"use_dictionary": False, "compression": "none"}
        writers.write_table(path, columns, row_group_size=ROWS // GROUPS, **plain, **options)
    mount = views.mount_views(dataset, filters([condition], "all"), "--series", "all=*/*.parquet")
    (mount / "datasets/all/info.json").read_bytes()
    dataset.server.take_requests()
    samples = json.loads((mount / "datasets/0/info.json").read_text())["samples"]
    chunk = pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    return samples, total(without_hedges(dataset.server.take_gets(), mount)), chunk


def test_only_the_named_columns_are_read_and_only_in_the_named_folder(dataset):
    samples, fetched, chunk = filter_traffic(dataset, "a < 2 and split = 'test'")
    assert samples == ROWS
    assert (GROUPS - 1) * chunk < fetched <= GROUPS * in_blocks(chunk)


def test_row_groups_are_skipped_by_their_statistics(dataset):
    samples, fetched, chunk = filter_traffic(dataset, "id between 5 and 14 and a >= 0")
    assert samples == 20
    assert fetched <= 2 * 2 * in_blocks(chunk)


def test_pages_are_skipped_by_their_statistics(dataset):
    index = {"write_page_index": True, "max_rows_per_page": ROWS // GROUPS // PAGES}
    samples, fetched, chunk = filter_traffic(dataset, "id in (15000, 55000) and a >= 0", **index)
    assert samples == 4
    assert fetched <= 2 * 2 * 2 * in_blocks(chunk // PAGES + 1)

"""Tables for any table format to store: a usual one, and seeded ones of any shape."""

import datetime
import decimal

import numpy as np
import pyarrow as pa

from support import noise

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


def random_columns(random):
    rows, columns = random.choice([0, 1, 30, 90]), {}
    for name in random.permutation(NAMES)[:4]:
        kind, nulls = random_type(random, 3), random.choice([0, 0, 0.2, 1])
        columns[str(name)] = pa.array(
            [random_value(random, kind, nulls) for _ in range(rows)], kind
        )
    return columns

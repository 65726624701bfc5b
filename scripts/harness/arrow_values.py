"""What the manual says that pyarrow's types and values become."""

import base64
import json
import math
import re
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

types = pa.types
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class Members(list[tuple[str, Any]]):
    """A JSON object, whose keys may repeat."""


def parse_json(text: bytes) -> Any:
    return json.loads(text, parse_float=Decimal, object_pairs_hook=Members)


def plain(value: Any) -> Any:
    """An array or a scalar, with its dictionary or its extension type taken off."""
    is_array = isinstance(value, pa.Array)
    if types.is_dictionary(value.type):
        return value.dictionary_decode() if is_array else value.value
    if isinstance(value.type, pa.BaseExtensionType):
        return value.storage if is_array else value.value
    return value


def is_binary(kind: Any) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return is_binary(kind.storage_type)
    if types.is_dictionary(kind):
        return is_binary(kind.value_type)
    tests = [types.is_binary, types.is_large_binary, types.is_binary_view]
    return any(test(kind) for test in [*tests, types.is_fixed_size_binary])


def is_text(kind: Any) -> bool:
    return any(
        test(kind) for test in [types.is_string, types.is_large_string, types.is_string_view]
    )


def is_ragged(kind: Any) -> bool:
    tests = [types.is_list, types.is_large_list, types.is_list_view, types.is_large_list_view]
    return any(test(kind) for test in tests)


def is_list(kind: Any) -> bool:
    return is_ragged(kind) or bool(types.is_fixed_size_list(kind))


def is_only_binary(kind: Any) -> bool:
    """Whether nothing of it is left in `row.json`."""
    if types.is_struct(kind):
        return all(is_only_binary(field.type) for field in kind)
    return is_only_binary(kind.value_type) if is_list(kind) else is_binary(kind)


def as_numpy(array: Any) -> tuple[NDArray[Any], NDArray[Any] | None] | None:
    """Its values and, if it is ragged, its offsets. None if it has no `.npy`."""
    offsets, item = None, []
    if is_ragged(array.type) and not array.null_count:
        offsets = np.cumsum([0, *array.value_lengths().to_pylist()], dtype=np.uint64)
        array = plain(array.flatten())
    while types.is_fixed_size_list(array.type) and not array.null_count:
        item.append(array.type.list_size)
        array = plain(array.flatten())
    tests = [
        types.is_integer,
        types.is_boolean,
        types.is_date,
        types.is_timestamp,
        types.is_duration,
    ]
    if types.is_floating(array.type) or (
        any(t(array.type) for t in tests) and not array.null_count
    ):
        return array.to_numpy(zero_copy_only=False).reshape(-1, *item), offsets
    return None


def as_tensor(cell: Any) -> NDArray[Any] | None:
    """A cell of nested lists as an array, if it is rectangular and has no null."""
    shape = []
    while is_list(cell.type) and not cell.null_count:
        lengths = set(pc.list_value_length(cell).to_pylist()) or {
            getattr(cell.type, "list_size", 0)
        }
        if len(lengths) > 1:
            return None
        shape.append(lengths.pop())
        cell = plain(cell.flatten())
    arrays = as_numpy(cell) if len(shape) > 1 and not cell.null_count else None
    return arrays[0].reshape(shape) if arrays else None


def is_json_of(found: Any, scalar: Any, keeps_binary: bool = True) -> bool:
    if not scalar.is_valid or found is None:
        return not scalar.is_valid and found is None
    scalar = plain(scalar)
    kind = scalar.type
    if types.is_map(kind):
        keys, values = scalar.values.flatten()
        return len(found) == len(keys) and all(
            _is_key_of(name, key) and is_json_of(member, value)
            for (name, member), key, value in zip(found, keys, values, strict=True)
        )
    if types.is_struct(kind):
        kept = [n for n, field in enumerate(kind) if keeps_binary or not is_only_binary(field.type)]
        return [name for name, _ in found] == [kind[n].name for n in kept] and all(
            is_json_of(member, scalar[n], keeps_binary)
            for (_, member), n in zip(found, kept, strict=True)
        )
    if is_list(kind):
        return len(found) == len(scalar) and all(
            is_json_of(member, element, keeps_binary)
            for member, element in zip(found, scalar.values, strict=True)
        )
    if types.is_temporal(kind):
        return bool(_ticks(found, kind) == scalar.value)
    value = scalar.as_py()
    if types.is_floating(kind):
        return bool(
            float(found) == value if math.isfinite(value) else found == NON_FINITE[str(value)]
        )
    return bool(found == (base64.b64encode(value).decode() if is_binary(kind) else value))


def _is_key_of(name: str, key: Any) -> bool:
    is_quoted = is_text(key.type) or is_binary(key.type) or types.is_temporal(key.type)
    return is_json_of(name if is_quoted else parse_json(name.encode()), key)


def _ticks(text: str, kind: Any) -> int | None:
    """An ISO 8601 date, time or duration, in the units of `kind`."""
    if types.is_date(kind):
        return int(np.datetime64(text, "D" if kind == pa.date32() else "ms").astype(np.int64))
    if types.is_timestamp(kind):
        if text.endswith("Z") != bool(kind.tz):
            return None
        return int(np.datetime64(text.removesuffix("Z"), kind.unit).astype(np.int64))
    if types.is_time(kind):
        hours, minutes, rest = map(Decimal, text.split(":"))
        return int((3600 * hours + 60 * minutes + rest) * PER_SECOND[kind.unit])
    duration = re.fullmatch(r"(-?)P(?:0D|T([\d.]+)S)", text)
    return duration and int(Decimal(duration[1] + (duration[2] or "0")) * PER_SECOND[kind.unit])

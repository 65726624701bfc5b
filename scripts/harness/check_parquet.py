"""Compares `columns/` and `samples/` with pyarrow, for every Parquet file in a folder."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import arrow_values as values
from harness.arrow_values import as_numpy, is_json_of, parse_json, plain, types
from harness.conformance import check_folder
from harness.mounts import Mount

MEDIA_CELL = 16 << 10


class Difference(Exception):
    pass


def expect(holds: object, path: Path, what: str = "differs") -> None:
    if not holds:
        raise Difference(f"{str(path)!r} {what}")


def encoded(name: str) -> str:
    if name in {".", ".."}:
        return "%2E" * len(name)
    return re.sub(r"[/%\x00-\x1f\x7f]", lambda match: f"%{ord(match[0]):02X}", name)


def is_same_array(path: Path, expected: Any) -> bool:
    found = np.load(path, mmap_mode="r")
    has_nan = expected.dtype.kind == "f"
    return bool(found.dtype == expected.dtype and np.array_equal(found, expected, has_nan))


def is_same_column(table: Any, array: Any) -> bool:
    """By the text of the values, since NaN equals nothing."""
    table.validate(full=True)
    [column] = table.columns
    found = column.combine_chunks()
    if found.equals(array):
        return True
    whole = {"window": 1 << 30, "container_window": 1 << 30, "element_size_limit": 1 << 30}
    return bool(found.to_string(**whole) == array.cast(found.type).to_string(**whole))


def has_large_cell(array: Any) -> bool:
    array = plain(array)
    if values.is_binary(array.type):
        return any(len(cell or b"") > MEDIA_CELL for cell in array.to_pylist())
    if types.is_struct(array.type):
        return any(map(has_large_cell, array.flatten()))
    return bool(types.is_nested(array.type)) and has_large_cell(array.values)


def check_tensors(path: Path, array: Any) -> None:
    cells = [values.as_tensor(array[row : row + 1]) for row in range(len(array))]
    tensors = [cell for cell in cells if cell is not None]
    if len(tensors) == len(cells) and len({tensor.shape for tensor in tensors}) == 1:
        expect(is_same_array(path, np.stack(tensors)), path)
        return
    # The footer cannot always show that the shapes differ.
    with contextlib.suppress(OSError):
        path.read_bytes()
        expect(not cells, path, "is served for cells of several shapes")


def check_column(folder: Path, described: dict[str, Any], stored: Any, has_excerpt: bool) -> None:
    array, expected = plain(stored), {field["folder"] for field in described.get("fields", [])}
    if has_excerpt:
        expected.add("values.parquet")
        path = folder / "values.parquet"
        expect(is_same_column(pq.ParquetFile(path).read(), stored), path)
    if (folder / "values.jsonl").exists() or not has_large_cell(array):
        expected |= {"values.jsonl", "values.arrow"}
        path = folder / "values.jsonl"
        lines = path.read_bytes().splitlines()
        expect(len(lines) == len(array), path, "has the wrong number of lines")
        for row, line in enumerate(lines):
            expect(is_json_of(parse_json(line), array[row]), path, f"differs in row {row}")
        path = folder / "values.arrow"
        with pa.memory_map(str(path)) as file:
            expect(is_same_column(pa.ipc.open_file(file).read_all(), stored), path)
    arrays = as_numpy(array)
    for name, numbers in zip(["values.npy", "offsets.npy"], arrays or [], strict=False):
        if numbers is not None:
            expected.add(name)
            expect(is_same_array(folder / name, numbers), folder / name)
    if not arrays and (path := folder / "values.npy").exists():
        expected.add(path.name)
        check_tensors(path, array)
    expect(set(os.listdir(folder)) == expected, folder, f"does not hold just {sorted(expected)}")
    if types.is_struct(array.type):
        for field, inner in zip(described["fields"], array.flatten(), strict=True):
            check_column(folder / field["folder"], field, inner, has_excerpt=False)


def blobs(stem: str, cell: Any) -> Iterator[tuple[str, bytes]]:
    """Each one's name up to its extension, and its bytes."""
    if not cell.is_valid:
        return
    cell = plain(cell)
    if values.is_binary(cell.type):
        yield stem, cell.as_py()
    elif types.is_struct(cell.type):
        is_media = sorted(cell) == ["bytes", "path"] and values.is_binary(cell["bytes"].type)
        for number, field in enumerate(cell.type):
            yield from blobs(stem if is_media else f"{stem}.{encoded(field.name)}", cell[number])
    elif values.is_list(cell.type):
        for number, element in enumerate(cell.values):
            yield from blobs(f"{stem}.{number}", element)


def check_row(folder: Path, stems: list[str], row: Any) -> None:
    """`row` is a struct array of one."""
    path = folder / "row.json"
    members = parse_json(path.read_bytes())
    # Folders above the table may add more.
    own = values.Members(member for member in members if member[0] in row.type.names)
    expect(is_json_of(own, row[0], keeps_binary=False), path)
    left = set(os.listdir(folder)) - {"row.json"}

    def take(pattern: str) -> Path:
        names = sorted(name for name in left if re.fullmatch(rf"{pattern}(~\d+)?", name))
        expect(names, folder, f"has nothing like {pattern}")
        left.remove(names[0])
        return folder / names[0]

    for stem, cell in zip(stems, map(plain, row.flatten()), strict=True):
        if values.is_text(cell.type) and not cell.null_count:
            path = take(re.escape(f"{stem}.txt"))
            expect(path.read_bytes() == cell[0].as_py().encode(), path)
        elif values.is_list(cell.type) and (arrays := as_numpy(cell)):
            path = take(re.escape(f"{stem}.npy"))
            expect(is_same_array(path, arrays[0][0] if arrays[1] is None else arrays[0]), path)
        elif (tensor := values.as_tensor(cell)) is not None:
            path = take(re.escape(f"{stem}.npy"))
            expect(is_same_array(path, tensor), path)
        for name, content in blobs(stem, cell[0]):
            path = take(rf"{re.escape(name)}\.\w+")
            expect(path.read_bytes() == content, path)
    expect(not left, folder, f"also has {sorted(left)}")


def check_table(table: Any, mount: Mount, name: str) -> None:
    path = mount / "columns" / name / "schema.json"
    schema = json.loads(path.read_bytes())
    described = schema["columns"]
    expect(schema["rows"] == len(table), path, "has the wrong number of rows")
    expect([column["name"] for column in described] == table.column_names, path)
    arrays = [column.combine_chunks() for column in table.columns]
    for column, array in zip(described, arrays, strict=True):
        check_column(path.parent / column["folder"], column, array, name.endswith(".parquet"))
    folder, rows = mount / "samples" / name, pa.StructArray.from_arrays(arrays, table.column_names)
    names = sorted(os.listdir(folder))
    expect(names == [f"{row:09}" for row in range(len(table))], folder)
    for row, row_name in enumerate(names):
        check_row(folder / row_name, [column["folder"] for column in described], rows.slice(row, 1))


def read_table(path: Path) -> Any:
    """pyarrow wraps INT96 times in nanoseconds too, unless the file notes their type."""
    unit = None if b"ARROW:schema" in (pq.read_metadata(path).metadata or {}) else "us"
    options = {"page_checksum_verification": True, "coerce_int96_timestamp_unit": unit}
    return pq.ParquetFile(path, **options).read()


def difference(shard: Path, mount: Mount, name: str) -> str | None:
    try:
        table = read_table(shard)
    except (pa.ArrowException, OSError) as error:
        return f"pyarrow cannot read it, so nothing was compared ({error})"
    try:
        check_table(table, mount, name)
    except (Difference, OSError) as error:
        return str(error)
    return None


if __name__ == "__main__":
    check_folder("Parquet files", ["*.parquet"], difference)

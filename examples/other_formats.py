"""Reads formats that shardfs does not look into, through `files/` and with their own libraries.

Usage: other_formats.py PATH...    Prints each one's columns as a line of JSON.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fastavro
import h5py
import lance
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc


def read_avro(path: Path) -> Any:
    with path.open("rb") as file:
        return pa.Table.from_pylist(list(fastavro.reader(file)))


def read_hdf5(path: Path) -> Any:
    with h5py.File(path) as file:
        return pa.table(
            {
                name: (column.asstr() if column.dtype == object else column)[:]
                for name, column in file.items()
            }
        )


READERS: dict[str, Callable[[Path], Any]] = {
    ".avro": read_avro,
    ".csv": pyarrow.csv.read_csv,
    ".h5": read_hdf5,
    ".lance": lambda path: lance.dataset(path).to_table(),
    ".orc": pyarrow.orc.read_table,
}

for path in map(Path, sys.argv[1:]):
    print(json.dumps(READERS[path.suffix](path).to_pydict()))

"""Data that commit 2698e23 read wrongly, and its right values."""

import datetime
import json
import uuid
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import writers

TIMES = [datetime.datetime(year, 12, 31, 1, 2, 3, 4) for year in [2024, 9999, 1]]
IDS = [uuid.UUID(int=number * 2**120 + 7) for number in [1, 200, 30]]
FRAMES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
PETS = [f"{kind}.{number}" for number in range(4) for kind in ["cat", "dog"]]
VIEWS = """
[datasets]
late = { from = "times.parquet", where = "at > '2030-01-01' or n = 0" }
others = { from = "ids.parquet", where = "id <> 'c8000000-0000-0000-0000-000000000007'" }
summer = { from = "months/month=10/t.parquet", where = "month > '2' or n = 0" }
known = { from = "users", where = "userId = 7 or n = 1" }
mistyped = { from = "s.tar", keys = "mistyped.csv" }
unmatched = { from = "s.tar", join = { table = "ids.parquet", on = "n" } }
animals = { files = "pets/*" }
"""
KEY_FILES = {"mistyped.csv": "00000l\n000002\n"}
DATASETS = ["late", "others", "summer", "known", "animals", "pets.zip", "users"]


def write_zip(path, names):
    """Each member holds its own name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, name)


def write_int96(path, columns):
    """As Hive, Impala and Athena write times, with no note of an Arrow type."""
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    return writers.write_table(path, columns, **options)


def write_delta_log(file, fields):
    """Makes a Delta table of one Parquet file, as converting a folder in place does."""

    def struct(fields):
        own = [
            {"name": name, "type": struct(kind) if isinstance(kind, dict) else kind}
            | {"nullable": True, "metadata": {}}
            for name, kind in fields.items()
        ]
        return {"type": "struct", "fields": own}

    table = {"id": str(IDS[0]), "format": {"provider": "parquet", "options": {}}}
    table |= {"schemaString": json.dumps(struct(fields)), "partitionColumns": []}
    added = {"path": file.name, "partitionValues": {}, "size": file.stat().st_size}
    added |= {"stats": json.dumps({"numRecords": pq.read_metadata(file).num_rows})}
    actions = [
        {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}},
        {"metaData": table | {"configuration": {}}},
        {"add": added | {"modificationTime": 0, "dataChange": True}},
    ]
    lines = "".join(f"{json.dumps(action)}\n" for action in actions)
    writers.write_file(file.parent / f"_delta_log/{0:020}.json", lines.encode())


def write_users(folder):
    """The file's names are in lower case, and the table's are not."""
    columns = {"n": [0, 1], "userid": [7, 8], "s": [{"firstname": "a"}, {"firstname": "b"}]}
    fields = {"n": "long", "userId": "long", "s": {"firstName": "string"}}
    write_delta_log(writers.write_table(folder / "a.parquet", columns), fields)


def write_source(folder):
    write_int96(folder / "times.parquet", {"n": range(3), "at": TIMES})
    ids = pa.array([one.bytes for one in IDS], pa.uuid())
    writers.write_table(folder / "ids.parquet", {"n": range(3), "id": ids})
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(FRAMES)
    writers.write_table(folder / "frames.parquet", {"v": tensors})
    writers.write_table(folder / "months/month=10/t.parquet", {"n": range(2)})
    write_users(folder / "users")
    writers.write_shard(folder / "s.tar", writers.image_samples(0, 3, 100))
    write_zip(folder / "pets.zip", [f"{name}.jpg" for name in PETS])
    for name in PETS:
        writers.write_file(folder / f"pets/{name}.jpg", name.encode())

"""Delta, Iceberg and Lance tables, changed and read by their own libraries."""

import datetime
import decimal
import json
import struct
import uuid
import zlib
from pathlib import Path

import deltalake
import fastavro
import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyroaring
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable
from pyiceberg.types import LongType

from harness.check_parquet import check_column, check_row
from support import noise
from support.epochs import info


def rows(numbers):
    """`n` tells the rows apart."""

    def with_nulls(values):
        return [None if n % 7 == 3 else value for n, value in zip(numbers, values, strict=True)]

    start = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    return pa.table(
        {
            "n": list(numbers),
            "language": [["en", "zh 猫/x", None][n % 3] for n in numbers],
            "score": with_nulls(n / 8 for n in numbers),
            "when": [start + datetime.timedelta(n, n) for n in numbers],
            "price": pa.array(
                with_nulls(decimal.Decimal(n) / 4 for n in numbers), pa.decimal128(9, 2)
            ),
            "input_ids": pa.array([[n] * (n % 9) for n in numbers], pa.list_(pa.int32())),
            "image": with_nulls(b"\xff\xd8\xff\xe0" + noise(3000, n) for n in numbers),
            "meta": with_nulls({"tags": ["a"] * (n % 3), "inner": {"k": n}} for n in numbers),
        }
    )


def vector(deleted):
    """A deletion vector with its length and checksum, as Delta and Iceberg store it."""
    bitmap = b"\xd1\xd3\x39\x64" + struct.pack("<QI", 1, 0) + pyroaring.BitMap(deleted).serialize()
    return struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))


def z85(content):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = np.frombuffer(content + bytes(-len(content) % 4), ">u4").tolist()
    return "".join(digits[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def positions_of(path, numbers):
    """Where the rows with these values of `n`, which is the first column, lie in a file."""
    found = pq.ParquetFile(path).read()[0].to_pylist()
    return [position for position, n in enumerate(found) if n in numbers]


class Delta:
    def __init__(self, folder, partition_by=None, rows_per_group=16, **properties):
        self.folder, self.partition_by, self.rows_per_group = folder, partition_by, rows_per_group
        self.properties = {f"delta.{name}": value for name, value in properties.items()}

    def open(self, version=None):
        return deltalake.DeltaTable(self.folder, version)

    def write(self, table, mode="append", **options):
        deltalake.write_deltalake(
            self.folder,
            table,
            mode=mode,
            partition_by=self.partition_by,
            configuration=None if self.folder.exists() else self.properties,
            writer_properties=deltalake.WriterProperties(max_row_group_size=self.rows_per_group),
            **options,
        )

    def delete(self, low, high):
        self.open().delete(f"n >= {low} and n < {high}")

    def add_column(self, name):
        self.open().alter.add_columns(deltalake.Field(name, "long"))

    def compact(self):
        # deltalake compacts no table with mapped columns.
        if "delta.columnMapping.mode" not in self.properties:
            self.open().optimize.compact()
        self.open().create_checkpoint()

    def vacuum(self):
        self.open().vacuum(0, dry_run=False, enforce_retention_duration=False)

    def version(self):
        return self.open().version()

    def read(self, version=None):
        return self.open(version).to_pyarrow_table(engine="datafusion")

    def actions(self, kind):
        commits = sorted(self.folder.glob("_delta_log/*.json"))
        lines = (line for commit in commits for line in commit.read_text().splitlines())
        return [action[kind] for action in map(json.loads, lines) if kind in action]

    def commit(self, *actions):
        number = len(list(self.folder.glob("_delta_log/*.json")))
        lines = "".join(f"{json.dumps(action)}\n" for action in actions)
        (self.folder / f"_delta_log/{number:020}.json").write_text(lines)

    def mark_deleted(self, numbers):
        """deltalake reads deletion vectors but writes none. The first is inline."""
        name, stored, actions = uuid.uuid4(), b"\1", []
        latest = {added["path"]: added for added in self.actions("add")}
        for path in map(Path, self.open().file_uris()):
            added = latest[path.name]
            if not (deleted := positions_of(path, numbers)):
                continue
            framed = vector(deleted)
            place = {
                "storageType": "u",
                "pathOrInlineDv": f"ab{z85(name.bytes)}",
                "offset": len(stored),
            }
            if not actions:
                place = {"storageType": "i", "pathOrInlineDv": z85(framed[4:-4])}
            stored += framed
            place |= {"sizeInBytes": len(framed) - 8, "cardinality": len(deleted)}
            removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 0}
            actions += [{"remove": removed}, {"add": added | {"deletionVector": place}}]
        (self.folder / "ab").mkdir(exist_ok=True)
        (self.folder / f"ab/deletion_vector_{name}.bin").write_bytes(stored)
        self.commit(*actions)


class Iceberg:
    def __init__(self, folder, version=2, partition_by=(), rows_per_group=16):
        self.folder, self.format_version, self.partition_by = folder, version, partition_by
        self.catalog = SqlCatalog("test", uri="sqlite:///:memory:")
        self.catalog.create_namespace("test")
        self.table, self.rows_per_group = None, rows_per_group

    def create(self, schema):
        properties = {
            "format-version": min(self.format_version, 2),
            "write.parquet.row-group-limit": self.rows_per_group,
        }
        location = self.folder.as_uri()
        self.table = self.catalog.create_table("test.t", schema, location, properties=properties)
        with self.table.update_spec() as spec:
            for name in self.partition_by:
                spec.add_identity(name)

    def write(self, table, mode="append"):
        if not self.table:
            self.create(table.schema)
        getattr(self.current(), mode)(table)

    def current(self):
        """The catalog's table, with any metadata that a test has written since."""
        if self.latest() != local(self.table.metadata_location):
            # pyiceberg does not write version 3.
            self.edit_metadata(lambda metadata: metadata.update({"format-version": 2}))
            self.catalog.drop_table("test.t")
            self.table = self.catalog.register_table("test.t", self.latest().as_uri())
        return self.table

    def delete(self, low, high):
        self.current().delete(f"n >= {low} and n < {high}")

    def add_column(self, name):
        self.table.update_schema().add_column(name, LongType()).commit()

    def compact(self):
        self.table.overwrite(self.read())

    def vacuum(self):
        live = {task.file.file_path for task in self.open().scan().plan_files()}
        for path in self.folder.rglob("*.parquet"):
            if f"file://{path}" not in live:
                path.unlink()

    def latest(self):
        return max(self.folder.glob("metadata/*.metadata.json"))

    def open(self):
        return StaticTable.from_metadata(str(self.latest()))

    def version(self):
        return self.open().current_snapshot().snapshot_id

    def read(self, version=None):
        return self.open().scan(snapshot_id=version).to_arrow()

    def edit_metadata(self, edit):
        latest = self.latest()
        metadata = json.loads(latest.read_text())
        edit(metadata)
        name = f"{int(latest.name[:5]) + 1:05}-{uuid.uuid4()}.metadata.json"
        latest.with_name(name).write_text(json.dumps(metadata))

    def mark_deleted(self, numbers, content=1):
        """pyiceberg reads position deletes and deletion vectors, but writes neither."""
        files = [task.file.file_path for task in self.open().scan().plan_files()]
        deleted = {path: positions_of(local(path), numbers) for path in sorted(files)}
        deleted = {path: positions for path, positions in deleted.items() if positions}
        path = self.folder / f"data/{uuid.uuid4()}-deletes"
        write = write_vectors if self.format_version == 3 else write_positions
        shared = {"content": content, "file_path": path.as_uri(), "partition": {}}
        entries = write(path, deleted)
        self.commit_deletes(
            [shared | own | {"file_size_in_bytes": path.stat().st_size} for own in entries]
        )

    def commit_deletes(self, files):
        def add_snapshot(metadata):
            current = metadata["snapshots"][-1]
            number, sequence = current["snapshot-id"] // 2, current["sequence-number"] + 1
            list_schema, manifests = read_avro(local(current["manifest-list"]))
            schema, _ = read_avro(local(manifests[0]["manifest_path"]))
            schema["fields"][-1]["type"]["fields"] += [
                {"name": name, "type": ["null", kind], "default": None, "field-id": own}
                for name, kind, own in VECTOR_FIELDS
                if name not in str(schema)
            ]
            manifest, listing = (self.folder / f"metadata/{uuid.uuid4()}.avro" for _ in range(2))
            write_avro(manifest, schema, [{"status": 1, "data_file": file} for file in files])
            added = manifests[0] | {
                "manifest_path": manifest.as_uri(),
                "manifest_length": manifest.stat().st_size,
                "content": 1,
                "added_snapshot_id": number,
                "sequence_number": sequence,
                "min_sequence_number": sequence,
            }
            write_avro(listing, list_schema, [*manifests, added])
            own = {
                "snapshot-id": number,
                "sequence-number": sequence,
                "manifest-list": listing.as_uri(),
            }
            metadata["snapshots"].append(current | own)
            metadata["refs"]["main"]["snapshot-id"] = metadata["current-snapshot-id"] = number
            metadata["last-sequence-number"] = sequence
            metadata["format-version"] = self.format_version

        self.edit_metadata(add_snapshot)


VECTOR_FIELDS = [
    ("referenced_data_file", "string", 143),
    ("content_offset", "long", 144),
    ("content_size_in_bytes", "long", 145),
]


def local(url):
    return Path(url.removeprefix("file://"))


def read_avro(path):
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        return json.loads(reader.metadata["avro.schema"]), list(reader)


def write_avro(path, schema, records):
    with path.open("wb") as file:
        fastavro.writer(file, schema, records, "deflate")


def write_positions(path, deleted):
    pairs = [{"file_path": file, "pos": row} for file, own in deleted.items() for row in own]
    pq.write_table(pa.Table.from_pylist(pairs), path)
    return [{"file_format": "PARQUET", "record_count": len(pairs)}]


def write_vectors(path, deleted):
    stored, blobs, entries = b"PFA1", [], []
    for file, positions in deleted.items():
        offset, blob = len(stored), vector(positions)
        stored += blob
        properties = {"referenced-data-file": file, "cardinality": str(len(positions))}
        blobs.append(
            {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
            | {"offset": offset, "length": len(blob), "properties": properties}
        )
        entries.append(
            {"file_format": "PUFFIN", "record_count": len(positions), "referenced_data_file": file}
            | {"content_offset": offset, "content_size_in_bytes": len(blob)}
        )
    footer = json.dumps({"blobs": blobs}).encode()
    path.write_bytes(stored + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
    return entries


class Lance:
    def __init__(self, folder, version="2.2"):
        self.folder, self.file_version = folder, version

    def open(self, version=None):
        return lance.dataset(self.folder, version)

    def write(self, table, mode="append", **options):
        mode = mode if self.folder.exists() else "create"
        if self.file_version == "2.0" and isinstance(table, pa.Table):
            table = pa.table(list(map(without_null_structs, table.columns)), table.schema)
        lance.write_dataset(
            table, self.folder, mode=mode, data_storage_version=self.file_version, **options
        )

    def delete(self, low, high):
        self.mark_deleted(range(low, high))

    def mark_deleted(self, numbers):
        self.open().delete(f"n in ({', '.join(map(str, numbers))})")

    def add_column(self, name):
        self.open().add_columns({name: "n * 2"})

    def compact(self):
        self.open().optimize.compact_files()

    def vacuum(self):
        self.open().cleanup_old_versions(datetime.timedelta(0), delete_unverified=True)

    def version(self):
        return self.open().version

    def read(self, version=None):
        return self.open(version).to_table()


def without_null_structs(column):
    """Lance has none before version 2.1."""
    if not pa.types.is_struct(column.type):
        return column
    fields = [without_null_structs(field).combine_chunks() for field in column.flatten()]
    return pa.chunked_array([pa.StructArray.from_arrays(fields, fields=column.type)])


WRITERS = {"delta": Delta, "iceberg": Iceberg, "lance": Lance}


def assert_table(series, expected):
    """The series has the rows of `expected`, in an order of its own. Returns them in that order."""
    assert info(series)["samples"] == len(expected)
    order = np.load(series / "columns/n/values.npy").tolist()
    assert sorted(order) == sorted(expected["n"].to_pylist())
    expected = expected.cast(without_views(expected.schema))
    expected = expected.take(
        pc.index_in(pa.array(order, pa.int64()), expected["n"].combine_chunks())
    )
    assert_in_order(series, expected)
    return expected


def without_views(schema):
    """deltalake gives text and blobs as views, which pyarrow cannot take from."""

    def plain(field):
        kind = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(
            field.type, field.type
        )
        if pa.types.is_struct(kind):
            kind = pa.struct(map(plain, kind))
        elif pa.types.is_list(kind):
            kind = pa.list_(plain(kind.value_field))
        return field.with_type(kind)

    return pa.schema(map(plain, schema))


def assert_in_order(series, expected, rows=None):
    """Every column's files, and every file of `rows` or else of all."""
    described = json.loads((series / "columns/schema.json").read_text())["columns"]
    assert [column["name"] for column in described] == expected.column_names
    arrays = [column.combine_chunks() for column in expected.columns]
    for column, array in zip(described, arrays, strict=True):
        check_column(series / "columns" / column["folder"], column, array, has_excerpt=False)
    whole = pa.StructArray.from_arrays(arrays, expected.column_names)
    for row in rows or range(len(expected)):
        folder = series / f"by-index/{row}"
        check_row(folder, [column["folder"] for column in described], whole.slice(row, 1))
        assert set(json.loads((folder / "row.json").read_text())) <= set(expected.column_names)

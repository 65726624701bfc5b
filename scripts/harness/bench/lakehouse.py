"""Delta, Iceberg and Lance: the count of a large table, an epoch, and one blob."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import deltalake
import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from harness import writers
from harness.bench import epoch_data, epochs
from harness.bench.contenders import OURS
from harness.bench.corpus import Corpus, corpus, multiply
from harness.bench.readers import Job
from harness.bench.runs import Run
from harness.bench.workers import Reader
from harness.servers import BUCKET

FILES, ROWS_PER_FILE = 10_000, 10
BLOBS, BLOB_BYTES = 40, 12_500_000


class BucketFolder(PyArrowFileIO):  # type: ignore[misc]
    """Lets pyiceberg write a table with `s3://` paths into the folder that the server loads."""

    def new_input(self, location: str) -> PyArrowFile:
        path = location.replace(f"s3://{BUCKET}", self.properties["folder"])
        return PyArrowFile(location, path, LocalFileSystem())

    new_output = new_input


def _as_delta(bucket: Path, key: str) -> None:
    deltalake.convert_to_deltalake(bucket / key)
    deltalake.DeltaTable(bucket / key).create_checkpoint()


def _as_iceberg(bucket: Path, key: str) -> None:
    files, location = sorted((bucket / key).iterdir()), f"s3://{BUCKET}/{key}"
    (bucket / key / "metadata").mkdir()
    io = {"py-io-impl": f"{__name__}.{BucketFolder.__name__}", "folder": str(bucket)}
    catalog = SqlCatalog("bench", uri="sqlite:///:memory:", **io)
    catalog.create_namespace("bench")
    table = catalog.create_table("bench.t", pq.read_schema(files[0]), location)
    table.add_files([f"{location}/{file.name}" for file in files])


def _as_lance(bucket: Path, key: str) -> None:
    """Lance has files of its own, so each Parquet file becomes one."""
    files = sorted((bucket / key).iterdir())

    def batches() -> Iterator[pa.RecordBatch]:
        for file in files:
            yield from pq.read_table(file).to_batches()

    rows = pa.RecordBatchReader.from_batches(pq.read_schema(files[0]), batches())
    lance.write_dataset(rows, bucket / key, max_rows_per_file=pq.read_metadata(files[0]).num_rows)
    for file in files:
        file.unlink()


# Each makes a table of the Parquet files in a folder.
CONVERTERS = {"Delta": _as_delta, "Iceberg": _as_iceberg, "Lance": _as_lance}


def many_files(kind: str) -> Corpus:
    @corpus(f"many-files-{kind.lower()}")
    def table(bucket: Path) -> None:
        columns = {"n": range(ROWS_PER_FILE), "text": ["some words"] * ROWS_PER_FILE}
        first = writers.write_table(bucket / table.key / "t/train-00000.parquet", columns)
        multiply([first], first.parent, FILES)
        CONVERTERS[kind](bucket, f"{table.key}/t")

    return table


def count(kind: str) -> Callable[[Run], None]:
    def play(run: Run) -> None:
        key, workload = many_files(kind).key, f"the count of {kind} in {FILES:,} files"
        if run.mount.name == OURS:
            run.mount.stop()
            run.mount.prefix = key
            run.mount.start()
            with run.timed(workload, "s"):
                found = json.loads((run.mount.root / "datasets/t/info.json").read_text())["samples"]
        else:
            source = f"s3://{BUCKET}/{key}/t"
            metadata = sorted(run.local.file(key).glob("t/metadata/*.json"))[-1:]
            urls = tuple(f"{source}/metadata/{path.name}" for path in metadata)
            job = Job(source, run.server.url, urls)
            reader = Reader(f"with_lakehouse.count_{kind.lower()}")
            with reader.started(job, run.mount.home) as read, run.timed(workload, "s"):
                [found] = read()
        run.check(found, FILES * ROWS_PER_FILE)

    return play


def images(kind: str) -> epochs.Data:
    """The files of the epoch of image Parquet, as a table."""
    plain = epochs.IMAGES.corpus

    @corpus(f"{plain.key}-{kind.lower()}", plain)
    def table(bucket: Path) -> None:
        files = sorted((bucket / plain.key).iterdir())
        multiply(files, bucket / table.key, len(files))
        CONVERTERS[kind](bucket, table.key)
        epoch_data.save_checksums(bucket, table.key, epoch_data.checksums(bucket, plain.key), 1)

    way = epochs.IMAGES.ways[epochs.RESHARDED]
    ways = {f"{epochs.RESHARDED} of {kind}": way}
    return replace(epochs.IMAGES, corpus=table, series="default", ways=ways)


def _video(number: int) -> bytes:
    return np.random.default_rng(number).bytes(BLOB_BYTES)


@corpus("lance-blobs")
def videos(bucket: Path) -> None:
    blobs = lance.blob_array([_video(number) for number in range(BLOBS)])
    rows = pa.table([blobs], schema=pa.schema([lance.blob_field("video")]))
    lance.write_dataset(rows, bucket / videos.key, data_storage_version="2.2")


def one_blob(run: Run) -> None:
    path = run.mount.root / "datasets" / videos.key / f"by-index/{BLOBS // 2}/video"
    with run.timed(f"one Lance blob of {BLOBS}", "s") as measurement:
        found = path.read_bytes()
    measurement.bytes_needed = BLOB_BYTES
    run.check(found == _video(BLOBS // 2), True)

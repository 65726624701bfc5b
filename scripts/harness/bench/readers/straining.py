"""Reads a mount with so little work of its own that shardfs sets the pace."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from harness.bench.readers import Job, checksum

TAR_BLOCK = 512


def _shards(job: Job, suffix: str) -> list[Path]:
    """This worker's part of the folder in `resharded/`."""
    folder = Path(job.source)
    shards = json.loads((folder / "info.json").read_bytes())["shards"]
    paths = [(folder / shard["name"]).with_suffix(suffix) for shard in shards]
    return paths[job.worker :: job.workers]


def _lines(job: Job) -> Iterator[bytes]:
    for path in _shards(job, ".jsonl"):
        with path.open("rb", 1 << 20) as lines:
            yield from lines


def _members(job: Job, suffix: bytes) -> Iterator[bytes]:
    """Several times faster than `tarfile`, for tars whose names are short."""
    for path in _shards(job, ".tar"):
        with path.open("rb", 1 << 20) as tar:
            while name := (header := tar.read(TAR_BLOCK))[:100].rstrip(b"\0"):
                size = int(header[124:135], 8)
                padded = tar.read(size + -size % TAR_BLOCK)
                if name.endswith(suffix):
                    yield padded[:size]


def ids(job: Job) -> Iterator[int]:
    for line in itertools.islice(_members(job, b".row.json"), job.samples // job.workers):
        row = json.loads(line)
        if row["text"] != str(row["id"]):
            raise RuntimeError(f"the cells of {row} are from different rows")
        yield row["id"]


def wide_lines(job: Job) -> Iterator[int]:
    """Each row's number, and then its checksum."""
    for line in _lines(job):
        yield int(line[: line.index(b",")].removeprefix(b'{"c0000":'))
        yield checksum(line)


def texts_of_tars(job: Job) -> Iterator[int]:
    return map(checksum, _members(job, b".text.txt"))


def texts_of_lines(job: Job) -> Iterator[int]:
    return (checksum(json.loads(line)["text"].encode()) for line in _lines(job))


def ids_at(job: Job) -> Iterator[int]:
    """Of the samples whose folders are the job's files."""
    for folder in job.files:
        yield json.loads(Path(job.source, folder, "row.json").read_bytes())["id"]

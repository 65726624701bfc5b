"""Reads a mount with Python's standard library."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harness.bench.readers import Job, checksum


def resharded(job: Job, suffix: str) -> list[str]:
    """The shards that start within the job's samples."""
    folder = Path(job.source)
    shards = json.loads((folder / "info.json").read_bytes())["shards"]
    names = [shard["name"] for shard in shards if shard["first_position"] < job.samples]
    return [str((folder / name).with_suffix(suffix)) for name in names]


def rows(paths: Iterable[str]) -> Iterator[dict[str, Any]]:
    for path in paths:
        with open(path, "rb", buffering=1 << 20) as lines:
            yield from map(json.loads, lines)


def text_checksum(row: dict[str, Any]) -> int:
    return checksum(row["text"].encode(), row["label"])


def json_lines(job: Job) -> Iterator[int]:
    return map(text_checksum, rows(resharded(job, ".jsonl")[job.worker :: job.workers]))


def positions(job: Job) -> Iterator[int]:
    """Workers take positions in turn, and so share each window."""
    for position in range(job.worker, job.samples, job.workers):
        image, label = (_read(f"{job.source}/{position:09}/{name}") for name in job.files)
        yield checksum(image, json.loads(label)["label"])


def keys(job: Job) -> Iterator[int]:
    return (int(_read(f"{job.source}/{position:09}/__key__")) for position in range(job.samples))


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()

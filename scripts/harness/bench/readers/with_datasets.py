"""Hugging Face's `datasets`, on a mount's JSON Lines or streaming Parquet from the server."""

import importlib
from collections.abc import Iterator
from typing import Any

import datasets

from harness.bench.readers import BUFFER_SAMPLES, SEED, Job, checksum, plain
from harness.servers import ACCESS_KEY, REGION, SECRET_KEY

# `datasets` would import it once the clock is running.
importlib.import_module("s3fs")


def from_generator(job: Job) -> Iterator[int]:
    paths = plain.resharded(job, ".jsonl")
    rows = datasets.IterableDataset.from_generator(plain.rows, gen_kwargs={"paths": paths})
    return map(plain.text_checksum, _share(rows, job))


def images(job: Job) -> Iterator[int]:
    return (checksum(row["image"]["bytes"], row["label"]) for row in _streaming(job))


def texts(job: Job) -> Iterator[int]:
    return map(plain.text_checksum, _streaming(job))


def _streaming(job: Job) -> Any:
    store = {
        "endpoint_url": job.endpoint,
        "key": ACCESS_KEY,
        "secret": SECRET_KEY,
        "client_kwargs": {"region_name": REGION},
    }
    rows = datasets.load_dataset(
        "parquet",
        data_files=f"{job.source}/*.parquet",
        split="train",
        streaming=True,
        storage_options=store,
    )
    return _share(rows.shuffle(SEED, buffer_size=BUFFER_SAMPLES), job)


def _share(rows: Any, job: Job) -> Any:
    """The shards that it would give this worker of a DataLoader."""
    return rows.shard(job.workers, job.worker, contiguous=False)

"""The Python package, with no mount, in PyTorch's DataLoader."""

import json
from collections.abc import Iterator
from functools import partial

import shardfs
from harness.bench.readers import SEED, Job, checksum, with_torch


def epoch(job: Job) -> Iterator[int]:
    data = shardfs.open(
        job.source,
        endpoint_url=job.endpoint,
        cache_dir=job.cache_dir,
        cache_size=job.cache_bytes,
        index_url=job.index_url or None,
    )
    samples = data.dataset(job.series, job.files).epoch(SEED, window=job.window)
    return with_torch.checksums(samples, job, partial(_collate, job.files))


def _collate(files: tuple[str, ...], samples: list[shardfs.Sample]) -> list[int]:
    image, label = files
    return [checksum(sample[image], json.loads(sample[label])["label"]) for sample in samples]

"""The webdataset library, on a mount's resharded tars or straight from the server."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import webdataset

from harness.bench.readers import BUFFER_SAMPLES, SEED, Job, checksum, plain

# What the library takes `shardshuffle=True` to mean.
BUFFER_SHARDS = 100


def resharded(job: Job) -> Iterator[int]:
    paths = plain.resharded(job, ".tar")[job.worker :: job.workers]
    return _checksums(webdataset.WebDataset(paths, shardshuffle=False), job)


def from_server(job: Job) -> Iterator[int]:
    urls = list(job.urls[job.worker :: job.workers])
    samples = webdataset.WebDataset(urls, shardshuffle=BUFFER_SHARDS, seed=SEED)
    return _checksums(samples.shuffle(BUFFER_SAMPLES, seed=SEED), job)


def order(job: Job) -> Iterable[int]:
    """The same two shuffles, of the samples' numbers in place of their bytes."""
    sizes = job.shard_sizes
    shards = [range(sum(sizes[:number]), sum(sizes[: number + 1])) for number in range(len(sizes))]
    shuffled = webdataset.shuffle(BUFFER_SHARDS, seed=SEED)(iter(shards))
    samples = (sample for shard in shuffled for sample in shard)
    return list(webdataset.shuffle(BUFFER_SAMPLES, seed=SEED)(samples))


def _checksums(samples: Iterable[dict[str, Any]], job: Job) -> Iterator[int]:
    image, label = job.files
    return (checksum(sample[image], json.loads(sample[label])["label"]) for sample in samples)

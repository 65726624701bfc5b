"""Loaders that run in processes of their own, some in other Python environments.

So each module here imports only its own library. A reader is a function that takes a `Job` and
yields a number for each sample, which is usually its checksum.
"""

from dataclasses import dataclass

import xxhash

SEED = 7
# The shuffle buffer that webdataset and `datasets` have by default.
BUFFER_SAMPLES = 1000


@dataclass(frozen=True)
class Job:
    # A folder in the mount, or an s3:// prefix.
    source: str = ""
    endpoint: str = ""
    # Of the shards, for a loader that does not speak S3.
    urls: tuple[str, ...] = ()
    # A sample's files: the image, and the JSON with its label.
    files: tuple[str, ...] = ()
    # In the epoch, or as many of its first as are to be read.
    samples: int = 0
    worker: int = 0
    workers: int = 1
    cache_dir: str = ""
    cache_bytes: int = 0
    # For the Python package.
    series: str = ""
    window: str = ""
    index_url: str = ""
    # For a loader that can mix as many samples as a window of shardfs does.
    window_samples: int = 0
    algorithm: str = ""
    shard_sizes: tuple[int, ...] = ()


def checksum(content: bytes | memoryview, label: int = 0) -> int:
    """Several times cheaper than a CRC, which would show in the rates."""
    return xxhash.xxh3_64_intdigest(content, label)

"""Loaders that run in processes of their own, some in other Python environments.

So each module here imports only its own library. A reader is a function that takes a `Job` and
yields a number for each sample, which is usually its checksum.
"""

import time
from dataclasses import dataclass
from pathlib import Path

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
    memory_limit: str = ""
    # For a loader that can mix as many samples as a window of shardfs does.
    window_samples: int = 0
    algorithm: str = ""
    shard_sizes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Usage:
    """What a job has cost one worker."""

    seconds: float
    processor_seconds: float
    peak_memory: int


class Stopwatch:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.started = time.perf_counter()
        self.used = time.process_time()

    def usage(self) -> Usage:
        peak_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        seconds = time.perf_counter() - self.started
        return Usage(seconds, time.process_time() - self.used, peak_kib << 10)


# It starts with the job. A reader that first warms up restarts it.
STOPWATCH = Stopwatch()


def checksum(content: bytes | memoryview, label: int = 0) -> int:
    """Several times cheaper than a CRC, which would show in the rates."""
    return xxhash.xxh3_64_intdigest(content, label)


def sample_checksum(sample: dict[str, bytes]) -> int:
    """Of its files' names and bytes."""
    files = sorted((name, content) for name, content in sample.items() if name != "__key__")
    return checksum(b"".join(name.encode() + content for name, content in files))

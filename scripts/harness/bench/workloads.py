"""What is measured. Each scenario starts on an empty cache, and checks every byte that it reads."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.bench import data
from harness.bench.contenders import LOCAL, OURS, Local, Mounted
from harness.bench.downloader import download
from harness.servers import LIKE_S3, CountingServer

READ = 1 << 20
SIZE = 2 * data.TOKEN_COUNT
BATCHES, WINDOWS, WINDOW = 500, 12, 1025
# A cold run that takes longer is stopped, and credited with having finished then.
PATIENCE_SECONDS = 30


@dataclass
class Measurement:
    workload: str
    contender: str
    unit: str
    value: float = 0
    requests: int = 0
    bytes_fetched: int = 0
    peak_memory: int = 0
    is_upper_bound: bool = False


@dataclass
class Run:
    """One contender's turn at one scenario."""

    mount: Mounted
    local: Local
    server: CountingServer
    measurements: list[Measurement] = field(default_factory=list)

    @contextmanager
    def timed(self, workload: str, unit: str, amount: float = 0) -> Iterator[Measurement]:
        """Measures `amount` per second, or with none the time."""
        measurement = Measurement(workload, self.mount.name, unit)
        self.server.take_requests()
        self.mount.excused_seconds = 0
        started = time.perf_counter()
        yield measurement
        seconds = time.perf_counter() - started - self.mount.excused_seconds
        requests = self.server.take_requests()
        measurement.value = measurement.value or (amount / seconds if amount else seconds)
        measurement.requests = len(requests)
        measurement.bytes_fetched = sum(request.bytes for request in requests)
        measurement.peak_memory = self.mount.peak_memory()
        self.measurements.append(measurement)

    def check(self, found: object, expected: object) -> None:
        if not np.array_equal(np.asarray(found), np.asarray(expected)):
            raise RuntimeError(f"{self.mount.name} served wrong bytes")


def read_through(path: Path, start: int = 0, size: int = SIZE) -> list[int]:
    """Returns a sum of each mebibyte, which costs less than reading it."""
    buffer = np.empty(READ // 8, np.uint64)
    sums: list[int] = []
    with path.open("rb") as file:
        file.seek(start)
        while len(sums) < size // READ and file.readinto(buffer.data) == READ:
            sums.append(int(buffer.sum()) >> 1)
    return sums


def draw_batches(path: Path, count: int, patience: float = float("inf")) -> list[int]:
    """As nanoGPT does, with a new map for each batch."""
    random = np.random.default_rng(1)
    checksums: list[int] = []
    deadline = time.perf_counter() + patience
    while len(checksums) < count and time.perf_counter() < deadline:
        tokens = np.memmap(path, np.uint16, "r")
        starts = random.integers(0, len(tokens) - WINDOW, WINDOWS)
        batch = np.stack([tokens[start : start + WINDOW].astype(np.int64) for start in starts])
        checksums.append(zlib.crc32(batch.data))
    return checksums


def read_samples(shard: Path, indexes: Iterable[int], buffering: int = -1) -> list[int]:
    checksums = []
    for index in indexes:
        with open(f"{shard}/{index:06}.jpg", "rb", buffering) as image:
            checksum = zlib.crc32(image.read())
        with open(f"{shard}/{index:06}.json", "rb", buffering) as label:
            checksums.append(zlib.crc32(label.read(), checksum))
    return checksums


def in_parallel(work: Callable[[Any], list[int]], shares: Sequence[Any]) -> list[int]:
    with ThreadPoolExecutor(len(shares)) as pool:
        return [checksum for share in pool.map(work, shares) for checksum in share]


def sequential(run: Run) -> None:
    path, original = run.mount.file(data.TOKENS), run.local.file(data.TOKENS)
    expected, batches = read_through(original), draw_batches(original, BATCHES)

    def measure(workload: str) -> None:
        with run.timed(workload, "MB/s", SIZE / 1e6):
            sums = read_through(path)
        run.check(sums, expected)

    measure("1 GiB sequential, cold")
    read_through(path)
    measure("1 GiB sequential, warm")
    draw_batches(path, BATCHES, patience=1)
    with run.timed("nanoGPT batches, warm", "batches/s") as measurement:
        # The rate is steady, so a slow contender need not do them all.
        started = time.perf_counter()
        checksums = draw_batches(path, BATCHES, patience=3)
        measurement.value = len(checksums) / (time.perf_counter() - started)
    run.check(checksums, batches[: len(checksums)])
    run.mount.stop()
    run.mount.start()
    measure("1 GiB sequential, remounted")


def plain_download(run: Run) -> None:
    target = run.mount.home / "download"
    for name, path in {"downloader, discarding": None, "downloader, to disk": target}.items():
        with run.timed("1 GiB sequential, cold", "MB/s") as measurement:
            measurement.contender = name
            measurement.value = SIZE / 1e6 / download(run.server, data.TOKENS, SIZE, path)
    run.check(read_through(target), read_through(run.local.file(data.TOKENS)))


def cold_batches(run: Run) -> None:
    with run.timed("nanoGPT batches, cold", "batches/s", BATCHES) as measurement:
        checksums = draw_batches(run.mount.file(data.TOKENS), BATCHES, PATIENCE_SECONDS)
        measurement.is_upper_bound = len(checksums) < BATCHES
    run.check(checksums, draw_batches(run.local.file(data.TOKENS), len(checksums)))


def first_member(workload: str, key: str, name: str) -> Callable[[Run], None]:
    def scenario(run: Run) -> None:
        with run.timed(workload, "s"):
            content = (run.mount.members(key) / name).read_bytes()
        run.check(zlib.crc32(content), zlib.crc32((run.local.members(key) / name).read_bytes()))

    return scenario


def samples_in_order(run: Run) -> None:
    indexes = range(data.IMAGE_COUNT)
    expected = read_samples(run.local.members(data.IMAGES), indexes)
    with run.timed("5,000 samples in order, cold", "samples/s", len(indexes)):
        shard = run.mount.members(data.IMAGES)
        cold = read_samples(shard, indexes)
    read_samples(shard, indexes)
    with run.timed("5,000 samples, warm", "samples/s", len(indexes)):
        warm = read_samples(shard, indexes)
    # With a buffer, Python asks the filesystem whether each file is a terminal.
    with run.timed("5,000 samples unbuffered, warm", "samples/s", len(indexes)):
        unbuffered = read_samples(shard, indexes, buffering=0)
    run.check([cold, warm, unbuffered], [expected] * 3)


def samples_shuffled(run: Run) -> None:
    order = np.random.default_rng(2).permutation(data.IMAGE_COUNT)
    with run.timed("5,000 samples shuffled, 8 readers, cold", "samples/s", len(order)):
        shard = run.mount.members(data.IMAGES)
        found = in_parallel(lambda share: read_samples(shard, share), np.split(order, 8))
    run.check(found, read_samples(run.local.members(data.IMAGES), order))


def a_few_samples(run: Run) -> None:
    indexes = np.random.default_rng(3).choice(data.IMAGE_COUNT, 10, replace=False)
    for key in data.INDEXED:
        run.mount.prepare_members(key)
    with run.timed("10 random samples from each of 4 indexed shards", "samples/s", 40):
        found = [read_samples(run.mount.members(key), indexes) for key in data.INDEXED]
    run.check(found, [read_samples(run.local.members(key), indexes) for key in data.INDEXED])


def column(run: Run) -> None:
    expected = run.local.column(data.TABLE, "score")
    with run.timed("one float column of a Parquet file", "s"):
        values = run.mount.column(data.TABLE, "score")
    run.check(values, expected)


def cell(run: Run) -> None:
    with run.timed("one clip from a Parquet file", "s"):
        clip = run.mount.cell(data.SPEECH, 617)
    run.check(zlib.crc32(clip), zlib.crc32(run.local.cell(data.SPEECH, 617)))


def first_batch(workload: str, folder: str) -> Callable[[Run], None]:
    def scenario(run: Run) -> None:
        with run.timed(workload, "s"):
            batch = draw_batches(run.mount.tokens(folder), 1)
        run.check(batch, draw_batches(run.local.tokens(folder), 1))

    return scenario


def many_readers(count: int) -> Callable[[Run], None]:
    def scenario(run: Run) -> None:
        path, share = run.mount.file(data.TOKENS), SIZE // count
        with run.timed(f"1 GiB among {count} readers, cold", "MB/s", SIZE / 1e6):
            sums = in_parallel(lambda at: read_through(path, at, share), range(0, SIZE, share))
        run.check(sums, read_through(run.local.file(data.TOKENS)))

    return scenario


def stalls(run: Run) -> None:
    times = []
    random = np.random.default_rng(4)
    stall = {"on": "get", "fault": {"stall_ms": 1000}, "skip": 49, "spacing": 49}
    run.server.configure(**LIKE_S3, faults=[stall])
    with run.timed("cold sample, 1 request in 50 stalled", "p99 ÷ median") as measurement:
        for key in data.INDEXED:
            shard = run.mount.members(key)
            next(shard.iterdir())
            for index in random.choice(range(0, data.IMAGE_COUNT, 4), 75, replace=False):
                started = time.perf_counter()
                found = read_samples(shard, [index])
                times.append(time.perf_counter() - started)
                run.check(found, read_samples(run.local.members(key), [index]))
        measurement.value = float(np.percentile(times, 99) / np.median(times))
    run.server.configure(**LIKE_S3)


@dataclass
class Scenario:
    play: Callable[[Run], None]
    # Besides the rivals, or without them.
    entrants: Sequence[str] = (OURS,)
    has_rivals: bool = True
    # For shardfs alone.
    options: Sequence[str] = ()


SCENARIOS = {
    "download": Scenario(plain_download, [LOCAL], has_rivals=False),
    "sequential": Scenario(sequential, [OURS, LOCAL]),
    "batches": Scenario(cold_batches),
    "first-sample": Scenario(first_member("first sample, no index", data.IMAGES, "002500.jpg")),
    "first-clip": Scenario(first_member("first video, no index", data.VIDEOS, "000020.mp4")),
    "in-order": Scenario(samples_in_order, [OURS, LOCAL]),
    "shuffled": Scenario(samples_shuffled),
    "few-samples": Scenario(a_few_samples),
    "column": Scenario(column),
    "cell": Scenario(cell),
    "token-tables": Scenario(first_batch("token Parquet to first batch", data.TOKEN_TABLES)),
    "token-tables-tenfold": Scenario(
        first_batch("token Parquet to first batch, 10x the data", data.TENFOLD_TOKEN_TABLES),
        has_rivals=False,
    ),
    "8-readers": Scenario(many_readers(8), has_rivals=False),
    "64-readers": Scenario(many_readers(64), has_rivals=False),
    # Without fill, so that every read stays cold.
    "stalls": Scenario(stalls, has_rivals=False, options=["--fill", "never"]),
}

"""What a training node brings: many shards, a large cache, a slow link and odd files."""

import json
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from harness import expanding, writers
from harness.bench import data
from harness.bench.corpus import Corpus, corpus, multiply, shard_name
from harness.bench.indexing import index_once
from harness.bench.permutation import sample_at
from harness.bench.readers import SEED
from harness.bench.runs import Run
from harness.bench.workloads import SIZE, read_through
from harness.servers import LIKE_S3

GROUPS, GROUP_ROWS, COLUMNS = 200, 100, 20
SHARD_ROWS = GROUPS * GROUP_ROWS
SHUFFLED_SAMPLES = 4000
CACHED_OBJECTS, BLOCK = 2_000_000, 4096
# Each is a miss, and evicts about 30 objects.
EVICTING_READS, EVICTING_READ = 2000, 64 << 10
STREAM_COPIES = 4
MANY_SHARDS = ["--memory-limit", "512M", "--cache-size", "8G", "--fill", "never"]


def _row(number: int) -> dict[str, Any]:
    numbers = {f"n{column}": number * column for column in range(1, COLUMNS)}
    return {"text": f"row {number} " * 20} | numbers


def _write_rows(path: Path) -> None:
    table = pa.Table.from_pylist([_row(number) for number in range(SHARD_ROWS)])
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if path.suffix == ".parquet":
        writers.write_table(path, columns, row_group_size=GROUP_ROWS)
        return
    path.parent.mkdir(parents=True)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, GROUP_ROWS)


def row_shards(suffix: str, count: int) -> Corpus:
    key = f"rows-{suffix[1:]}-{count}"

    def write(bucket: Path) -> None:
        first = bucket / key / shard_name(0, suffix)
        _write_rows(first)
        multiply([first], bucket / key, count)

    return Corpus(key, write)


def _shuffled(
    run: Run, title: str, series: Path, file: str, expected: Callable[[int], object]
) -> None:
    """`expected` gives the parsed file of a sample, from its index."""
    run.server.configure()
    with run.timed(f"{title}: counting, with no delay on the link", "s"):
        count = json.loads((series / "info.json").read_text())["samples"]
    run.server.configure(**LIKE_S3)
    os.sync()
    positions, order = range(SHUFFLED_SAMPLES), series / f"shuffled/{SEED}"
    with run.timed(f"{title}: shuffled", "samples/s", len(positions)):
        found = [(order / f"{at}/{file}").read_bytes() for at in positions]
    wanted = [expected(sample_at(at, count, SEED)) for at in positions]
    run.check(list(map(json.loads, found)), wanted)


def read_shuffled_rows(run: Run, title: str, series: Path) -> None:
    _shuffled(run, title, series, "row.json", lambda index: _row(index % SHARD_ROWS))


def shuffled_rows(suffix: str, count: int) -> Callable[[Run], None]:
    def scenario(run: Run) -> None:
        series = run.mount.root / "datasets" / row_shards(suffix, count).key / f"train{suffix}"
        read_shuffled_rows(run, f"{count:,} {suffix} shards", series)

    return scenario


def shuffled_members(count: int) -> Callable[[Run], None]:
    def scenario(run: Run) -> None:
        index_once(run, data.registry(count).key)
        run.mount.start()
        series, title = run.mount.root / "datasets/train.tar", f"{count:,} .tar shards"
        # As in any epoch after a node's first minutes, every shard's index is in its cache.
        for shard in range(count):
            (series / f"by-index/{shard * data.REGISTRY_SAMPLES}/sample.cls").stat()
        _shuffled(run, title, series, "sample.cls", lambda index: index % data.REGISTRY_SAMPLES)

    return scenario


def crowded_cache(run: Run) -> None:
    """Evicts from a full cache of small objects, with no delay on the link to hide a wait."""
    run.mount.stop()
    cache = run.mount.home / "cache"
    shutil.rmtree(cache)
    folder, random = cache / f"v1-{os.geteuid()}", np.random.default_rng(7)
    for digit in "0123456789abcdef":
        (folder / digit).mkdir(0o700, parents=True)
    for _ in range(CACHED_OBJECTS):
        name = random.bytes(16).hex()
        (folder / name[0] / f"{name}.0").write_bytes(b"x")
    command = [str(run.mount.build.binary), "cache", "usage", "--json", "--cache-dir", str(cache)]
    places, options = (
        random.choice(SIZE >> 18, (2, EVICTING_READS), replace=False),
        run.mount.options,
    )
    run.server.configure()
    # The first pass has room, and so shows the waits that are the machine's own.
    for title, room, starts in zip(["with room", "evicting"], [SIZE, 0], places << 18, strict=True):
        limit = json.loads(subprocess.check_output(command))["bytes"] + room
        os.sync()
        run.mount.options = [*options, "--cache-size", str(limit)]
        run.mount.start()
        _slowest_read(
            run, f"slowest read, {title} among {CACHED_OBJECTS:,} objects", starts.tolist()
        )
        run.mount.stop()
    run.server.configure(**LIKE_S3)
    if json.loads(subprocess.check_output(command))["bytes"] > limit:
        raise RuntimeError("the cache has passed its limit")


def _slowest_read(run: Run, workload: str, starts: list[int]) -> None:
    with (
        run.mount.file(data.TOKENS).open("rb", 0) as file,
        run.local.file(data.TOKENS).open("rb", 0) as original,
        run.timed(workload, "ms") as slowest,
    ):
        for start in starts:
            started = time.perf_counter()
            found = os.pread(file.fileno(), EVICTING_READ, start)
            slowest.value = max(slowest.value, 1000 * (time.perf_counter() - started))
            run.check(found == os.pread(original.fileno(), EVICTING_READ, start), True)


@corpus("tokens-long/train.bin", data.tokens)
def long_stream(bucket: Path) -> None:
    tokens = (bucket / data.TOKENS).read_bytes()
    with writers.write_file(bucket / long_stream.key, b"").open("wb") as file:
        file.writelines([tokens] * STREAM_COPIES)


def steady_stream(latency_factor: int) -> Callable[[Run], None]:
    def scenario(run: Run) -> None:
        latency = LIKE_S3["first_byte_ms"] * latency_factor
        run.server.configure(**LIKE_S3 | {"first_byte_ms": latency})
        path, copies = run.mount.file(long_stream.key), STREAM_COPIES - 1
        expected = read_through(run.local.file(data.TOKENS))
        run.check(read_through(path), expected)
        workload = f"sequential after the first GiB, {latency} ms of latency"
        with run.timed(workload, "MB/s", copies * SIZE / 1e6):
            sums = read_through(path, SIZE, copies * SIZE)
        run.check(sums, expected * copies)
        run.server.configure(**LIKE_S3)

    return scenario


@corpus("expanding")
def expanding_tables(bucket: Path) -> None:
    expanding.write_sparse_frames(bucket / "expanding/frames.parquet")
    for name in ["prompts.parquet", "prompts.arrow"]:
        expanding.write_prompts(bucket / "expanding" / name)


def small_reads_of_expanding_tables(run: Run) -> None:
    last_prompt = f"{expanding.PROMPT_ROWS - 1}/prompt.txt"
    reads = {
        f"frames.parquet/{expanding.NULL_FRAMES + 1}/frame": expanding.frame(2),
        f"prompts.parquet/{last_prompt}": expanding.PROMPT.encode(),
        f"prompts.arrow/{last_prompt}": expanding.PROMPT.encode(),
    }
    for path, expected in reads.items():
        run.mount.stop()
        run.mount.start()
        resource.prlimit(run.mount.pids[0], resource.RLIMIT_AS, (3 * 10**9,) * 2)
        with run.timed(f"the last row of {path.partition('/')[0]}", "s"):
            found = (run.mount.members("expanding") / path).read_bytes()
        run.check(found == expected, True)

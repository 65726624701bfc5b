"""Token windows and epochs, over corpora larger than the cache."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from harness import writers
from harness.bench import data
from harness.bench.corpus import Corpus, corpus, multiply, shard_name, stored_size
from harness.bench.permutation import sample_at
from harness.bench.readers import SEED, checksum
from harness.bench.runs import Run
from harness.bench.workloads import PATIENCE_SECONDS

LENGTH = 2048
SEQUENCE_BYTES = 2 * LENGTH
# Stored, these take 128 MB. It is no multiple of the length, so sequences cross shards.
SHARD_TOKENS = 63_700_001
CACHE_MIB, WINDOW_MIB = 512, 128
RANDOM_WINDOWS = 100
RAW_SHARDS, RAW_SEQUENCES = 1024, 10_000


def _tables(key: str, **options: Any) -> Corpus:
    @corpus(key)
    def tables(bucket: Path) -> None:
        tokens = np.random.default_rng(300).integers(0, 50257, SHARD_TOKENS, np.int32)
        columns = {"input_ids": writers.documents(tokens, 300, mean_length=1000)}
        path = writers.write_table(bucket / key / shard_name(0, ".parquet"), columns, **options)
        multiply([path], bucket / key, (4 * CACHE_MIB << 20) // path.stat().st_size + 1)

    return tables


small_groups = _tables("tokens-small-groups", row_group_size=1000)
large_groups = _tables("tokens-large-groups")
indexed_groups = _tables("tokens-page-index", write_page_index=True)


@corpus("tokens-tebibyte", data.tokens)
def tebibyte(bucket: Path) -> None:
    multiply([bucket / data.TOKENS], bucket / tebibyte.key, RAW_SHARDS)


def _checksums_at(shard: NDArray[np.uint16], starts: list[int]) -> list[int]:
    """Of the sequences that start there, in a series whose shards are all this one."""

    found = []
    for start in starts:
        head = shard[start % len(shard) :][:LENGTH]
        found.append(checksum(head.tobytes() + shard[: LENGTH - len(head)].tobytes()))
    return found


def _shard_tokens(folder: Path) -> NDArray[np.uint16]:
    column = pq.read_table(folder / shard_name(0, ".parquet"))[0]
    return np.asarray(column.combine_chunks().flatten(), np.uint16)


def _read_sequences(path: Path, count: int) -> list[int]:
    """As a loader of flat files does, from front to back."""
    with path.open("rb") as file:
        return [checksum(file.read(SEQUENCE_BYTES)) for _ in range(count)]


def random_windows(run: Run) -> None:
    workload, key = "random token window, 128 MB row groups", indexed_groups.key
    run.require_larger(stored_size(run.local.file(key)), CACHE_MIB << 20)
    # This reads the footers, which are no part of a window's cost.
    tokens = np.memmap(run.mount.tokens(key), np.uint16, "r")
    starts = np.random.default_rng(8).integers(0, len(tokens) - LENGTH, RANDOM_WINDOWS).tolist()
    found: list[int] = []
    with run.timed(workload, "windows/s") as measurement:
        deadline = time.perf_counter() + PATIENCE_SECONDS
        while len(found) < len(starts) and time.perf_counter() < deadline:
            found.append(checksum(tokens[starts[len(found)] :][:LENGTH].tobytes()))
        measurement.amount = len(found)
    each = measurement.bytes_fetched / 1e6 / len(found)
    run.measurements.append(
        replace(measurement, workload=f"{workload}: fetched", unit="MB a window", value=each)
    )
    run.check(found, _checksums_at(_shard_tokens(run.local.file(key)), starts[: len(found)]))


def table_epoch(title: str, tables: Corpus) -> Callable[[Run], None]:
    def scenario(run: Run) -> None:
        folder = run.local.file(tables.key)
        run.require_larger(stored_size(folder), CACHE_MIB << 20)
        count = SHARD_TOKENS * len(list(folder.iterdir())) // LENGTH
        series = run.mount.root / "tokens" / tables.key / "train.parquet"
        path = series / f"streamed/{SEED}-{WINDOW_MIB}M/{LENGTH}/tokens.uint16.bin"
        with run.timed(f"token epoch, Parquet with {title}", "sequences/s", count) as measurement:
            found = _read_sequences(path, count)
        measurement.bytes_needed = stored_size(folder)
        run.check(path.stat().st_size, count * SEQUENCE_BYTES)
        expected = _checksums_at(_shard_tokens(folder), list(range(0, count * LENGTH, LENGTH)))
        run.check(np.sort(np.array(found, np.uint64)), np.sort(np.array(expected, np.uint64)))

    return scenario


def raw_windows(run: Run) -> None:
    series = run.mount.root / "tokens" / tebibyte.key / "train.bin"
    path = series / f"shuffled/{SEED}/{LENGTH}/tokens.uint16.bin"
    # This looks at every shard, which happens once an epoch.
    count = path.stat().st_size // SEQUENCE_BYTES
    run.check(count, RAW_SHARDS * data.TOKEN_COUNT // LENGTH)
    workload = "shuffled sequences of a raw corpus of 1 TiB"
    with run.timed(workload, "sequences/s", RAW_SEQUENCES) as measurement:
        found = _read_sequences(path, RAW_SEQUENCES)
    measurement.bytes_needed = RAW_SEQUENCES * SEQUENCE_BYTES
    starts = [sample_at(position, count, SEED) * LENGTH for position in range(RAW_SEQUENCES)]
    run.check(found, _checksums_at(np.memmap(run.local.file(data.TOKENS), np.uint16, "r"), starts))

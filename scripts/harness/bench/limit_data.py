"""Data in the shapes that strain shardfs's limits: many rows, columns, keys or shards."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from harness import writers
from harness.bench import epoch_data
from harness.bench.corpus import Corpus, corpus, multiply, shard_name
from harness.bench.readers import checksum

TINY_SHARDS, TINY_SHARD_ROWS = 20, 1_000_000
WIDE_ROWS, TEXT_EVERY = 20_000, 2
KEYS, KEY_SHARDS = 5_000_000, 5
LARGE_SAMPLE_BYTES, WRITTEN_LARGE_SAMPLES, LARGE_SAMPLES = 100_000_000, 4, 24
GROUP_DOCUMENTS, DOCUMENT_WORDS = 20_000, 750
WRITTEN_GROUPS, GROUP_COPIES = 2, 3
SMALL_SHARD_ROWS = 100


@corpus("limit-tiny-rows")
def tiny_rows(bucket: Path) -> None:
    for number in range(TINY_SHARDS):
        ids = np.arange(TINY_SHARD_ROWS) + number * TINY_SHARD_ROWS
        columns = {"id": ids, "text": pa.array(ids).cast(pa.string())}
        writers.write_table(bucket / tiny_rows.key / shard_name(number, ".parquet"), columns)


def _cells(rows: int | np.ndarray, column: int) -> int | np.ndarray:
    """The first column has the row's number, and the others hardly repeat."""
    return rows if column == 0 else (rows + 1) * (column + 1) * 7919 % 1_000_003


def _is_text(column: int) -> bool:
    return column % TEXT_EVERY == TEXT_EVERY - 1


def wide_row(row: int, columns: int) -> dict[str, object]:
    return {
        f"c{column:04}": str(_cells(row, column)) if _is_text(column) else _cells(row, column)
        for column in range(columns)
    }


def wide_line(row: int, columns: int) -> bytes:
    return json.dumps(wide_row(row, columns), separators=(",", ":")).encode() + b"\n"


def wide_sample(row: int, columns: int) -> dict[str, bytes]:
    cells = wide_row(row, columns).items()
    texts = {f"{name}.txt": cell.encode() for name, cell in cells if isinstance(cell, str)}
    return texts | {"row.json": wide_line(row, columns)}


def wide(columns: int, rows: int = WIDE_ROWS) -> Corpus:
    """One row group, in which every second column is text and the others are numbers."""

    @corpus(f"limit-wide-{columns}x{rows}")
    def table(bucket: Path) -> None:
        arrays = {}
        for column in range(columns):
            numbers = pa.array(_cells(np.arange(rows), column))
            arrays[f"c{column:04}"] = numbers.cast(pa.string()) if _is_text(column) else numbers
        writers.write_table(bucket / table.key / shard_name(0, ".parquet"), arrays)

    return table


def key_of(row: int) -> str:
    return xxhash.xxh3_128_hexdigest(b"%d" % row)


@corpus("limit-keys")
def keyed(bucket: Path) -> None:
    for number, ids in enumerate(np.split(np.arange(KEYS), KEY_SHARDS)):
        columns = {"id": ids, "uid": list(map(key_of, ids.tolist()))}
        writers.write_table(bucket / keyed.key / shard_name(number, ".parquet"), columns)


@corpus("limit-all-keys.txt")
def all_keys(bucket: Path) -> None:
    """The keys of `keyed`, from the last to the first."""
    lines = "".join(f"{key_of(row)}\n" for row in reversed(range(KEYS)))
    writers.write_file(bucket / all_keys.key, lines.encode())


@corpus("limit-blank-keys.txt")
def blank_keys(bucket: Path) -> None:
    """Two keys of `small_shards`, with 100 MiB of newlines between them."""
    lines = key_of(7).encode() + b"\n" * (100 << 20) + key_of(3).encode()
    writers.write_file(bucket / blank_keys.key, lines)


def small_shards(count: int) -> Corpus:
    @corpus(f"limit-shards-{count}")
    def shards(bucket: Path) -> None:
        ids = range(SMALL_SHARD_ROWS)
        first = bucket / shards.key / shard_name(0, ".parquet")
        writers.write_table(first, {"id": ids, "uid": list(map(key_of, ids))})
        multiply([first], first.parent, count)

    return shards


@corpus("limit-large-samples")
def large_samples(bucket: Path) -> None:
    paths = []
    found = []
    for number in range(WRITTEN_LARGE_SAMPLES):
        video = np.random.default_rng(number).bytes(LARGE_SAMPLE_BYTES)
        path = bucket / large_samples.key / shard_name(number, ".tar")
        paths.append(writers.write_shard(path, [{"__key__": f"{number:06}", "mp4": video}]))
        found.append(checksum(video))
    multiply(paths, bucket / large_samples.key, LARGE_SAMPLES)
    epoch_data.save_checksums(bucket, large_samples.key, found, LARGE_SAMPLES // len(paths))


@corpus("limit-text-groups")
def text_groups(bucket: Path) -> None:
    """Each shard is one row group, with 120 MB of words of seven letters."""
    random = np.random.default_rng(20)
    vocabulary = random.integers(ord("a"), ord("z") + 1, (20_000, 8), np.uint8)
    vocabulary[:, -1] = ord(" ")
    paths = []
    found: list[int] = []
    for number in range(WRITTEN_GROUPS):
        words = random.zipf(1.2, (GROUP_DOCUMENTS, DOCUMENT_WORDS)) % len(vocabulary)
        texts = [vocabulary[document].tobytes() for document in words]
        found += map(checksum, texts)
        path = bucket / text_groups.key / shard_name(number, ".parquet")
        paths.append(writers.write_table(path, {"text": pa.array(texts, pa.string())}))
    multiply(paths, bucket / text_groups.key, len(paths) * GROUP_COPIES)
    epoch_data.save_checksums(bucket, text_groups.key, found, GROUP_COPIES)

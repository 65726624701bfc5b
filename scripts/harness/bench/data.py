"""The seeded datasets that the mounts are compared on, and the large ones for shardfs alone."""

import io
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import webdataset

from harness import writers
from harness.bench.corpus import Corpus, corpus, multiply, shard_name

TOKENS = "tokens/train.bin"
TOKEN_COUNT = 1 << 29
IMAGES = "images/shard-000000.tar"
IMAGE_COUNT = 5000
INDEXED = [f"indexed/shard-{number:06}.tar" for number in range(4)]
VIDEOS = "videos/shard-000000.tar"
TABLE, TABLE_ROWS = "tables/wide.parquet", 1_000_000
SPEECH = "tables/speech.parquet"
TOKEN_TABLES = "tokenized"
TENFOLD_TOKEN_TABLES = "tokenized-tenfold"
MANY_TOKEN_TABLES = "tokenized-many"
LONG_SPEECH = "tables/long-speech.parquet"
LONG_SPEECH_ROWS = 16_000
REGISTRY_SHARDS = 1024
REGISTRY_SAMPLES = 4883
KEYED, KEYED_SAMPLES = "keyed", 9766
CROWDED, CROWDED_OBJECTS = "crowded", 200_000

# These take their values from one generator, in this order.
_DRAWS: dict[str, Callable[[np.random.Generator], Any]] = {
    TOKENS: lambda random: random.integers(0, 50257, TOKEN_COUNT, np.uint16),
    VIDEOS: lambda random: [random.bytes(12_500_000) for _ in range(40)],
    TABLE: lambda random: [random.random(TABLE_ROWS, np.float32) for _ in range(24)],
    SPEECH: lambda random: [random.bytes(118_000) for _ in range(1000)],
    TOKEN_TABLES: lambda random: [
        random.integers(0, 50257, 20_000_000, np.int32) for _ in range(4)
    ],
}


def _drawn(key: str) -> Any:
    """Repeats the earlier draws, so that the values do not depend on what else is written."""
    random = np.random.default_rng(0)
    for name, draw in _DRAWS.items():
        values = draw(random)
        if name == key:
            return values
    raise KeyError(key)


def _extract(bucket: Path, key: str) -> None:
    """The members are what the local disk reads, and what the others are checked against."""
    folder = bucket.parent / "extracted" / key
    shutil.rmtree(folder, ignore_errors=True)
    with tarfile.open(bucket / key) as archive:
        archive.extractall(folder, filter="data")


@corpus(TOKENS)
def tokens(bucket: Path) -> None:
    writers.write_file(bucket / TOKENS, _drawn(TOKENS).tobytes())


@corpus(IMAGES)
def images(bucket: Path) -> None:
    writers.write_shard(bucket / IMAGES, writers.image_samples(0, IMAGE_COUNT, 50_000))
    _extract(bucket, IMAGES)


@corpus(Path(INDEXED[0]).parent.name)
def indexed(bucket: Path) -> None:
    shutil.rmtree(bucket.parent / "ratarmount", ignore_errors=True)
    for number, key in enumerate(INDEXED):
        samples = writers.image_samples(1 + number, IMAGE_COUNT, 50_000)
        writers.write_sidecar(writers.write_shard(bucket / key, samples))
        _extract(bucket, key)


@corpus(VIDEOS)
def videos(bucket: Path) -> None:
    samples = (
        {"__key__": f"{index:06}", "mp4": video, "json": {"label": index}}
        for index, video in enumerate(_drawn(VIDEOS))
    )
    writers.write_shard(bucket / VIDEOS, samples)
    _extract(bucket, VIDEOS)


@corpus(TABLE)
def table(bucket: Path) -> None:
    names = [f"feature{number}" for number in range(12)]
    names += ["score", *(f"feature{number}" for number in range(12, 23))]
    columns = dict(zip(names, _drawn(TABLE), strict=True))
    writers.write_table(bucket / TABLE, columns, row_group_size=TABLE_ROWS // 8)


@corpus(SPEECH)
def speech(bucket: Path) -> None:
    clips = [{"bytes": b"RIFF" + noise, "path": "clip.wav"} for noise in _drawn(SPEECH)]
    options = writers.as_hugging_face_stores_media(rows_per_page=1)
    writers.write_table(bucket / SPEECH, {"audio": clips}, **options)


@corpus(TOKEN_TABLES)
def token_tables(bucket: Path) -> None:
    for number, values in enumerate(_drawn(TOKEN_TABLES)):
        columns = {"input_ids": writers.documents(values, number, mean_length=1000)}
        path = bucket / TOKEN_TABLES / shard_name(number, ".parquet")
        writers.write_table(path, columns, row_group_size=1000)


@corpus(TENFOLD_TOKEN_TABLES, token_tables)
def tenfold_token_tables(bucket: Path) -> None:
    multiply(sorted((bucket / TOKEN_TABLES).iterdir()), bucket / TENFOLD_TOKEN_TABLES, 40)


@corpus(MANY_TOKEN_TABLES, token_tables)
def many_token_tables(bucket: Path) -> None:
    original = bucket / TOKEN_TABLES / shard_name(0, ".parquet")
    multiply([original], bucket / MANY_TOKEN_TABLES, REGISTRY_SHARDS)


def long_speech_clip(row: int) -> bytes:
    return b"RIFF" + np.random.default_rng(row).bytes(125_000)


@corpus(LONG_SPEECH)
def long_speech(bucket: Path) -> None:
    clips = [
        {"bytes": long_speech_clip(row), "path": "clip.wav"} for row in range(LONG_SPEECH_ROWS)
    ]
    writers.write_table(bucket / LONG_SPEECH, {"audio": clips})


def key_of(shard: int, sample: int) -> str:
    """Its first eight digits always have the same sum, and so a header keeps its checksum."""
    return f"{shard:04}{9999 - shard:04}-{sample:04}"


@corpus(KEYED)
def keyed(bucket: Path) -> None:
    """Ten million keys: one shard from the real writer, and copies with its names changed."""
    file = io.BytesIO()
    with webdataset.TarWriter(file, mtime=1) as writer:
        for sample in range(KEYED_SAMPLES):
            writer.write({"__key__": key_of(0, sample), "txt": f"text {sample}"})
    blocks = np.frombuffer(file.getvalue(), np.uint8).reshape(-1, 512).copy()
    for shard in range(REGISTRY_SHARDS):
        blocks[: 2 * KEYED_SAMPLES : 2, :8] = list(key_of(shard, 0)[:8].encode())
        writers.write_file(bucket / KEYED / shard_name(shard, ".tar"), blocks.tobytes())


def registry(shards: int) -> Corpus:
    key = f"registry-{shards}"

    def write(bucket: Path) -> None:
        file = io.BytesIO()
        with webdataset.TarWriter(file, mtime=1) as writer:
            for index in range(REGISTRY_SAMPLES):
                writer.write({"__key__": f"{index:06}", "txt": f"text {index}", "cls": index})
        original = writers.write_file(bucket / key / shard_name(0, ".tar"), file.getvalue())
        multiply([original], bucket / key, shards)

    return Corpus(key, write)


@corpus(CROWDED)
def crowded(bucket: Path) -> None:
    (bucket / CROWDED).mkdir(parents=True)
    for number in range(CROWDED_OBJECTS):
        (bucket / CROWDED / f"{number:09}.jpg").touch()

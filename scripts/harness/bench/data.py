"""The benchmark's seeded datasets, which are kept between runs."""

import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import webdataset

from harness import writers

TOKENS = "tokens/train.bin"
TOKEN_COUNT = 1 << 29
IMAGES = "images/shard-000000.tar"
IMAGE_COUNT = 5000
INDEXED = [f"indexed/shard-{number:06}.tar" for number in range(4)]
VIDEOS = "videos/shard-000000.tar"
TABLE = "tables/wide.parquet"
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

# Raise it when the data changes.
VERSION = "2"


def prepare(folder: Path) -> None:
    """Fills `folder/bucket` with the objects, and `folder/extracted` with the tars' members."""
    stamp, bucket = folder / "version", folder / "bucket"
    if stamp.exists() and stamp.read_text() == VERSION:
        return
    shutil.rmtree(folder, ignore_errors=True)
    random = np.random.default_rng(0)
    writers.write_file(bucket / TOKENS, random.integers(0, 50257, TOKEN_COUNT, np.uint16).tobytes())

    writers.write_shard(bucket / IMAGES, writers.image_samples(0, IMAGE_COUNT, 50_000))
    for number, key in enumerate(INDEXED):
        samples = writers.image_samples(1 + number, IMAGE_COUNT, 50_000)
        writers.write_sidecar(writers.write_shard(bucket / key, samples))
    videos = (
        {"__key__": f"{index:06}", "mp4": random.bytes(12_500_000), "json": {"label": index}}
        for index in range(40)
    )
    writers.write_shard(bucket / VIDEOS, videos)
    for key in [IMAGES, VIDEOS, *INDEXED]:
        with tarfile.open(bucket / key) as archive:
            archive.extractall(folder / "extracted" / key, filter="data")

    rows = 1_000_000
    names = [f"feature{number}" for number in range(12)]
    names += ["score", *(f"feature{number}" for number in range(12, 23))]
    columns = {name: random.random(rows, np.float32) for name in names}
    writers.write_table(bucket / TABLE, columns, row_group_size=rows // 8)
    clips = [{"bytes": b"RIFF" + random.bytes(118_000), "path": "clip.wav"} for _ in range(1000)]
    options = writers.as_hugging_face_stores_media(rows_per_page=1)
    writers.write_table(bucket / SPEECH, {"audio": clips}, **options)

    for number in range(4):
        tokens = random.integers(0, 50257, 20_000_000, np.int32)
        columns = {"input_ids": writers.documents(tokens, number, mean_length=1000)}
        path = bucket / TOKEN_TABLES / f"train-{number:05}.parquet"
        writers.write_table(path, columns, row_group_size=1000)
        (bucket / TENFOLD_TOKEN_TABLES).mkdir(exist_ok=True)
        for copy in range(number, 40, 4):
            (bucket / TENFOLD_TOKEN_TABLES / f"train-{copy:05}.parquet").hardlink_to(path)
    _prepare_large(bucket)
    prepare_keyed(bucket)
    stamp.write_text(VERSION)


def long_speech_clip(row: int) -> bytes:
    return b"RIFF" + np.random.default_rng(row).bytes(125_000)


def key_of(shard: int, sample: int) -> str:
    """Its first eight digits always have the same sum, and so a header keeps its checksum."""
    return f"{shard:04}{9999 - shard:04}-{sample:04}"


def prepare_keyed(bucket: Path) -> None:
    """Ten million keys: one shard from the real writer, and copies with its names changed."""
    file = io.BytesIO()
    with webdataset.TarWriter(file, mtime=1) as writer:
        for sample in range(KEYED_SAMPLES):
            writer.write({"__key__": key_of(0, sample), "txt": f"text {sample}"})
    blocks = np.frombuffer(file.getvalue(), np.uint8).reshape(-1, 512).copy()
    for shard in range(REGISTRY_SHARDS):
        blocks[: 2 * KEYED_SAMPLES : 2, :8] = list(key_of(shard, 0)[:8].encode())
        writers.write_file(bucket / KEYED / f"train-{shard:05}.tar", blocks.tobytes())


def _prepare_large(bucket: Path) -> None:
    """Hard links make a corpus of one shard. To a client they are so many different objects."""

    def multiply(original: Path, folder: str, count: int) -> None:
        (bucket / folder).mkdir()
        for number in range(count):
            (bucket / folder / f"train-{number:05}{original.suffix}").hardlink_to(original)

    shard = bucket.parent / "labels.tar"
    with shard.open("wb") as file, webdataset.TarWriter(file, mtime=1) as writer:
        for index in range(REGISTRY_SAMPLES):
            writer.write({"__key__": f"{index:06}", "txt": f"text {index}", "cls": index})
    for count in [REGISTRY_SHARDS // 10, REGISTRY_SHARDS]:
        multiply(shard, f"registry-{count}", count)
    multiply(bucket / TOKEN_TABLES / "train-00000.parquet", MANY_TOKEN_TABLES, REGISTRY_SHARDS)
    (bucket / CROWDED).mkdir()
    for number in range(CROWDED_OBJECTS):
        (bucket / CROWDED / f"{number:09}.jpg").touch()
    clips = [
        {"bytes": long_speech_clip(row), "path": "clip.wav"} for row in range(LONG_SPEECH_ROWS)
    ]
    writers.write_table(bucket / LONG_SPEECH, {"audio": clips})

"""The benchmark's seeded datasets, which are kept between runs."""

import shutil
import tarfile
from pathlib import Path

import numpy as np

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

# Raise it when the data changes.
VERSION = "1"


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
    stamp.write_text(VERSION)

"""shardfs alone, on corpora of a real size."""

import os
import shutil
import subprocess
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector, S3FileSystem

from harness.bench import data
from harness.bench.indexing import index
from harness.bench.runs import Measurement, Run
from harness.bench.workloads import read_through
from harness.servers import ACCESS_KEY, BUCKET, LIKE_S3, REGION, SECRET_KEY

MEMBERS = 2 * data.REGISTRY_SAMPLES
NAME_LENGTH = len("000000.txt")


def registry(shards: int) -> Callable[[Run], None]:
    def scenario(run: Run) -> None:
        title = f"{shards:,} tars"
        index_prefix = index(run, f"registry-{shards}", f"{title}: index")
        pages = run.server.client.get_paginator("list_objects_v2").paginate(
            Bucket=BUCKET, Prefix=index_prefix
        )
        per_member = (
            sum(pages.search("Contents[?!contains(Key, '/train.tar.')].Size")) / (shards * MEMBERS)
            - NAME_LENGTH
        )
        run.measurements.append(
            Measurement(f"{title}: index, less names", run.mount.name, "bytes a member", per_member)
        )

        with run.timed(f"{title}: mount", "s"):
            run.mount.start()
        with run.timed(f"{title}: first sample, worst of 10 shards", "round trips") as first:
            for number in np.random.default_rng(5).choice(shards, 10, replace=False):
                started = time.perf_counter()
                text = (run.mount.members(f"train-{number:05}.tar") / "002500.txt").read_text()
                trips = (time.perf_counter() - started) * 1000 / LIKE_S3["first_byte_ms"]
                first.value = max(first.value, trips)
                run.check(text, "text 2500")

        walked = shards // 10 + 1
        with run.timed(
            f"{title}: list and stat {walked * MEMBERS:,} members", "members/s", walked * MEMBERS
        ):
            folders = (run.mount.members(f"train-{number:05}.tar") for number in range(walked))
            size = sum(entry.stat().st_size for folder in folders for entry in os.scandir(folder))
        run.check(size, walked * sum(len(f"text {n}{n}") for n in range(data.REGISTRY_SAMPLES)))

    return scenario


def shuffled(run: Run) -> None:
    index(run, Path(data.INDEXED[0]).parent.name)
    count = 4000
    for title, first in {"from the start": 0, "resumed": 12_345}.items():
        shutil.rmtree(run.mount.home / "cache")
        run.mount.start()
        folder = run.mount.root / "datasets/shard.tar/shuffled/7"
        with run.timed(f"shuffled, a quarter cached, {title}", "samples/s", count):
            found = [
                [
                    zlib.crc32((folder / f"{at}/sample.{name}").read_bytes())
                    for name in ["jpg", "json"]
                ]
                for at in range(first, first + count)
            ]
        keys = [(folder / f"{at}/__key__").read_text() for at in range(first, first + count)]
        shards = [run.local.members(shard) for shard in data.INDEXED]
        # Each shard has every key, so a sample has to be one of four.
        originals = [
            [
                [zlib.crc32((shard / f"{key}.{name}").read_bytes()) for name in ["jpg", "json"]]
                for shard in shards
            ]
            for key in keys
        ]
        run.check(
            [own in candidates for own, candidates in zip(found, originals, strict=True)],
            [True] * count,
        )
        run.mount.stop()


def random_keys(run: Run) -> None:
    index(run, data.KEYED, "10 million keys: index")
    run.mount.start()
    chosen = np.random.default_rng(6).integers(
        0, [data.REGISTRY_SHARDS, data.KEYED_SAMPLES], (5000, 2)
    )
    folders = [run.mount.root / "datasets/train.tar/by-key" / data.key_of(*pair) for pair in chosen]
    with run.timed("10 million keys: warm 5,000 at random", "s"):
        paths = b"\n".join(map(bytes, folders))
        command = [str(run.mount.build.binary), "warm", "-"]
        subprocess.run(command, input=paths, check=True, stdout=subprocess.DEVNULL)
    texts = [(folder / "sample.txt").read_text() for folder in folders]
    run.check(texts, [f"text {sample}" for _, sample in chosen])
    run.check(
        [(folder / "__key__").read_text() for folder in folders],
        [folder.name for folder in folders],
    )


def crowded_folder(run: Run) -> None:
    with run.timed(f"list and stat a folder of {data.CROWDED_OBJECTS:,} objects", "s"):
        sizes = [entry.stat().st_size for entry in os.scandir(run.mount.file(data.CROWDED))]
    run.check(sizes, [0] * data.CROWDED_OBJECTS)


def series_size(run: Run) -> None:
    with run.timed(f"size of a series of {data.REGISTRY_SHARDS:,} Parquet shards", "s"):
        size = run.mount.tokens(data.MANY_TOKEN_TABLES).stat().st_size
    column = pq.read_table(run.local.file(data.MANY_TOKEN_TABLES) / "train-00000.parquet")[0]
    run.check(size, 2 * data.REGISTRY_SHARDS * len(column.combine_chunks().flatten()))


def series_through(run: Run) -> None:
    workload, folder = "token Parquet read through", data.TENFOLD_TOKEN_TABLES
    with run.timed(workload, "s") as measurement:
        measurement.contender = "pyarrow, converting local files"
        converted = run.local.tokens(folder)
    size = converted.stat().st_size
    expected = read_through(converted, size=size)
    converted.unlink()

    credentials = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "region": REGION}
    store = S3FileSystem(endpoint_override=run.server.url, **credentials)
    with run.timed(workload, "s") as measurement, converted.open("wb") as file:
        measurement.contender = "pyarrow, converting from S3"
        for shard in store.get_file_info(FileSelector(f"{BUCKET}/{folder}")):
            for chunk in pq.read_table(shard.path, filesystem=store)[0].chunks:
                file.write(chunk.flatten().to_numpy().astype(np.uint16).data)
    converted.unlink()

    with run.timed(workload, "s"):
        sums = read_through(run.mount.tokens(folder), size=size)
    run.check(sums, expected)


def audio_column(run: Run) -> None:
    rows = range(data.LONG_SPEECH_ROWS)
    size = run.local.file(data.LONG_SPEECH).stat().st_size
    with run.timed("2 GB of audio in one row group, --memory-limit 512M", "MB/s", size / 1e6):
        found = [zlib.crc32(run.mount.cell(data.LONG_SPEECH, row)) for row in rows]
    run.check(found, [zlib.crc32(data.long_speech_clip(row)) for row in rows])

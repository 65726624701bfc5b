"""shardfs alone, on corpora of a real size."""

import os
import subprocess
import time
import uuid
import zlib
from collections.abc import Callable

import numpy as np
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector, S3FileSystem

from harness import SHARDFS
from harness.bench import data
from harness.bench.contenders import OURS, peak_memory
from harness.bench.runs import Measurement, Run
from harness.bench.workloads import read_through
from harness.servers import ACCESS_KEY, BUCKET, LIKE_S3, REGION, SECRET_KEY, environment

MEMBERS = 2 * data.REGISTRY_SAMPLES
NAME_LENGTH = len("000000.txt")


def registry(shards: int) -> Callable[[Run], None]:
    def scenario(run: Run) -> None:
        title, prefix, shelf = f"{shards:,} tars", f"registry-{shards}", f"indexes/{uuid.uuid4()}"
        run.mount.stop()
        command = [
            str(SHARDFS),
            "index",
            f"s3://{BUCKET}/{prefix}",
            "--to",
            f"s3://{BUCKET}/{shelf}",
        ]
        command += ["--endpoint-url", run.server.url, "--cache-dir", str(run.mount.home / "other")]
        with (
            run.timed(f"{title}: index", "s") as indexing,
            subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL) as process,
        ):
            peak = 0
            while process.poll() is None:
                peak = max(peak, peak_memory(process.pid))
                time.sleep(0.02)
        if process.returncode:
            raise RuntimeError("shardfs index failed")
        indexing.peak_memory = peak
        pages = run.server.client.get_paginator("list_objects_v2").paginate(
            Bucket=BUCKET, Prefix=shelf
        )
        per_member = sum(pages.search("Contents[].Size")) / (shards * MEMBERS) - NAME_LENGTH
        run.measurements.append(
            Measurement(f"{title}: index, less names", OURS, "bytes a member", per_member)
        )
        # Writing back the indexer's cache would slow what follows.
        subprocess.run(["rm", "-r", run.mount.home / "other"], check=True)

        run.mount.prefix, run.mount.options = prefix, ["--index-url", f"s3://{BUCKET}/{shelf}"]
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

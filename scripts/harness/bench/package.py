"""Warm samples through the Python package, against local files."""

import os
import zlib
from unittest import mock

import shardfs
from harness.bench import data
from harness.bench.contenders import LOCAL
from harness.bench.runs import Run
from harness.bench.workloads import read_samples
from harness.servers import BUCKET, environment

WORKLOAD = "5,000 samples through the package, warm"


def warm_samples(run: Run) -> None:
    indexes, local = range(data.IMAGE_COUNT), run.local.members(data.IMAGES)
    expected = read_samples(local, indexes)
    if run.mount.name == LOCAL:
        with run.timed(WORKLOAD, "samples/s", len(indexes)):
            read_samples(local, indexes)
        return
    run.mount.stop()
    with mock.patch.dict(os.environ, environment(), clear=True):
        source = f"s3://{BUCKET}/{data.IMAGES}"
        opened = shardfs.open(
            source, endpoint_url=run.server.url, cache_dir=run.mount.home / "cache"
        )
        samples = opened.dataset("shard.tar", ["sample.jpg", "sample.json"])

        def read() -> list[int]:
            each = map(samples.__getitem__, indexes)
            return [zlib.crc32(it["sample.json"], zlib.crc32(it["sample.jpg"])) for it in each]

        read()
        with run.timed(WORKLOAD, "samples/s", len(indexes)):
            found = read()
    run.check(found, expected)

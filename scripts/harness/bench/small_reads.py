"""Samples that each take a request of their own, over data larger than the cache."""

import os
import time
from pathlib import Path

import numpy as np

from harness import writers
from harness.bench import epoch_data
from harness.bench.corpus import corpus, multiply, shard_name, stored_size
from harness.bench.permutation import sample_at
from harness.bench.readers import SEED, Job, checksum
from harness.bench.runs import Run
from harness.bench.workers import Reader
from harness.bench.workloads import PATIENCE_SECONDS

FIRST_SAMPLES, SIDECAR_CACHE_MIB = 5000, 512
LOOSE_FILES, LOOSE_BYTES, LOOSE_CACHE_MIB = 14_000, 20_000, 64


@corpus("tars-with-sidecars", epoch_data.image_tars)
def tars_with_sidecars(bucket: Path) -> None:
    shards = sorted((bucket / epoch_data.image_tars.key).iterdir())
    folder = bucket / tars_with_sidecars.key
    multiply(shards, folder, len(shards))
    for number in range(len(shards)):
        writers.write_sidecar(folder / shard_name(number, ".tar"))


@corpus("loose")
def loose_files(bucket: Path) -> None:
    random = np.random.default_rng(400)
    for number in range(LOOSE_FILES):
        writers.write_file(bucket / loose_files.key / f"{number:09}.jpg", random.bytes(LOOSE_BYTES))


def first_shuffled(run: Run) -> None:
    key = tars_with_sidecars.key
    run.require_larger(stored_size(run.local.file(key)), SIDECAR_CACHE_MIB << 20)
    source = run.mount.root / "datasets" / key / f"train.tar/shuffled/{SEED}"
    job = Job(str(source), files=("sample.jpg", "sample.json"), samples=FIRST_SAMPLES)
    workload = f"first {FIRST_SAMPLES:,} shuffled samples of tars with sidecars"
    with (
        Reader("plain.positions").started(job, run.mount.home) as read,
        run.timed(workload, "samples/s", FIRST_SAMPLES) as measurement,
    ):
        found = read()
    measurement.bytes_needed = FIRST_SAMPLES * epoch_data.IMAGE_BYTES
    every = epoch_data.checksums(run.local.root, epoch_data.image_tars.key)
    run.check(found, [every[sample_at(at, len(every), SEED)] for at in range(FIRST_SAMPLES)])


def in_listing_order(run: Run) -> None:
    folder, originals = run.mount.file(loose_files.key), run.local.file(loose_files.key)
    run.require_larger(stored_size(originals), LOOSE_CACHE_MIB << 20)
    found = {}
    with run.timed("loose 20 kB files in listing order", "files/s") as measurement:
        # The rate is steady, so a slow contender need not read them all.
        deadline = time.perf_counter() + PATIENCE_SECONDS
        for name in os.listdir(folder):
            found[name] = checksum((folder / name).read_bytes())
            if time.perf_counter() > deadline:
                break
        measurement.amount = len(found)
    measurement.bytes_needed = len(found) * LOOSE_BYTES
    run.check(list(found.values()), [checksum((originals / name).read_bytes()) for name in found])

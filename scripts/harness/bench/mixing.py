"""How well each shuffle mixes a batch, when the data is sorted by label."""

import tarfile
from pathlib import Path

import numpy as np

from harness import writers
from harness.bench.contenders import MOSAIC_PY1BR, MOSAIC_PY1E, WEBDATASET
from harness.bench.corpus import corpus, shard_name
from harness.bench.epochs import STREAMED
from harness.bench.readers import SEED, Job
from harness.bench.runs import Measurement, Run
from harness.bench.workers import Reader
from harness.servers import LIKE_S3

# Samples and shards of ImageNet's size, and enough of them for eight default windows.
SAMPLE_BYTES, SHARD_SAMPLES, SHARDS, LABELS = 100_000, 1000, 80, 1000
SAMPLES = SHARDS * SHARD_SAMPLES
WINDOW_BYTES = 1 << 30
BATCH = 256

TRUE_SHUFFLE = "a true shuffle"
READERS = {
    STREAMED: Reader("plain.keys"),
    WEBDATASET: Reader("with_webdataset.order"),
    MOSAIC_PY1E: Reader("with_mosaic.order"),
    MOSAIC_PY1BR: Reader("with_mosaic.order"),
}


@corpus("sorted-by-label")
def sorted_tars(bucket: Path) -> None:
    """A sample's key is its number. Its content is a hole in the file, and so takes no disk."""
    (bucket / sorted_tars.key).mkdir(parents=True)
    stride = tarfile.BLOCKSIZE * (1 + -(-SAMPLE_BYTES // tarfile.BLOCKSIZE))
    for number in range(SHARDS):
        path = bucket / sorted_tars.key / shard_name(number, ".tar")
        with path.open("wb", buffering=0) as file:
            for index in range(SHARD_SAMPLES):
                member = tarfile.TarInfo(f"{number * SHARD_SAMPLES + index:09}.jpg")
                member.size = SAMPLE_BYTES
                file.seek(index * stride)
                file.write(member.tobuf())
            file.truncate(SHARD_SAMPLES * stride + 2 * tarfile.BLOCKSIZE)
        writers.write_sidecar(path)


def play(run: Run) -> None:
    name = run.mount.name
    if name == TRUE_SHUFFLE:
        order = np.random.default_rng(SEED).permutation(SAMPLES)
    else:
        job = Job(
            str(run.mount.root / "datasets" / sorted_tars.key / f"train.tar/streamed/{SEED}"),
            samples=SAMPLES,
            shard_sizes=(SHARD_SAMPLES,) * SHARDS,
            # Mosaic's shuffles get as much of the cache as shardfs's.
            window_samples=WINDOW_BYTES // SAMPLE_BYTES,
            algorithm={MOSAIC_PY1E: "py1e", MOSAIC_PY1BR: "py1br"}.get(name, ""),
        )
        # Only the order counts here, so the link need not be slow.
        run.server.configure()
        order = READERS[name].run(job, run.mount.home).astype(np.int64)
        run.server.configure(**LIKE_S3)
    run.check(np.sort(order), np.arange(SAMPLES))
    batches = order[: SAMPLES - SAMPLES % BATCH].reshape(-1, BATCH)
    for unit, size in {"labels": SAMPLES // LABELS, "shards": SHARD_SAMPLES}.items():
        distinct = float(np.mean([len(np.unique(batch // size)) for batch in batches]))
        workload = f"distinct {unit} in a batch of {BATCH}"
        run.measurements.append(Measurement(workload, name, unit, distinct))

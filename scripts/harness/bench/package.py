"""Warm samples through the Python package, against local files."""

from harness.bench import data
from harness.bench.contenders import LOCAL
from harness.bench.readers import Job
from harness.bench.runs import Measurement, Run
from harness.bench.workers import Reader
from harness.bench.workloads import read_samples
from harness.servers import BUCKET

WORKLOAD = "5,000 samples through the package, warm"


def warm_samples(run: Run) -> None:
    indexes, local = range(data.IMAGE_COUNT), run.local.members(data.IMAGES)
    expected = read_samples(local, indexes)
    if run.mount.name == LOCAL:
        with run.timed(WORKLOAD, "samples/s", len(indexes)):
            read_samples(local, indexes)
        return
    run.mount.stop()
    job = Job(
        source=f"s3://{BUCKET}/{data.IMAGES}",
        endpoint=run.server.url,
        files=("sample.jpg", "sample.json"),
        samples=len(indexes),
        cache_dir=str(run.mount.home / "cache"),
        series="shard.tar",
    )
    with Reader("with_package.warm_images").started(job, run.mount.home, run.mount.build) as read:
        found = read()
    rate = len(found) / read.usages[0].seconds
    run.measurements.append(Measurement(WORKLOAD, run.mount.name, "samples/s", rate))
    run.check(found, expected)

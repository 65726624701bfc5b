"""`shardfs inspect` on a dozen datasets."""

import json
import shutil
import subprocess
from pathlib import Path

from harness.bench import data, epoch_data
from harness.bench.corpus import corpus, multiply, shard_name
from harness.bench.runs import Run
from harness.servers import BUCKET, environment

KINDS = [epoch_data.image_tables, epoch_data.image_tars, epoch_data.text_tables, data.token_tables]
DATASETS, SHARDS = 12, 8400


@corpus("a-dozen", *KINDS)
def datasets(bucket: Path) -> None:
    for number in range(DATASETS):
        original, folder = min((bucket / KINDS[number % len(KINDS)].key).iterdir()), f"set-{number}"
        first = bucket / datasets.key / folder / shard_name(0, original.suffix)
        first.parent.mkdir(parents=True)
        # A file can have only so many hard links.
        shutil.copy(original, first)
        multiply([first], first.parent, SHARDS)


def inspect(run: Run) -> None:
    run.mount.stop()
    command = [str(run.mount.build.binary), "inspect", "--json", f"s3://{BUCKET}/{datasets.key}"]
    command += ["--endpoint-url", run.server.url, "--cache-dir", str(run.mount.home / "cache")]
    with run.timed(f"inspect {DATASETS} datasets of {DATASETS * SHARDS:,} objects", "s"):
        report = json.loads(subprocess.check_output(command, env=environment()))
    found = [(one["shards"], one["error"]) for one in report["datasets"]]
    run.check(found, [(SHARDS, None)] * DATASETS)

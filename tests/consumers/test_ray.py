"""The Python package under Ray."""

import os
import subprocess
import sys

from harness import PROJECT, writers


def test_ray_data_on_a_local_cluster(dataset, source):
    for number in range(3):
        writers.write_table(dataset / f"t-{number}.parquet", {"n": [number, 10]})
    # Ray looks for a cloud's metadata address, so it gets a network with nothing but loopback.
    command = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command += ["bash", "-euc", 'ip link set lo up && "$@"', "-", sys.executable]
    command += [PROJECT / "examples/ray_data.py", dataset.folder, "t.parquet", "n"]
    settings = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
    assert b"The sum is 33." in subprocess.check_output(command, env=settings, timeout=110)

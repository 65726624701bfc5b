"""The Python package under PyTorch's loaders and torchrun."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader

import shardfs
from harness import PROJECT
from harness.servers import free_port
from support.package import COUNT, numbers, write_images


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_each_sample_once(dataset, source, method):
    write_images(dataset)
    samples = shardfs.open(source()).dataset("s.tar")
    options = {"num_workers": 2, "collate_fn": list, "multiprocessing_context": method}
    for loader in [
        DataLoader(samples, 8, shuffle=True, **options),
        DataLoader(samples.epoch(7), 8, **options),
    ]:
        assert sorted(n for batch in loader for n in numbers(batch)) == list(range(COUNT))


def torchrun(ranks, url, checkpoint):
    command = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    command += ["--master-port", str(free_port())]
    command += ["--nproc-per-node", str(ranks), PROJECT / "examples/train_and_resume.py"]
    settings = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    arguments = [*command, url, "s.tar", checkpoint]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=settings)


def descendants(pid):
    for task in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{task}/children") as children:
            for child in map(int, children.read().split()):
                yield child
                yield from descendants(child)


@pytest.mark.parametrize("later_ranks", [2, 1])
def test_a_killed_job_resumes_with_no_sample_lost_or_repeated(dataset, source, server, later_ranks):
    write_images(dataset)
    url, checkpoint = source(), dataset.home / "checkpoint.pt"
    with torchrun(2, url, checkpoint) as job:
        assert job.stdout.readline() == "10 samples\n"
        for pid in [job.pid, *descendants(job.pid)]:
            os.kill(pid, signal.SIGKILL)
    assert 0 < torch.load(checkpoint, weights_only=False)["model"].sum() < COUNT
    with torchrun(later_ranks, url, checkpoint) as job:
        assert job.stdout.readlines()[-1] == f"{COUNT} samples\n"
    assert job.returncode == 0
    assert torch.load(checkpoint, weights_only=False)["model"][:COUNT].tolist() == [1] * COUNT

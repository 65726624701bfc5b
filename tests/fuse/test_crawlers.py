"""Programs that walk the whole mount."""

import shutil
import subprocess
import sys

import pytest

from harness.writers import image_samples, write_shard
from support import run


@pytest.fixture
def shards(dataset):
    for number in range(10):
        write_shard(dataset / f"shard-{number}.tar", image_samples(number, 2, 100))
    return dataset


def test_a_walk_from_the_root_is_warned_of_once_by_name(shards):
    mount = shards.mount()
    run("find", mount.path, "-maxdepth", "3")
    [warning] = mount.stats()["last_warnings"]
    assert warning["cause"].startswith("find (process ")
    assert "point it at files/" in warning["cause"]
    assert mount.log().count("is walking the whole mount") == 1


def test_a_walk_of_one_tree_is_not(shards):
    whole, one_tree = shards.mount(), shards.mount("--tree", "samples")
    run("ls", whole.path)
    for mount, folder in [(whole, whole / "samples"), (one_tree, one_tree.path)]:
        assert len(run("find", folder, "-name", "*.jpg").splitlines()) == 20
        assert mount.stats()["last_warnings"] == []


def test_an_indexer_cannot_list_the_root(shards, server):
    mount = shards.mount()
    indexer = shutil.copy(shutil.which("find"), shards.home / "updatedb.plocate")
    outcome = subprocess.run([indexer, mount.path], capture_output=True, timeout=60)
    assert outcome.stdout.splitlines() == [bytes(mount.path)]
    assert outcome.returncode == 1
    assert server.take_gets() == []


THREADED_INDEXER = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

def crawl():
    Path("/proc/thread-self/comm").write_text("Thread (pooled)")
    os.listdir(sys.argv[1])

Path("/proc/self/comm").write_text("baloo_file")
print(type(ThreadPoolExecutor().submit(crawl).exception()).__name__)
"""


def test_nor_can_its_worker_threads(shards):
    mount = shards.mount()
    assert run(sys.executable, "-c", THREADED_INDEXER, mount.path).split() == [b"PermissionError"]

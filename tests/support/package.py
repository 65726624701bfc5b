"""Lets the Python package reach the test's server, here and in child processes."""

import os

import pytest

from harness import BUILD, PROJECT, writers
from harness.servers import environment

SHARDS, SHARD_SAMPLES = 4, 50
COUNT = SHARDS * SHARD_SAMPLES


@pytest.fixture
def source(dataset, monkeypatch):
    """A function that uploads what the test has written, and returns its URL."""
    settings = environment(
        SHARDFS_ENDPOINT_URL=dataset.server.url,
        XDG_CACHE_HOME=str(dataset.home / "cache"),
        XDG_STATE_HOME=str(dataset.home / "state"),
        PATH=f"{BUILD}:{os.environ['PATH']}",
        PYTHONPATH=str(PROJECT / "python"),
    )
    for name in set(os.environ) - set(settings):
        monkeypatch.delenv(name)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)

    def upload():
        dataset.upload()
        return dataset.url

    return upload


def write_images(dataset, size=2000):
    """Writes the series `s.tar`, and returns its samples as the package gives them."""
    expected = []
    for number in range(SHARDS):
        samples = list(writers.image_samples(number, SHARD_SAMPLES, size, number * SHARD_SAMPLES))
        writers.write_sidecar(writers.write_shard(dataset / f"s-{number}.tar", samples))
        expected += [
            {
                "__key__": sample["__key__"].encode(),
                "sample.jpg": sample["jpg"],
                "sample.json": b'{"label": %d}' % sample["json"]["label"],
            }
            for sample in samples
        ]
    return expected


def numbers(samples):
    return [int(sample["__key__"]) for sample in samples]

"""Readers that wait: through an outage, under signals, and until they are killed."""

import errno
import signal
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.mounts import wait_until
from harness.writers import image_samples, write_file, write_shard
from support import OUTAGE, fails_with, members, noise
from support.mocks import bucket, refusal
from support.survival import held, read_afresh

CONTENT = noise(3_000_000)
READER = """
import mmap, os, signal, sys, zlib
signal.signal(signal.SIGUSR1, lambda *_: None)
way, path = sys.argv[1:]
print(flush=True)
with open(path, "rb") as file:
    if way == "read":
        content = file.read()
    else:
        content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        content.madvise(mmap.MADV_RANDOM if way == "random faults" else mmap.MADV_NORMAL)
    print(zlib.crc32(content))
"""


@contextmanager
def reading(way, path):
    with subprocess.Popen(
        [sys.executable, "-c", READER, way, path], stdout=subprocess.PIPE
    ) as reader:
        try:
            reader.stdout.readline()
            yield reader
        finally:
            reader.kill()


def has_read_content(reader):
    return int(reader.communicate(timeout=30)[0]) == zlib.crc32(CONTENT)


def test_a_long_outage_is_waited_out_and_the_cache_serves_meanwhile(dataset, server):
    for name in ["read", "mapped", "cached", "unlisted/read"]:
        write_file(dataset / name, CONTENT)
    shard = write_shard(dataset / "shards/a.tar", image_samples(1, 10, 10_000))
    mount = dataset.mount("--refresh", "1s")
    cached = {
        "files/cached": CONTENT,
        "samples/shards/a.tar/000003.jpg": members(shard)["000003.jpg"],
    }
    for path in cached:
        (mount / path).read_bytes()
    server.configure(**OUTAGE)
    with (
        reading("read", mount / "files/read") as plain,
        reading("faults", mount / "files/mapped") as mapped,
        reading("read", mount / "files/unlisted/read") as looking_up,
    ):
        readers = [plain, mapped, looking_up]
        # This comes after every timeout of a request, and after the longest pause between two.
        report = f"/files/mapped: process {mapped.pid} has waited 15 seconds"

        def cache_serves_until_the_report():
            is_reported = report in mount.log()
            for path, content in cached.items():
                with held([mount / path]) as [file]:
                    assert read_afresh(file) == content
            return is_reported

        wait_until(cache_serves_until_the_report, seconds=60, interval=0.5)
        assert [reader.poll() for reader in readers] == [None] * 3
        server.configure()
        assert all(map(has_read_content, readers))
    assert mount.stats()["errors"] == 0


def test_a_connection_that_goes_silent_is_replaced(dataset, server):
    dataset.put("a", b"content")
    mount = dataset.mount()
    server.configure(faults=[{"on": "get", "fault": {"stall_ms": 600_000}, "times": 1}])
    assert (mount / "files/a").read_bytes() == b"content"
    assert mount.stats()["retried_requests"] == 1


@pytest.mark.parametrize("way", ["lookup", "read", "faults", "random faults"])
def test_a_waiting_reader_outlives_a_harmless_signal_and_can_be_killed(dataset, server, way):
    for folder in "abc":
        write_file(dataset / folder / "file", CONTENT)
    mount = dataset.mount()
    paths = [mount / "files" / folder / "file" for folder in "abc"]
    if way != "lookup":
        assert all(map(Path.exists, paths))
    server.configure(**OUTAGE)
    with (
        reading(way, paths[0]) as survivor,
        reading(way, paths[1]) as killed,
        reading(way, paths[2]) as terminated,
    ):
        wait_until(lambda: mount.stats()["retried_requests"] > 18)
        for reader in [survivor, killed]:
            reader.send_signal(signal.SIGUSR1)
        time.sleep(0.3)
        killed.kill()
        terminated.terminate()
        assert (killed.wait(10), terminated.wait(10)) == (-signal.SIGKILL, -signal.SIGTERM)
        server.configure()
        assert has_read_content(survivor)
    assert paths[1].read_bytes() == CONTENT


def test_an_archived_object_fails_at_once_with_the_cause(dataset):
    def refuse(call):
        return "range" in call.headers and refusal(403, "InvalidObjectState")

    store = dataset.serve(bucket({"a": b"cold"}, refuse))
    mount = dataset.mount(source="s3://bucket", endpoint=store.url)
    with fails_with(errno.EACCES):
        (mount / "files/a").read_bytes()
    stats = mount.stats()
    assert (stats["retried_requests"], "archived" in stats["last_errors"][0]["cause"]) == (0, True)

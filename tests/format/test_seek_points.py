"""Gzipped shards that are larger than the cache."""

import gzip
import os
import random
import subprocess
from functools import cache

import pytest

from harness.writers import write_file
from support import assert_damage, noise, write_tar
from support.large_series import fetched
from support.traffic import total

CACHE = ["--cache-size", "24M"]
COUNT, SIZE = 600, 100_000


def member(number):
    """Its start repeats the end of the one before, so that decoding needs the window."""
    own, previous = (noise(SIZE // 2, seed) for seed in [number + 1, number])
    return previous[-20_000:] + own[:30_000].hex().encode() + own[-20_000:]


@pytest.fixture(scope="module")
def tar(tmp_path_factory):
    entries = [(f"{number:04}.bin", member(number)) for number in range(COUNT)]
    return write_tar(tmp_path_factory.mktemp("large") / "a.tar", entries)


@cache
def by_gzip(tar):
    return subprocess.check_output(["gzip", "-1", "-c", tar])


def in_members(tar):
    """As bgzip writes, with an empty member and padding at the end."""
    content, step = tar.read_bytes(), 65_280
    parts = [gzip.compress(content[at : at + step], 1) for at in range(0, len(content), step)]
    return b"".join(parts) + gzip.compress(b"") + bytes(100)


def in_stored_blocks(tar):
    return gzip.compress(tar.read_bytes(), 0)


@pytest.mark.parametrize("compress", [by_gzip, in_members, in_stored_blocks])
def test_after_an_index_a_member_costs_its_spans_and_a_pass_its_bytes(
    dataset, server, tar, compress
):
    stored = len(write_file(dataset / "a.tar.gz", compress(tar)).read_bytes())
    assert dataset.run("index", "--cache-dir", dataset.home / "other", *CACHE).returncode == 0
    mount = dataset.mount(*CACHE, "--fill", "never")
    for number in random.Random(0).sample(range(COUNT), 3):
        server.take_requests()
        assert (mount / f"samples/a.tar.gz/{number:04}.bin").read_bytes() == member(number)
        # Two spans of 2 MiB, their windows, and at first the indexes.
        assert total(fetched(server, mount)) < 4_600_000
    server.take_requests()
    mount = dataset.mount(*CACHE, "--cache-dir", dataset.home / "third")
    for number in range(COUNT):
        assert (mount / f"samples/a.tar.gz/{number:04}.bin").read_bytes() == member(number)
    assert total(fetched(server, mount)) < 1.15 * stored


def test_with_no_index_the_cache_keeps_the_points(dataset, server, tar):
    write_file(dataset / "a.tar.gz", by_gzip(tar))
    assert dataset.run("cat", "samples/a.tar.gz/0599.bin", *CACHE).stdout == member(599)
    server.take_requests()
    mount = dataset.mount(*CACHE)
    assert (mount / "samples/a.tar.gz/0007.bin").read_bytes() == member(7)
    assert total(fetched(server, mount)) < 4_600_000


def test_lines_that_compress_well_are_read_in_any_order(dataset):
    lines = [b'{"row":%d,"text":"%s"}' % (row, b"word " * 4000) for row in range(3000)]
    write_file(dataset / "a.jsonl.gz", gzip.compress(b"\n".join(lines)))
    series = dataset.mount("--cache-size", "48M") / "datasets/a.jsonl"
    for row in [2999, 0, 1500]:
        assert (series / f"by-index/{row}/row.json").read_bytes() == lines[row]


def test_damage_is_found_by_the_pass_and_in_a_stored_window(dataset, tar):
    whole = bytearray(by_gzip(tar))
    write_file(dataset / "a.tar.gz", whole)
    assert dataset.run("index", *CACHE, source=dataset.folder).returncode == 0
    index = max(dataset.folder.rglob("a.tar.gz.*"), key=lambda path: path.stat().st_size)
    index.write_bytes(index.read_bytes()[:-100] + bytes(100))
    write_file(dataset / "cut.tar.gz", whole[:-5_000_000])
    whole[-5] ^= 1
    write_file(dataset / "flipped.tar.gz", whole)
    mount = dataset.mount_locally(*CACHE, "--cache-dir", dataset.home / "other")
    last = mount / "samples/a.tar.gz/0599.bin"
    assert_damage(mount, last.read_bytes, index.name, "fails its checksum")
    assert (mount / "samples/cut.tar.gz/0400.bin").read_bytes() == member(400)
    for name, cause in {
        "cut.tar.gz": "ends inside",
        "flipped.tar.gz": "cannot be unpacked",
    }.items():
        assert_damage(mount, lambda name=name: os.listdir(mount / "samples" / name), name, cause)

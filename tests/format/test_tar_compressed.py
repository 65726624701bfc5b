import errno
import gzip
import os

import pyarrow as pa
import pytest
import pyzstd

from harness.mounts import contents
from harness.writers import image_samples, write_file, write_shard, write_sidecar
from support import assert_damage, fails_with, members, noise


def compressed(content, codec):
    """In two streams, as parallel compressors write."""
    halves = [content[: len(content) // 2], content[len(content) // 2 :]]
    return b"".join(pa.compress(half, codec, asbytes=True) for half in halves)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.tar.gz", "gzip"), ("a.tgz", "gzip"), ("a.tar.zst", "zstd"), ("a.tar", "gzip")],
)
def test_a_compressed_shard_is_unpacked_once_and_again_if_evicted(dataset, server, name, codec):
    plain = write_shard(dataset.home / "plain.tar", image_samples(1, 200, 50_000))
    stored = write_file(dataset / name, compressed(plain.read_bytes(), codec)).stat().st_size
    assert contents(dataset.mount() / "samples" / name) == members(plain)
    assert stored <= sum(get.bytes for get in server.take_gets()) < 1.3 * stored
    assert contents(dataset.mount() / "samples" / name) == members(plain)
    assert server.take_gets() == []
    for segment in (dataset.home / "cache").rglob("*.1"):
        segment.unlink()
    assert contents(dataset.mount() / "samples" / name) == members(plain)


def test_a_compressed_shard_that_is_cut_spoiled_or_too_large(dataset):
    plain = write_shard(dataset.home / "plain.tar", image_samples(1, 20, 50_000))
    whole = gzip.compress(plain.read_bytes())
    write_file(dataset / "cut.tgz", whole[:600_000])
    write_file(dataset / "trailer.tgz", whole[:-4])
    write_file(dataset / "flipped.tgz", whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:])
    write_file(dataset / "large.tzst", pyzstd.compress(bytes(20 << 20)))
    mount = dataset.mount("--cache-size", "16M")
    assert (mount / "samples/cut.tgz/000003.jpg").read_bytes() == members(plain)["000003.jpg"]
    for name, cause in {
        "cut.tgz": "ends inside member 000011.jpg",
        "trailer.tgz": "compressed stream is cut short",
        "flipped.tgz": "cannot be unpacked",
        "large.tzst": "raise --cache-size",
    }.items():
        assert_damage(mount, lambda name=name: os.listdir(mount / "samples" / name), name, cause)
    with fails_with(errno.EIO):
        (mount / "samples/flipped.tgz/000000.jpg").read_bytes()


def seekable(path, content):
    with pyzstd.SeekableZstdFile(path, "w", max_frame_content_size=100_001) as file:
        file.write(content)
    return path


@pytest.mark.parametrize("index", ["sidecar", "stored"])
def test_an_indexed_seekable_shard_costs_only_a_members_frames(dataset, server, index):
    plain = write_shard(dataset / "a.tar", image_samples(1, 200, 50_000))
    seekable(dataset / "a.tar.zst", plain.read_bytes())
    if index == "sidecar":
        write_sidecar(plain)
    else:
        plain = plain.rename(dataset.home / plain.name)
        assert dataset.run("index", "--cache-dir", dataset.home / "other").returncode == 0
    mount, expected = dataset.mount(), members(plain)
    server.take_requests()
    assert (mount / "samples/a.tar.zst/000117.jpg").read_bytes() == expected["000117.jpg"]
    assert sum(get.bytes for get in server.take_gets()) < 600_000
    assert contents(mount / "samples/a.tar.zst") == expected
    assert mount.stats()["warnings"] == 0


def test_seekable_shards_that_are_joined_or_spoiled(dataset):
    first, second = (
        write_shard(dataset.home / f"{n}.tar", image_samples(n, 20, 50_000, 20 * n)) for n in [0, 1]
    )
    packed = [
        seekable(dataset.home / "x", tar.read_bytes()).read_bytes() for tar in [first, second]
    ]
    write_file(dataset / "joined.tar.zst", b"".join(packed))
    frame = packed[0].index(b"\x28\xb5\x2f\xfd", 450_000)
    write_file(dataset / "spoiled.tar.zst", packed[0][:frame] + b"?" + packed[0][frame + 1 :])
    write_file(dataset / "spoiled.tar.idx", write_sidecar(first).read_bytes())
    mount = dataset.mount()
    assert contents(mount / "samples/joined.tar.zst") == members(first) | members(second)
    spoiled = mount / "samples/spoiled.tar.zst"
    assert (spoiled / "000003.jpg").read_bytes() == members(first)["000003.jpg"]
    cause = f"frame at offset {frame:,} cannot be unpacked"
    assert_damage(mount, (spoiled / "000010.jpg").read_bytes, "spoiled.tar.zst", cause)


def test_a_shard_that_unpacks_to_too_much_is_refused(dataset):
    with pyzstd.SeekableZstdFile(
        dataset / "a.tar.zst", "w", max_frame_content_size=1 << 26
    ) as file:
        for _ in range(17):
            file.write(bytes(1 << 26))
    mount = dataset.mount()
    assert_damage(mount, lambda: os.listdir(mount / "samples/a.tar.zst"), "a.tar.zst", "1000 times")


def test_gzip_padded_with_zeros_as_bsdtar_writes_to_a_pipe(dataset):
    plain = write_shard(dataset.home / "plain.tar", image_samples(1, 3, 500))
    write_file(dataset / "a.tgz", gzip.compress(plain.read_bytes()).ljust(10_240, b"\0"))
    assert contents(dataset.mount() / "samples/a.tgz") == members(plain)


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_an_unfinished_download_gives_no_made_up_member(dataset, codec):
    texts = ({"__key__": str(number), "txt": noise(5000, number).hex()} for number in range(20))
    plain = write_shard(dataset.home / "plain.tar", texts).read_bytes()
    whole = pa.compress(plain, codec, asbytes=True)
    write_file(dataset / "a.tar", whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    mount = dataset.mount()
    assert_damage(mount, (mount / "samples/a.tar/10.txt").read_bytes, "a.tar", "upload it again")

"""bzip2 and xz around whole shards."""

import bz2
import json
import lzma
import os

import pytest

from harness.mounts import contents
from harness.writers import image_samples, write_file, write_shard
from support import assert_damage, members, names, run

CODECS = {"bz2": bz2, "xz": lzma}


@pytest.mark.parametrize("suffix", CODECS)
def test_tars_and_lines_are_read_whole_joined_or_padded(dataset, suffix):
    plain = write_shard(dataset.home / "plain.tar", image_samples(1, 20, 50_000))
    compress, content = CODECS[suffix].compress, plain.read_bytes()
    write_file(dataset / f"a.tar.{suffix}", compress(content))
    joined = compress(content[:300_000]) + compress(content[300_000:]) + bytes(512)
    write_file(dataset / f"b.t{suffix}", joined)
    write_file(dataset / f"rows-0.jsonl.{suffix}", compress(b'{"a":1}\n{"a":2}\n'))
    mount = dataset.mount()
    for name in [f"a.tar.{suffix}", f"b.t{suffix}"]:
        assert contents(mount / "samples" / name) == members(plain)
    assert (mount / "datasets/rows.jsonl/by-index/1/row.json").read_bytes() == b'{"a":2}'


@pytest.mark.parametrize("suffix", CODECS)
def test_a_cut_or_spoiled_stream_is_named(dataset, suffix):
    plain = write_shard(dataset.home / "plain.tar", image_samples(1, 40, 50_000))
    whole = bytearray(CODECS[suffix].compress(plain.read_bytes()))
    write_file(dataset / f"cut.tar.{suffix}", whole[:-300_000])
    whole[5000] ^= 1
    write_file(dataset / f"flipped.tar.{suffix}", whole)
    mount = dataset.mount()
    for stem, cause in {"cut": "upload it again", "flipped": "cannot be unpacked"}.items():
        name = f"{stem}.tar.{suffix}"
        assert_damage(mount, lambda name=name: os.listdir(mount / "samples" / name), name, cause)


@pytest.mark.parametrize("options", [[], ["--series", "shard.tar=shard-*"]])
def test_shards_are_one_series_whatever_their_codec(dataset, options):
    def shard(number):
        return write_shard(dataset.home / "a.tar", image_samples(number, 3, 100, 3 * number))

    write_file(dataset / "shard-1.tar", shard(1).read_bytes())
    write_file(dataset / "shard-0.tar.xz", lzma.compress(shard(0).read_bytes()))
    run("split", "-n2", shard(2), dataset / "shard-2.tar.part-")
    mount = dataset.mount(*options)
    assert names(mount / "datasets") == ["shard.tar"]
    info = json.loads((mount / "datasets/shard.tar/info.json").read_bytes())
    shards = [(shard["name"], shard["samples"]) for shard in info["shards"]]
    assert shards == [("shard-0.tar.xz", 3), ("shard-1.tar", 3), ("shard-2.tar", 3)]

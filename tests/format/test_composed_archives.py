"""Split archives, and archives within archives."""

import errno
import gzip
import json
import os
import zipfile

import pytest

from harness.mounts import contents
from harness.writers import image_samples, write_file, write_shard
from support import assert_damage, fails_with, members, names, run, write_tar
from support.survival import clear_cache, held, read_afresh
from support.traffic import take_bytes


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def plain(dataset):
    return write_shard(dataset.home / "plain.tar", image_samples(1, 40, 20_000))


@pytest.mark.parametrize(
    ("name", "joint", "options"),
    [
        ("x.tar.gz", ".part", []),
        ("x.tar.gz", ".part-", ["-d"]),
        ("x.tar", ".", []),
        ("x.tar", ".", ["-d"]),
        ("x.zip", ".", ["--numeric-suffixes=1", "-a3"]),
    ],
)
def test_parts_are_one_archive(dataset, plain, name, joint, options):
    whole = {
        "x.tar": plain,
        "x.tar.gz": write_file(dataset.home / "x", gzip.compress(plain.read_bytes())),
        "x.zip": write_zip(dataset.home / "z", members(plain)),
    }[name]
    # Over 90 parts, so that the counter of digits grows longer.
    run("split", "-b7001", *options, whole, dataset / f"{name}{joint}")
    mount = dataset.mount()
    assert (names(mount / "files"), names(mount / "samples")) == (names(dataset.folder), [name])
    assert contents(mount / "samples" / name) == members(plain)
    sample = mount / "datasets" / name.removesuffix(".gz") / "by-key/000039/sample.jpg"
    with held([sample]) as [file]:
        clear_cache(mount)
        mount.crash()
        assert read_afresh(file) == members(plain)["000039.jpg"]
    report = json.loads(dataset.run("verify", "--json").stdout)
    assert (report["objects"], report["samples"]) == (len(names(dataset.folder)), 40)


def test_after_an_index_a_member_costs_its_range_and_a_replaced_part_is_stale(
    dataset, server, plain
):
    run("split", "-n3", plain, dataset / "x.tar.")
    assert dataset.run("index", "--cache-dir", dataset.home / "other").returncode == 0
    server.take_requests()
    mount = dataset.mount()
    assert (mount / "samples/x.tar/000020.jpg").read_bytes() == members(plain)["000020.jpg"]
    assert take_bytes(server, mount) < 50_000
    dataset.put("x.tar.ac", bytes((dataset / "x.tar.ac").stat().st_size))
    with fails_with(errno.ESTALE):
        (mount / "samples/x.tar/000035.jpg").read_bytes()


@pytest.mark.parametrize(
    ("missing", "cause"),
    [("aa", "lacks its part x.tar.partaa"), ("ab", "lacks its part x.tar.partab"), ("ac", "ends")],
)
def test_a_missing_part_is_named(dataset, plain, missing, cause):
    run("split", "-n3", plain, dataset / "x.tar.part")
    (dataset / f"x.tar.part{missing}").unlink()
    mount = dataset.mount()
    subject = "x.tar (in parts up to x.tar.partab)" if missing == "ac" else "x.tar"
    assert_damage(mount, lambda: os.listdir(mount / "samples/x.tar"), subject, cause)
    assert dataset.run("verify").returncode == 1


def test_parts_that_are_whole_tars_are_joined_and_whole_zips_are_refused(dataset):
    for number, name in enumerate("ab"):
        write_tar(dataset / f"x.tar.{number:02}", [(name, b"content")])
        write_zip(dataset / f"x.zip.{number:02}", {name: b"content"})
    mount = dataset.mount()
    assert contents(mount / "samples/x.tar") == {"a": b"content", "b": b"content"}
    assert_damage(mount, lambda: os.listdir(mount / "samples/x.zip"), "x.zip.01)", "whole zips")


@pytest.fixture
def inner(dataset):
    """An outer tar with a tar, a gzipped tar and a zip. Gives each one's members."""
    tars = [
        write_shard(dataset.home / f"{n}.tar", image_samples(n, 30, 50_000, 30 * n))
        for n in range(3)
    ]
    archives = {
        "n10.tar": tars[0].read_bytes(),
        "n9.tar.gz": gzip.compress(tars[1].read_bytes()),
        "more/z.zip": write_zip(dataset.home / "z", members(tars[2])).read_bytes(),
    }
    write_tar(dataset / "train.tar", [*archives.items(), ("README", b"text")])
    return dict(zip(archives, map(members, tars), strict=True))


def test_an_archive_within_another_is_a_file_unless_asked_for(dataset, inner):
    assert (dataset.mount() / "samples/train.tar/n10.tar").is_file()
    mount = dataset.mount("--nested")
    outer = mount / "samples/train.tar"
    kinds = {entry.name: entry.is_dir() for entry in os.scandir(outer)}
    assert kinds == {"n10.tar": True, "n9.tar.gz": True, "more": True, "README": False}
    assert {name: contents(outer / name) for name in inner} == inner
    with held([outer / "more/z.zip/000070.jpg"]) as [file]:
        clear_cache(mount)
        mount.crash()
        assert read_afresh(file) == inner["more/z.zip"]["000070.jpg"]


def test_the_inner_archives_are_one_dataset_read_by_ranges(dataset, server, inner):
    assert dataset.run("index", "--nested", "--cache-dir", dataset.home / "other").returncode == 0
    server.take_requests()
    mount = dataset.mount("--nested")
    series = mount / "datasets/train.tar"
    shards = json.loads((series / "info.json").read_bytes())["shards"]
    assert [shard["name"] for shard in shards] == [f"train.tar/{name}" for name in reversed(inner)]
    assert (series / "by-index/65/sample.jpg").read_bytes() == inner["n10.tar"]["000005.jpg"]
    assert take_bytes(server, mount) < 100_000
    keys = [(series / f"streamed/1/{position}/__key__").read_text() for position in range(90)]
    assert sorted(keys) == [f"{number:06}" for number in range(90)]
    assert "has 1 files besides its archives" in mount.log()
    assert json.loads(dataset.run("verify", "--nested", "--json").stdout)["samples"] == 90


def test_an_archive_that_the_outer_one_compresses_is_refused_by_name(dataset, plain):
    outer = write_tar(dataset.home / "outer.tar", [("a.tar", plain.read_bytes())])
    write_file(dataset / "outer.tgz", gzip.compress(outer.read_bytes()))
    mount = dataset.mount("--nested")
    folder = mount / "samples/outer.tgz/a.tar"
    assert_damage(mount, lambda: os.listdir(folder), "outer.tgz/a.tar", "without --nested")

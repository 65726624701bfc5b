import stat
import zipfile

import numpy as np
import pytest

from harness.mounts import contents
from support import assert_damage, noise

LINK = (stat.S_IFLNK | 0o777) << 16


def write_zip(path, entries, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in entries:
            archive.writestr(name, content)
    return path


def entry(name, **fields):
    info = zipfile.ZipInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_archive_is_what_extracting_leaves(dataset):
    entries = [
        ("empty/", ""),
        ("./a/猫.txt", "old"),
        ("a/猫.txt", "new"),
        ("/nothing", ""),
        ("../out", "x"),
        (entry("inside", external_attr=LINK), "a/猫.txt"),
        (entry("outside", external_attr=LINK), "/etc/passwd"),
        (entry("from\\windows.txt", create_system=0), "w"),
    ]
    write_zip(dataset / "t.zip", entries, zipfile.ZIP_DEFLATED)
    write_zip(dataset / "empty.zip", [])
    mount = dataset.mount()
    assert contents(mount / "samples/t.zip") == {
        "empty": None,
        "a": None,
        "a/猫.txt": b"new",
        "nothing": b"",
        "inside": "a/猫.txt",
        "from": None,
        "from/windows.txt": b"w",
    }
    assert contents(mount / "samples/empty.zip") == {}
    assert all(name in mount.log() for name in ["../out", "outside"])


class Pipe:
    """Cannot seek, so that sizes and checksums follow the data."""

    def __init__(self, file):
        self.write, self.flush = file.write, file.flush


def test_streamed_after_a_program_and_with_a_comment(dataset):
    with (dataset / "t.zip").open("wb") as file:
        file.write(b"#!/bin/sh\n" * 50)
        with zipfile.ZipFile(Pipe(file), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.comment = b"c" * 60_000
            archive.writestr("a", "content")
    assert contents(dataset.mount() / "samples/t.zip") == {"a": b"content"}


def test_zip64_by_count_and_by_offset(dataset):
    write_zip(dataset / "many.zip", [(f"{number}.txt", str(number)) for number in range(70_000)])
    with (dataset / "far.zip").open("wb") as file:
        file.seek(5 << 30)
        write_zip(file, [("far", "beyond 4 GiB")])
    mount = dataset.mount_locally()
    assert (mount / "datasets/many.zip/by-index/69999/sample.txt").read_text() == "69999"
    assert contents(mount / "samples/far.zip") == {"far": b"beyond 4 GiB"}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_array_in_an_npz_can_be_mapped(dataset, save):
    arrays = {"large": np.arange(3_000_000) % 1000, "small": np.eye(3)}
    save(dataset / "t.npz", **arrays)
    folder = dataset.mount() / "samples/t.npz"
    for name, array in arrays.items():
        assert np.array_equal(np.load(folder / f"{name}.npy", mmap_mode="r"), array)


def test_a_member_that_cannot_be_read_fails_alone(dataset):
    with zipfile.ZipFile(path := dataset / "t.zip", "w") as archive:
        for name in ["flipped", "moved", "secret", "sound"]:
            archive.writestr(name, name.upper())
        archive.writestr("bzip2", noise(99), zipfile.ZIP_BZIP2)
        archive.writestr(entry("link", external_attr=LINK), "sound", zipfile.ZIP_LZMA)
        archive.getinfo("secret").flag_bits |= 1
        archive.getinfo("moved").header_offset += 1
    path.write_bytes(path.read_bytes().replace(b"FLIPPED", b"FLOPPED"))
    mount = dataset.mount()
    causes = {
        "flipped": "fails its checksum",
        "moved": "is not where",
        "secret": "is encrypted",
        "bzip2": "is compressed with",
    }
    for name, cause in causes.items():
        assert_damage(
            mount, (mount / "samples/t.zip" / name).read_bytes, "t.zip", f"{name} {cause}"
        )
    assert (mount / "samples/t.zip/sound").read_text() == "SOUND"

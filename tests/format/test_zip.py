import os
import stat
import struct
import zipfile
import zlib

import numpy as np
import pytest
from backports.zstd import zipfile as zstd_zipfile

from harness.mounts import contents
from harness.writers import write_file
from support import assert_damage, noise, run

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
        archive.writestr("ppmd", noise(99))
        archive.getinfo("ppmd").compress_type = 98
        archive.writestr(entry("link", external_attr=LINK), "sound")
        archive.getinfo("link").compress_type = 98
        archive.getinfo("secret").flag_bits |= 1
        archive.getinfo("moved").header_offset += 1
    path.write_bytes(path.read_bytes().replace(b"FLIPPED", b"FLOPPED"))
    mount = dataset.mount()
    causes = {
        "flipped": "fails its checksum",
        "moved": "is not where",
        "secret": "is encrypted",
        "ppmd": "is compressed with",
    }
    for name, cause in causes.items():
        assert_damage(
            mount, (mount / "samples/t.zip" / name).read_bytes, "t.zip", f"{name} {cause}"
        )
    assert (mount / "samples/t.zip/sound").read_text() == "SOUND"


@pytest.mark.parametrize(
    "method", ["Deflate64", "LZMA", "BZip2", "zipfile LZMA", "zipfile ZSTANDARD"]
)
def test_other_methods_give_their_bytes_and_damage_is_caught(dataset, method):
    # Deflate64 alone reaches back this far.
    files = {"far": noise(50_000) * 40, "small": b"abc" * 99, "empty": b""}
    path, (writer, _, name) = dataset / "t.zip", method.rpartition(" ")
    if writer:
        with zstd_zipfile.ZipFile(path, "w", getattr(zstd_zipfile, f"ZIP_{name}")) as archive:
            for member, content in files.items():
                archive.writestr(member, content)
    else:
        inputs = [write_file(dataset.home / member, content) for member, content in files.items()]
        run("7z", "a", "-tzip", f"-mm={method}", path, *inputs)
    far = zipfile.ZipFile(path).getinfo("far")
    assert far.compress_type not in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]
    spoiled = bytearray(path.read_bytes())
    spoiled[far.header_offset + 9000] ^= 1
    write_file(dataset / "spoiled.zip", spoiled)
    mount = dataset.mount()
    assert contents(mount / "samples/t.zip") == files
    assert_damage(
        mount, (mount / "samples/spoiled.zip/far").read_bytes, "spoiled.zip", "member far"
    )


def write_as_macos_does(path, sizes):
    """With no zip64 records, and sizes and offsets cut to 32 bits. Large members are holes."""
    directory, low = b"", 0xFFFF_FFFF
    with path.open("wb") as file:
        for name, size in sizes.items():
            content, offset = name.encode() * (size == len(name)), file.tell()
            fields = (20, 0, 0, 0, 33, zlib.crc32(content), size & low, size & low, len(name), 0)
            file.write(struct.pack("<4s5H3I2H", b"PK\3\4", *fields) + name.encode() + content)
            file.seek(size - len(content), os.SEEK_CUR)
            entry = struct.pack("<4s6H3I5H2I", b"PK\1\2", 789, *fields, 0, 0, 0, 0, offset & low)
            directory += entry + name.encode()
        counts = (len(sizes), len(sizes), len(directory), file.tell() & low)
        file.write(directory + struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, *counts, 0))


def test_offsets_that_have_wrapped_are_read_and_a_size_that_has_is_refused(dataset):
    large = 3 << 30
    write_as_macos_does(
        dataset / "t.zip", {"a": 1, "b": large, "c": large, "d": 1, "e": large, "f": 1}
    )
    write_as_macos_does(dataset / "huge.zip", {"a": 1, "b": 2 * large, "c": 1})
    mount = dataset.mount_locally()
    assert [(mount / "samples/t.zip" / name).read_text() for name in "adf"] == list("adf")
    assert (mount / "samples/t.zip/e").stat().st_size == large
    assert_damage(
        mount, lambda: os.listdir(mount / "samples/huge.zip"), "huge.zip", "Archive Utility"
    )

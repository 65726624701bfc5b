import errno
import mmap
import os
import stat

import pytest

from harness.mounts import contents
from harness.writers import write_file
from support import assert_damage, fails_with, names, noise


@pytest.mark.core
@pytest.mark.parametrize("is_local", [False, True])
def test_files_mirror_the_source(dataset, is_local):
    for name, size in {
        "empty": 0,
        "a/b/c/one": 1,
        "a/block": 4096,
        "a/large.bin": 9_000_001,
        "odd/100% a+b #1 &x=y?.txt": 10,
        "odd/ naïve 猫 %20 ": 11,
        "not really.parquet": 2_000_000,
    }.items():
        write_file(dataset / name, noise(size, size))
    mount = dataset.mount(source=dataset.folder if is_local else None)
    assert names(mount.path) == ["columns", "datasets", "files", "samples", "tokens"]
    assert contents(mount / "files") == contents(dataset.folder)


@pytest.mark.core
def test_a_file_is_ordinary_and_read_only(dataset):
    content = write_file(dataset / "d/data", noise(300_000)).read_bytes()
    path = dataset.mount("--tree", "files", "--uid", 1234, "--gid", 99) / "d/data"
    status = path.stat()
    assert (status.st_size, status.st_uid, status.st_gid) == (len(content), 1234, 99)
    assert stat.filemode(status.st_mode) == "-r--r--r--"
    assert stat.filemode(path.parent.stat().st_mode) == "dr-xr-xr-x"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        assert mapped[200_000:200_100] == content[200_000:200_100]
        assert os.pread(file.fileno(), 10**6, 299_990) == content[299_990:]
    for write in [lambda: path.write_text("x"), path.unlink, path.with_name("new").mkdir]:
        with fails_with(errno.EROFS):
            write()
    with fails_with(errno.ENOENT):
        path.with_name("absent").stat()


@pytest.mark.core
def test_a_replaced_object_is_stale_and_opens_anew(dataset):
    old, new = noise(5_000_000, 1), noise(5_000_000, 2)
    dataset.put("a", old)
    path = dataset.mount() / "files/a"
    with path.open("rb", buffering=0) as file:
        assert file.read(100) == old[:100]
        dataset.put("a", new)
        with fails_with(errno.ESTALE):
            os.pread(file.fileno(), 100, 4_000_000)
    assert path.read_bytes() == new


@pytest.mark.core
@pytest.mark.parametrize("is_local", [False, True])
def test_a_source_can_be_one_object(dataset, is_local):
    write_file(dataset / "d/a.txt", b"wanted")
    write_file(dataset / "d/a.txt.bak", b"other")
    source = dataset / "d/a.txt" if is_local else f"{dataset.url}/d/a.txt"
    assert contents(dataset.mount(source=source) / "files") == {"a.txt": b"wanted"}


def test_links_that_go_round_in_circles(dataset):
    write_file(dataset / "a/file", b"content")
    (dataset / "b").mkdir()
    for link, target in {"here": ".", "a/b": "../b", "b/a": "../a"}.items():
        (dataset / link).symlink_to(target)
    mount = dataset.mount_locally()
    assert set(contents(mount / "files")) == {"a", "a/b", "a/file", "b", "b/a", "b/a/file"}
    (dataset / "b/itself").symlink_to("itself")
    mount = dataset.mount_locally()
    assert_damage(mount, (mount / "files/b/itself").read_bytes, "itself", "symbolic links")

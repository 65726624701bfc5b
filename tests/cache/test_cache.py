"""Whatever happens to the cache costs a refetch and nothing else."""

import fcntl
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness import servers
from harness.mounts import contents, mounted, shardfs, wait_until
from harness.writers import write_file
from support import noise, run
from support.traffic import sent_so_far, total

CONTENT = noise(40_000_000)


def disk_use(folder):
    return int(run("du", "-s", "--block-size=1", folder).split()[0])


def test_a_mount_killed_while_it_writes_leaves_a_cache_that_serves_right(dataset, server):
    write_file(dataset / "a", CONTENT)
    server.configure(bytes_per_second=5e6)
    for _ in range(6):
        server.take_requests()
        mount = dataset.mount()
        with ThreadPoolExecutor(1) as pool:
            read = pool.submit((mount / "files/a").read_bytes)
            wait_until(lambda read=read: read.done() or sent_so_far(server) > 2_000_000)
            mount.kill()
            with suppress(OSError):
                assert read.result() == CONTENT
    server.configure()
    server.take_requests()
    mount = dataset.mount()
    assert (mount / "files/a").read_bytes() == CONTENT
    assert total(server.take_gets()) < len(CONTENT) - 2_000_000


def test_mount_replaces_a_mount_whose_process_has_died(dataset):
    dataset.put("a", b"content")
    dead = dataset.mount()
    dead.kill()
    assert dataset.run("mount", dead.path).returncode == 0
    dead.find_processes()
    assert (dead / "files/a").read_bytes() == b"content"


def test_mounts_that_share_a_folder_keep_to_its_size_together(dataset):
    for name in "abc":
        write_file(dataset / name, CONTENT)
    mounts = [dataset.mount("--cache-size", "32M") for _ in range(3)]

    def read_all(number):
        paths = [mounts[number] / "files" / name for name in "abcab"[number : number + 3]]
        return all(path.read_bytes() == CONTENT for path in paths)

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(read_all, range(3)))
    assert 16 << 20 < disk_use(dataset.home / "cache/shardfs") <= 32 << 20


def test_a_stopped_process_that_holds_the_lock_holds_up_no_mount(dataset):
    for name in "abc":
        write_file(dataset / name, CONTENT)
    mounts = [dataset.mount("--cache-size", "32M") for _ in range(2)]
    [folder] = (dataset.home / "cache/shardfs").iterdir()
    with (folder / "ledger").open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        for mount, name in zip(mounts, "ab", strict=True):
            assert (mount / "files" / name).read_bytes() == CONTENT
        assert shardfs(dataset.home, "cache", "usage").returncode == 0
    assert (mounts[0] / "files/c").read_bytes() == CONTENT
    assert 16 << 20 < disk_use(folder) <= 32 << 20


def test_usage_and_clear_work_under_a_running_mount(dataset, server):
    write_file(dataset / "a", CONTENT)
    mount, bystander = dataset.mount(), write_file(dataset.home / "cache/shardfs/notes/mine", b"x")
    with (mount / "files/a").open("rb") as file:
        assert file.read() == CONTENT
        usage = json.loads(shardfs(dataset.home, "cache", "usage", "--json").stdout)
        assert len(CONTENT) < usage["bytes"] == disk_use(usage["folder"]) - 4096
        assert shardfs(dataset.home, "cache", "clear").stdout.startswith(b"freed 38.")
        assert (disk_use(usage["folder"]) < 100_000, bystander.exists()) == (True, True)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), len(CONTENT), 0) == CONTENT
    assert total(server.take_gets()) >= 2 * len(CONTENT)


def test_mounting_does_not_look_through_the_cache(dataset):
    dataset.put("a", b"content")
    assert dataset.run("cat", "files/a").stdout == b"content"
    [folder] = (dataset.home / "cache/shardfs").iterdir()
    subfolders = [path for path in folder.iterdir() if path.is_dir()]
    before = [path.stat().st_atime_ns for path in subfolders]
    stray = write_file(subfolders[0] / "uncounted", bytes(1_000_000))
    assert dataset.mount().stats()["cache_bytes"] < stray.stat().st_size
    assert [path.stat().st_atime_ns for path in subfolders] == before


def test_the_folder_is_private_and_versioned(dataset):
    folder = dataset.home / f"shared/v1-{os.geteuid()}"
    folder.mkdir(0o777, parents=True)
    dataset.put("a", b"content")
    assert (dataset.mount("--cache-dir", folder.parent) / "files/a").read_bytes() == b"content"
    assert stat.filemode(folder.stat().st_mode) == "drwx------"
    assert (folder / "ledger").exists()


def own_folder(home):
    """With a file that has the name of a segment, and one that has not."""
    for name in [f"a/{'a' * 32}.0", "b/notes"]:
        write_file(home / "mine" / name, b"kept")
    (home / "mine").chmod(0o755)
    return home / "mine"


@pytest.mark.parametrize("is_mounted_first", [False, True])
def test_a_link_in_place_of_the_folder_is_never_followed(dataset, is_mounted_first):
    write_file(dataset / "a", CONTENT)
    mine = own_folder(dataset.home)
    link, before = dataset.home / f"shared/v1-{os.geteuid()}", contents(mine)
    link.parent.mkdir()
    options = ["--cache-dir", link.parent, "--cache-size", "16M"]
    if is_mounted_first:
        mount = dataset.mount(*options)
        link.rename(link.with_name("moved"))
    link.symlink_to(mine)
    if not is_mounted_first:
        mount = dataset.mount(*options)
    assert (mount / "files/a").read_bytes() == CONTENT
    cleared = shardfs(dataset.home, "cache", "clear", *options[:2])
    assert (contents(mine), stat.filemode(mine.stat().st_mode)) == (before, "drwxr-xr-x")
    assert cleared.returncode == 1


def test_only_names_that_the_cache_writes_are_deleted(dataset):
    write_file(dataset / "a", CONTENT)
    folder = dataset.home / f"cache/shardfs/v1-{os.geteuid()}"
    others = ["a/notes", "photos/1.jpg", f"a/{'b' * 32}.0", f"a/{'a' * 32}.txt"]
    others = [write_file(folder / name, b"kept") for name in others]
    assert (dataset.mount("--cache-size", "16M") / "files/a").read_bytes() == CONTENT
    assert shardfs(dataset.home, "cache", "clear").returncode == 0
    assert [path.read_bytes() for path in others] == [b"kept"] * 4


def test_stores_with_the_same_names_and_etags_do_not_share_bytes(dataset):
    for content in [b"first", b"other"]:
        # The server makes the ETag of a loaded file from its time.
        os.utime(write_file(dataset.home / "bucket/a", content), (1, 1))
        point = dataset.home / content.decode()
        server = dataset.cleanup.enter_context(servers.counting_server(dataset.home / "bucket"))
        with mounted(
            f"s3://{servers.BUCKET}", point, dataset.home, "--endpoint-url", server.url
        ) as mount:
            assert (mount / "files/a").read_bytes() == content


def test_a_command_with_no_size_keeps_a_larger_one_that_was_given(dataset):
    dataset.put("a", b"content")
    assert dataset.run("cat", "files/a", "--cache-size", "5T").returncode == 0
    assert dataset.mount().stats()["cache_limit_bytes"] == 5 << 40
    assert dataset.run("cat", "files/a", "--cache-size", "9M").returncode == 0
    assert 9 << 20 < dataset.mount().stats()["cache_limit_bytes"] <= 100 << 30

"""Listings: their pages, their refresh, and the keys that cannot be paths."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.mounts import contents
from support import OUTAGE, assert_damage, names
from support.mocks import bucket


@pytest.mark.core
def test_a_listing_of_several_pages_is_complete(dataset):
    expected = [f"{number:04}" for number in range(1003)]
    for name in expected:
        dataset.put(f"many/{name}", b"")
    folder = dataset.mount() / "files/many"
    assert (folder / "1002").is_file()
    assert names(folder) == expected


def test_a_name_in_a_large_folder_is_found_without_listing_all_of_it(dataset, server):
    for number in range(50):
        dataset.put(f"many/{number:02}.txt", str(number).encode())
    server.configure(page_size=2)
    mount = dataset.mount()
    server.take_requests()
    assert (mount / "files/many/37.txt").read_text() == "37"
    assert [request.operation for request in server.take_requests()] == ["list", "list", "get"]


def test_keys_that_cannot_be_paths_are_left_out_and_colliding_ones_renamed(dataset):
    long_name = "x" * 300 + ".txt"
    for key in ["marker/", "a//b", "bell\x07", "both", "both/inner", "both~1", long_name]:
        dataset.put(key, b"" if key.endswith("/") else key.encode())
    mount = dataset.mount("--tree", "files")
    found = contents(mount.path)
    [shortened] = [name for name in found if name.startswith("xxx")]
    assert (len(shortened), shortened[-4:]) == (255, ".txt")
    assert found == {
        "marker": None,
        "a": None,
        "both": None,
        "both/inner": b"both/inner",
        "both~1": b"both~1",
        "both~2": b"both",
        shortened: long_name.encode(),
    }
    assert mount.stats()["warnings"] == 2
    assert r"bell\u{7}: is left out" in mount.log()


def test_a_listing_that_breaks_off_gives_its_entries_and_then_an_error(dataset, server):
    for name in "abcd":
        dataset.put(f"d/{name}", b"")
    mount = dataset.mount("--retry-for", "0s")
    server.configure(page_size=2, faults=[{"on": "list", "fault": {"status": 500}, "skip": 1}])
    seen = []

    def scan():
        with os.scandir(mount / "files/d") as entries:
            seen.extend(entry.name for entry in entries)

    assert_damage(mount, scan, "/d/", "HTTP 500")
    assert seen == ["a", "b"]
    server.configure()
    assert names(mount / "files/d") == ["a", "b", "c", "d"]


@pytest.mark.core
def test_new_objects_and_versions_appear_after_the_refresh(dataset):
    dataset.put("a", b"old")
    mount = dataset.mount("--tree", "files", "--refresh", "0s")
    old_inode = (mount / "a").stat().st_ino
    assert (mount / "a").read_bytes() == b"old"
    dataset.put("a", b"new")
    dataset.put("b", b"")
    assert contents(mount.path) == {"a": b"new", "b": b""}
    assert (mount / "a").stat().st_ino != old_inode


def test_a_file_found_in_a_large_folder_stays_readable_through_an_outage(dataset, server):
    for name in "abcde":
        dataset.put(f"many/{name}", name.encode())
    server.configure(page_size=2)
    mount = dataset.mount("--refresh", "0s")
    assert (mount / "files/many/e").read_bytes() == b"e"
    server.configure(**OUTAGE)
    assert (mount / "files/many/e").read_bytes() == b"e"


@pytest.mark.alone
def test_a_folder_of_200_000_objects_is_listed_once_for_all_its_lookups(dataset):
    store = dataset.serve(
        bucket({f"{number:06}": b"x" * (number % 5) for number in range(200_000)})
    )
    mount = dataset.mount(source="s3://bucket", endpoint=store.url)
    with (mount / "files/000004").open("rb") as held:
        sizes = [entry.stat().st_size for entry in os.scandir(mount / "files")]
        # A page for each thousand, and one for the name that was opened first.
        assert len(store.calls) == 201
        # By now the kernel has been asked to forget it.
        assert held.read() == (mount / "files/000004").read_bytes() == b"xxxx"
    assert sizes == [number % 5 for number in range(200_000)]


def test_lookups_that_queue_for_a_listing_share_one_wait(dataset, server):
    dataset.put("folder/a", b"content")
    folder = dataset.mount("--retry-for", "1s") / "files/folder"
    folder.stat()
    server.configure(**OUTAGE)
    server.take_requests()
    with ThreadPoolExecutor(16) as pool:
        assert not any(pool.map(os.path.exists, [folder / str(name) for name in range(16)]))
    assert 16 <= len(server.take_requests()) < 48

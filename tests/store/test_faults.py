"""Right bytes or an error, whatever the store and the cache do."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.mounts import wait_until
from harness.servers import BUCKET
from harness.writers import write_file
from support import assert_damage, fails_with, noise

CONTENT = noise(6_000_000)


@pytest.fixture(params=["http", "https"])
def stored(request, dataset, certificate):
    if request.param == "https":
        dataset.use_tls(certificate)
    write_file(dataset / "a", CONTENT)
    write_file(dataset / "small", b"small")
    return dataset


def read_middle(path):
    with path.open("rb", buffering=0) as file:
        return os.pread(file.fileno(), 100, 3_000_000)


@pytest.mark.parametrize(
    "fault", [{"status": 500}, {"status": 503}, {"status": 429}, "reset", "cut_body"], ids=str
)
def test_passing_faults_are_retried(stored, server, fault):
    mount = stored.mount()
    server.configure(faults=[{"on": "get", "fault": fault, "spacing": 1}])
    assert (mount / "files/a").read_bytes() == CONTENT
    stats = mount.stats()
    assert (stats["retried_requests"] > 0, stats["errors"]) == (True, 0)


def test_an_outage_ends_in_eio_and_the_mount_recovers(stored, server):
    mount = stored.mount("--retry-for", "300ms")
    server.configure(faults=[{"on": "get", "fault": {"status": 503}}])
    assert_damage(mount, (mount / "files/a").read_bytes, "/a", "HTTP 503")
    server.configure()
    assert (mount / "files/a").read_bytes() == CONTENT


def test_waiting_reads_block_no_others(stored, server):
    mount = stored.mount()
    assert stored.run("cat", "files/small").stdout == b"small"
    server.configure(faults=[{"on": "get", "fault": {"status": 503}}])
    with (mount / "files/a").open("rb") as file, ThreadPoolExecutor(40) as pool:
        offsets = range(0, len(CONTENT), len(CONTENT) // 40)
        reads = [pool.submit(os.pread, file.fileno(), 10, offset) for offset in offsets]
        wait_until(lambda: mount.stats()["reads"] >= 40)
        assert (mount / "files/small").read_bytes() == b"small"
        assert not any(read.done() for read in reads)
        server.configure()
        assert [read.result() for read in reads] == [CONTENT[at : at + 10] for at in offsets]


def test_a_refusal_is_not_retried(stored, server):
    mount = stored.mount()
    server.configure(faults=[{"on": "get", "fault": {"status": 403}}])
    with fails_with(errno.EACCES):
        (mount / "files/a").read_bytes()
    assert mount.stats()["retried_requests"] == 0


@pytest.mark.parametrize("fault", ["ignore_range", "wrong_range"])
def test_a_store_that_sends_other_bytes_is_caught(stored, server, fault):
    mount = stored.mount()
    server.configure(faults=[{"on": "get", "fault": fault}])
    assert_damage(mount, lambda: read_middle(mount / "files/a"), "/a", "must honour Range")


def test_a_store_that_ignores_if_match_is_caught(stored, server):
    mount = stored.mount()
    stored.put("a", noise(len(CONTENT), 1))
    server.configure(faults=[{"on": "get", "fault": "ignore_if_match"}])
    with fails_with(errno.ESTALE):
        read_middle(mount / "files/a")


def test_a_deleted_object_is_stale_and_then_gone(stored, server):
    mount = stored.mount()
    server.client.delete_object(Bucket=BUCKET, Key=f"{stored.prefix}/a")
    with fails_with(errno.ESTALE):
        read_middle(mount / "files/a")
    assert not (mount / "files/a").exists()


def test_a_local_file_that_changes_is_stale(stored):
    mount = stored.mount(source=stored.folder)
    (stored / "a").write_bytes(noise(len(CONTENT), 1))
    with fails_with(errno.ESTALE):
        read_middle(mount / "files/a")


def test_damage_to_the_cache_costs_a_refetch_and_nothing_else(stored, server):
    assert stored.run("cat", "files/a").stdout == CONTENT
    first, second = sorted((stored.home / "cache").rglob("*.[01]"))
    with first.open("r+b") as file:
        file.seek(1_000_000)
        file.write(b"flipped")
    os.truncate(second, second.stat().st_size - 100_000)
    server.take_requests()
    assert (stored.mount() / "files/a").read_bytes() == CONTENT
    assert 100_000 < sum(get.bytes for get in server.take_gets()) < 120_000


def test_with_no_usable_cache_folder_reads_still_work(stored):
    outcome = stored.run("cat", "files/a", "--cache-dir", stored / "small/cache")
    assert outcome.stdout == CONTENT
    assert b"cached in memory only" in outcome.stderr

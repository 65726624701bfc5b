"""Crashes and restarts of the serving process, while readers go on."""

import errno
import fcntl
import itertools
import mmap
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import numpy as np
import pytest

from harness import SHARDFS
from harness.mounts import Mount, children, is_mounted, is_running, mounted, shardfs, wait_until
from harness.servers import environment, free_port
from harness.writers import documents, image_samples, write_file, write_shard, write_table
from support import epochs, fails_with, members, names, noise, write_tar
from support.survival import held, old_kernel, read_afresh

CONTENT = noise(6_000_000)
SHARDS, SAMPLES = 8, 50


class Readers:
    """Streams, page faults, an epoch and a walk, each compared with its source."""

    def __init__(self, dataset, *options, env=None):
        write_file(dataset / "large", CONTENT)
        self.tokens = np.random.default_rng(0).integers(0, 50_000, 1_000_000, np.int32)
        write_table(dataset / "t.parquet", {"input_ids": documents(self.tokens, 0, 500)})
        self.members = {}
        for number in range(SHARDS):
            samples = image_samples(number, SAMPLES, 20_000, number * SAMPLES)
            shard = write_shard(dataset / f"shards/shard-{number}.tar", samples)
            self.members[shard.name] = members(shard)
        self.images = [own[name] for own in self.members.values() for name in own if "jpg" in name]
        self.mount = dataset.mount(*options, env=env)

    def stream(self, _):
        with held([self.mount / "files/large"]) as [file]:
            assert read_afresh(file) == CONTENT

    def map_tokens(self, turn):
        with held([self.mount / "tokens/t.parquet/tokens.int32.bin"]) as [file]:
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            with mmap.mmap(file, 0, prot=mmap.PROT_READ) as mapped:
                for start in random.Random(turn).sample(range(len(self.tokens)), 10):
                    expected = self.tokens[start : start + 2049].tobytes()
                    assert mapped[4 * start : 4 * start + len(expected)] == expected

    def epoch(self, seed):
        series = self.mount / "datasets/shards/shard.tar"
        for at in range(40):
            found = (series / f"shuffled/{seed}/{at}/sample.jpg").read_bytes()
            assert found == self.images[epochs.sample_at(at, len(self.images), seed)]

    def walk(self, _):
        folder = self.mount / "samples/shards"
        found = {name: names(folder / name) for name in names(folder)}
        assert found == {name: sorted(own) for name, own in self.members.items()}

    def wait_for_a_turn(self):
        """Returns once each reader has got an answer to what it was waiting for."""
        before = list(self.turns)
        wait_until(lambda: all(now > then for now, then in zip(self.turns, before, strict=True)))

    @contextmanager
    def running(self):
        """In processes of their own, since a page fault holds Python's lock, and may be SIGBUS."""
        context = multiprocessing.get_context("fork")
        stop, ways = context.Event(), [self.stream, self.map_tokens, self.epoch, self.walk]

        self.turns = context.RawArray("q", len(ways))

        def repeat(number, way):
            for turn in itertools.count():
                way(turn)
                self.turns[number] += 1
                if stop.is_set():
                    return

        readers = [context.Process(target=repeat, args=numbered) for numbered in enumerate(ways)]
        try:
            for reader in readers:
                reader.start()
            yield
            stop.set()
            for reader in readers:
                reader.join(30)
            assert [reader.exitcode for reader in readers] == [0] * len(ways)
        finally:
            for reader in readers:
                reader.kill()


@pytest.mark.alone
def test_readers_notice_nothing_of_50_kills_and_10_restarts(dataset, server):
    readers, chance = Readers(dataset, "--refresh", "1s"), random.Random(0)
    mount = readers.mount
    server.configure(first_byte_ms=5)
    dataset.put("replaced", b"first version")
    wait_until((mount / "files/replaced").exists)
    with held([mount / "files/replaced"]) as [replaced], readers.running():
        assert read_afresh(replaced) == b"first version"
        steps = chance.sample([mount.crash] * 50 + [mount.restart] * 10, 60)
        for number, step in enumerate(steps):
            if number == 30:
                dataset.put("replaced", b"later version")
                dataset.put("shards/shard-0.tar.bak", b"")
            # A request that waits through ten crashes in a row is taken for their cause.
            if number % 8 == 0:
                readers.wait_for_a_turn()
            time.sleep(chance.uniform(0.02, 0.2))
            step()
        assert read_afresh(replaced) == b"first version"
    assert (mount / "files/replaced").read_bytes() == b"later version"
    stats = mount.stats()
    assert (stats["restarts"], stats["crashes"]) == (60, 50)
    assert "ERROR" not in "".join(
        line for line in mount.log().splitlines() if "SIGKILL" not in line
    )


def test_a_crash_is_logged_and_counted(dataset):
    dataset.put("a", b"content")
    address = f"127.0.0.1:{free_port()}"
    mount = dataset.mount("--metrics-addr", address)
    first, mount.may_crash = mount.pid, True
    assert (children(mount.supervisor_pid), mount.stats()["last_restart"]) == ([first], None)
    mount.restart()
    os.kill(mount.pid, signal.SIGABRT)
    wait_until(lambda: not is_running(mount.pid))
    cause = f"process {mount.pid} ended (signal: 6 (SIGABRT)"
    assert mount.stats()["last_restart"]["cause"].startswith(cause)
    assert cause in mount.log()
    assert f"process {first} was replaced by `shardfs restart`" in mount.log()
    assert b"restarts  2 (1 after a crash)" in shardfs(mount.home, "stats", mount.path).stdout
    metrics = urlopen(f"http://{address}/metrics", timeout=10).read().decode()
    for name, value in {"restarts": 2, "crashes": 1}.items():
        assert f'shardfs_{name}_total{{source="{dataset.url}"}} {value}\n' in metrics


@contextmanager
def stalled(dataset, way, env=None):
    """Gives a mount, and the future of a call that is in flight until the block ends."""
    write_tar(dataset / "a.tar", [("a", b"content")])
    dataset.put("a", b"content")
    mount = dataset.mount(env=env)
    path = mount / {"read": "files/a", "lookup": "samples/a.tar/a"}[way]
    dataset.server.configure(faults=[{"on": "get", "fault": "reset"}])
    with ThreadPoolExecutor(1) as pool:
        try:
            call = pool.submit(path.read_bytes)
            wait_for_retry(mount)
            yield mount, call
        finally:
            dataset.server.configure()
    wait_until(lambda: is_readable(path))


def is_readable(path):
    with suppress(OSError):
        return path.read_bytes() == b"content"


def wait_for_retry(mount):
    wait_until(lambda: mount.stats()["retried_requests"] > 0)


@pytest.mark.parametrize("way", ["lookup", "read"])
@pytest.mark.parametrize("crashes", [9, 10])
def test_a_request_in_flight_at_ten_crashes_fails_and_restarts_do_not_count(dataset, way, crashes):
    with stalled(dataset, way) as (mount, call):
        for _ in range(crashes - 1):
            mount.crash()
            wait_for_retry(mount)
        mount.restart()
        wait_for_retry(mount)
        mount.crash()
        if crashes == 10:
            with fails_with(errno.EIO):
                call.result(10)
            assert "in flight at 10 crashes in a row" in mount.stats()["last_errors"][0]["cause"]
    if crashes == 9:
        assert call.result() == b"content"


def install(path, content):
    """As a package manager does: a new file takes the name."""
    new = write_file(path.with_name("new"), content)
    new.chmod(0o755)
    new.replace(path)
    return path


@contextmanager
def mounted_by(program, dataset, *arguments, env=None):
    """In the background, from the test's own folder, with relative paths."""
    mount = Mount(dataset.home / "point", dataset.home)
    mount.path.mkdir()
    env = environment(XDG_STATE_HOME=str(dataset.home / "state"), **(env or {}))
    command = [program, "mount", "dataset", "point", "--cache-dir", "own cache", *arguments]
    subprocess.run(command, env=env, cwd=dataset.home, check=True, timeout=60)
    try:
        mount.find_processes()
        yield mount
    finally:
        mount.end()


def binary_of(mount):
    return os.stat(f"/proc/{mount.pid}/exe").st_ino


def test_only_restart_brings_an_upgrade_and_it_follows_a_link(dataset):
    write_file(dataset / "a", b"content")
    versions = [install(dataset.home / f"v{n}/shardfs", SHARDFS.read_bytes()) for n in range(2)]
    old, new = (version.stat().st_ino for version in versions)
    link = dataset.home / "shardfs"
    link.symlink_to(versions[0])
    with mounted_by(link, dataset) as mount, held([mount / "files/a"]) as [file]:
        link.unlink()
        link.symlink_to(versions[1])
        versions[0].unlink()
        mount.crash()
        assert (binary_of(mount), read_afresh(file)) == (old, b"content")
        mount.restart()
        mount.crash()
        assert (binary_of(mount), read_afresh(file)) == (new, b"content")
        assert mount.stats()["get_requests"] == 0


BROKEN = {
    "missing": (None, "No such file"),
    "failing": (b"#!/bin/sh\nexit 3\n", "exit status: 3"),
    "another program": (b"#!/bin/sh\necho hello; exec sleep 100\n", "before it could serve"),
}


@pytest.mark.parametrize("fault", [*BROKEN, "views"])
def test_the_old_process_goes_on_if_the_new_one_cannot_start(dataset, fault):
    write_file(dataset / "a", b"content")
    program = install(dataset.home / "bin/shardfs", SHARDFS.read_bytes())
    views = write_file(dataset.home / "views.toml", b"")
    with mounted_by(program, dataset, "--views", views.name) as mount:
        content, cause = BROKEN.get(fault, (SHARDFS.read_bytes(), "views.toml:1: is not TOML"))
        views.write_text("[" if fault == "views" else "")
        install(program, content) if content else program.unlink()
        outcome = shardfs(mount.home, "restart", mount.path)
        assert (outcome.returncode, cause in outcome.stderr.decode()) == (1, True)
        assert (mount.stats()["pid"], mount.stats()["restarts"]) == (mount.pid, 0)
        assert children(mount.supervisor_pid) == [mount.pid]
        install(program, SHARDFS.read_bytes())
        views.write_text("")
        mount.restart()
        assert (mount / "files/a").read_bytes() == b"content"


def test_the_old_binary_returns_if_the_new_one_dies_as_it_takes_over(dataset):
    write_file(dataset / "a", b"content")
    program = install(dataset.home / "bin/shardfs", SHARDFS.read_bytes())
    with mounted_by(program, dataset) as mount, held([mount / "files/a"]) as [file]:
        install(program, b"#!/bin/sh\nprintf '\"Prepared\"'; sleep 0.2\n")
        outcome = shardfs(mount.home, "restart", mount.path)
        assert (outcome.returncode, b"before it could serve" in outcome.stderr) == (1, True)
        assert read_afresh(file) == b"content"


def test_requests_fail_while_no_process_can_start_and_the_mount_recovers(dataset):
    write_file(dataset / "a", b"content")
    program = install(dataset.home / "bin/shardfs", SHARDFS.read_bytes())
    with mounted_by(program, dataset) as mount, held([mount / "files/a"]) as [file]:
        program.chmod(0o644)
        os.kill(mount.pid, signal.SIGKILL)
        with fails_with(errno.EIO):
            read_afresh(file)
        assert mount.log().count("cannot be started (Permission denied") == 10
        program.chmod(0o755)
        wait_until(lambda: shardfs(mount.home, "stats", mount.path).returncode == 0)
        assert read_afresh(file) == b"content"


def test_the_source_keeps_its_folder_when_a_link_is_turned(dataset):
    write_file(dataset.home / "v1/a", b"first")
    write_file(dataset.home / "v2/a", b"second")
    shutil.rmtree(dataset.folder)
    dataset.folder.symlink_to("v1")
    with mounted_by(SHARDFS, dataset) as mount:
        dataset.folder.unlink()
        dataset.folder.symlink_to("v2")
        mount.restart()
        assert (mount / "files/a").read_bytes() == b"first"


@pytest.mark.parametrize("end", ["crash", "stop"])
def test_an_invalidation_that_waits_for_a_lookup_holds_up_no_process(dataset, server, end):
    dataset.put("folder/a", b"first")
    for number in range(1001):
        dataset.put(f"folder/many-{number}", b"")
    mount = dataset.mount()
    file = os.open(mount / "files/folder/a", os.O_RDONLY)
    with ThreadPoolExecutor(1) as pool:
        dataset.put("folder/a", b"later")
        server.configure(faults=[{"on": "list", "fault": "reset"}])
        lookup = pool.submit((mount / "files/folder/many-7").stat)
        wait_for_retry(mount)
        with fails_with(errno.ESTALE):
            read_afresh(file)
        if end == "crash":
            mount.crash()
            server.configure()
            assert lookup.result().st_size == 0
        else:
            os.kill(mount.supervisor_pid, signal.SIGTERM)
            assert isinstance(lookup.exception(10), OSError)
    with suppress(OSError):
        os.close(file)


def test_a_lock_of_the_users_own_on_the_folder_does_not_stop_a_mount(dataset):
    write_file(dataset / "a", b"content")
    (point := dataset.home / "point").mkdir()
    with held([point]) as [folder]:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with mounted(dataset.folder, point, dataset.home) as mount:
            assert (mount / "files/a").read_bytes() == b"content"


@pytest.mark.parametrize("whom", ["pid", "supervisor_pid"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_to_either_process_unmounts(dataset, whom, stop):
    dataset.put("a", b"content")
    mount = dataset.mount()
    mount.crash()
    file = (mount / "files/a").open("rb")
    os.kill(getattr(mount, whom), stop)
    wait_until(lambda: not is_running(mount.supervisor_pid))
    with suppress(OSError):
        file.close()
    assert (is_mounted(mount.path), is_running(mount.pid)) == (False, False)


def test_the_serving_process_ends_with_its_supervisor(dataset):
    dataset.put("a", b"content")
    mount = dataset.mount()
    os.kill(mount.supervisor_pid, signal.SIGKILL)
    wait_until(lambda: not is_running(mount.pid))
    with fails_with(errno.ENOTCONN):
        names(mount / "files")
    mount.unmount()


def test_stopping_never_unmounts_a_later_mount_on_the_same_folder(dataset):
    dataset.put("a", b"content")
    first = dataset.mount()
    with held([first / "files/a"]):
        subprocess.run(["fusermount3", "-uz", first.path], check=True)
        with mounted(dataset.folder, first.path, dataset.home) as second:
            os.kill(first.supervisor_pid, signal.SIGTERM)
            wait_until(lambda: not is_running(first.supervisor_pid))
            assert second.stats()["pid"] == second.pid


def test_without_resending_restarts_drain_and_readers_notice_nothing(dataset, server):
    env = old_kernel(dataset.home)
    assert b"a crash fails them before Linux 6.9" in shardfs(dataset.home, "doctor", env=env).stdout
    assert b"survive a crash and a restart" in shardfs(dataset.home, "doctor").stdout
    readers = Readers(dataset, "--cache-size", "16M", env=env)
    server.configure(first_byte_ms=20)
    with readers.running():
        for _ in range(10):
            time.sleep(0.1)
            readers.mount.restart()


def test_without_resending_a_stuck_request_refuses_a_restart_and_fails_at_a_crash(dataset):
    with stalled(dataset, "lookup", old_kernel(dataset.home)) as (mount, call):
        with pytest.raises(RuntimeError, match="has requests that do not end"):
            mount.restart()
        assert (mount.stats()["pid"], call.done()) == (mount.pid, False)
        mount.crash()
        with fails_with(errno.ECONNABORTED):
            call.result(10)

"""`warm`, `doctor`, `stats --watch`, metrics and systemd."""

import configparser
import json
import os
import pty
import socket
import subprocess
import uuid
from http.client import HTTPConnection

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import PROJECT, SHARDFS
from harness.mounts import contents, is_mounted, shardfs
from harness.servers import environment, free_port
from harness.writers import image_samples, write_file, write_shard, write_sidecar, write_table
from support import members, noise


def warm(mount, *arguments, stdin=b""):
    return shardfs(mount.home, "warm", *arguments, stdin=stdin)


def test_what_is_warmed_needs_no_get_in_the_next_mount(dataset, server):
    shard = write_shard(dataset / "s/a.tar", image_samples(1, 200, 30_000))
    write_sidecar(shard)
    write_table(dataset / "t.parquet", {"tokens": [[1, 2], [3]]})
    mount = dataset.mount()
    outcome = warm(mount, mount / "samples/s", mount / "tokens/t.parquet/tokens.npy")
    assert (outcome.stdout, outcome.stderr) == (b"warmed 401 files, 5.72 MiB\n", b"")
    server.take_requests()
    mount = dataset.mount()
    assert contents(mount / "samples/s/a.tar") == members(shard)
    assert np.load(mount / "tokens/t.parquet/tokens.npy").tolist() == [1, 2, 3]
    assert server.take_gets() == []


def test_parts_of_the_paths_on_standard_input_cover_them_once(dataset, server):
    for number in range(7):
        dataset.put(f"file {number}", b"x")
    mount = dataset.mount()
    paths = "\ufeff" + "".join(f"{mount.path}/files/file {number}\r\n\r\n" for number in range(7))
    parts = []
    for part in range(3):
        assert warm(mount, "-", "--part", f"{part}/3", stdin=paths.encode()).returncode == 0
        parts.append(sorted(get.key[-1] for get in server.take_gets()))
    assert parts == [["0", "1"], ["2", "3"], ["4", "5", "6"]]


def test_warm_says_what_will_not_fit_and_what_it_cannot_read(dataset):
    write_file(dataset / "large", noise(20 << 20))
    write_file(dataset / "broken.tar", noise(1000))
    mount = dataset.mount("--cache-size", "16M")
    outcome = warm(mount, mount / "samples", mount / "files/absent", mount / "files/large")
    assert (outcome.returncode, outcome.stdout) == (1, b"warmed 1 files, 20.00 MiB\n")
    for phrase in ["20.00 MiB will not all stay in a cache of 16.00 MiB", "absent", "broken.tar"]:
        assert phrase in outcome.stderr.decode()
    assert b"is not in a shardfs mount" in warm(mount, dataset.folder).stderr


def on_terminal(home, *arguments, until):
    """What a command shows on a terminal, up to `until`."""
    ours, theirs = pty.openpty()
    env = environment(TERM="xterm", XDG_CACHE_HOME=str(home / "cache"))
    with subprocess.Popen([SHARDFS, *arguments], stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        try:
            while until not in shown:
                shown += os.read(ours, 4096)
        finally:
            process.kill()
            os.close(ours)
    return shown


def test_terminals_get_progress_bars_and_a_live_view(dataset, server):
    write_shard(dataset / "a.tar", image_samples(1, 3, 1_000_000))
    mount = dataset.mount()
    server.configure(first_byte_ms=100)
    index = [
        "index",
        dataset.url,
        "--endpoint-url",
        server.url,
        "--cache-dir",
        dataset.home / "other",
    ]
    assert b"1/1 shards" in on_terminal(dataset.home, *index, until=b"indexed")
    assert b"/2.88 MiB" in on_terminal(dataset.home, "warm", mount / "files/a.tar", until=b"warmed")
    live = on_terminal(dataset.home, "stats", "--watch", mount.path, until=b"GET/s")
    assert live.count(b"\x1b[H") == 2


def test_watching_as_json_gives_a_line_each_time(dataset):
    dataset.put("a", b"content")
    mount = dataset.mount()
    command = [SHARDFS, "stats", mount.path, "--watch", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        assert json.loads(watcher.stdout.readline())["bytes_served"] == 0
        (mount / "files/a").read_bytes()
        assert any(json.loads(line)["bytes_served"] == 7 for line in watcher.stdout)
        watcher.stdout.close()
    assert watcher.returncode == 0


def test_prometheus_reads_the_metrics(dataset):
    source = write_file(dataset / 'a "b" \\ c\nd/file', b"content").parent
    address = f"127.0.0.1:{free_port()}"
    mount = dataset.mount_locally("--metrics-addr", address, source=source)
    (mount / "files/file").read_bytes()
    connection = HTTPConnection(address, timeout=10)
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = {sample.name: sample for family in families for sample in family.samples}
    assert samples["shardfs_served_bytes_total"][1:3] == ({"source": str(source)}, 7)
    assert samples["shardfs_errors_total"].value == 0
    with pytest.raises(RuntimeError, match="--metrics-addr: cannot listen"):
        dataset.mount("--metrics-addr", address, source=source)


def test_doctor_tells_listing_from_reading(dataset, server):
    dataset.put("folder/a", b"content")
    outcome = dataset.run("doctor")
    assert [line.split()[:2] for line in outcome.stdout.decode().splitlines()] == [
        ["ok", check] for check in ["fuse", "cache", "source"]
    ]
    server.configure(faults=[{"on": "get", "fault": {"status": 403}}])
    outcome = dataset.run("doctor")
    assert outcome.returncode == 1
    assert f"FAIL  source  {dataset.url}/folder/a: access is denied" in outcome.stdout.decode()


@pytest.mark.parametrize("is_abstract", [False, True])
def test_the_systemd_units_command_says_when_it_is_ready(dataset, is_abstract):
    write_file(dataset / "a", b"content")
    unit, point = configparser.ConfigParser(interpolation=None), dataset.home / "point"
    unit.read(PROJECT / "scripts/packaging/shardfs@.service")
    assert unit["Service"]["Type"] == "notify"
    values = {"${SOURCE}": dataset.folder, "%f": point, "shardfs": SHARDFS}
    words = unit["Service"]["ExecStart"].split()
    command = [
        values.get(word, word) for word in words if word != "--allow-other" or not os.geteuid()
    ]
    point.mkdir()
    name = f"@{uuid.uuid4()}" if is_abstract else "notify"
    env = environment(NOTIFY_SOCKET=name, SHARDFS_CACHE_DIR=str(dataset.home / "cache"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.settimeout(20)
        systemd.bind(name.replace("@", "\0") if is_abstract else str(dataset.home / name))
        with subprocess.Popen(command, env=env, cwd=dataset.home) as service:
            try:
                assert systemd.recv(100) == b"READY=1"
                assert (point / "files/a").read_bytes() == b"content"
            finally:
                service.terminate()
    assert (service.returncode, is_mounted(point)) == (0, False)

import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import PROJECT, SHARDFS
from harness.mounts import is_mounted, shardfs, wait_until
from harness.servers import BUCKET, environment, free_port
from harness.writers import image_samples, write_file, write_shard, write_table
from support import names, noise, run

# Far beyond what a refusal takes, and far short of --retry-for.
PROMPTLY = 15


def assert_fails(outcome, *phrases, code=1):
    assert outcome.returncode == code
    for phrase in phrases:
        assert phrase in outcome.stderr.decode()


@pytest.fixture
def empty(dataset):
    """A folder to mount on, which the test is expected to leave unmounted."""
    write_file(dataset / "a", b"content")
    folder = dataset.home / "mount"
    folder.mkdir()
    yield folder
    was_mounted = shardfs(dataset.home, "unmount", folder).returncode == 0
    assert not was_mounted


@pytest.mark.core
def test_ls_and_cat_need_no_mount(dataset):
    write_shard(dataset / "a.tar", image_samples(1, 1, 100))
    content = write_file(dataset / "large", noise(3_000_000)).read_bytes()
    assert dataset.run("ls").stdout.split() == [
        b"files",
        b"samples",
        b"columns",
        b"tokens",
        b"datasets",
    ]
    listing = dataset.run("ls", "samples/a.tar", "-l").stdout.split()
    assert listing == [b"-", b"100", b"000000.jpg", b"-", b"12", b"000000.json"]
    assert dataset.run("cat", "/samples/a.tar/000000.json").stdout == b'{"label": 0}'
    assert dataset.run("cat", "large", env={"SHARDFS_TREE": "files"}).stdout == content
    assert_fails(dataset.run("cat", "files/absent"), "files/absent: no such file")
    assert_fails(dataset.run("cat", "files"), "is a folder")
    assert_fails(dataset.run("ls", source="ftp://host/x"), "ftp://…: is not supported", code=2)
    assert_fails(dataset.run("cat", "files/large", "--cache-size", "lots"), "256M", code=2)


@pytest.mark.core
@pytest.mark.timeout(PROMPTLY)
@pytest.mark.parametrize(
    ("source", "env", "phrases"),
    [
        ("s3://absent/x", {}, ["s3://absent/x", "no such bucket; check its name"]),
        (f"s3://{BUCKET}/absent", {}, ["no object has this name", "check the prefix"]),
        (None, {"AWS_SECRET_ACCESS_KEY": "wrong"}, ["refused", "check AWS_SECRET_ACCESS_KEY"]),
        (None, {"AWS_ACCESS_KEY_ID": "unknown"}, ["credentials", "check AWS_ACCESS_KEY_ID"]),
        (None, {"SHARDFS_NO_SIGN_REQUEST": "1"}, ["denied", "leave out --no-sign-request"]),
        (None, {"AWS_ACCESS_KEY_ID": ""}, ["found no credentials", "--profile"]),
        ("/no/such/folder", {}, ["/no/such/folder: no such folder"]),
    ],
)
def test_a_source_that_cannot_be_read_fails_the_mount(dataset, empty, source, env, phrases):
    assert_fails(dataset.run("mount", empty, source=source, env=env), *phrases)


@pytest.mark.timeout(PROMPTLY)
@pytest.mark.parametrize("is_listening", [False, True])
def test_an_endpoint_that_does_not_answer_fails_the_mount(dataset, empty, is_listening):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if is_listening else free_port()
        endpoint = ["--endpoint-url", f"http://127.0.0.1:{port}"]
        outcome = shardfs(dataset.home, "mount", dataset.url, empty, *endpoint)
    assert_fails(outcome, "no answer" if is_listening else "refused", "check --endpoint-url")


@pytest.mark.timeout(PROMPTLY)
def test_a_mount_point_that_will_not_do_fails_the_mount(dataset, empty):
    (dataset / "inside").mkdir()
    assert_fails(dataset.run("mount", empty / "absent"), "does not exist", "mkdir")
    assert_fails(dataset.run("mount", dataset / "a"), "is not a folder")
    assert_fails(dataset.run("mount", dataset.folder), "is not empty")
    assert_fails(dataset.run("mount", dataset.mount().path), "already mounted", "shardfs unmount")
    inside = dataset.run("mount", dataset / "inside", source=dataset.folder)
    assert_fails(inside, "inside the source")


@pytest.mark.timeout(PROMPTLY)
def test_a_missing_fuse_device_fails_the_mount(dataset, empty):
    without_devices = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    script = 'mount -t tmpfs none /dev && exec "$@"'
    command = [*without_devices, script, "sh", SHARDFS, "mount", dataset.folder, empty]
    outcome = subprocess.run(command, env=environment(), capture_output=True)
    assert_fails(outcome, "/dev/fuse: is missing", "modprobe fuse")


def test_a_profile_supplies_the_credentials(dataset):
    dataset.put("a", b"content")
    keys = environment()
    profile = f"[lab]\naws_access_key_id={keys['AWS_ACCESS_KEY_ID']}\n"
    profile += f"aws_secret_access_key={keys['AWS_SECRET_ACCESS_KEY']}\n"
    file = write_file(dataset.home / "credentials", profile.encode())
    env = {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_SECRET_ACCESS_KEY": "outranked"}
    assert dataset.run("cat", "files/a", "--profile", "lab", env=env).stdout == b"content"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, "unmount"])
def test_a_foreground_mount_logs_and_stops_cleanly(dataset, empty, stop):
    command = [SHARDFS, "mount", "--foreground", dataset.folder, empty]
    command += ["--cache-dir", dataset.home / "cache"]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE) as process:
        try:
            assert b"mounted" in process.stderr.readline()
            assert (empty / "files/a").read_bytes() == b"content"
            if stop == "unmount":
                shardfs(dataset.home, "unmount", empty)
            else:
                process.send_signal(stop)
            assert process.wait(PROMPTLY) == 0
        finally:
            process.kill()


def test_unmount_refuses_a_busy_mount_and_clears_a_dead_one(dataset):
    dataset.put("a", b"content")
    mount = dataset.mount()
    with (mount / "files/a").open():
        assert_fails(shardfs(dataset.home, "unmount", mount.path), "is in use")
    mount.kill()
    mount.unmount()
    assert names(mount.path) == []
    assert_fails(shardfs(dataset.home, "unmount", mount.path), "is not a shardfs mount")


def test_stats_agree_with_the_server(dataset, server):
    dataset.put("a", noise(500_000))
    mount = dataset.mount()
    (mount / "files/a").read_bytes()
    gets, stats = server.take_gets(), mount.stats()
    assert (stats["source"], stats["list_requests"]) == (dataset.url, 1)
    assert (stats["get_requests"], stats["bytes_fetched"]) == (len(gets), 500_000)
    assert stats["bytes_served"] == 500_000
    assert re.search(rb"fetched +488.28 KiB", shardfs(dataset.home, "stats", mount.path).stdout)
    assert_fails(shardfs(dataset.home, "stats", dataset.home), "is not in a shardfs mount")


@pytest.mark.parametrize("options", [[], ["--keep"]])
def test_the_demo_runs_and_cleans_up(tmp_path, options):
    env = environment(TMPDIR=str(tmp_path), PYTHONPATH=str(PROJECT / "scripts"))
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    command = [sys.executable, "-m", "harness.demo", *options]
    printed = subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout
    if options:
        [kept] = tmp_path.glob("*/data")
        was_mounted = is_mounted(kept)
        shardfs(tmp_path, "unmount", kept)
        assert was_mounted
    assert '{"semitone": 1}' in printed
    assert printed.count("\n64000\n") == 3
    assert '"hertz":831}' in printed
    wait_until(lambda: names(tmp_path) == [])


def test_a_long_listing_goes_on_past_a_damaged_entry(dataset):
    write_table(
        path := dataset / "t.parquet",
        {"a": ["text"]},
        compression="none",
        write_page_checksum=True,
        write_statistics=False,
    )
    path.write_bytes(path.read_bytes().replace(b"text", b"next"))
    outcome = dataset.run("ls", "columns/t.parquet/a", "-l")
    assert outcome.returncode == 1
    assert sorted(line.split()[-1] for line in outcome.stdout.splitlines()) == [
        b"values.arrow",
        b"values.jsonl",
        b"values.parquet",
    ]


def test_completions_are_for_the_shell_asked_for(tmp_path):
    script = shardfs(tmp_path, "completions", "bash").stdout.decode()
    complete = "COMP_WORDS=(shardfs mount --cache-s) COMP_CWORD=2; _shardfs shardfs --cache-s mount"
    assert run("bash", "-c", f'{script}\n{complete}; echo "$COMPREPLY"') == b"--cache-size\n"
    assert shardfs(tmp_path, "completions", "fish").stdout.count(b"complete -c shardfs") > 100

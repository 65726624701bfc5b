"""`mount SOURCE DIR -- COMMAND`."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from harness import SHARDFS
from harness.mounts import children, is_mounted, is_running, shardfs, wait_until
from harness.servers import environment
from harness.writers import write_file
from support import noise


@pytest.fixture
def point(dataset):
    write_file(dataset / "a", b"content\n")
    (dataset.home / "point").mkdir()
    yield dataset.home / "point"
    if is_mounted(dataset.home / "point"):
        subprocess.run(["fusermount3", "-uz", dataset.home / "point"])
        pytest.fail("the mount was left behind")


@contextmanager
def job(dataset, point, script, source=None, **options):
    """Runs a shell script, whose $0 is the mount point."""
    command = [SHARDFS, "mount", source or dataset.folder, point]
    command += ["--endpoint-url", dataset.server.url, "--cache-dir", dataset.home / "cache"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options
    command += ["--", "bash", "-c", script, point]
    with subprocess.Popen(command, env=environment(), process_group=0, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("ending", "code"), [("true", 0), ("exit 7", 7), ("kill -KILL $$", 137), ("kill -PIPE $$", 141)]
)
def test_the_command_has_the_streams_and_gives_the_exit_code(dataset, point, ending, code):
    script = f'cd "$0"; cat files/a -; ls /proc/self/fd | xargs; {ending}'
    with job(dataset, point, script) as process:
        assert process.communicate("typed\n", 30)[0] == "content\ntyped\n0 1 2 3\n"
        assert process.returncode == code


def test_a_command_that_cannot_run_and_a_source_that_cannot_be_opened(dataset, point):
    def mount(source, *words):
        outcome = shardfs(dataset.home, "mount", source, point, *words)
        return outcome.returncode, outcome.stderr.decode().splitlines()[-1]

    for program, code in {"no-such-program": 127, dataset / "a": 126}.items():
        found, message = mount(dataset.folder, "--", program)
        assert (found, f"{program}: cannot be run" in message) == (code, True)
    assert mount(dataset / "absent", "--", "touch", dataset / "ran")[0] == 1
    code, message = mount(dataset.folder, "touch", dataset / "ran")
    assert (code, "put -- before a command" in message) == (2, True)
    assert not (dataset / "ran").exists()


def test_dashes_before_the_source_still_only_end_the_options(dataset, point):
    assert shardfs(dataset.home, "mount", "--", dataset.folder, point).returncode == 0
    assert (point / "files/a").read_bytes() == b"content\n"
    assert shardfs(dataset.home, "unmount", point).returncode == 0


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_a_signalled_command_can_still_read(dataset, point, name, send):
    report = f'{SHARDFS} stats "$0" | grep -c restarts'
    script = f"""trap 'trap "" {name}; cat "$0/files/a"; {report}; exit 5' {name}
        echo; while true; do read -t 0.05; done"""
    with job(dataset, point, script) as process:
        process.stdout.readline()
        send(process.pid, signal.Signals[f"SIG{name}"])
        assert (process.stdout.read(), process.wait(30)) == ("content\n0\n", 5)


COUNT_INTERRUPTS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(2 if signal.sigtimedwait([signal.SIGINT], 1) else 1)
"""


def test_ctrl_c_reaches_the_command_once(dataset, point):
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", SHARDFS, "mount", dataset.folder, point]
    command += ["--cache-dir", dataset.home / "cache", "--", sys.executable, "-c", COUNT_INTERRUPTS]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        # The supervisor gets its copy only after the command has taken its own.
        process.send_signal(signal.SIGSTOP)
        os.write(ours, b"\x03")
        time.sleep(0.2)
        process.send_signal(signal.SIGCONT)
        assert process.wait(30) == 1
    os.close(ours)
    os.close(theirs)


def test_a_crash_and_an_unmount_leave_the_command_running(dataset, point):
    with job(dataset, point, 'echo $$; read; cat "$0/files/a"; read; exit 4') as process:
        command = int(process.stdout.readline())
        [server] = set(children(process.pid)) - {command}
        os.kill(server, signal.SIGKILL)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "content\n"
        wait_until(lambda: shardfs(dataset.home, "unmount", point).returncode == 0)
        process.communicate("\n", 30)
        assert process.returncode == 4


def test_a_killed_supervisor_leaves_no_mount_and_no_command(dataset, point):
    with job(dataset, point, "echo $$; exec sleep 100") as process:
        command = int(process.stdout.readline())
        process.kill()
        wait_until(lambda: not is_running(command) and not is_mounted(point))


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_two_jobs_on_one_folder_share_the_cache_and_each_keep_their_mount(
    dataset, server, point, first_to_end
):
    write_file(dataset / "large", noise(3_000_000))
    dataset.upload()
    script = 'echo; while read path; do cat "$0/$path" | wc -c; done'
    with (
        job(dataset, point, script, dataset.url) as one,
        job(dataset, point, script, dataset.url) as other,
    ):
        jobs = [one, other]
        assert [process.stdout.readline() for process in jobs] == ["\n"] * 2
        jobs.sort(key=lambda own: os.path.samefile(f"/proc/{own.pid}/ns/mnt", "/proc/self/ns/mnt"))
        ending = jobs.pop(first_to_end)
        assert (ending.communicate("files/large\n", 30)[0], ending.returncode) == ("3000000\n", 0)
        server.take_requests()
        assert jobs[0].communicate("files/large\n", 30)[0] == "3000000\n"
        assert server.take_gets() == []

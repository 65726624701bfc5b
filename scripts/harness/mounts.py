"""Runs shardfs, and sees to it that no mount is left behind."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import SHARDFS
from harness.servers import environment

TIMEOUT_SECONDS = 60


def shardfs(
    home: Path, *arguments: object, env: dict[str, str] | None = None, stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Runs one command, with its cache and logs under `home`. None in `env` unsets a variable."""
    settings = environment(XDG_CACHE_HOME=str(home / "cache"), XDG_STATE_HOME=str(home / "state"))
    command = [str(SHARDFS), *map(str, arguments)]
    return subprocess.run(
        command,
        env={name: value for name, value in (settings | (env or {})).items() if value is not None},
        input=stdin,
        capture_output=True,
        timeout=TIMEOUT_SECONDS,
    )


def is_mounted(path: Path) -> bool:
    """By the mount table, which also answers for a mount that does not."""
    escaped = str(path).replace("\\", "\\134").replace(" ", "\\040")
    return f" {escaped} fuse" in Path("/proc/self/mounts").read_text()


def contents(root: Path) -> dict[str, bytes | str | None]:
    """Every path under `root`: a file's bytes, a link's target, or None for a folder."""
    found: dict[str, bytes | str | None] = {}
    for name in os.listdir(root):
        path = root / name
        if path.is_symlink():
            found[name] = os.readlink(path)
        elif path.is_dir():
            found[name] = None
            found |= {f"{name}/{inner}": content for inner, content in contents(path).items()}
        else:
            found[name] = path.read_bytes()
    return found


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children(pid: int) -> list[int]:
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def wait_until(
    condition: Callable[[], object], seconds: float = 20, interval: float = 0.01
) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} seconds")
        time.sleep(interval)


@dataclass
class Mount:
    path: Path
    home: Path
    # Of the serving process.
    pid: int = 0
    supervisor_pid: int = 0
    # Whether a test has killed a serving process, or means to.
    may_crash: bool = False

    def __truediv__(self, inside: str) -> Path:
        return self.path / inside

    def stats(self) -> dict[str, Any]:
        return dict(json.loads(_checked(shardfs(self.home, "stats", self.path, "--json"))))

    def log(self) -> str:
        return "".join(log.read_text() for log in (self.home / "state").rglob("*.log"))

    def find_processes(self) -> None:
        stats = self.stats()
        self.pid, self.supervisor_pid = stats["pid"], stats["supervisor_pid"]

    def crash(self) -> None:
        """Kills the serving process, and returns once another one serves."""
        self.may_crash = True
        _kill(self.pid)
        self.find_processes()

    def restart(self) -> None:
        _checked(shardfs(self.home, "restart", self.path))
        self.find_processes()

    def kill(self) -> None:
        """Leaves a dead mount."""
        _kill(self.supervisor_pid)
        _kill(self.pid)

    def unmount(self) -> None:
        _checked(shardfs(self.home, "unmount", self.path))
        wait_until(lambda: not is_running(self.supervisor_pid))

    def end(self) -> None:
        """Unmounts whatever state it is in."""
        self.kill()
        if is_mounted(self.path):
            _checked(shardfs(self.home, "unmount", self.path))

    def require_no_crash(self) -> None:
        """Readers do not notice a crash, so it would pass unseen."""
        if not self.may_crash and f"process {self.pid} ended" in self.log():
            raise RuntimeError(f"the serving process crashed: {self.log()[-2000:]}")


def _kill(pid: int) -> None:
    if is_running(pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_running(pid))


@contextmanager
def mounted(
    source: object, path: Path, home: Path, *options: object, env: dict[str, str] | None = None
) -> Iterator[Mount]:
    path.mkdir(parents=True, exist_ok=True)
    _checked(shardfs(home, "mount", source, path, *options, env=env))
    mount = Mount(path, home)
    try:
        mount.find_processes()
        yield mount
        mount.require_no_crash()
    finally:
        mount.end()


def _checked(outcome: subprocess.CompletedProcess[bytes]) -> bytes:
    if outcome.returncode != 0:
        raise RuntimeError(outcome.stderr.decode(errors="replace").strip())
    return outcome.stdout

"""Mounts a folder, and runs one comparison on each shard in it."""

import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from harness.mounts import Mount, mounted

SECONDS_PER_SHARD = 300

# Given a shard, the mount and the shard's name in it: what differs, if anything.
Comparison = Callable[[Path, Mount, str], str | None]


def check_folder(title: str, patterns: list[str], difference: Comparison) -> None:
    """The folder is the program's argument. Exits with 1 on a difference, or with no shard."""
    folder, failures = Path(sys.argv[1]), 0
    found = (path for pattern in patterns for path in folder.rglob(pattern))
    shards = sorted(filter(Path.is_file, found))
    with (
        tempfile.TemporaryDirectory() as home,
        mounted(folder, Path(home, "mount"), Path(home)) as mount,
    ):
        for shard in shards:
            name = str(shard.relative_to(folder))
            watchdog = threading.Timer(SECONDS_PER_SHARD, mount.end)
            watchdog.start()
            try:
                fault = difference(shard, mount, name)
            finally:
                watchdog.cancel()
            if fault:
                failures += 1
                print(f"{name!r}: {fault}")
    print(f"{title}: {len(shards) - failures} passed, {failures} failed")
    sys.exit(1 if failures or not shards else 0)

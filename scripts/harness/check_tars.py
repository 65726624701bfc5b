"""Compares `samples/` with GNU tar's extraction, for every tar in a folder."""

import errno
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from harness.mounts import contents, mounted

SECONDS_PER_SHARD = 300


def extract(shard: Path, folder: Path) -> str:
    """Leaves in `folder` what shardfs should show, and returns tar's complaints."""
    command = ["tar", "--extract", "--ignore-zeros", "--file", str(shard), "-C", str(folder)]
    complaints = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    subprocess.run(["chmod", "-R", "u+rwX", folder], check=True)
    paths = [Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files]
    for path in [path for path in paths if _is_left_out(path, folder)]:
        path.unlink()
    return complaints.stderr.decode(errors="replace")


def _is_left_out(path: Path, root: Path) -> bool:
    if path.is_symlink():
        return not Path(os.path.realpath(path)).is_relative_to(root)
    return not (path.is_file() or path.is_dir())


def difference(shard: Path, shown: Path) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        complaints = extract(shard, root)
        expected = contents(root)
    is_damaged = any(sign in complaints for sign in ["Unexpected EOF", "Skipping", "look like"])
    try:
        found = contents(shown)
    except OSError as error:
        return None if is_damaged and error.errno == errno.EIO else str(error)
    if is_damaged:
        return "tar finds it damaged, and shardfs does not"
    missing = object()
    differing = [
        name for name in found | expected if found.get(name, missing) != expected.get(name, missing)
    ]
    return f"differs in {sorted(differing)[:5]!r}" if differing else None


def main() -> None:
    folder, failures = Path(sys.argv[1]), 0
    patterns = ["*.tar", "*.tar.gz", "*.tgz", "*.tar.zst"]
    shards = sorted(shard for pattern in patterns for shard in folder.rglob(pattern))
    with tempfile.TemporaryDirectory() as home, mounted(folder, Path(home, "mount"), Path(home)) as mount:
        for shard in shards:
            name = str(shard.relative_to(folder))
            watchdog = threading.Timer(SECONDS_PER_SHARD, mount.end)
            watchdog.start()
            try:
                fault = difference(shard, mount / "samples" / name)
            finally:
                watchdog.cancel()
            if fault:
                failures += 1
                print(f"{name!r}: {fault}")
    print(f"tars: {len(shards) - failures} passed, {failures} failed")
    sys.exit(1 if failures or not shards else 0)


if __name__ == "__main__":
    main()

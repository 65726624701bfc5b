"""Compares `samples/` with GNU tar's extraction, for every tar in a folder."""

import errno
import os
import subprocess
import tempfile
from pathlib import Path

from harness.conformance import check_folder
from harness.mounts import Mount, contents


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


def difference(shard: Path, mount: Mount, name: str) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        complaints = extract(shard, root)
        expected = contents(root)
    is_damaged = any(sign in complaints for sign in ["Unexpected EOF", "Skipping", "look like"])
    try:
        found = contents(mount / "samples" / name)
    except OSError as error:
        return None if is_damaged and error.errno == errno.EIO else str(error)
    if is_damaged:
        return "tar finds it damaged, and shardfs does not"
    missing = object()
    differing = [
        path for path in found | expected if found.get(path, missing) != expected.get(path, missing)
    ]
    return f"differs in {sorted(differing)[:5]!r}" if differing else None


if __name__ == "__main__":
    check_folder("tars", ["*.tar", "*.tar.gz", "*.tgz", "*.tar.zst"], difference)

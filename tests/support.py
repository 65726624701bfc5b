import errno
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def names(folder):
    return sorted(os.listdir(folder))


def contents(root):
    """Every path under `root`: a file's bytes, a link's target, or None for a folder."""
    found = {}
    for folder, subfolders, files in os.walk(root, onerror=_raise):
        for path in (Path(folder, name) for name in subfolders + files):
            if path.is_symlink():
                content = os.readlink(path)
            else:
                content = None if path.is_dir() else path.read_bytes()
            found[path.relative_to(root).as_posix()] = content
    return found


def _raise(error):
    raise error


@contextmanager
def fails_with(code):
    with pytest.raises(OSError, match=os.strerror(code)):
        yield


def assert_damage(mount, action, path, cause):
    """`action` gives EIO, and both `stats` and the log name the object and the cause."""
    with fails_with(errno.EIO):
        action()
    latest = mount.stats()["last_errors"][0]
    assert latest["path"].endswith(path)
    assert cause in latest["cause"]
    assert f"{latest['path']}: {latest['cause']}" in mount.log()


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, timeout=60).stdout


def ffmpeg(*arguments):
    return run("ffmpeg", "-nostdin", "-v", "error", *arguments)


def decoded_audio(path):
    return np.frombuffer(ffmpeg("-i", path, "-f", "s16le", "-"), np.int16)

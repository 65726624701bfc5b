"""What the tests share. The fixtures that every test can ask for are in conftest.py."""

import errno
import io
import os
import subprocess
import tarfile
from contextlib import contextmanager

import numpy as np
import pytest

# Settings for the counting server, with which it resets every connection that reads.
OUTAGE = {"faults": [{"on": operation, "fault": "reset"} for operation in ["get", "list"]]}


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def members(shard):
    with tarfile.open(shard) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def names(folder):
    return sorted(os.listdir(folder))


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


def listed(shard):
    with tarfile.open(shard) as archive:
        return archive.getmembers()


def write_tar(path, entries, dialect=tarfile.PAX_FORMAT):
    """An entry is a name and bytes, or a name, a type and a link's target."""
    with tarfile.open(path, "w", format=dialect, errors="surrogateescape") as archive:
        for name, *rest in entries:
            info, content = tarfile.TarInfo(name), b""
            if len(rest) == 1:
                [content] = rest
                info.size = len(content)
            else:
                info.type, info.linkname = rest
            archive.addfile(info, io.BytesIO(content))
    return path

"""Holds files across a crash, and makes sure that the kernel has to ask for them again."""

import os
from contextlib import ExitStack, contextmanager

from harness.mounts import shardfs
from support import run

# Makes shardfs see a kernel from before Linux 6.9, by clearing FUSE_HAS_RESEND in the INIT request.
WITHOUT_RESEND = """
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t read(int fd, void *buffer, size_t size) {
    ssize_t len = syscall(SYS_read, fd, buffer, size);
    uint32_t *words = buffer;
    if (len == 104 && words[0] == 104 && words[1] == 26) words[14] &= ~(1u << 7);
    return len;
}
"""


def old_kernel(home):
    """The environment in which a mount takes the kernel for one that cannot resend requests."""
    (home / "old.c").write_text(WITHOUT_RESEND)
    run("cc", "-shared", "-fPIC", "-o", home / "old.so", home / "old.c")
    return {"LD_PRELOAD": str(home / "old.so")}


@contextmanager
def held(paths):
    """Gives a descriptor of each file or folder."""
    with ExitStack() as cleanup:
        descriptors = [os.open(path, os.O_RDONLY) for path in paths]
        for descriptor in descriptors:
            cleanup.callback(os.close, descriptor)
        yield descriptors


def read_afresh(descriptor):
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    return os.pread(descriptor, os.fstat(descriptor).st_size + 1, 0)


def read_in(folder, name):
    descriptor = os.open(name, os.O_RDONLY, dir_fd=folder)
    try:
        return read_afresh(descriptor)
    finally:
        os.close(descriptor)


def clear_cache(mount):
    assert shardfs(mount.home, "cache", "clear").returncode == 0

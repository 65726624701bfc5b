"""One `.tar.gz` of sixteen times the cache, read by the seek points that `shardfs index` stores."""

import io
import tarfile
from pathlib import Path

import numpy as np

from harness.bench.corpus import corpus, stored_size
from harness.bench.indexing import index_once
from harness.bench.runs import Run

CACHE_MIB = 256
MEMBERS, MEMBER_BYTES = 40_000, 108_000
RANDOM_MEMBERS = 50
ARCHIVE = "images.tar.gz"


def _name(number: int) -> str:
    return f"{number:06}.jpg"


def _member(number: int) -> bytes:
    """Like an image, it does not compress, which makes the windows as large as they get."""
    return np.random.default_rng(number).bytes(MEMBER_BYTES)


@corpus("huge-gzip")
def archive(bucket: Path) -> None:
    (bucket / archive.key).mkdir(parents=True)
    with tarfile.open(bucket / archive.key / ARCHIVE, "w:gz", compresslevel=1) as tar:
        for number in range(MEMBERS):
            header = tarfile.TarInfo(_name(number))
            header.size = MEMBER_BYTES
            tar.addfile(header, io.BytesIO(_member(number)))


def play(run: Run) -> None:
    index_once(run, archive.key)
    run.mount.start()
    folder = run.mount.members(ARCHIVE)

    def read(number: int) -> None:
        run.check((folder / _name(number)).read_bytes() == _member(number), True)

    chosen = np.random.default_rng(0).choice(MEMBERS, RANDOM_MEMBERS, replace=False).tolist()
    with run.timed("first member of a 4 GB .tar.gz", "s"):
        read(chosen[0])
    fetched = []
    with run.timed("most fetched for a random member of a 4 GB .tar.gz", "MB") as most:
        for number in chosen[1:]:
            read(number)
            fetched.append(sum(request.bytes for request in run.server.take_requests()))
        most.value = max(fetched) / 1e6
    stored = stored_size(run.local.file(archive.key))
    with run.timed("a 4 GB .tar.gz in order", "MB/s", stored / 1e6) as in_order:
        for number in range(MEMBERS):
            read(number)
    in_order.bytes_needed = stored

"""How long a reader waits when the serving process is killed or restarted."""

import math
import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness.bench import data
from harness.bench.corpus import shard_name
from harness.bench.indexing import index_once
from harness.bench.readers import SEED
from harness.bench.runs import Run
from harness.mounts import children, is_running, wait_until

SHARDS = data.REGISTRY_SHARDS
READ = 4096
# The supervisor backs off if the process that died was younger than 2 seconds.
HEALTHY_SECONDS = 2.5

Place = tuple[Path, int]


def _kill(run: Run) -> None:
    os.kill(run.mount.pids[0], signal.SIGKILL)
    wait_until(lambda: not is_running(run.mount.pids[0]))


def _restart(run: Run) -> None:
    subprocess.run(
        [run.mount.build.binary, "restart", run.mount.root], check=True, capture_output=True
    )


def _read_uncached(descriptor: int, offset: int) -> bytes:
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    return os.pread(descriptor, READ, offset)


def _slowest_reads(run: Run, title: str, places: Sequence[Place]) -> None:
    """Holds each file open, and reads the places in turn until all were read from a new process."""
    events: dict[str, Callable[[Run], None]] = {
        "no restart": lambda _: None,
        "kill -9": _kill,
        "restart": _restart,
    }
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as cleanup:
        files = {path: cleanup.enter_context(path.open("rb", 0)) for path in dict(places)}
        reads = [(files[path].fileno(), offset) for path, offset in places]
        expected = [_read_uncached(*read) for read in reads]
        pool = cleanup.enter_context(ThreadPoolExecutor(1))
        for name, event in events.items():
            time.sleep(HEALTHY_SECONDS)
            with run.timed(f"slowest read of {title}: {name}", "ms") as slowest:
                happened, is_last_pass = pool.submit(event, run), False
                while not is_last_pass:
                    is_last_pass = happened.done()
                    for read, wanted in zip(reads, expected, strict=True):
                        started = time.perf_counter()
                        found = _read_uncached(*read)
                        slowest.value = max(slowest.value, 1000 * (time.perf_counter() - started))
                        run.check(found == wanted, True)
                happened.result()
                run.mount.pids[:1] = children(run.mount.pids[-1])
            # A process that was replaced has taken its count with it.
            slowest.processor_seconds = math.nan


def tars(run: Run) -> None:
    index_once(run, data.registry(SHARDS).key)
    run.mount.start()
    members = [run.mount.members(shard_name(shard, ".tar")) for shard in range(SHARDS)]
    places = [(folder / "000007.txt", 0) for folder in members]
    _slowest_reads(run, f"a member in each of {SHARDS:,} tars", places)
    series = run.mount.root / "datasets/train.tar"
    places = [(series / f"shuffled/{SEED}/{at}/sample.txt", 0) for at in range(SHARDS)]
    _slowest_reads(run, f"shuffled/ of {SHARDS:,} tars", places)
    window = series / f"resharded/{SEED}-128M/shard-000003.tar"
    places = [(window, number << 17) for number in range(100)]
    _slowest_reads(run, f"resharded/ of {SHARDS:,} tars", places)


def tokens(run: Run) -> None:
    path = run.mount.tokens(data.MANY_TOKEN_TABLES)
    step = path.stat().st_size // SHARDS
    places = [(path, shard * step + READ) for shard in range(SHARDS)]
    _slowest_reads(run, f"tokens in each of {SHARDS:,} Parquet shards", places)

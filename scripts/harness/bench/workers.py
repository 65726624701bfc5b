"""Runs a reader of `readers/` in worker processes."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness import PROJECT
from harness.bench import environments
from harness.bench.readers import Job
from harness.servers import REGION, environment

# Less than a turn's limit, so that a hung reader still leaves time to unmount.
TIMEOUT_SECONDS = 400
_ENVIRONMENTS = {
    "with_datasets": environments.HUGGING_FACE,
    "with_litdata": environments.TORCH,
    "with_mosaic": environments.TORCH,
    "with_shardfs": environments.TORCH,
}


@dataclass(frozen=True)
class Reader:
    # As `module.function`.
    name: str

    def python(self) -> Path:
        own = _ENVIRONMENTS.get(self.name.partition(".")[0])
        return own.python() if own else Path(sys.executable)

    @contextmanager
    def started(self, job: Job, home: Path) -> Iterator[Callable[[], NDArray[np.uint64]]]:
        """Waits for the workers' imports. Gives a function that runs the job."""
        # PyTorch's DataLoader starts the workers itself.
        forks = _ENVIRONMENTS.get(self.name.partition(".")[0]) is environments.TORCH
        command = [str(self.python()), "-m", "harness.bench.readers", self.name]
        settings = _settings(job.endpoint, home)
        with ExitStack() as stack:
            processes = [
                stack.enter_context(_process(command, settings))
                for _ in range(1 if forks else job.workers)
            ]
            for process in processes:
                self._line(process)

            def read() -> NDArray[np.uint64]:
                for worker, process in enumerate(processes):
                    assert process.stdin
                    process.stdin.write(json.dumps(asdict(replace(job, worker=worker))).encode())
                    process.stdin.close()
                return np.concatenate([self._numbers(process) for process in processes])

            yield read

    def run(self, job: Job, home: Path) -> NDArray[np.uint64]:
        with self.started(job, home) as read:
            return read()

    def _line(self, process: subprocess.Popen[bytes]) -> bytes:
        assert process.stdout
        if not (line := process.stdout.readline()):
            # Its traceback comes as it exits.
            process.wait()
            raise RuntimeError(f"{self.name} failed, or took over {TIMEOUT_SECONDS} seconds")
        return line

    def _numbers(self, process: subprocess.Popen[bytes]) -> NDArray[np.uint64]:
        assert process.stdout
        return np.frombuffer(process.stdout.read(8 * int(self._line(process))), np.uint64)


def _settings(endpoint: str, home: Path) -> dict[str, str]:
    """No library may call anything but the loopback server, or keep files outside `home`."""
    settings = environment(
        PYTHONPATH=f"{PROJECT}/scripts:{PROJECT}/python",
        HOME=str(home),
        TMPDIR=str(home),
        HF_HOME=str(home / "huggingface"),
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_UPDATE_DOWNLOAD_COUNTS="0",
        HF_DATASETS_DISABLE_PROGRESS_BARS="1",
        LITDATA_DISABLE_VERSION_CHECK="1",
        AWS_DEFAULT_REGION=REGION,
    )
    if endpoint:
        settings |= {"AWS_ENDPOINT_URL": endpoint, "S3_ENDPOINT_URL": endpoint}
    return settings


@contextmanager
def _process(command: list[str], settings: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        command, env=settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
    ) as process:

        def kill() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        watchdog = threading.Timer(TIMEOUT_SECONDS, kill)
        watchdog.start()
        try:
            yield process
            # Mosaic's library removes its shared memory as it exits.
            process.wait()
        finally:
            watchdog.cancel()
            if process.poll() is None:
                kill()

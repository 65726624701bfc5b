"""One contender's turn, and what is measured in it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from harness.bench.contenders import Local, Mounted
from harness.servers import CountingServer


@dataclass
class Measurement:
    workload: str
    contender: str
    unit: str
    value: float = 0
    # How much was done, which a workload may set once it knows.
    amount: float = 0
    requests: int = 0
    bytes_fetched: int = 0
    # The stored size of what was read, where a row compares that with the bytes fetched.
    bytes_needed: int = 0
    peak_memory: int = 0
    # Of the mount and its helpers.
    processor_seconds: float = 0
    is_upper_bound: bool = False
    # The most that the value may be, where shardfs promises that.
    goal: float = 0
    # Why the read was not served, in a workload that goes on after that.
    failure: str = ""


@dataclass
class Run:
    """One contender's turn at one scenario."""

    mount: Mounted
    local: Local
    server: CountingServer
    measurements: list[Measurement] = field(default_factory=list)

    @contextmanager
    def timed(self, workload: str, unit: str, amount: float = 0) -> Iterator[Measurement]:
        """Measures `amount` per second, or with none the time."""
        measurement = Measurement(workload, self.mount.name, unit, amount=amount)
        self.server.take_requests()
        self.mount.excused_seconds = 0
        used, started = self.mount.processor_seconds(), time.perf_counter()
        yield measurement
        seconds = time.perf_counter() - started - self.mount.excused_seconds
        requests = self.server.take_requests()
        amount = measurement.amount
        measurement.value = measurement.value or (amount / seconds if amount else seconds)
        measurement.requests = len(requests)
        measurement.bytes_fetched = sum(request.bytes for request in requests)
        measurement.processor_seconds = self.mount.processor_seconds() - used
        measurement.peak_memory = self.mount.peak_memory()
        self.measurements.append(measurement)

    def check(self, found: object, expected: object) -> None:
        if not np.array_equal(np.asarray(found), np.asarray(expected)):
            raise RuntimeError(f"{self.mount.name} served wrong bytes")

    def require_larger(self, stored: int, cache: int) -> None:
        if stored < 4 * cache:
            raise RuntimeError(f"{stored:,} bytes of data are less than four times the cache")

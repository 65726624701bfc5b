"""Runs the scenarios, each contender in turn within each round, and prints the medians."""

import argparse
import faulthandler
import mmap
import os
import sys
import tempfile
from pathlib import Path

from harness import RELEASE
from harness.bench import contenders, report
from harness.bench.runs import Measurement, Run
from harness.bench.scenarios import SCENARIOS, Scenario
from harness.servers import LIKE_S3, CountingServer, counting_server

DATA = RELEASE.parent / "bench-data"
# A hung mount ends the benchmark, with a trace of where.
TURN_SECONDS = 600


def touch_free_memory() -> None:
    """A virtual machine hands idle memory back to its host, and is slow to take it again.

    That would be charged to whoever came after a pause, as page cache that costs triple.
    """
    mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def take_turn(name: str, scenario: Scenario, server: CountingServer) -> list[Measurement]:
    faulthandler.dump_traceback_later(TURN_SECONDS, exit=True)
    with tempfile.TemporaryDirectory(dir=DATA) as home:
        mount = contenders.contender(name, server.url, DATA, Path(home))
        mount.options = scenario.options
        local = contenders.Local(contenders.LOCAL, server.url, DATA, Path(home) / "reference")
        local.home.mkdir()
        local.start()
        run = Run(mount, local, server)
        touch_free_memory()
        try:
            mount.start()
            scenario.play(run)
        finally:
            mount.stop()
    for measurement in run.measurements:
        line = f"{measurement.workload}: {measurement.contender}: {report.figure(measurement)}"
        print(f"{line} | {report.costs(measurement)}", file=sys.stderr)
    return run.measurements


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--rivals", nargs="*", choices=contenders.rivals())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file to draw the leads in")
    arguments = parser.parse_args()
    rivals = contenders.rivals() if arguments.rivals is None else arguments.rivals

    for name in arguments.only:
        for corpus in SCENARIOS[name].needs:
            corpus.prepare(DATA / "bucket")
    os.sync()
    if rivals:
        contenders.ratarmount_startup()
    measurements = []
    with counting_server(DATA / "bucket") as server:
        server.configure(**LIKE_S3)
        for _ in range(arguments.rounds):
            for scenario in (SCENARIOS[name] for name in arguments.only):
                for name in [*scenario.entrants, *(rivals if scenario.has_rivals else [])]:
                    measurements += take_turn(name, scenario, server)
    results = report.medians(measurements)
    print(report.summary(results), report.details(results), sep="\n\n")
    if arguments.chart:
        report.chart(results, arguments.chart)


if __name__ == "__main__":
    main()

"""Runs the scenarios, each contender in turn within each round, and prints the medians."""

import argparse
import faulthandler
import mmap
import os
import sys
import tempfile
from pathlib import Path

from harness import TARGET
from harness.bench import contenders, report
from harness.bench.runs import Measurement, Run
from harness.bench.scenarios import GROUPS, SCENARIOS, Scenario
from harness.servers import LIKE_S3, CountingServer, counting_server, write_certificate

DATA = TARGET / "bench-data"
# A hung mount ends the benchmark, with a trace of where.
TURN_SECONDS = 900


def touch_free_memory(gib: int) -> None:
    """A virtual machine hands idle memory back to its host, and is slow to take it again.

    That would be charged to whoever came after a pause, as page cache that costs triple.
    """
    mmap.mmap(-1, gib << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def take_turn(
    name: str, scenario: Scenario, server: CountingServer, baseline: Path | None
) -> list[Measurement]:
    faulthandler.dump_traceback_later(TURN_SECONDS, exit=True)
    with tempfile.TemporaryDirectory(dir=DATA) as home:
        url = server.tls_url if scenario.uses_tls else server.url
        mount = contenders.contender(name, url, DATA, Path(home))
        mount.options = scenario.options
        if baseline and name == contenders.BASELINE:
            mount.binary = baseline.resolve()
        local = contenders.Local(contenders.LOCAL, server.url, DATA, Path(home) / "reference")
        local.home.mkdir()
        local.start()
        run = Run(mount, local, server)
        touch_free_memory(scenario.memory_gib)
        try:
            mount.start()
            scenario.play(run)
        except Exception:
            # The mount's log has the cause, and is about to be removed.
            for log in mount.home.glob("*.log"):
                print(log.read_text()[-4000:], file=sys.stderr)
            raise
        finally:
            mount.stop()
    for measurement in run.measurements:
        line = f"{measurement.workload}: {measurement.contender}: {report.figure(measurement)}"
        print(f"{line} | {report.costs(measurement)}", file=sys.stderr)
    return run.measurements


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*GROUPS, *SCENARIOS],
        default=list(GROUPS),
        metavar="NAME",
        help="groups or scenarios: %(choices)s",
    )
    rivals = [*contenders.mounts(), *contenders.LOADERS]
    parser.add_argument(
        "--rivals",
        nargs="*",
        choices=rivals,
        default=rivals,
        metavar="NAME",
        help="none, or some of: %(choices)s",
    )
    parser.add_argument("--baseline", type=Path, help="another shardfs binary to compare with")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file to draw the leads in")
    return parser.parse_args()


def plan_round(arguments: argparse.Namespace) -> list[tuple[str, Scenario]]:
    turns = []
    chosen = (name for only in arguments.only for name in GROUPS.get(only, [only]))
    for scenario in (SCENARIOS[name] for name in dict.fromkeys(chosen)):
        names = list(scenario.entrants)
        # An older build may lack the paths that the other scenarios read.
        if arguments.baseline and contenders.OURS in names:
            names.insert(1, contenders.BASELINE)
        names += [name for name in scenario.rivals if name in arguments.rivals]
        turns += [(name, scenario) for name in names]
    return turns


def prepare(turns: list[tuple[str, Scenario]]) -> None:
    """Writes and installs only what these turns need."""
    for name, scenario in turns:
        for corpus in scenario.needs:
            corpus.prepare(DATA / "bucket")
        if name in scenario.readers:
            scenario.readers[name].python()
        if name in contenders.mounts():
            contenders.ratarmount_startup()
    os.sync()


def main() -> None:
    arguments = parse_arguments()
    turns = plan_round(arguments)
    if not turns:
        sys.exit("those scenarios have no contender among those rivals")
    prepare(turns)
    measurements = []
    certificate = write_certificate(DATA / contenders.CERTIFICATE)
    with counting_server(DATA / "bucket", certificate) as server:
        server.configure(**LIKE_S3)
        for name, scenario in turns * arguments.rounds:
            measurements += take_turn(name, scenario, server, arguments.baseline)
    results = report.medians(measurements)
    print(report.tables(results, measurements))
    if arguments.chart:
        report.chart(results, arguments.chart)


if __name__ == "__main__":
    main()

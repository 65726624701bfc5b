"""Runs the scenarios, each contender in turn within each round, and prints the medians."""

import argparse
import faulthandler
import mmap
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import TARGET
from harness.bench import contenders, report
from harness.bench.runs import Measurement, Run
from harness.bench.scenarios import GROUPS, SCENARIOS, Scenario
from harness.servers import LIKE_S3, CountingServer, counting_server, write_certificate

# The mount table has real paths.
DATA = (TARGET / "bench-data").resolve()
# A hung mount ends the benchmark, with a trace of where.
TURN_SECONDS = 900


def touch_free_memory(gib: int) -> None:
    """A virtual machine hands idle memory back to its host, and is slow to take it again.

    That would be charged to whoever came after a pause, as page cache that costs triple.
    """
    mmap.mmap(-1, gib << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


@dataclass(frozen=True)
class Turn:
    contender: str
    scenario: Scenario
    build: contenders.Build = contenders.CURRENT


def take_turn(turn: Turn, server: CountingServer) -> list[Measurement]:
    scenario = turn.scenario
    faulthandler.dump_traceback_later(TURN_SECONDS, exit=True)
    with tempfile.TemporaryDirectory(dir=DATA) as home:
        url = server.tls_url if scenario.uses_tls else server.url
        mount = contenders.contender(turn.contender, url, DATA, Path(home))
        mount.options = scenario.options
        mount.build = turn.build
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
        if turn.build is not contenders.CURRENT and contenders.is_ours(measurement.contender):
            measurement.contender = contenders.as_baseline(measurement.contender)
        line = f"{measurement.workload}: {measurement.contender}: {report.figure(measurement)}"
        print(
            line if measurement.goal else f"{line} | {report.costs(measurement)}", file=sys.stderr
        )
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
    parser.add_argument(
        "--baseline",
        type=contenders.built_in,
        metavar="CHECKOUT",
        help="another checkout of shardfs, with an optimised build, to compare with",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file to draw the leads in")
    return parser.parse_args()


def plan_round(arguments: argparse.Namespace) -> list[Turn]:
    turns = []
    chosen = (name for only in arguments.only for name in GROUPS.get(only, [only]))
    for scenario in (SCENARIOS[name] for name in dict.fromkeys(chosen)):
        for name in scenario.entrants:
            turns.append(Turn(name, scenario))
            if arguments.baseline and contenders.is_ours(name):
                turns.append(Turn(name, scenario, arguments.baseline))
        turns += [Turn(name, scenario) for name in scenario.rivals if name in arguments.rivals]
    return turns


def prepare(turns: list[Turn]) -> None:
    """Writes and installs only what these turns need."""
    for turn in turns:
        for corpus in turn.scenario.needs:
            corpus.prepare(DATA / "bucket")
        if reader := turn.scenario.readers.get(turn.contender):
            reader.python()
        if turn.contender in contenders.mounts():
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
        for turn in turns * arguments.rounds:
            measurements += take_turn(turn, server)
    results = report.medians(measurements)
    print(report.tables(results, measurements))
    if arguments.chart:
        report.chart(results, arguments.chart)


if __name__ == "__main__":
    main()

"""Medians of the runs, as Markdown tables and a chart."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

from harness.bench.contenders import LOCAL, OURS, rivals
from harness.bench.runs import Measurement

Results = dict[str, dict[str, Measurement]]


def medians(measurements: list[Measurement]) -> Results:
    runs: dict[tuple[str, str], list[Measurement]] = defaultdict(list)
    for measurement in measurements:
        runs[measurement.workload, measurement.contender].append(measurement)
    results: Results = defaultdict(dict)
    for (workload, contender), own in runs.items():
        middle = sorted(own, key=lambda run: run.value)[len(own) // 2]
        results[workload][contender] = replace(
            middle,
            requests=int(median(run.requests for run in own)),
            bytes_fetched=int(median(run.bytes_fetched for run in own)),
            peak_memory=max(run.peak_memory for run in own),
        )
    return results


def speed(measurement: Measurement) -> float:
    return 1 / measurement.value if measurement.unit == "s" else measurement.value


def figure(measurement: Measurement) -> str:
    value = measurement.value
    digits = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{'under ' * measurement.is_upper_bound}{value:,.{digits}f} {measurement.unit}"


def best_rival(row: dict[str, Measurement]) -> Measurement | None:
    return max((row[name] for name in rivals() if name in row), key=speed, default=None)


def costs(measurement: Measurement) -> str:
    fetched, memory = measurement.bytes_fetched / 1e6, measurement.peak_memory / 2**20
    return f"{measurement.requests:,} | {fetched:,.1f} | {memory:,.0f}"


def summary(results: Results) -> str:
    lines = ["| Workload | shardfs | Best rival | Lead | Limit | Of the limit |", "|---" * 6 + "|"]
    for workload, row in results.items():
        if ours := row.get(OURS):
            cells = [workload, figure(ours)]
            is_warm = workload.endswith("warm")
            limit = row.get(LOCAL if is_warm else "downloader, to disk")
            for other in [best_rival(row), limit]:
                cells += ["", ""] if other is None else _against(ours, other)
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _against(ours: Measurement, other: Measurement) -> list[str]:
    ratio = f"{'over ' * other.is_upper_bound}{speed(ours) / speed(other):.2f}x"
    return [f"{figure(other)} ({other.contender})", ratio]


def details(results: Results) -> str:
    lines = ["| Workload | Contender | Result | Requests | MB fetched | Peak MiB |"]
    lines.append("|---" * 6 + "|")
    for workload, row in results.items():
        for position, (name, measurement) in enumerate(row.items()):
            title = "" if position else workload
            lines.append(f"| {title} | {name} | {figure(measurement)} | {costs(measurement)} |")
    return "\n".join(lines)


def chart(results: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    leads = {
        workload: speed(row[OURS]) / speed(rival)
        for workload, row in results.items()
        if OURS in row and (rival := best_rival(row))
    }
    drawing = Figure(figsize=(9, 0.35 * len(leads) + 1), layout="constrained")
    axes = drawing.subplots()
    axes.bar_label(axes.barh(list(leads), list(leads.values())), fmt=" %.1fx")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("shardfs's speed over the best rival's, which is at the line")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        drawing.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)

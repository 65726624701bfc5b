"""Every scenario, by the name that `--only` takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.bench import data, scale, workloads
from harness.bench.contenders import LOCAL, OURS
from harness.bench.runs import Run


@dataclass
class Scenario:
    play: Callable[[Run], None]
    # Besides the rivals, or without them.
    entrants: Sequence[str] = (OURS,)
    has_rivals: bool = True
    # For shardfs alone.
    options: Sequence[str] = ()


SCENARIOS = {
    "download": Scenario(workloads.plain_download, [LOCAL], has_rivals=False),
    "sequential": Scenario(workloads.sequential, [OURS, LOCAL]),
    "batches": Scenario(workloads.cold_batches),
    "first-sample": Scenario(
        workloads.first_member("first sample, no index", data.IMAGES, "002500.jpg")
    ),
    "first-clip": Scenario(
        workloads.first_member("first video, no index", data.VIDEOS, "000020.mp4")
    ),
    "in-order": Scenario(workloads.samples_in_order, [OURS, LOCAL]),
    "shuffled": Scenario(workloads.samples_shuffled),
    "few-samples": Scenario(workloads.a_few_samples),
    "column": Scenario(workloads.column),
    "cell": Scenario(workloads.cell),
    "token-tables": Scenario(
        workloads.first_batch("token Parquet to first batch", data.TOKEN_TABLES)
    ),
    "token-tables-tenfold": Scenario(
        workloads.first_batch(
            "token Parquet to first batch, 10x the data", data.TENFOLD_TOKEN_TABLES
        ),
        has_rivals=False,
    ),
    "8-readers": Scenario(workloads.many_readers(8), has_rivals=False),
    "64-readers": Scenario(workloads.many_readers(64), has_rivals=False),
    # Without fill, so that every read stays cold.
    "stalls": Scenario(workloads.stalls, has_rivals=False, options=["--fill", "never"]),
    "tars-tenth": Scenario(scale.registry(data.REGISTRY_SHARDS // 10), has_rivals=False),
    "tars": Scenario(scale.registry(data.REGISTRY_SHARDS), has_rivals=False),
    "epoch": Scenario(scale.shuffled, has_rivals=False, options=["--cache-size", "256M"]),
    "keys": Scenario(scale.random_keys, has_rivals=False),
    "crowded": Scenario(scale.crowded_folder, has_rivals=False),
    "series-size": Scenario(scale.series_size, has_rivals=False),
    "series-through": Scenario(scale.series_through, has_rivals=False),
    "audio-column": Scenario(
        scale.audio_column, has_rivals=False, options=["--memory-limit", "512M"]
    ),
}

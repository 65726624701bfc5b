"""Every scenario, by the name that `--only` takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.bench import data, scale, workloads
from harness.bench.contenders import LOCAL, OURS
from harness.bench.corpus import Corpus
from harness.bench.runs import Run


@dataclass
class Scenario:
    play: Callable[[Run], None]
    needs: Sequence[Corpus]
    # Besides the rivals, or without them.
    entrants: Sequence[str] = (OURS,)
    has_rivals: bool = True
    # For shardfs alone.
    options: Sequence[str] = ()


def alone(play: Callable[[Run], None], corpus: Corpus, *options: str) -> Scenario:
    return Scenario(play, [corpus], has_rivals=False, options=options)


SCENARIOS = {
    "download": Scenario(workloads.plain_download, [data.tokens], [LOCAL], has_rivals=False),
    "sequential": Scenario(workloads.sequential, [data.tokens], [OURS, LOCAL]),
    "batches": Scenario(workloads.cold_batches, [data.tokens]),
    "first-sample": Scenario(
        workloads.first_member("first sample, no index", data.IMAGES, "002500.jpg"), [data.images]
    ),
    "first-clip": Scenario(
        workloads.first_member("first video, no index", data.VIDEOS, "000020.mp4"), [data.videos]
    ),
    "in-order": Scenario(workloads.samples_in_order, [data.images], [OURS, LOCAL]),
    "shuffled": Scenario(workloads.samples_shuffled, [data.images]),
    "few-samples": Scenario(workloads.a_few_samples, [data.indexed]),
    "column": Scenario(workloads.column, [data.table]),
    "cell": Scenario(workloads.cell, [data.speech]),
    "token-tables": Scenario(
        workloads.first_batch("token Parquet to first batch", data.TOKEN_TABLES),
        [data.token_tables],
    ),
    "token-tables-tenfold": alone(
        workloads.first_batch(
            "token Parquet to first batch, 10x the data", data.TENFOLD_TOKEN_TABLES
        ),
        data.tenfold_token_tables,
    ),
    "8-readers": alone(workloads.many_readers(8), data.tokens),
    "64-readers": alone(workloads.many_readers(64), data.tokens),
    # Without fill, so that every read stays cold.
    "stalls": alone(workloads.stalls, data.indexed, "--fill", "never"),
    "tars-tenth": alone(
        scale.registry(data.REGISTRY_SHARDS // 10), data.registry(data.REGISTRY_SHARDS // 10)
    ),
    "tars": alone(scale.registry(data.REGISTRY_SHARDS), data.registry(data.REGISTRY_SHARDS)),
    "epoch": alone(scale.shuffled, data.indexed, "--cache-size", "256M"),
    "keys": alone(scale.random_keys, data.keyed),
    "crowded": alone(scale.crowded_folder, data.crowded),
    "series-size": alone(scale.series_size, data.many_token_tables),
    "series-through": alone(scale.series_through, data.tenfold_token_tables),
    "audio-column": alone(scale.audio_column, data.long_speech, "--memory-limit", "512M"),
}

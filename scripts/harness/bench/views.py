"""Views: a filter beside DuckDB, a large join, and epochs of a selection and of a mix."""

import json
import shutil
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import writers
from harness.bench import data, epoch_data, token_epochs
from harness.bench.contenders import OURS
from harness.bench.corpus import corpus, multiply, shard_name, stored_size
from harness.bench.duckdb_shell import connected
from harness.bench.indexing import index, index_once
from harness.bench.readers import SEED, Job, checksum
from harness.bench.runs import Measurement, Run
from harness.bench.workers import Reader
from harness.servers import BUCKET, LIKE_S3

TABLES, ROWS = 100, data.REGISTRY_SHARDS * data.KEYED_SAMPLES
CONDITION, NAMED = "score >= 0.95 and license in ('CC-BY-4.0', 'MIT')", ["score", "license"]
LICENCES = ["CC-BY-4.0", "MIT", "Apache-2.0", "proprietary"]
KEPT_SHARE, SELECTED_SHARDS, SELECTED_CACHE_MIB = 0.05, 400, 512
FAR_LINK_MS = 300
MIX = {"a": 0.6, "b": 0.3, "c": 0.1}


def _mount_with(run: Run, definitions: str) -> Path:
    """Readies the stopped mount, and returns the file."""
    run.mount.stop()
    path = writers.write_file(run.mount.home / "views.toml", definitions.encode())
    run.mount.options = [*run.mount.options, "--views", str(path)]
    return path


def _remount_cold(run: Run) -> None:
    run.mount.stop()
    shutil.rmtree(run.mount.home / "cache", ignore_errors=True)
    run.mount.start()


@corpus("view-metadata")
def metadata(bucket: Path) -> None:
    """A row for each sample of `data.keyed`, in a random order."""
    random = np.random.default_rng(15)
    for number, samples in enumerate(np.array_split(random.permutation(ROWS), TABLES)):
        columns = {
            "sample_uid": [data.key_of(*divmod(n, data.KEYED_SAMPLES)) for n in samples.tolist()],
            "score": random.random(len(samples)),
            "license": pa.array(LICENCES).take(random.integers(0, len(LICENCES), len(samples))),
            "width": random.integers(200, 4000, len(samples)),
            "caption": [f"photo {n:x}" for n in random.integers(0, 2**62, len(samples)).tolist()],
        }
        writers.write_table(bucket / metadata.key / shard_name(number, ".parquet"), columns)


def _passing(folder: Path) -> int:
    query = f"select count(*) from '{folder}/*.parquet' where {CONDITION}"
    return int(duckdb.execute(query).fetchall()[0][0])


def filter_rows(run: Run) -> None:
    folder, workload = run.local.file(metadata.key), f"filter of {ROWS:,} rows in {TABLES} shards"
    if run.mount.name == OURS:
        _mount_with(
            run, f'datasets.v = {{ from = "{metadata.key}/train.parquet", where = "{CONDITION}" }}'
        )
        run.mount.start()
        with run.timed(workload, "s") as measurement:
            found = json.loads((run.mount.root / "datasets/v/info.json").read_text())["samples"]
    else:
        with connected(run.server.url) as ask, run.timed(workload, "s") as measurement:
            tables = f"s3://{BUCKET}/{metadata.key}/*.parquet"
            found = int(ask(f"select count(*) from '{tables}' where {CONDITION}"))
    groups = (pq.read_metadata(path).row_group(0).to_dict() for path in folder.iterdir())
    chunks = (chunk for group in groups for chunk in group["columns"])
    named = (chunk for chunk in chunks if chunk["path_in_schema"] in NAMED)
    measurement.bytes_needed = sum(chunk["total_compressed_size"] for chunk in named)
    run.check(found, _passing(folder))


@corpus("view-join", data.keyed, metadata)
def joinable(bucket: Path) -> None:
    for name, source in {"shards": data.keyed, "metadata": metadata}.items():
        originals = sorted((bucket / source.key).iterdir())
        multiply(originals, bucket / joinable.key / name, len(originals))


def _first_sample_ms(run: Run, view: Path, seed: int) -> float:
    _remount_cold(run)
    started = time.perf_counter()
    text = (view / f"shuffled/{seed}/0/sample.txt").read_text()
    elapsed = time.perf_counter() - started
    row = json.loads((view / f"shuffled/{seed}/0/row.json").read_text())
    run.check(text, f"text {int(row['sample_uid'][-4:])}")
    return elapsed * 1000


def join(run: Run) -> None:
    definitions = f"""
        [datasets.v]
        from = "shards/train.tar"
        join = {{ table = "metadata/train.parquet", on = "sample_uid" }}
        where = "{CONDITION}"
    """
    title, path = f"join of {ROWS:,} keys", _mount_with(run, definitions)
    shards = index_once(run, joinable.key)
    # Each turn has a view of its own to store, beside the indexes of the shards.
    name = f"v{time.time_ns()}"
    path.write_text(definitions.replace("datasets.v", f"datasets.{name}"))
    index(run, joinable.key, f"{title}: index --views", "--views", str(path), to=shards)
    view = run.mount.root / "datasets" / name
    # The far link shows how many requests wait for each other, with little processor time in it.
    for latency_ms in [LIKE_S3["first_byte_ms"], FAR_LINK_MS]:
        run.server.configure(**LIKE_S3 | {"first_byte_ms": latency_ms})
        trips = max(_first_sample_ms(run, view, seed) for seed in range(5)) / latency_ms
        workload = f"{title}: a fresh node's first sample at {latency_ms} ms, worst of 5"
        run.measurements.append(Measurement(workload, OURS, "round trips", trips))
    run.server.configure(**LIKE_S3)
    count = json.loads((view / "info.json").read_text())["samples"]
    run.check(count, _passing(run.local.file(metadata.key)))


@corpus("view-selection", epoch_data.image_tars)
def scored_tars(bucket: Path) -> None:
    """Hard links repeat their keys, so each row's score keeps a sample in every copy."""
    originals = sorted((bucket / epoch_data.image_tars.key).iterdir())
    multiply(
        originals[: epoch_data.WRITTEN_IMAGE_SHARDS], bucket / scored_tars.key, SELECTED_SHARDS
    )
    count = epoch_data.WRITTEN_IMAGE_SHARDS * epoch_data.IMAGES_PER_SHARD
    scores = np.random.default_rng(16).permutation(count) / count
    columns = {"key": [f"{number:06}" for number in range(count)], "score": scores}
    writers.write_table(bucket / scored_tars.key / "scores.parquet", columns)


def selection_epoch(run: Run) -> None:
    definitions = f"""
        [datasets.v]
        from = "train.tar"
        join = {{ table = "scores.parquet", on = "key" }}
        where = "score < {KEPT_SHARE}"
    """
    index_once(run, scored_tars.key, "--views", str(_mount_with(run, definitions)))
    run.mount.start()
    scores = pq.read_table(run.local.file(scored_tars.key) / "scores.parquet")["score"].to_numpy()
    every = epoch_data.checksums(run.local.root, epoch_data.image_tars.key)[: len(scores)]
    expected = np.tile(
        every[scores < KEPT_SHARE], SELECTED_SHARDS // epoch_data.WRITTEN_IMAGE_SHARDS
    )
    kept_bytes = len(expected) * epoch_data.IMAGE_BYTES
    run.require_larger(kept_bytes, SELECTED_CACHE_MIB << 20)
    source = run.mount.root / f"datasets/v/streamed/{SEED}-128M"
    job = Job(str(source), files=("sample.jpg", "sample.json"), samples=len(expected))
    workload = f"epoch of {KEPT_SHARE:.0%} of the samples of tars"
    with (
        Reader("plain.positions").started(job, run.mount.home) as read,
        run.timed(workload, "samples/s", len(expected)) as measurement,
    ):
        found = read()
    measurement.bytes_needed = kept_bytes
    run.check(np.sort(np.array(found, np.uint64)), np.sort(expected))


@corpus("view-mix", token_epochs.small_groups)
def mixable(bucket: Path) -> None:
    originals = sorted((bucket / token_epochs.small_groups.key).iterdir())
    for name in MIX:
        multiply(originals, bucket / mixable.key / name, len(originals))


def _sequences(path: Path) -> list[int]:
    with path.open("rb") as file:
        return list(map(checksum, iter(lambda: file.read(token_epochs.SEQUENCE_BYTES), b"")))


def mix_epoch(run: Run) -> None:
    """Both epochs have as many tokens, so the mix takes only a part of each source."""
    folder = run.local.file(mixable.key) / "a"
    run.require_larger(stored_size(folder), token_epochs.CACHE_MIB << 20)
    size = token_epochs.SHARD_TOKENS * len(list(folder.iterdir()))
    shares = ", ".join(f'"{name}/train.parquet" = {share}' for name, share in MIX.items())
    path = _mount_with(run, f"tokens.mix = {{ mix = {{ {shares} }}, size = {size} }}")
    index_once(run, mixable.key, "--views", str(path))
    order = f"streamed/{SEED}-{token_epochs.WINDOW_MIB}M/{token_epochs.LENGTH}"
    for title, name in {"one series": "a/train.parquet", "a three-way mix": "mix"}.items():
        _remount_cold(run)
        tokens = run.mount.root / "tokens" / name
        with run.timed(f"token epoch of {title}", "sequences/s") as measurement:
            found = _sequences(tokens / order / "tokens.uint16.bin")
            measurement.amount = len(found)
        measurement.bytes_needed = stored_size(folder)
        run.server.configure()
        in_order = _sequences(tokens / "tokens.uint16.bin")[: len(found)]
        run.server.configure(**LIKE_S3)
        run.check(*(np.sort(np.array(own, np.uint64)) for own in [found, in_order]))

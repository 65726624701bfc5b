"""Records what a release stores and shows, for test_released.py to hold later builds to.

    PYTHONPATH=scripts:tests python tests/released/record.py BINARY tests/released/v2

Run it once for each release that changes a stored format. A folder that has been committed never
changes, so add to the source and the lists below freely: they apply to the next folder only.

    source.tar.xz   the objects
    indexes.tar.xz  what `shardfs index` stored beside them
    cache.tar.xz    the cache: the objects' own bytes in objects/, and all else in derived/
    shown.tar.xz    files of every kind in the trees, and the listings in folders.json
    release.json    the options and views, the commands' JSON, and the lists below
"""

import argparse
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from harness import mounts, writers
from support.corpus import IMAGE_SIZE, sample
from support.descriptors import descriptor
from support.formats import CASES, MDS, npy, write_batches
from support.released import ANY_USER, look, pack, serving

KEYED = ["parquet", "arrow-*", "mds-zstd", "tfrecord*", "jsonl*", "lists"]
OPTIONS = ["--token-dtype=uint16", *(f"--key-column={folder}/*=id" for folder in KEYED)]
TREES = ["files", "samples", "columns", "tokens", "datasets"]
SEED = 7
VIEWS = """
[datasets.joined]
from = "tar/shard.tar"
join = { table = "parquet/shard.parquet", on = "id" }
split = [0, 0.7]

[datasets.filtered]
from = "lists/train.parquet"
where = "meta.words = 1"

[tokens.mixed]
mix = { "lists/train.parquet" = 1, "lists/train.arrow" = 2 }
size = 20
separator = 7
"""
# By topic: a path that the index answers, and that would otherwise need the end of a shard.
INDEXED = {
    "tar": "samples/tar/shard.00000.tar",
    "lines": "samples/jsonl/shard.00000.jsonl",
    "tfrecord": "samples/tfrecord/shard.00000.tfrecord",
    "arrow messages": "samples/arrow-stream/shard.00000.arrow",
    "lengths of input_ids": "tokens/lists/train.arrow/offsets.npy",
    "sample counts": "datasets/parquet/shard.parquet/info.json",
    "keys": "datasets/tar/shard.tar/by-key/absent",
    "keys in id": "datasets/parquet/shard.parquet/by-key/absent",
}
# Paths that the cache answers from what it derived, after the objects' own bytes are evicted.
DERIVED = [
    "samples/tar/shard.00000.tar",
    "samples/jsonl/shard.00000.jsonl",
    "samples/tfrecord/shard.00000.tfrecord",
    "samples/arrow-stream/shard.00000.arrow",
    "samples/jsonl-gzip/shard.00000.json.gz/000000000/row.json",
    "samples/tfrecord-gzip/shard.00000.tfrecord.gz/000000000/image.jpg",
    "columns/lists/train-00000-of-00002.arrow/input_ids/values.jsonl",
]


def samples_for(case):
    """For two shards. The first look at a shard reads 64 KiB, so only a larger one shows a scan."""
    is_scanned = case in ["tar", "jsonl", "tfrecord", "arrow stream"]
    count, size = (12, IMAGE_SIZE) if is_scanned else (5, 1000)
    samples = [sample(number, is_repetitive=True) for number in range(count)]
    samples = [one | {"image": one["image"][:size]} for one in samples]
    return samples[:-2], samples[-2:]


def write_source(folder):
    for name, case in CASES.items():
        if "mds" not in name:
            inside = folder / name.replace(" ", "-")
            inside.mkdir()
            for shard, samples in enumerate(samples_for(name)):
                case.write(inside / case.shard(shard), samples)
    shutil.copytree(MDS / "corpus", folder / "mds-zstd")
    shutil.copytree(MDS / "encodings", folder / "mds")
    writers.write_sidecar(
        writers.write_shard(folder / "tar-with-sidecar/a.tar", writers.image_samples(1, 2, 100))
    )

    columns = {
        "id": ["a", "b/c", "d"],
        "score": [0.5, float("nan"), None],
        "day": pa.array([0, 1, 20_000], pa.date32()),
        "embedding": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "input_ids": pa.array([[1, 2, 3], [], [50_000]], pa.list_(pa.int32())),
        "meta": [{"lang": "en", "words": 1}, {"lang": "é", "words": 2}, None],
    }
    for shard in range(2):
        table = columns | {"id": [f"{key}{shard}" for key in columns["id"]]}
        name = f"lists/train-{shard:05}-of-00002"
        writers.write_table(folder / f"{name}.parquet", table)
        write_batches(folder / f"{name}.arrow", pa.table(table), pa.ipc.new_stream, rows=2)

        tokens = np.arange(shard, 100, 3, dtype=np.uint16)
        writers.write_llmc(folder / f"llmc/train_{shard:06}.bin", tokens)
        writers.write_file(folder / f"numpy/part-{shard}.npy", npy(tokens))
        writers.write_file(folder / f"datatrove/{shard:05}.ds", tokens.tobytes())
        ends = np.array([10, len(tokens)], np.uint64)
        writers.write_file(folder / f"datatrove/{shard:05}.ds.index", ends.tobytes())
    (folder / "croissant.json").write_text(json.dumps(descriptor(license="CC0-1.0")))


def files_in(folder):
    return {
        name: content for name, content in mounts.contents(folder).items() if content is not None
    }


def walk(mount, path, shown):
    """Of a folder of many samples, it enters only the first two and the last."""
    shown[path] = found = look(mount / path)
    if path.endswith("/shuffled"):
        walk(mount, f"{path}/{SEED}", shown)
    elif isinstance(found, list):
        is_long = len(found) > 6 and all(re.fullmatch(r"(key)?\d+", name) for name in found)
        for name in [*found[:2], found[-1]] if is_long else found:
            walk(mount, f"{path}/{name}", shown)


def read_cache(home):
    cached = files_in(home / "cache/shardfs")
    return {name.replace(f"-{os.getuid()}/", f"-{ANY_USER}/"): cached[name] for name in cached}


def blank(value):
    """Keeps the fields and their types, and drops the values of this one run."""
    if isinstance(value, dict):
        return {name: blank(inner) for name, inner in value.items()}
    return list(map(blank, value)) if isinstance(value, list) else type(value)()


def record(home, into):
    write_source(source := Path(tempfile.mkdtemp(dir=home)))
    objects, shown = files_in(source), {}
    with serving(home, objects, OPTIONS, VIEWS) as dataset:
        for key in objects:
            assert dataset.run("cat", f"files/{key}").stdout == objects[key]
        own_bytes = {name for name in read_cache(home) if not name.endswith("/ledger")}
        mount = dataset.mount()
        for tree in TREES:
            walk(mount, tree, shown)
        mount.unmount()
        cache = {
            f"{'objects' if name in own_bytes else 'derived'}/{name}": content
            for name, content in read_cache(home).items()
        }
        indexing = dataset.run("index", *OPTIONS)
        assert indexing.returncode == 0, indexing.stderr
        indexes = dataset.stored_indexes()
        release = {
            "options": OPTIONS,
            "views": VIEWS,
            "indexed": INDEXED,
            "derived": DERIVED,
            "shard indexes": int(indexing.stdout.split()[0]),
            "verify": dataset.verify_report(),
            "status": blank(dataset.status_reports()),
        }

    into.mkdir()
    pack(into / "source.tar.xz", objects)
    pack(into / "indexes.tar.xz", indexes)
    pack(into / "cache.tar.xz", cache)
    files = {path: found for path, found in shown.items() if isinstance(found, bytes)}
    folders = {path: found for path, found in shown.items() if isinstance(found, list)}
    pack(into / "shown.tar.xz", files | {"folders.json": json.dumps(folders).encode()})
    (into / "release.json").write_text(json.dumps(release, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", type=Path, help="the release's shardfs")
    parser.add_argument("folder", type=Path, help="a new folder in tests/released")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists, and a release's fixtures never change")
    mounts.SHARDFS = arguments.binary.resolve()
    with tempfile.TemporaryDirectory() as home:
        record(Path(home), arguments.folder)


if __name__ == "__main__":
    main()

"""Records what a release stores and shows, for test_released.py to hold later builds to.

    PYTHONPATH=scripts:tests target/pytorch/bin/python tests/released/record.py CHECKOUT FOLDER

CHECKOUT is the release's, after `scripts/demo` has built it. A folder that has been committed never
changes, so add to the source and the lists below freely: they apply to the next folder only.

    source.tar.xz   the objects
    indexes.tar.xz  what `shardfs index` stored beside them
    cache.tar.xz    the cache: the objects' own bytes in objects/, and all else in derived/
    shown.tar.xz    files of every kind in the trees, and the listings in folders.json
    journal.tar.xz  the journal of the mount that showed them, and their numbers in inodes.json
    epochs.json     saved states of epochs, and the samples that were left to read
    release.json    the options and views, the commands' JSON, and the lists below
"""

import gzip
import json
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from harness import writers
from support.corpus import IMAGE_SIZE, sample
from support.descriptors import descriptor
from support.formats import CASES, MDS, npy, write_batches
from support.lakehouse import WRITERS
from support.released import files_in, journal_files, look, pack, read_cache, serving, use_release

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

[datasets.chosen]
from = "tar/shard.tar"
keys = "chosen.csv"

[datasets.held-out]
from = "lists/train.parquet"
split = [0.3, 1.0]

[datasets.loose]
files = "photos/*"

[tokens.held-out]
from = "datatrove/default.ds"
split = [0.0, 0.6]
"""
# Files beside the views.
KEY_FILES = {"chosen.csv": "sample_uid\n" + "".join(f"{sample(n)['id']}\n" for n in [7, 2, 11])}
EPOCHS = {"dataset": "tar/shard.tar", "view": "held-out", "tokens": "llmc/train.bin"}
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
    "recordio": "samples/recordio/shard.00000.rec",
    "avro blocks 1": "samples/avro/shard.00000.avro",
}
# By topic: a file whose last bytes are read through the index.
ENDS = {
    "selection 1": "datasets/joined/by-index/0/__key__",
    "pages 1 of input_ids": "tokens/large/pages.parquet/tokens.int32.bin",
    "gzip seek points 1": "samples/large/points.jsonl.gz/0/row.json",
}
END = 64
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
    is_scanned = case in ["tar", "jsonl", "tfrecord", "arrow stream", "recordio", "avro"]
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
        writers.write_file(folder / f"photos/{shard}.jpg", writers.JPEG_MAGIC + bytes([shard]))
    writers.write_table(folder / "drift/t-0.parquet", {"n": pa.array([1], pa.int8())})
    writers.write_table(folder / "drift/t-1.parquet", {"n": [2], "note": ["new"]})
    for name, writer in WRITERS.items():
        table = writer(folder / name)
        for rows in [range(3), range(3, 5)]:
            tokens = pa.array([[n] * n for n in rows], pa.list_(pa.int32()))
            table.write(pa.table({"n": rows, "input_ids": tokens}))
        table.delete(1, 2)

    tokens = writers.documents(np.arange(4_500_000, dtype=np.int32) % 1000, 0, 5000)
    plain = {"compression": "none", "use_dictionary": False, "write_page_index": False}
    writers.write_table(folder / "large/pages.parquet", {"input_ids": tokens}, **plain)
    lines = (json.dumps({"n": n, "text": "x" * 170_000}) + "\n" for n in range(100))
    writers.write_file(folder / "large/points.jsonl.gz", gzip.compress("".join(lines).encode(), 0))
    (folder / "croissant.json").write_text(json.dumps(descriptor(license="CC0-1.0")))


def walk(mount, path, shown):
    """Of a folder of many samples, it enters only the first two and the last."""
    if path.endswith("/large"):
        return
    shown[path] = found = look(mount / path)
    if path.endswith(("/shuffled", "/streamed", "/resharded")):
        length = "/5" if path.startswith("tokens/") else ""
        walk(mount, f"{path}/{SEED}{length}", shown)
    elif isinstance(found, list):
        is_long = len(found) > 6 and all(re.fullmatch(r"(key)?\d+", name) for name in found)
        for name in [*found[:2], found[-1]] if is_long else found:
            walk(mount, f"{path}/{name}", shown)


def blank(value):
    """Keeps the fields and their types, and drops the values of this one run."""
    if isinstance(value, dict):
        return {name: blank(inner) for name, inner in value.items()}
    return list(map(blank, value)) if isinstance(value, list) else type(value)()


def record(home, into):
    write_source(source := Path(tempfile.mkdtemp(dir=home)))
    objects, shown = files_in(source), {}
    with serving(home, objects, OPTIONS, VIEWS, KEY_FILES) as dataset:
        for key in (key for key in objects if not key.startswith("large/")):
            assert dataset.run("cat", f"files/{key}").stdout == objects[key]
        own_bytes = {name for name in read_cache(home) if not name.endswith("/ledger")}
        mount = dataset.mount()
        for tree in TREES:
            walk(mount, tree, shown)
        inodes = {path: (mount / path).stat().st_ino for path in shown}
        journal = {str(nth): file.read_bytes() for nth, file in enumerate(journal_files(mount))}
        mount.unmount()
        cache = {
            f"{'objects' if name in own_bytes else 'derived'}/{name}": content
            for name, content in read_cache(home).items()
        }
        indexing = dataset.run("index", *OPTIONS)
        assert indexing.returncode == 0, indexing.stderr
        indexes = dataset.stored_indexes()
        epochs = dataset.run_python("save_epochs.py", *EPOCHS.values())
        mount = dataset.mount()
        ends = {
            topic: [path, (mount / path).read_bytes()[-END:].hex()] for topic, path in ENDS.items()
        }
        release = {
            "options": OPTIONS,
            "views": VIEWS,
            "key files": KEY_FILES,
            "ends": ends,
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
    pack(into / "journal.tar.xz", journal | {"inodes.json": json.dumps(inodes).encode()})
    (into / "epochs.json").write_text(epochs)
    (into / "release.json").write_text(json.dumps(release, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        record(Path(home), use_release(__doc__))

"""Series of over four times a small cache, and readers that check what an epoch gives them."""

import json
import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from harness import writers
from support import noise
from support.blocks import FORMATS, write_series
from support.epochs import KIB, MIB, info, shard_paths, tar_samples

WINDOW = 4 * MIB
CACHE = 4 * WINDOW
ORDER = "7-4M"
IMAGE_SIZE = 50_000
SEQUENCE_LENGTH = 2048
# "Each byte is fetched about once."
ONCE = 1.15


def write_images(folder, rows_per_shard, shards, **options):
    """With no options these are pyarrow's defaults: Snappy, a dictionary, and one row group."""
    images = [writers.JPEG_MAGIC + noise(IMAGE_SIZE, n) for n in range(rows_per_shard * shards)]
    for shard in range(shards):
        rows = range(shard * rows_per_shard, (shard + 1) * rows_per_shard)
        columns = {"image": [images[row] for row in rows], "label": list(rows)}
        writers.write_table(folder / f"shard-{shard}.parquet", columns, **options)
    return "datasets/shard.parquet", "image.jpg", images


def write_text(folder):
    texts = [noise(3000, row).hex() for row in range(12_000)]
    for shard in range(8):
        own = texts[shard * 1500 : (shard + 1) * 1500]
        writers.write_table(folder / f"shard-{shard}.parquet", {"text": own}, row_group_size=500)
    return "datasets/shard.parquet", "text.txt", [text.encode() for text in texts]


def write_format(folder, name, counts=(170,) * 8):
    case = FORMATS[name][0]
    samples, _ = write_series(folder, case, counts, IMAGE_SIZE)
    path = f"datasets/{case.series or 'shard' + case.suffix}"
    return path, case.main, [case.files(one)[case.main] for one in samples]


def write_tokens(folder, is_table):
    """Row groups of 2 MB, so that a block of tables is about a window.

    Each block also costs the dictionary and a page of the next row group. Pages are scaled down
    with the window, so that this is 6% of a block, as with 1 MiB pages in a block of 2**23 tokens.
    """
    shards = np.random.default_rng(0).integers(0, 50_257, (8, 4_300_000), np.uint16)
    for number, tokens in enumerate(shards):
        if is_table:
            columns = {"tokens": writers.documents(tokens, number, 1000)}
            path = folder / f"train-{number}.parquet"
            writers.write_table(path, columns, row_group_size=1075, data_page_size=64 * KIB)
        else:
            writers.write_llmc(folder / f"train-{number}.bin", tokens)
    whole = shards.ravel()[: shards.size - shards.size % SEQUENCE_LENGTH]
    path = "tokens/train.parquet" if is_table else "tokens/train.bin"
    return path, "tokens.uint16.bin", whole.reshape(-1, SEQUENCE_LENGTH)


# Each gives the series' path, the file of a sample that is read, and that file for every sample.
WRITERS = {
    "tar": partial(write_format, name="tar"),
    "tar gzip": partial(write_format, name="tar gzip", counts=[55] * 25),
    "tar seekable": partial(write_format, name="tar seekable"),
    "zip deflated": partial(write_format, name="zip deflated"),
    "arrow lz4": partial(write_format, name="arrow lz4"),
    "mds": partial(write_format, name="mds"),
    "tfrecord": partial(write_format, name="tfrecord"),
    "array_record": partial(write_format, name="array_record"),
    "jsonl": partial(write_format, name="jsonl"),
    "image parquet": partial(write_images, rows_per_shard=68, shards=20),
    "large row groups": partial(write_images, rows_per_shard=2 * WINDOW // IMAGE_SIZE, shards=9),
    "text parquet": write_text,
    "token parquet": partial(write_tokens, is_table=True),
    "raw tokens": partial(write_tokens, is_table=False),
}


class LargeSeries:
    def __init__(self, dataset, path, main, files):
        self.url, self.path, self.main = dataset.url, path, main
        self.checksums = sorted(map(zlib.crc32, files))
        self.count = len(files)
        sizes = [path.stat().st_size for path in dataset.folder.iterdir()]
        self.size, self.shard_count = sum(sizes), len(sizes)
        assert self.size >= 4 * CACHE
        assert dataset.run("index").returncode == 0
        shutil.rmtree(dataset.home)

    def mount(self, dataset, cache=CACHE, *options):
        mount = dataset.mount("--cache-size", cache, *options, source=self.url)
        dataset.server.take_requests()
        return mount

    def assert_epoch(self, checksums):
        assert sorted(checksums) == self.checksums

    def read_positions(self, mount, positions, order=ORDER):
        """Like the other readers, returns a checksum for each sample."""
        folder = mount / self.path / "streamed" / order
        if self.path.startswith("datasets/"):
            return [zlib.crc32((folder / f"{at}/{self.main}").read_bytes()) for at in positions]
        size = 2 * SEQUENCE_LENGTH
        with (folder / f"{SEQUENCE_LENGTH}/{self.main}").open("rb", 0) as file:
            return [zlib.crc32(os.pread(file.fileno(), size, at * size)) for at in positions]

    def shards(self, mount, order=ORDER, suffix=".tar"):
        return shard_paths(mount / self.path / "resharded" / order, suffix)

    def read_shards(self, paths):
        def files(path):
            if path.suffix == ".jsonl":
                return [
                    json.loads(line)["text"].encode() for line in path.read_bytes().splitlines()
                ]
            return [files[self.main.removeprefix("sample.")] for _, files in tar_samples(path)]

        return [zlib.crc32(file) for path in paths for file in files(path)]

    def windows(self, mount, order=ORDER):
        """The positions of each window."""
        shards = info(mount / self.path / "resharded" / order)["shards"]
        return [range(it["first_position"], it["first_position"] + it["samples"]) for it in shards]


def fetched(server, mount):
    """The GETs since the last call. A hedge repeats a slow request, and is not the plan's doing."""
    gets, hedges, seen = server.take_gets(), mount.stats()["hedged_requests"], set()
    planned = []
    for get in gets:
        if (get.key, get.range) in seen and hedges:
            hedges -= 1
        else:
            planned.append(get)
        seen.add((get.key, get.range))
    return planned


def in_threads(read, shares):
    """What `read` returns for all of `shares`, which are read at the same time."""
    with ThreadPoolExecutor(len(shares)) as pool:
        return [checksum for found in pool.map(read, shares) for checksum in found]

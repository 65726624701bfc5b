"""Images and text for the shuffled epochs, with the checksum of every sample.

A few shards are written, and hard links repeat them until there is four times the cache.
"""

import json
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import writers
from harness.bench.corpus import Corpus, corpus, multiply, shard_name
from harness.bench.readers import Job, checksum
from harness.bench.workers import Reader

IMAGE_BYTES, IMAGES_PER_SHARD = 50_000, 2200
WRITTEN_IMAGE_SHARDS, IMAGE_COPIES = 5, 4
DOCUMENTS_PER_SHARD, MEAN_WORDS = 15_000, 600
WRITTEN_TEXT_SHARDS, TEXT_COPIES = 4, 15
TENFOLD = 10


def checksums(bucket: Path, key: str) -> NDArray[np.uint64]:
    """One for each sample, in the order of the shards."""
    return np.asarray(np.load(bucket.parent / "checksums" / f"{key}.npy"))


def save_checksums(bucket: Path, key: str, found: Iterable[int], copies: int) -> None:
    (bucket.parent / "checksums").mkdir(exist_ok=True)
    values = np.tile(np.fromiter(found, np.uint64), copies)
    np.save(bucket.parent / "checksums" / f"{key}.npy", values)


def _images(key: str, suffix: str, write: Callable[[Path, list[dict[str, Any]]], Path]) -> Corpus:
    @corpus(key)
    def images(bucket: Path) -> None:
        paths, found = [], []
        for number in range(WRITTEN_IMAGE_SHARDS):
            first = number * IMAGES_PER_SHARD
            samples = list(
                writers.image_samples(100 + number, IMAGES_PER_SHARD, IMAGE_BYTES, first)
            )
            found += [checksum(sample["jpg"], sample["json"]["label"]) for sample in samples]
            paths.append(write(bucket / key / shard_name(number, suffix), samples))
        multiply(paths, bucket / key, len(paths) * IMAGE_COPIES)
        save_checksums(bucket, key, found, IMAGE_COPIES)

    return images


def _write_image_table(path: Path, samples: list[dict[str, Any]]) -> Path:
    images = [{"bytes": sample["jpg"], "path": f"{sample['__key__']}.jpg"} for sample in samples]
    labels = [sample["json"]["label"] for sample in samples]
    return writers.write_table(path, {"image": images, "label": labels})


image_tables = _images("epoch-images", ".parquet", _write_image_table)
image_tars = _images("epoch-tars", ".tar", writers.write_shard)


@corpus("epoch-text")
def text_tables(bucket: Path) -> None:
    """Words drawn by Zipf's law, which compress about as prose does."""
    random, key = np.random.default_rng(200), text_tables.key
    lengths = random.integers(2, 10, 50_000)
    words = [random.integers(97, 123, length, np.uint8).tobytes().decode() for length in lengths]
    vocabulary, weights = np.array(words, object), 1 / np.arange(1, len(words) + 1)
    paths = []
    found: list[int] = []
    for number in range(WRITTEN_TEXT_SHARDS):
        ends = random.integers(MEAN_WORDS // 2, MEAN_WORDS * 3 // 2, DOCUMENTS_PER_SHARD).cumsum()
        drawn = random.choice(vocabulary, ends[-1], p=weights / weights.sum())
        texts = [" ".join(document) for document in np.split(drawn, ends[:-1])]
        labels = range(number * DOCUMENTS_PER_SHARD, (number + 1) * DOCUMENTS_PER_SHARD)
        found += map(checksum, map(str.encode, texts), labels)
        path = bucket / key / shard_name(number, ".parquet")
        paths.append(writers.write_table(path, {"text": texts, "label": labels}))
    multiply(paths, bucket / key, len(paths) * TEXT_COPIES)
    save_checksums(bucket, key, found, TEXT_COPIES)


def repeated(source: Corpus, times: int) -> Corpus:
    key = f"{source.key}-{times}x"

    @corpus(key, source)
    def larger(bucket: Path) -> None:
        shards = sorted((bucket / source.key).iterdir())
        multiply(shards, bucket / key, times * len(shards))
        save_checksums(bucket, key, checksums(bucket, source.key), times)

    return larger


def _converted(key: str, reader: Reader, repeat: Callable[[Path, dict[str, Any]], None]) -> Corpus:
    """The tars' samples, written by another library. `repeat` adds the links to its index."""

    @corpus(key, image_tars)
    def converted(bucket: Path) -> None:
        tars = sorted((bucket / image_tars.key).iterdir())[:WRITTEN_IMAGE_SHARDS]
        folder = bucket / key
        folder.mkdir()
        with tempfile.TemporaryDirectory() as home:
            reader.run(Job(urls=tuple(map(str, tars)), cache_dir=str(folder)), Path(home))
        index = json.loads((folder / "index.json").read_text())
        repeat(folder, index)
        (folder / "index.json").write_text(json.dumps(index))
        save_checksums(bucket, key, checksums(bucket, image_tars.key), 1)

    return converted


def _repeat_chunks(folder: Path, index: dict[str, Any]) -> None:
    for chunk in index["chunks"] * (IMAGE_COPIES - 1):
        name = f"chunk-0-{len(index['chunks'])}.bin"
        (folder / name).hardlink_to(folder / chunk["filename"])
        index["chunks"].append(chunk | {"filename": name})


def _repeat_mds(folder: Path, index: dict[str, Any]) -> None:
    for shard in index["shards"] * (IMAGE_COPIES - 1):
        name = f"shard.{len(index['shards']):05}.mds"
        (folder / name).hardlink_to(folder / shard["raw_data"]["basename"])
        index["shards"].append(shard | {"raw_data": shard["raw_data"] | {"basename": name}})


image_chunks = _converted("epoch-litdata", Reader("with_litdata.convert"), _repeat_chunks)
image_mds = _converted("epoch-mds", Reader("with_mosaic.convert"), _repeat_mds)

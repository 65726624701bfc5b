"""Datasets, written by the libraries that people write them with."""

import io
import tarfile
import wave
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import webdataset
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
JPEG_MAGIC = b"\xff\xd8\xff\xe0"


def _prepared(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_file(path: Path, content: bytes) -> Path:
    _prepared(path).write_bytes(content)
    return path


def write_shard(path: Path, samples: Iterable[dict[str, Any]]) -> Path:
    # A time with a fraction gives each member a PAX header, as the default does.
    with _prepared(path).open("wb") as file, webdataset.TarWriter(file, mtime=1.5) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def write_sidecar(shard: Path) -> Path:
    """A line of `name offset size` for each member, as tarindexer writes."""
    with tarfile.open(shard) as archive:
        lines = [f"{member.name} {member.offset_data} {member.size}\n" for member in archive]
    return write_file(shard.with_name(f"{shard.name}.idx"), "".join(lines).encode())


def write_table(path: Path, columns: dict[str, Any], **options: Any) -> Path:
    pq.write_table(pa.table(columns), _prepared(path), **options)
    return path


def write_llmc(path: Path, tokens: NDArray[Any]) -> Path:
    header = np.zeros(256, np.int32)
    header[:2] = (20240520, 1) if tokens.dtype == np.uint16 else (20240801, 7)
    header[2] = len(tokens)
    return write_file(path, header.tobytes() + tokens.tobytes())


def image_samples(seed: int, count: int, size: int, first: int = 0) -> Iterable[dict[str, Any]]:
    """Noise that starts like a JPEG, and a label."""
    random = np.random.default_rng(seed)
    for index in range(first, first + count):
        image = JPEG_MAGIC + random.bytes(size - len(JPEG_MAGIC))
        yield {"__key__": f"{index:06}", "jpg": image, "json": {"label": index}}


def tone(hertz: float, seconds: float) -> NDArray[np.int16]:
    times = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    return np.array(8000 * np.sin(2 * np.pi * hertz * times) * np.exp(-times), np.int16)


def wav(samples: NDArray[np.int16]) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return file.getvalue()


def documents(tokens: NDArray[Any], seed: int, mean_length: int) -> Any:
    """`tokens` cut at random into a column of lists."""
    cuts = np.random.default_rng(seed).integers(0, len(tokens), len(tokens) // mean_length)
    offsets = np.concatenate([[0], np.sort(cuts), [len(tokens)]]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, tokens)


def as_hugging_face_stores_media(rows_per_page: int) -> dict[str, Any]:
    """Options for `write_table` that give plain, uncompressed pages with an index."""
    return {
        "compression": "none",
        "use_dictionary": False,
        "write_page_index": True,
        "write_batch_size": rows_per_page,
    }

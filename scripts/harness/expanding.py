"""Small tables that decode to far more than they store, as pyarrow writes them."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.feather

from harness.writers import write_table

FRAME = 1920 * 1080 * 3
NULL_FRAMES = 50_000
PROMPT, PROMPT_ROWS = "x" * 8000, 200_000


def null_blobs(count: int, width: int) -> Any:
    """NumPy's zeros take no memory until they are touched."""
    buffers = [pa.py_buffer(np.zeros(size, np.uint8)) for size in [count, count * width]]
    return pa.Array.from_buffers(pa.binary(width), count, buffers)


def repeated(value: str | bytes, count: int) -> Any:
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [value])


def write_parquet(path: Path, columns: dict[str, Any], **options: Any) -> None:
    write_table(path, columns, dictionary_pagesize_limit=64 << 20, store_schema=False, **options)


def write_arrow(path: Path, columns: dict[str, Any], **options: Any) -> None:
    pyarrow.feather.write_feather(pa.table(columns), path, chunksize=1 << 30, **options)


def frame(byte: int) -> bytes:
    return bytes([byte]) * FRAME


def write_sparse_frames(path: Path) -> None:
    """Frames 1 and 2, with 311 GB of null ones between them."""
    first, last = (pa.array([frame(byte)], pa.binary(FRAME)) for byte in [1, 2])
    column = pa.chunked_array([first, *[null_blobs(10, FRAME)] * (NULL_FRAMES // 10), last])
    write_table(path, {"frame": column}, compression="zstd")


def write_prompts(path: Path) -> None:
    """One system prompt in every row, 1.6 GB in all."""
    write = write_parquet if path.suffix == ".parquet" else write_arrow
    write(path, {"id": np.arange(PROMPT_ROWS), "prompt": repeated(PROMPT, PROMPT_ROWS)})

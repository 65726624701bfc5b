"""Writes the shards beside it again. Needs mosaicml-streaming 0.13.0, too heavy for the tests."""

import io
import json
import shutil
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
from PIL import Image
from streaming import MDSWriter
from streaming.base.format import reader_from_json

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from corpus import SHARDS, sample  # noqa: E402

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
IMAGE = Image.fromarray(PIXELS)


def encoded(kind):
    file = io.BytesIO()
    IMAGE.save(file, kind)
    return file.getvalue()


# By column: the encoding, and the value.
EVERY_ENCODING = {
    "any array": ("ndarray", np.arange(600, dtype=np.int16).reshape(2, 300) - 5),
    "bytes": ("bytes", b"\x00\x01"),
    "decimal": ("str_decimal", Decimal("0.12345678901234567890123")),
    "empty": ("str", ""),
    "fixed array": ("ndarray:float16:2,1", np.array([[0.5], [np.inf]], np.float16)),
    "float16": ("float16", 0.25),
    "float64": ("float64", float("nan")),
    "frames": ("list[png]", [IMAGE, IMAGE]),
    "grey": ("pil", IMAGE.convert("L")),
    "int": ("int", -7),
    "int8": ("int8", -3),
    "jpeg": ("jpeg", IMAGE),
    "jpegs": ("jpeg_array", [encoded("JPEG")]),
    "json": ("json", {"a": [1, "é"]}),
    "long": ("str_int", 10**30),
    "pickle": ("pkl", {"a": 1}),
    "pil": ("pil", IMAGE),
    "png": ("png", IMAGE),
    "str/é": ("str", 'a "b"\n'),
    "text float": ("str_float", float("-inf")),
    "typed array": ("ndarray:uint32", np.array([1, 2**32 - 1], np.uint32)),
    "uint64": ("uint64", 2**64 - 1),
}


def write(name, columns, samples, **options):
    shutil.rmtree(HERE / name, ignore_errors=True)
    with MDSWriter(out=str(HERE / name), columns=columns, **options) as writer:
        for one in samples:
            writer.write(one)


def main():
    columns = {"id": "str", "image": "bytes", "label": "int"}
    samples = [sample(number, is_repetitive=True) for shard in SHARDS for number in shard]
    size_limit = int(len(samples[0]["image"]) * (len(SHARDS[0]) + 0.5))
    hashes = ["md5", "sha1", "sha256", "xxh3_64", "xxh64"]
    write("corpus", columns, samples, hashes=hashes, compression="zstd:19", size_limit=size_limit)

    columns = {name: encoding for name, (encoding, _) in EVERY_ENCODING.items()}
    write("encodings", columns, [{name: value for name, (_, value) in EVERY_ENCODING.items()}])
    # What the library's own reader makes of it, with images as their pixels.
    [listed] = json.loads((HERE / "encodings/index.json").read_text())["shards"]
    read = reader_from_json(str(HERE / "encodings"), None, listed)[0]
    arrays = {name: np.array(value).tolist() for name, value in read.items() if name != "bytes"}
    (HERE / "encodings.json").write_text(json.dumps(arrays, default=str) + "\n")


if __name__ == "__main__":
    main()

"""Small valid inputs for the fuzzers to start from, in a folder for each target."""

import io
import itertools
import json
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import tfrecord
from array_record.python.array_record_module import ArrayRecordWriter

from harness import PROJECT
from harness.writers import write_file, write_table

TAR_OPTIONS = [["--format=gnu"], ["--format=pax", "--pax-option=comment=global"]] + [
    ["--format=pax", f"--sparse-version={version}"] for version in ["0.0", "0.1", "1.0"]
]


def archives() -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "sparse").open("wb") as file:
            for run in range(6):
                file.seek(run << 16)
                file.write(b"run")
        Path(folder, "n" * 120).symlink_to("t" * 120)
        command = ["tar", "-cS", "-b1", "--hole-detection=raw", "-C", folder, "."]
        return [subprocess.check_output(command + options) for options in TAR_OPTIONS]


def sidecars() -> list[bytes]:
    return [
        b"a b.jpg 512 10\na.json 1536 2\n",
        'name,offset,size\r\n"a ""b"".jpg",512,10\r\n'.encode("utf-16"),
        b",size,name,offset\n0,10,a.jpg,512.0\n",
        b"v1.1 1\njpg 512 10 json 1536 2\n",
        b"v1.2 1\njpg 512 10 a.jpg json 1536 2 a.json\n",
        json.dumps({"files": {"a.jpg": {"offset": 512, "size": 10}}}).encode(),
        np.array([0, 2048, 4096], "<u8").tobytes(),
    ]


def footers_and_pages() -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        columns = {"nested": [{"list": [1, None]}], "text": ["a"]}
        path = write_table(Path(folder, "table"), columns, data_page_version="2.0")
        whole = path.read_bytes()
    return [whole[4:], whole[-8 - int.from_bytes(whole[-8:-4], "little") : -8]]


def arrow_streams() -> Iterator[bytes]:
    text, numbers = ["a", None, "longer than a view"], [[1, None], None, [2, 3]]
    arrays = [pa.array(text, kind) for kind in [pa.string(), pa.large_binary(), pa.string_view()]]
    lists = [pa.list_(pa.int8()), pa.large_list_view(pa.float64()), pa.list_(pa.int16(), 2)]
    arrays += [pa.array(numbers, kind) for kind in lists]
    arrays += [
        pa.array(text).dictionary_encode(),
        pa.array([{"a": True, "b": None}, None]),
        pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.decimal128(9, 2))),
    ]
    for array, codec in itertools.product(arrays, [None, "lz4", "zstd"]):
        table, sink = pa.table({"a": array}), pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression=codec)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        yield sink.getvalue().to_pybytes()


def lines() -> list[bytes]:
    return [b'\xef\xbb\xbf{"a": "\\"", "b": [NaN, -Infinity]}\r\n\n2\r{"c": 1.5e3}']


def mds_values() -> Iterator[bytes]:
    folder = PROJECT / "tests/support/mds/encodings"
    [listed] = json.loads((folder / "index.json").read_text())["shards"]
    shard = io.BytesIO((folder / listed["raw_data"]["basename"]).read_bytes())
    shard.seek(struct.unpack("<II", shard.read(8))[1])
    sizes = [size or struct.unpack("<I", shard.read(4))[0] for size in listed["column_sizes"]]
    for encoding, size in zip(listed["column_encodings"], sizes, strict=True):
        yield f"{encoding}\n".encode() + shard.read(size)


def riegeli_chunks() -> Iterator[bytes]:
    for codec in ["zstd", "brotli", "snappy", "uncompressed"]:
        with tempfile.NamedTemporaryFile() as file:
            writer = ArrayRecordWriter(file.name, f"group_size:2,{codec}")
            writer.write(b"ab" * 50)
            writer.write(b"c")
            writer.close()
            chunk = Path(file.name).read_bytes()[64:300]
        yield chunk
        yield struct.pack("<BH", 2, 101) + chunk[40:][: chunk[8]]


def tfrecords() -> list[bytes]:
    features = {"a": (b"\x93NUMPY", "byte"), "b": ([1, -2], "int"), "c": ([0.5], "float")}
    with tempfile.NamedTemporaryFile() as file:
        writer = tfrecord.TFRecordWriter(file.name)
        writer.write(features)
        writer.close()
        shard = Path(file.name).read_bytes()
    return [shard * 2, shard[12:-4], b"0 20\n20 31\n"]


def main() -> None:
    makers: dict[str, Callable[[], Iterable[bytes]]] = {
        "arrow-stream": arrow_streams,
        "json-lines": lines,
        "mds-sample": mds_values,
        "parquet-thrift": footers_and_pages,
        "riegeli-chunk": riegeli_chunks,
        "tar-header": archives,
        "tar-sidecar": sidecars,
        "tfrecord": tfrecords,
    }
    for target, make in makers.items():
        for number, seed in enumerate(make()):
            write_file(Path(sys.argv[1], target, f"seed-{number}"), seed)


if __name__ == "__main__":
    main()

"""For each format: a writer of shards of any size, and their blocks by the manual's table."""

import base64
import codecs
import gzip
import io
import json
import struct
import tarfile
import zipfile
from dataclasses import replace
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyzstd

from harness import writers
from support import formats, noise
from support.epochs import BLOCK_TARGET, divided, joined, undivided
from support.formats import CASES, then

ROWS_PER_UNIT = 12
LARGE_FRAME = 400_000


def sample(number, size):
    """Sizes vary, so that cutting by bytes and cutting by samples give different blocks."""
    image = writers.JPEG_MAGIC + noise(size // 2 + number * 7919 % size, number)
    return {"id": f"key{number:05}", "image": image, "label": number}


def write_series(folder, case, counts, size):
    """Returns all the samples, and each shard's path with its own."""
    samples, shards = [], {}
    for number, count in enumerate(counts):
        own = [sample(len(samples) + row, size) for row in range(count)]
        case.write(folder / case.shard(number), own)
        shards[folder / case.shard(number)] = own
        samples += own
    return samples, shards


def as_table(samples):
    schema = pa.schema({"id": pa.string(), "image": pa.binary(), "label": pa.int64()})
    return pa.Table.from_pylist(samples, schema)


def write_parquet(path, samples, **options):
    pq.write_table(as_table(samples), path, row_group_size=ROWS_PER_UNIT, **options)


def write_with_duckdb(path, samples):
    duckdb.connect().from_arrow(as_table(samples)).write_parquet(str(path))


def write_arrow(path, samples, **options):
    formats.write_batches(path, as_table(samples), rows=ROWS_PER_UNIT, **options)


def write_mds(path, samples):
    """As MDSWriter does, with the settings of the shards in support/mds/corpus."""
    real = pyzstd.decompress((formats.MDS / "corpus/shard.00001.mds.zstd").read_bytes())
    count, first = struct.unpack_from("<II", real)
    settings = real[4 * (count + 2) : first]
    records = [
        struct.pack("<II", len(one["id"]), len(one["image"]))
        + one["id"].encode()
        + one["image"]
        + struct.pack("<q", one["label"])
        for one in samples
    ]
    offsets = np.cumsum([4 * (len(records) + 2) + len(settings), *map(len, records)])
    header = np.array([len(records), *offsets], "<u4").tobytes()
    path.write_bytes(b"".join([header, settings, *records]))


def line(one):
    """In Base64, since the Base85 of `formats` is far too slow for this much data."""
    return json.dumps(one | {"image": base64.b64encode(one["image"]).decode()}).encode()


def write_jsonl(path, samples):
    path.write_bytes(b"".join(line(one) + b"\n" for one in samples))


def quick_gzip(content):
    return gzip.compress(content, 1)


def in_large_frames(content):
    file = io.BytesIO()
    with pyzstd.SeekableZstdFile(file, "w", max_frame_content_size=LARGE_FRAME) as writer:
        writer.write(content)
    return file.getvalue()


def unpacked(path):
    return (gzip.decompress if path.suffix == ".gz" else pyzstd.decompress)(path.read_bytes())


def plain(path, samples):
    return divided(len(samples), path.stat().st_size)


def seekable(largest_frame):
    def blocks(path, samples):
        size = len(unpacked(path))
        return divided(len(samples), size, max(BLOCK_TARGET, 16 * min(size, largest_frame)))

    return blocks


def of_zip(path, samples):
    with zipfile.ZipFile(path) as archive:
        return divided(len(samples), sum(member.file_size for member in archive.infolist()))


def of_compressed_tar(path, samples):
    with tarfile.open(fileobj=io.BytesIO(unpacked(path))) as archive:
        return undivided(len(samples), sum(member.size for member in archive))


def whole(path, samples):
    return undivided(len(samples), len(unpacked(path)))


def up_to_the_last_line(_, samples, bom=b""):
    return undivided(len(samples), len(bom + b"\n".join(map(line, samples))))


def of_parquet(path, _, has_unencoded_sizes=True):
    file = pq.ParquetFile(path)

    def size(group, column):
        chunk = file.metadata.row_group(group).column(column)
        if has_unencoded_sizes and chunk.physical_type == "BYTE_ARRAY":
            return pc.sum(pc.binary_length(file.read_row_group(group).column(column))).as_py()
        return chunk.total_uncompressed_size

    groups = {n: file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)}
    columns = range(file.metadata.num_columns)
    return joined((rows, sum(size(n, c) for c in columns)) for n, rows in groups.items() if rows)


def of_arrow(path, _):
    """pyarrow does not show the stored lengths of buffers, so this reads the flatbuffers."""

    def batch(metadata):
        def number(kind, at):
            return struct.unpack_from(f"<{kind}", metadata, at)[0]

        def field(table, nth):
            return table + number("H", table - number("i", table) + 4 + 2 * nth)

        def follow(at):
            return at + number("I", at)

        header = follow(field(follow(0), 2))
        buffers = follow(field(header, 2))
        lengths = [number("q", buffers + 12 + 16 * n) for n in range(number("I", buffers))]
        return number("q", field(header, 0)), sum(lengths)

    content = path.read_bytes()
    stream = content[content.index(b"\xff\xff\xff\xff") :]
    messages = pa.ipc.MessageReader.open_stream(stream)
    return joined(batch(m.metadata.to_pybytes()) for m in messages if m.type == "record batch")


def in_chunks(group_size):
    def blocks(_, samples):
        chunks = [samples[at : at + group_size] for at in range(0, len(samples), group_size)]
        return joined((len(own), sum(len(one["image"]) for one in own)) for own in chunks)

    return blocks


def tar(suffix, compress):
    return formats.archive(suffix, then(formats.write_tar, compress), series="shard.tar")


def written(name, write):
    return replace(CASES[name], write=write)


def lines(change, name="jsonl"):
    case = written(name, then(write_jsonl, change))
    return replace(case, files=lambda one: {"row.json": line(one)})


# By name: a case as in `formats`, and what gives a shard's blocks from its path and its samples.
FORMATS = {
    "tar": (CASES["tar"], plain),
    "tar gzip": (tar(".tar.gz", quick_gzip), of_compressed_tar),
    "tar zstd": (tar(".tar.zst", formats.zstd), of_compressed_tar),
    "tar seekable": (tar(".tar.zst", formats.seekable_zstd), seekable(50_000)),
    "tar in large frames": (tar(".tar.zst", in_large_frames), seekable(LARGE_FRAME)),
    "zip stored": (CASES["zip stored"], of_zip),
    "zip deflated": (CASES["zip deflated"], of_zip),
    "parquet": (written("parquet", write_parquet), of_parquet),
    "parquet plain": (
        written("parquet", partial(write_parquet, **writers.as_hugging_face_stores_media(1))),
        of_parquet,
    ),
    "parquet by duckdb": (
        written("parquet", write_with_duckdb),
        partial(of_parquet, has_unencoded_sizes=False),
    ),
    "arrow file": (written("arrow file", write_arrow), of_arrow),
    "arrow stream": (
        written("arrow stream", partial(write_arrow, new=pa.ipc.new_stream)),
        of_arrow,
    ),
    "arrow lz4": (written("arrow lz4", partial(write_arrow, compression="lz4")), of_arrow),
    "mds": (written("mds", write_mds), plain),
    "mds zstd": (written("mds zstd", then(write_mds, formats.zstd)), whole),
    "tfrecord": (CASES["tfrecord"], plain),
    "tfrecord with sidecar": (CASES["tfrecord with sidecar"], plain),
    "tfrecord gzip": (written("tfrecord gzip", then(formats.write_tfrecord, quick_gzip)), whole),
    "array_record": (CASES["array_record"], in_chunks(1)),
    "array_record brotli": (CASES["array_record brotli"], in_chunks(4)),
    "array_record plain": (CASES["array_record plain"], in_chunks(2)),
    "jsonl": (lines(bytes), plain),
    "jsonl CRLF": (lines(lambda text: text.replace(b"\n", b"\r\n")), plain),
    "jsonl UTF-16": (
        lines(lambda text: text.decode().encode("utf-16")),
        partial(up_to_the_last_line, bom=codecs.BOM_UTF8),
    ),
    "jsonl gzip": (
        lines(quick_gzip, "jsonl gzip"),
        up_to_the_last_line,
    ),
    "jsonl seekable": (lines(formats.seekable_zstd, "jsonl seekable"), seekable(50_000)),
}

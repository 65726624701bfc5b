"""Token files in each producer's layout. tests/consumers has the real writers that are heavy."""

import csv
import gzip
import itertools
import json
import os
import struct

import numpy as np
import pyarrow as pa
import pytest

from harness.writers import write_file, write_table
from support import assert_damage, names

MAGIC = b"MMIDIDX\0\0" + struct.pack("<Q", 1)
CODES = {"uint16": 8, "int32": 4, "uint32": 4}


def documents(seed, dtype=np.uint16):
    random = np.random.default_rng(seed)
    return [random.integers(0, 50_000, size, dtype) for size in [*random.integers(1, 9, 40_000), 0]]


def starts(pieces):
    return np.cumsum([0, *map(len, pieces)], dtype=np.int64)


def megatron_index(sequences, boundaries=None, has_documents=True):
    dtype, offsets = sequences[0].dtype, starts(sequences)
    boundaries = np.arange(len(offsets)) if boundaries is None else np.array(boundaries, np.int64)
    parts = [MAGIC, struct.pack("<BQ", CODES[dtype.name], len(sequences))]
    parts += [struct.pack("<Q", len(boundaries))] * has_documents
    parts += [np.diff(offsets).astype(np.int32), offsets[:-1] * dtype.itemsize]
    return b"".join(map(bytes, parts + [boundaries] * has_documents))


def write_tokens(path, pieces):
    return write_file(path, np.concatenate(pieces).tobytes())


def write_megatron(path, pieces, **options):
    write_tokens(path, pieces)
    return write_file(path.with_suffix(".idx"), megatron_index(pieces, **options))


def write_dolma(path, pieces):
    write_tokens(path, pieces)
    offsets = starts(pieces)
    with gzip.open(path.with_suffix(".csv.gz"), "wt", newline="") as file:
        csv.writer(file).writerows(
            [start, end, 'an id, "quoted"\n1,2', "s3://source", 1]
            for start, end in itertools.pairwise(offsets)
        )


def write_datatrove(path, pieces):
    write_tokens(path, pieces)
    write_file(path.with_suffix(".ds.index"), starts(pieces)[1:].tobytes())
    write_file(path.with_suffix(".ds.metadata"), f"a|b/c|{pieces[0].itemsize}\n1\n1 T".encode())


def write_parquet(path, pieces):
    column = pa.LargeListArray.from_arrays(starts(pieces), np.concatenate(pieces))
    write_table(path, {"input_ids": column}, row_group_size=7000)


PRODUCERS = {
    "Megatron": ("bin", np.int32, write_megatron),
    "fairseq": ("bin", np.uint16, lambda *shard: write_megatron(*shard, has_documents=False)),
    "dolma": ("npy", np.uint16, write_dolma),
    "datatrove": ("ds", np.uint16, write_datatrove),
    "wide datatrove": ("ds", np.uint32, write_datatrove),
    "Hugging Face": ("parquet", np.int32, write_parquet),
}


def assert_series(series, pieces):
    tokens = np.concatenate(pieces)
    np.testing.assert_array_equal(np.load(series / "tokens.npy"), tokens, strict=True)
    offsets = starts(pieces).astype(np.uint64)
    np.testing.assert_array_equal(np.load(series / "offsets.npy"), offsets, strict=True)
    assert (series / f"tokens.{tokens.dtype}.bin").read_bytes() == tokens.tobytes()
    info = json.loads((series / "info.json").read_text())
    assert (info["tokens"], info["documents"]) == (len(tokens), len(pieces))


@pytest.mark.core
@pytest.mark.parametrize("producer", PRODUCERS)
def test_shards_join_with_their_documents(dataset, producer):
    extension, dtype, write = PRODUCERS[producer]
    shards = [documents(seed, dtype) for seed in range(2)]
    for number, shard in enumerate(shards):
        write(dataset / f"train-{number}.{extension}", shard)
    mount = dataset.mount(*["--token-dtype", "uint16"] * (producer == "dolma"))
    series, pieces = mount / f"tokens/train.{extension}", shards[0] + shards[1]
    assert names(series.parent) == [series.name]
    assert_series(series, pieces)
    assert (series / f"tokens.{dtype.__name__}.idx").read_bytes() == megatron_index(pieces)
    if extension == "parquet":
        narrowed = [piece.astype(np.uint16) for piece in pieces]
        assert (series / "tokens.uint16.idx").read_bytes() == megatron_index(narrowed)
    assert mount.stats()["warnings"] == 0


def test_megatrons_documents_keep_their_sequences(dataset):
    sequences = [np.full(size, size, np.uint16) for size in [1, 2, 3, 4]]
    for number in range(2):
        index = write_megatron(dataset / f"t_{number}.bin", sequences, boundaries=[0, 3, 3, 4])
    # The modes of a multimodal dataset.
    index.write_bytes(index.read_bytes() + bytes(4))
    series = dataset.mount() / "tokens/t.bin"
    assert np.load(series / "offsets.npy").tolist() == [0, 6, 6, 10, 16, 16, 20]
    joined = megatron_index(2 * sequences, boundaries=[0, 3, 3, 4, 7, 7, 8])
    assert (series / "tokens.uint16.idx").read_bytes() == joined


def test_pythias_pieces_share_one_index(dataset):
    pieces = documents(0)
    parts = np.array_split(np.frombuffer(np.concatenate(pieces).tobytes(), np.uint8), 3)
    for folder, count in {"whole": 3, "short": 2}.items():
        write_file(dataset / folder / "document.idx", megatron_index(pieces))
        for number, part in enumerate(parts[:count]):
            write_file(dataset / folder / f"document-{number:05}-of-00002.bin", part.tobytes())
    mount = dataset.mount()
    assert_series(mount / "tokens/whole/document.bin", pieces)
    short = mount / "tokens/short/document.bin/tokens.npy"
    assert_damage(mount, short.read_bytes, "document.idx", "bytes of tokens where there are")


def test_pointers_that_overflowed_are_replaced_by_the_lengths(dataset):
    lengths = np.array([1 << 30, 1 << 30, 5, 7], np.int32)
    pointers = 2 * starts(map(range, lengths))[:-1]
    with (dataset / "t.bin").open("wb") as file:
        file.truncate(2 * int(lengths.sum(dtype=np.int64)))

    def index(pointers):
        parts = [MAGIC, struct.pack("<BQQ", 8, 4, 5), lengths, pointers, np.arange(5)]
        return b"".join(map(bytes, parts))

    write_file(dataset / "t.idx", index(pointers.astype(np.int32).astype(np.int64)))
    mount = dataset.mount_locally()
    assert (mount / "tokens/t.bin/tokens.uint16.idx").read_bytes() == index(pointers)
    assert "overflowed" in mount.stats()["last_warnings"][0]["cause"]


def test_numpy_files_of_integers_are_tokens_and_others_are_not(dataset):
    rows = np.arange(12, dtype=np.int64).reshape(3, 4)
    np.save(dataset / "t-0.npy", rows[0])
    with (dataset / "t-1.npy").open("wb") as file:
        np.lib.format.write_array(file, rows[1:], version=(2, 0))
    np.save(dataset / "embeddings.npy", rows.astype(np.float32))
    np.save(dataset / "transposed.npy", rows.T)
    np.save(dataset / "records.npy", np.zeros(1, [(f"field{n}", "<u2") for n in range(300)]))
    write_file(dataset / "cut.npy", (dataset / "t-0.npy").read_bytes()[:-8])
    write_file(dataset / "headerless.npy", b"abcd")
    mount = dataset.mount()
    tokens = mount / "tokens"
    assert names(tokens) == ["cut.npy", "headerless.npy", "t.npy"]
    assert np.load(tokens / "t.npy/tokens.npy").tolist() == list(range(12))
    assert names(tokens / "headerless.npy") == ["info.json", "tokens.bin"]
    assert_damage(
        mount, (tokens / "cut.npy/tokens.npy").stat, "cut.npy", "needs 160 bytes, has 152"
    )


def test_an_index_that_disagrees_with_its_data_fails_what_depends_on_it(dataset):
    pieces = [np.arange(size, dtype=np.uint16) for size in [3, 4, 5]]
    good = megatron_index(pieces)
    for name, index in {
        "longer": megatron_index([*pieces, pieces[0]]),
        "cut": good[:-3],
        "pointer": good.replace(struct.pack("<q", 6), struct.pack("<q", 8)),
        "boundary": megatron_index(pieces, boundaries=[0, 2, 1, 3]),
    }.items():
        write_tokens(dataset / f"{name}.bin", pieces)
        write_file(dataset / f"{name}.idx", index)
    write_datatrove(dataset / "short.ds", pieces)
    write_file(dataset / "short.ds.index", starts(pieces)[1:-1].tobytes())
    write_tokens(dataset / "gap.npy", pieces)
    write_file(dataset / "gap.csv.gz", gzip.compress(b"0,3\n7,12\n"))
    mount = dataset.mount("--token-dtype", "uint16")

    for series, index, cause, has_tokens in [
        ("longer.bin", "longer.idx", "describes 30 bytes of tokens where there are 24", False),
        ("cut.bin", "cut.idx", "not as long as its own counts say", False),
        ("pointer.bin", "pointer.idx", "disagree at sequence 1", True),
        ("boundary.bin", "boundary.idx", "ends before it starts", True),
        ("short.ds", "short.ds.index", "documents of 7 tokens in all where there are 12", True),
        ("gap.npy", "gap.csv.gz", "row 2 does not start with `3,END`", True),
    ]:
        folder = mount / "tokens" / series
        for name in ["offsets.npy", "tokens.uint16.idx", *["tokens.npy"] * (not has_tokens)]:
            assert_damage(mount, (folder / name).read_bytes, index, cause)
        if has_tokens:
            assert np.array_equal(np.load(folder / "tokens.npy"), np.concatenate(pieces))


def test_stored_lengths_spare_reading_the_tokens(dataset, server):
    random = np.random.default_rng(0)
    pieces = [random.integers(0, 50_000, size, np.int32) for size in random.integers(0, 4000, 500)]
    for number in range(2):
        write_parquet(dataset / f"train-{number}.parquet", pieces)
    write_table(dataset / "labels.parquet", {"label": [1]})
    for summary in [b"2 indexed, 0 already done", b"0 indexed, 2 already done"]:
        outcome = dataset.run("index", "--cache-dir", dataset.home / "other")
        assert outcome.stdout.startswith(summary)
    server.take_requests()
    series = dataset.mount() / "tokens/train.parquet"
    assert (series / "tokens.int32.idx").read_bytes() == megatron_index(2 * pieces)
    assert sum(get.bytes for get in server.take_gets()) < 150_000


def test_an_empty_list_of_documents_is_refused(dataset):
    for name, ends in {"t-0.ds": [], "t-1.ds": [2]}.items():
        write_file(dataset / name, bytes(4))
        write_file(dataset / f"{name}.index", np.array(ends, "<u8").tobytes())
    mount = dataset.mount("--token-dtype", "uint16")
    offsets = mount / "tokens/t.ds/offsets.npy"
    assert_damage(mount, offsets.read_bytes, "t-0.ds.index", "has no documents")


def test_shards_with_no_rows_need_no_types(dataset):
    write_table(dataset / "t-0.parquet", {"input_ids": [], "text": []})
    write_table(dataset / "t-1.parquet", {"input_ids": [[1, 2], [3]], "text": ["a", "b"]})
    write_table(dataset / "t-2.parquet", {})
    write_table(dataset / "empty.parquet", {"text": []})
    tokens = dataset.mount() / "tokens"
    assert names(tokens) == ["t.parquet"]
    assert np.load(tokens / "t.parquet/tokens.npy").tolist() == [1, 2, 3]
    assert np.load(tokens / "t.parquet/offsets.npy").tolist() == [0, 2, 3]


def test_an_index_calls_uint32_signed_only_where_every_token_fits(dataset):
    fitting, large = ([np.array([1, top], np.uint32)] for top in [2**31 - 1, 2**31])
    write_datatrove(dataset / "fits.ds", fitting)
    write_datatrove(dataset / "large.ds", large)
    mount = dataset.mount()
    for prefix in ["tokens.uint32", "tokens.int32"]:
        assert (mount / f"tokens/fits.ds/{prefix}.idx").read_bytes() == megatron_index(fitting)
        assert np.fromfile(mount / f"tokens/fits.ds/{prefix}.bin", "<i4").tolist() == [1, 2**31 - 1]
    for name in ["tokens.uint32.idx", "tokens.int32.bin"]:
        read = (mount / "tokens/large.ds" / name).read_bytes
        assert_damage(mount, read, "large.ds", "has a token that does not fit int32")
    assert np.load(mount / "tokens/large.ds/tokens.npy").tolist() == [1, 2**31]


def test_too_many_tokens_to_check_at_once_are_checked_as_they_are_read(dataset):
    write_datatrove(dataset / "a.ds", [np.array([7], np.uint32)])
    os.truncate(dataset / "a.ds", size := 4 << 30)
    write_file(dataset / "a.ds.index", struct.pack("<Q", size // 4))
    write_file(dataset / "a.ds.metadata", f"a|4\n{size // 4}\n1 GT".encode())
    mount = dataset.mount_locally()
    read = (mount / "tokens/a.ds/tokens.uint32.idx").read_bytes
    assert_damage(mount, read, "a.ds", "give Megatron the prefix tokens.int32")
    assert np.fromfile(mount / "tokens/a.ds/tokens.int32.bin", "<i4", 2).tolist() == [7, 0]

"""What a read of a table's tokens costs in a large row group, as the server counts it."""

import os
import re

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.writers import documents, write_table
from support import assert_damage
from support.traffic import KERNEL_WINDOW, assert_no_byte_twice, in_blocks, total, without_hedges

MIB = 1 << 20
VOCABULARY = 50257
WINDOW = 2048
# As int32 these are over 16 MiB, up to which a file's first read fetches all of it.
TOKENS = 4_500_000
# Writers end a page with the row that takes it past its size.
PAGE = 256 * 1024
SMALL_PAGES = {"data_page_size": PAGE - 32 * 1024}
INDEXED = SMALL_PAGES | {"write_page_index": True}
VERSION_1 = {"data_page_version": "1.0"}
VERSION_2 = {"data_page_version": "2.0"}
PLAIN = {"use_dictionary": False, "compression": "none"}


def random_tokens(count=TOKENS, dtype=np.int32):
    return np.random.default_rng(0).integers(0, VOCABULARY, count).astype(dtype)


def ragged(tokens):
    """Documents, of which every seventh is null and every eleventh empty."""
    starts = documents(tokens, 0, 500).offsets.to_numpy()
    rows = np.arange(len(starts) - 1)
    copies = 1 + (rows % 7 == 0) + (rows % 11 == 0)
    is_null = np.zeros(copies.sum(), bool)
    is_null[(np.cumsum(copies) - copies)[rows % 7 == 0]] = True
    offsets = np.repeat(starts, [*copies, 1])
    return pa.ListArray.from_arrays(offsets, tokens, mask=pa.array(is_null))


def with_pyarrow(column=ragged, **options):
    return lambda path: write_table(path, {"input_ids": column(random_tokens())}, **options)


def with_polars(path):
    table = polars.from_arrow(pa.table({"input_ids": ragged(random_tokens())}))
    table.write_parquet(path, data_page_size=PAGE * 3 // 2)


def fixed_size(tokens):
    is_null = np.arange(len(tokens) // 500) % 50 == 7
    return pa.FixedSizeListArray.from_arrays(tokens, 500, mask=pa.array(is_null))


def required(path):
    field = pa.field("input_ids", pa.list_(pa.field("element", pa.int32(), False)), False)
    table = pa.table([documents(random_tokens(), 0, 500)], pa.schema([field]))
    pq.write_table(table, path, **INDEXED)


def with_rows_across_pages(path):
    """As older writers cut version 1 pages. Each page's first row starts 4 tokens late."""
    rows = pa.ListArray.from_arrays(np.arange(0, TOKENS + 1, 500, np.int32), random_tokens())
    options = SMALL_PAGES | VERSION_1 | PLAIN | {"write_statistics": False}
    content = bytearray(write_table(path, {"input_ids": rows}, **options).read_bytes())
    # The end of a page header, the size of the repetition levels, and the first eight of those.
    levels = re.compile(rb"\x15\x06\x15\x06(\x1c\x00)?\x00\x00..\x00\x00\x03\xfe", re.S)
    for end in [found.end() for found in levels.finditer(content)][1:]:
        content[end - 1] = 0xEF
    path.write_bytes(content)
    lengths = pq.read_table(path)[0].combine_chunks().value_lengths().to_numpy()
    assert (lengths == 504).sum() > 50


def stored_tokens(path):
    return pq.read_table(path)["input_ids"].combine_chunks().flatten().to_numpy()


def dictionary_size(path):
    chunk = pq.read_metadata(path).row_group(0).column(0)
    return chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)


def read_window(path, dtype, start):
    """With no read-ahead by the kernel."""
    width = np.dtype(dtype).itemsize
    with path.open("rb", 0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        return np.frombuffer(os.pread(file.fileno(), WINDOW * width, start * width), dtype)


def opened(dataset, name, *options):
    """A mount that has read the footer, and the path of one of the series' files."""
    mount = dataset.mount("--fill", "never", *options)
    path = mount / "tokens/t.parquet" / name
    path.stat()
    dataset.server.take_gets()
    return mount, path


def assert_read_by_page(dataset):
    """Windows cost their pages, and the tokens around them are then right too."""
    tokens = stored_tokens(dataset / "t.parquet")
    mount, path = opened(dataset, f"tokens.{tokens.dtype}.bin")
    # The dictionary and whatever locates the pages are fetched once.
    once = in_blocks(dictionary_size(dataset / "t.parquet")) + 64 * 1024
    for start in [len(tokens) // 3, 0, len(tokens) - WINDOW, len(tokens) // 5 * 4]:
        assert np.array_equal(read_window(path, tokens.dtype, start), tokens[start:][:WINDOW])
        assert total(without_hedges(dataset.server.take_gets(), mount)) < once + 2 * PAGE
        once = 0
    assert np.array_equal(np.fromfile(path, tokens.dtype), tokens)
    assert mount.stats()["last_warnings"] == []


def index(dataset):
    """With a cache of its own. Returns the stored indexes of pages, by key."""
    outcome = dataset.run("index", "--cache-dir", dataset.home / "other")
    assert outcome.returncode == 0, outcome.stderr
    folder = "files/.shardfs/index-v1"
    stored = {
        name: dataset.run("cat", f"{folder}/{name}").stdout
        for name in re.findall(r"t\.parquet\.\w{16}", dataset.run("ls", folder).stdout.decode())
    }
    return {
        f".shardfs/index-v1/{name}": content
        for name, content in stored.items()
        if b"pages 1 of input_ids" in content
    }


def test_a_mapped_window_costs_its_pages_and_the_dictionary(dataset, server):
    tokens = random_tokens(2 * TOKENS)
    columns = {"input_ids": documents(tokens, 0, 1000)}
    write_table(dataset / "t.parquet", columns, write_page_index=True)
    costs = []
    for start in np.random.default_rng(0).integers(0, len(tokens) - WINDOW, 6):
        mount, path = opened(dataset, "tokens.uint16.bin", "--cache-dir", dataset.home / str(start))
        window = np.memmap(path, np.uint16, "r")[start:][:WINDOW].tolist()
        assert window == tokens[start:][:WINDOW].tolist()
        costs.append(total(without_hedges(server.take_gets(), mount)))
        mount.unmount()
    # What the kernel reads around a fault is shorter than a page, so it touches at most two.
    assert 2 * KERNEL_WINDOW < MIB
    assert max(costs) < in_blocks(2 * MIB) + in_blocks(4 * VOCABULARY) < 2.5e6


WITH_PAGE_INDEX = {
    "version 1": with_pyarrow(**INDEXED, **VERSION_1),
    "version 2": with_pyarrow(**INDEXED, **VERSION_2, compression="zstd"),
    "plain": with_pyarrow(**INDEXED, **PLAIN, write_page_checksum=True),
    "full dictionary": with_pyarrow(**INDEXED, dictionary_pagesize_limit=190_000),
    "delta": with_pyarrow(**INDEXED, **PLAIN, column_encoding="DELTA_BINARY_PACKED"),
    "two groups": with_pyarrow(**INDEXED, row_group_size=5500),
    "fixed size": with_pyarrow(fixed_size, **INDEXED),
    "required": required,
    # These have no level histograms, so the page headers give the counts.
    "no statistics": with_pyarrow(**INDEXED, **VERSION_2, write_statistics=False),
    "Polars": with_polars,
}


@pytest.mark.parametrize("writer", WITH_PAGE_INDEX)
def test_a_page_index_locates_a_window(dataset, writer):
    WITH_PAGE_INDEX[writer](dataset / "t.parquet")
    assert_read_by_page(dataset)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64"])
def test_pages_of_every_type_of_integer(dataset, dtype):
    count = 17 * MIB // np.dtype(dtype).itemsize
    tokens = np.frombuffer(np.random.default_rng(0).bytes(17 * MIB), dtype, count)
    write_table(dataset / "t.parquet", {"input_ids": ragged(tokens)}, **INDEXED, **PLAIN)
    mount, path = opened(dataset, f"tokens.{dtype}.bin")
    assert np.array_equal(read_window(path, dtype, count // 2), tokens[count // 2 :][:WINDOW])
    assert total(without_hedges(dataset.server.take_gets(), mount)) < 3 * PAGE


WITHOUT_COUNTS = {
    "version 1": with_pyarrow(**SMALL_PAGES, **VERSION_1),
    "version 2": with_pyarrow(**SMALL_PAGES, **VERSION_2, row_group_size=5500),
    "fixed size": with_pyarrow(fixed_size, **SMALL_PAGES),
    "uncounted nulls": with_pyarrow(**INDEXED, **VERSION_1, write_statistics=False),
    "rows across pages": with_rows_across_pages,
}


@pytest.mark.parametrize("writer", WITHOUT_COUNTS)
def test_a_stored_index_locates_a_window_that_nothing_else_does(dataset, writer):
    WITHOUT_COUNTS[writer](dataset / "t.parquet")
    tokens = stored_tokens(dataset / "t.parquet")
    _, path = opened(dataset, "tokens.int32.bin", "--cache-dir", dataset.home / "unindexed")
    assert np.array_equal(read_window(path, np.int32, 2_000_000), tokens[2_000_000:][:WINDOW])
    assert total(dataset.server.take_gets()) > 2_000_000 * 2 * 0.9
    assert len(index(dataset)) == 1
    assert_read_by_page(dataset)


def test_pages_are_stored_only_where_they_help(dataset):
    WITH_PAGE_INDEX["version 1"](dataset / "t.parquet")
    with_pyarrow(row_group_size=1000)(dataset / "small/t.parquet")
    outcome = dataset.run("index")
    # The two shards' document lengths.
    assert outcome.stdout.startswith(b"2 indexed, 0 already done, 0 failed")


def test_a_damaged_stored_index_brings_a_warning_and_the_row_group(dataset):
    WITHOUT_COUNTS["version 1"](dataset / "t.parquet")
    [(key, stored)] = index(dataset).items()
    dataset.put(key, stored[:-20] + bytes([stored[-20] ^ 1]) + stored[-19:])
    mount, path = opened(dataset, "tokens.int32.bin")
    assert np.array_equal(read_window(path, np.int32, 10**6), random_tokens()[10**6 :][:WINDOW])
    [warning] = mount.stats()["last_warnings"]
    assert (warning["path"].endswith(key), "checksum" in warning["cause"]) == (True, True)


def test_a_row_group_of_one_page_is_read_right_with_a_stored_index(dataset):
    table = pa.table({"input_ids": ragged(random_tokens())})
    duckdb.from_arrow(table).write_parquet(str(dataset / "t.parquet"))
    assert len(index(dataset)) == 1
    _, path = opened(dataset, "tokens.int32.bin")
    assert np.array_equal(read_window(path, np.int32, 10**6), random_tokens()[10**6 :][:WINDOW])


def read_through(dataset, *options):
    """One row group of 45 MB, which is 90 MB decoded. Returns the mount and its requests."""
    tokens = random_tokens(5 * TOKENS)
    columns = {"input_ids": documents(tokens, 0, 1000)}
    write_table(dataset / "t.parquet", columns, write_page_index=True)
    mount, path = opened(dataset, "tokens.int32.bin", *options)
    with path.open("rb") as file:
        is_right = b"".join(iter(lambda: file.read(KERNEL_WINDOW), b"")) == tokens.tobytes()
    assert is_right
    return mount, dataset.server.take_gets()


def test_a_sequential_read_fetches_each_byte_once_in_large_requests(dataset):
    mount, gets = read_through(dataset)
    assert_no_byte_twice(gets, mount)
    # A page takes about 1 MB. Fetched alone, as for a window, it would take two requests.
    gets = without_hedges(gets, mount)
    assert len(gets) < 1.5 * total(gets) / 1e6


def test_a_row_group_streams_through_a_cache_of_half_its_decoded_size(dataset):
    mount, gets = read_through(dataset, "--cache-size", "48M")
    dictionaries = [get for get in gets if get.range.startswith("bytes=0-")]
    assert_no_byte_twice([get for get in gets if get not in dictionaries], mount)
    # The cache turns over three times, and each time the dictionary may go.
    assert len(dictionaries) <= 1 + 3 + mount.stats()["hedged_requests"]


def test_tokens_are_cached_once_however_they_were_decoded(dataset, server):
    WITH_PAGE_INDEX["version 1"](dataset / "t.parquet")
    tokens = random_tokens()
    first, path = opened(dataset, "tokens.int32.bin")
    read_window(path, np.int32, 10**6)
    assert np.array_equal(np.fromfile(path, np.int32), tokens)
    first.unmount()
    cached = sum(file.stat().st_blocks * 512 for file in (dataset.home / "cache").rglob("*"))
    assert cached < 1.05 * (tokens.nbytes + (dataset / "t.parquet").stat().st_size)
    _, path = opened(dataset, "tokens.int32.bin")
    assert np.array_equal(read_window(path, np.int32, 3 * 10**6), tokens[3 * 10**6 :][:WINDOW])
    assert server.take_gets() == []


def varint(number):
    """Thrift's form of a positive number."""
    number, groups = 2 * number, []
    while number:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups[:-1], groups[-1] & 0x7F])


def with_page_counts(path, *changes):
    """Pages of 50,000 tokens, with `changes` added to the column index's counts of the first."""
    rows = pa.ListArray.from_arrays(np.arange(0, TOKENS + 1, 500, np.int32), random_tokens())
    options = {"write_page_index": True, "max_rows_per_page": 100}
    content = write_table(path, {"input_ids": rows}, **options).read_bytes()

    def histograms(changes):
        return b"".join(b"\0\0\0" + varint(50_000 + change) for change in changes)

    assert histograms([0] * 90) in content
    path.write_bytes(content.replace(histograms([0] * len(changes)), histograms(changes), 1))


def test_counts_that_do_not_add_up_are_not_used(dataset):
    with_page_counts(dataset / "t.parquet", 0, 1)
    _, path = opened(dataset, "tokens.int32.bin")
    assert np.array_equal(read_window(path, np.int32, 10**6), random_tokens()[10**6 :][:WINDOW])


@pytest.mark.parametrize("page", [1, 2])
def test_a_page_that_contradicts_its_count_is_an_error(dataset, page):
    with_page_counts(dataset / "t.parquet", 0, 7, -7)
    mount, path = opened(dataset, "tokens.int32.bin")
    cause = f"column input_ids in row group 0: page {page} is not as long as its index says"
    start = page * 50_000 + 10_000
    assert_damage(mount, lambda: read_window(path, np.int32, start), "t.parquet", cause)


def test_a_null_token_in_a_page_is_an_error(dataset):
    tokens = pa.array(random_tokens(), mask=np.arange(TOKENS) == 10**6)
    table = polars.from_arrow(pa.table({"input_ids": documents(tokens, 0, 500)}))
    table.write_parquet(dataset / "t.parquet")
    mount, path = opened(dataset, "tokens.int32.bin")
    assert_damage(mount, lambda: read_window(path, np.int32, 10**6), "t.parquet", "null token")
    assert total(dataset.server.take_gets()) < 2 * MIB

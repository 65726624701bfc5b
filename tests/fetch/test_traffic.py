"""What reads cost, as the server counts it."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

from harness import servers, writers
from harness.mounts import wait_until
from harness.writers import image_samples, write_file, write_shard, write_sidecar, write_table
from support import members, names, noise, run
from support.traffic import (
    BLOCK,
    KERNEL_WINDOW,
    assert_no_byte_twice,
    sent_so_far,
    take_bytes,
    total,
    without_hedges,
)

FOOTER_GUESS = 68 * 1024


def write_wide_table(path, rows=200_000, **options):
    """Returns the stored bytes of its `score` column, and the number of its chunks."""
    random = np.random.default_rng(0)
    columns = {name: random.random(rows) for name in ["a", "b", "score", "c", "d", "e"]}
    metadata = pq.read_metadata(write_table(path, columns, use_dictionary=False, **options))
    chunks = [metadata.row_group(group).column(2) for group in range(metadata.num_row_groups)]
    return sum(chunk.total_compressed_size for chunk in chunks), len(chunks)


def test_mounting_and_looking_at_shards_make_no_get(dataset, server):
    for number in range(5):
        write_sidecar(write_shard(dataset / f"s/{number}.tar", image_samples(number, 3, 1000)))
        write_table(dataset / f"s/{number}.parquet", {"n": [number]})
    dataset.upload()
    server.take_requests()
    mount = dataset.mount()
    assert [request.operation for request in server.take_requests()] == ["list"]
    for tree, count in {"files": 15, "samples": 10, "columns": 5}.items():
        assert len(run("ls", "-l", mount / tree / "s").splitlines()) == 1 + count
    assert [request.operation for request in server.take_requests()] == ["list"]


@pytest.mark.parametrize("size", [50_000, 12_000_000])
def test_a_member_of_an_indexed_shard_costs_one_get_of_about_its_size(dataset, server, size):
    write_sidecar(write_shard(dataset / "a.tar", image_samples(1, 10, size)))
    shard = dataset.mount() / "samples/a.tar"
    assert len(names(shard)) == 20
    assert total(server.take_gets()) < 40_000
    expected = members(dataset / "a.tar")
    for key in ["000006", "000003"]:
        for name in [f"{key}.jpg", f"{key}.json"]:
            assert (shard / name).read_bytes() == expected[name]
        [get] = server.take_gets()
        assert size < get.bytes < size + 4 * BLOCK
        assert get.is_pinned


@pytest.mark.parametrize("row_group_size", [200_000, 10_000])
def test_a_column_costs_the_footer_and_that_column(dataset, server, row_group_size):
    stored, chunks = write_wide_table(dataset / "t.parquet", row_group_size=row_group_size)
    mount = dataset.mount()
    column = mount / "columns/t.parquet/score"
    assert "values.npy" in names(column)
    assert (column / "values.npy").stat().st_size > 1_600_000
    [footer] = server.take_gets()
    assert footer.bytes <= FOOTER_GUESS
    assert np.array_equal(
        np.load(column / "values.npy"), pq.read_table(dataset / "t.parquet")["score"]
    )
    fetched = total(without_hedges(server.take_gets(), mount))
    assert stored <= fetched <= stored + 2 * BLOCK * chunks


def test_a_cell_costs_its_page(dataset, server):
    columns = {name: [noise(100_000, row) for row in range(100)] for name in ["audio", "video"]}
    write_table(dataset / "t.parquet", columns, **writers.as_hugging_face_stores_media(1))
    table = dataset.mount() / "samples/t.parquet"
    assert len(names(table)) == 100
    assert total(server.take_gets()) <= FOOTER_GUESS
    assert (table / "57/audio").read_bytes() == noise(100_000, 57)
    assert total(server.take_gets()) < 1_200_000


def test_a_second_read_costs_no_get_even_after_a_remount(dataset, server):
    write_shard(dataset / "bare.tar", image_samples(1, 10, 2_000_000))
    write_sidecar(write_shard(dataset / "indexed.tar", image_samples(2, 10, 50_000)))
    write_table(dataset / "t.parquet", {"text": ["a", "b"], "tokens": [[1], [2, 3]]})
    writers.write_llmc(dataset / "t.bin", np.arange(50_000, dtype=np.uint16))
    paths = [
        "samples/bare.tar/000007.jpg",
        "samples/indexed.tar/000004.jpg",
        "samples/t.parquet/1/row.json",
        "columns/t.parquet/text/values.jsonl",
        "tokens/t.parquet/tokens.npy",
        "tokens/t.bin/tokens.npy",
        "files/t.parquet",
    ]

    def read_all(mount):
        return [(mount / path).read_bytes() for path in paths]

    mount = dataset.mount()
    first = read_all(mount)
    assert server.take_gets()
    assert read_all(mount) == first
    mount.unmount()
    assert read_all(dataset.mount()) == first
    assert server.take_gets() == []


def test_concurrent_readers_fetch_each_byte_once(dataset, server):
    content = write_file(dataset / "a", noise(30_000_000)).read_bytes()
    server.configure(first_byte_ms=10)
    mount = dataset.mount()
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: (mount / "files/a").read_bytes() == content, range(8)))
    assert_no_byte_twice(server.take_gets(), mount)


@pytest.mark.parametrize("fill", ["auto", "never"])
def test_scattered_reads_fill_the_cache_unless_told_not_to(dataset, server, fill):
    content = write_file(dataset / "a", noise(20_000_000)).read_bytes()
    server.configure(first_byte_ms=10)
    mount = dataset.mount("--fill", fill)
    with (mount / "files/a").open("rb", buffering=0) as file:
        for offset in np.random.default_rng(0).permutation(range(BLOCK, 20_000_000, 500_000)):
            assert os.pread(file.fileno(), 100, offset) == content[offset : offset + 100]
    if fill == "auto":
        wait_until(lambda: sent_so_far(server) >= len(content))
        assert_no_byte_twice(server.take_gets(), mount)
    else:
        assert total(server.take_gets()) < 1_000_000


def test_the_cache_keeps_to_its_size(dataset, server):
    content = write_file(dataset / "a", noise(160 << 20)).read_bytes()
    assert (dataset.mount("--cache-size", "16M") / "files/a").read_bytes() == content
    assert total(server.take_gets()) <= 1.1 * len(content)
    used = int(run("du", "-s", "--block-size=1", dataset.home / "cache").split()[0])
    assert 8 << 20 < used <= 16 << 20


READERS = {
    "pyarrow": lambda path: pq.read_table(path, columns=["score"])[0].to_numpy().sum(),
    "duckdb": lambda path: (
        duckdb.connect(config={"autoinstall_known_extensions": False})
        .execute("select sum(score) from read_parquet(?)", [str(path)])
        .fetchone()[0]
    ),
}


def bytes_read_by(reader, path):
    """As the kernel counts this process's calls. `reader` must have done its imports already."""

    def so_far():
        return int(Path("/proc/self/io").read_text().split("rchar:")[1].split()[0])

    before = so_far()
    reader(path)
    return so_far() - before


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("row_groups", [1, 2, 4, 6, 8, 16, 40, 100, 400])
def test_other_readers_of_one_column_fetch_little_else(dataset, server, reader, row_groups):
    path = dataset / "t.parquet"
    stored, _ = write_wide_table(path, rows=1_000_000, row_group_size=1_000_000 // row_groups)
    mount = dataset.mount()
    assert READERS[reader](mount / "files/t.parquet") == pytest.approx(READERS[reader](path))
    gets = server.take_gets()
    if (reader, row_groups) == ("duckdb", 6):
        # DuckDB reads each chunk whole. After a chunk of just over 1 MiB, the kernel reads as
        # much again, and shardfs cannot tell that from a reader that wants the next column.
        assert total(without_hedges(gets, mount)) <= 2 * bytes_read_by(READERS[reader], path)
    else:
        assert total(gets) <= 2 * stored


def test_two_hundred_slow_readers_of_one_file_each_get_read_ahead(dataset):
    readers, part, read = 200, 8 << 20, KERNEL_WINDOW
    with (dataset / "a").open("wb") as file:
        file.truncate(readers * part)
    # This server maps the sparse file, where an upload would hold it in memory.
    server = dataset.cleanup.enter_context(servers.counting_server(dataset.folder))
    dataset.is_uploaded = True
    mount = dataset.mount(
        "--fill",
        "never",
        "--cache-size",
        "8G",
        source=f"s3://{servers.BUCKET}",
        endpoint=server.url,
    )
    with ExitStack() as stack:
        files = [stack.enter_context((mount / "files/a").open("rb", 0)) for _ in range(readers)]
        for offset in range(0, part, read):
            for number, file in enumerate(files):
                assert os.pread(file.fileno(), read, number * part + offset) == bytes(read)
    gets = server.take_gets()
    assert_no_byte_twice(gets, mount)
    assert total(gets) / len(gets) >= 600 << 10


@pytest.mark.parametrize(("gigabits", "requests"), [("0.5", 2), ("3", 6)])
def test_read_ahead_keeps_what_the_bandwidth_needs_in_flight(dataset, server, gigabits, requests):
    """A request is 8 MiB, and brings 68 MB/s on a link like S3's."""
    mebibyte, content = 1 << 20, noise(90 << 20)
    write_file(dataset / "large", content)
    mount = dataset.mount("--bandwidth", gigabits)
    with (mount / "files/large").open("rb") as file:
        assert file.read(16 * mebibyte) == content[: 16 * mebibyte]
    window_end = (16 + 8 * requests) * mebibyte
    wait_until(lambda: sent_so_far(server) >= window_end)
    # The kernel reads a little further, and the window ends on a whole request.
    assert take_bytes(server, mount) <= window_end + 8 * mebibyte


def test_a_bandwidth_that_is_no_number_or_needs_more_memory_is_reported(dataset):
    write_file(dataset / "small", b"a")
    for bad in ["0", "fast", "nan", "10G"]:
        outcome = dataset.run("ls", "--bandwidth", bad)
        assert (outcome.returncode, b"write gigabits a second" in outcome.stderr) == (2, True)
    [warning] = dataset.mount("--bandwidth", "100").stats()["last_warnings"]
    assert warning["cause"].endswith("raise --memory-limit to 2.00 GiB")
    assert dataset.mount("--bandwidth", "100", "--memory-limit", "2G").stats()["warnings"] == 0

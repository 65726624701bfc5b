import errno
import json
import multiprocessing

import numpy as np
import pyarrow as pa
import pytest

from harness.writers import documents, write_file, write_llmc, write_table
from support import assert_damage, fails_with, names

WINDOW = 1025
WRITERS = {
    "raw": ("bin", lambda path, tokens: write_file(path, tokens.tobytes())),
    "llm.c": ("bin", write_llmc),
    "parquet": (
        "parquet",
        lambda path, tokens: write_table(
            path, {"input_ids": documents(tokens.astype(np.int32), 0, 300)}, row_group_size=200
        ),
    ),
}


def info(series):
    return json.loads((series / "info.json").read_text())


def windows(path, starts):
    tokens = np.memmap(path, np.uint16, "r")
    return [tokens[start : start + WINDOW].tolist() for start in starts]


@pytest.mark.core
@pytest.mark.parametrize("producer", WRITERS)
def test_forked_workers_read_the_right_windows_across_shards(dataset, producer):
    random = np.random.default_rng(0)
    shards = [random.integers(0, 50257, 200_001 + 7 * n, np.uint16) for n in range(11)]
    extension, write = WRITERS[producer]
    for number, shard in enumerate(shards):
        write(dataset / f"text/train_{number}.{extension}", shard)
    write(dataset / f"text/val_0.{extension}", shards[0])
    mount = dataset.mount("--token-dtype", "uint16")
    series, tokens = mount / f"tokens/text/train.{extension}", np.concatenate(shards)

    boundaries = np.cumsum([len(shard) for shard in shards[:-1]])
    starts = [
        [*random.integers(0, len(tokens) - WINDOW, 40), *(boundaries - 100 * worker - 1)]
        for worker in range(8)
    ]
    with multiprocessing.get_context("fork").Pool(8) as pool:
        found = pool.starmap(windows, [(series / "tokens.uint16.bin", own) for own in starts])
    assert found == [[tokens[at : at + WINDOW].tolist() for at in own] for own in starts]

    array = np.load(series / "tokens.npy", mmap_mode="r")
    assert array.dtype == (np.int32 if producer == "parquet" else np.uint16)
    assert np.array_equal(array, tokens)
    assert (series / f"tokens.{array.dtype}.bin").read_bytes() == array.tobytes()
    assert names(series.parent) == [f"train.{extension}", f"val.{extension}"]
    assert (info(series)["dtype"], info(series)["tokens"]) == (array.dtype, len(tokens))
    assert [(shard["name"], shard["tokens"]) for shard in info(series)["shards"]] == [
        (f"train_{number}.{extension}", len(shard)) for number, shard in enumerate(shards)
    ]


def test_the_type_of_a_headerless_file_is_never_guessed(dataset):
    content = write_file(dataset / "a.bin", np.arange(10, dtype=np.int32).tobytes()).read_bytes()
    write_file(dataset / "b.bin", content)
    write_llmc(dataset / "c.bin", np.array([100_000], np.uint32))
    tokens = dataset.mount("--token-dtype", "b*=int32") / "tokens"
    assert names(tokens / "a.bin") == ["info.json", "tokens.bin"]
    assert (tokens / "a.bin/tokens.bin").read_bytes() == content
    assert np.load(tokens / "b.bin/tokens.npy").tolist() == list(range(10))
    assert names(tokens / "c.bin") == [
        "info.json",
        "shuffled",
        "streamed",
        "tokens.npy",
        "tokens.uint32.bin",
    ]


@pytest.mark.parametrize("write_statistics", [True, False])
def test_tables_add_nothing_and_narrow_only_what_fits(dataset, write_statistics):
    def write(name, column, values, list_type=None):
        columns = {column: pa.array(values, list_type)}
        write_table(dataset / name, columns, write_statistics=write_statistics)

    write("wide.parquet", "tokens", [[1, 70_000], None, [], [3]])
    write("fixed.parquet", "ids", [[1, 2], [3, 4]], pa.list_(pa.uint16(), 2))
    write("labels.parquet", "tokens", [1, 2])
    tokens = dataset.mount() / "tokens"
    assert names(tokens) == ["wide.parquet"]
    assert names(tokens / "wide.parquet") == [
        "info.json",
        "offsets.npy",
        "shuffled",
        "streamed",
        "tokens.int64.bin",
        "tokens.int64.idx",
        "tokens.npy",
    ]
    assert np.load(tokens / "wide.parquet/offsets.npy").tolist() == [0, 2, 2, 2, 3]
    assert np.load(tokens / "wide.parquet/tokens.npy").tolist() == [1, 70_000, 3]
    assert info(tokens / "wide.parquet")["documents"] == 4
    tokens = dataset.mount("--token-column", "ids") / "tokens"
    assert names(tokens) == ["fixed.parquet"]
    assert np.load(tokens / "fixed.parquet/tokens.npy").tolist() == [1, 2, 3, 4]
    assert np.load(tokens / "fixed.parquet/offsets.npy").tolist() == [0, 2, 4]


@pytest.mark.core
def test_a_series_is_pinned_and_its_fingerprint_names_that_version(dataset):
    dataset.put("t_0.bin", b"ab")
    options = ["--tree", "tokens", "--refresh", "0s"]
    first = dataset.mount(*options)
    checkpointed = f"t.bin@{info(first / 't.bin')['fingerprint']}"
    assert (dataset.mount(*options) / checkpointed / "tokens.bin").read_bytes() == b"ab"

    dataset.put("t_1.bin", b"cd")
    second = dataset.mount(*options)
    assert (first / "t.bin/tokens.bin").read_bytes() == b"ab"
    assert (second / "t.bin/tokens.bin").read_bytes() == b"abcd"
    with fails_with(errno.ENOENT):
        (second / checkpointed).stat()


def test_only_an_option_joins_folders_and_versioned_tables_get_no_series(dataset):
    for key in [
        "day=10/p.bin",
        "day=2/p.bin",
        "day=2/_tmp.bin",
        "delta/_delta_log/0",
        "delta/p.bin",
    ]:
        dataset.put(key, f"[{key}]".encode())
    tokens = dataset.mount("--series", "all=day=*/*.bin") / "tokens"
    assert (tokens / "all/tokens.bin").read_bytes() == b"[day=2/p.bin][day=10/p.bin]"
    assert names(tokens / "day=2") == ["p.bin"]
    assert names(tokens / "delta") == ["_delta_log"]


def test_a_shard_without_the_token_column_fails_its_series(dataset):
    for name, second in {"lacking": {"n": [1]}, "null": {"input_ids": [None]}}.items():
        write_table(dataset / f"{name}-0.parquet", {"input_ids": [[1, 2, 3]] * 9, "n": range(9)})
        write_table(dataset / f"{name}-1.parquet", second)
    mount = dataset.mount()
    read = (mount / "tokens/lacking.parquet/tokens.npy").read_bytes
    assert_damage(mount, read, "lacking-1.parquet", "has no column input_ids")
    assert info(mount / "tokens/null.parquet")["documents"] == 10


def test_a_bad_shard_fails_its_series_by_name(dataset):
    tokens = np.arange(100, dtype=np.uint16)
    for series in ["good", "mixed", "cut"]:
        whole = write_llmc(dataset / f"{series}_0.bin", tokens).read_bytes()
    write_llmc(dataset / "mixed_1.bin", tokens.astype(np.uint32))
    write_file(dataset / "cut_1.bin", whole[:-2])
    write_file(dataset / "odd.bin", b"abc")
    write_file(dataset / "stale-0-of-1.bin", b"ab")
    write_file(dataset / "stale-0-of-2.bin", b"ab")
    write_table(dataset / "null.parquet", {"tokens": [[1, None]]})
    write_table(dataset / "drift-0.parquet", {"tokens": [[1]], "extra": ["1"]})
    write_table(dataset / "drift-1.parquet", {"tokens": [[1]], "extra": [1]})
    mount = dataset.mount("--token-dtype", "uint16")

    for series, shard, cause in [
        ("mixed.bin", "mixed_1.bin", "has uint32 tokens where mixed_0.bin"),
        ("cut.bin", "cut_1.bin", "counts 100 tokens (needs 1,224 bytes, has 1,222)"),
        ("odd.bin", "odd.bin", "not a whole number of uint16"),
        ("stale.bin", "stale-0-of-2.bin", "is not numbered like stale-0-of-1.bin"),
        ("null.parquet", "null.parquet", "null token"),
        ("drift.parquet", "drift-1.parquet", "extra of type int64"),
    ]:
        assert_damage(mount, (mount / "tokens" / series / "tokens.npy").read_bytes, shard, cause)
    assert np.array_equal(np.load(mount / "tokens/good.bin/tokens.npy"), tokens)


def test_a_series_does_not_close_ranks_around_a_broken_link(dataset):
    write_file(dataset / "t_0.bin", b"ab")
    (dataset / "t_1.bin").symlink_to("gone")
    outcome = dataset.run("cat", "tokens/t.bin/tokens.bin", source=dataset.folder)
    assert (outcome.returncode, outcome.stdout) == (1, b"")
    assert b"t_1.bin: is a link that cannot be followed" in outcome.stderr

"""More keys than a mount holds in memory: they are read in pieces, sorted on disk and paged."""

import json

import numpy as np
import pyarrow as pa
import pytest

from harness import writers
from support import epochs, views
from support.views import latest_error, mount_views

# With this limit, they fill several runs of a sort.
COUNT, OPTIONS = 450_000, ["--key-column", "id", "--memory-limit", "64M"]
ORDER = np.random.default_rng(0).permutation(COUNT)


def key(number):
    return f"sample-{number:09}"


def write_keyed(path, numbers, column, row_group_size=COUNT):
    columns = {"id": pa.array(map(key, numbers)), column: numbers}
    writers.write_table(path, columns, row_group_size=row_group_size)


def column_of(view, name):
    return np.load(view / "columns" / name / "values.npy")


def number_by_key(view, number):
    return json.loads((view / "by-key" / key(number) / "row.json").read_bytes())["number"]


@pytest.mark.parametrize("shards", [1, 5])
def test_samples_are_found_by_key_without_a_stored_index(dataset, shards):
    for shard, numbers in enumerate(np.array_split(ORDER, shards)):
        write_keyed(dataset / f"t-{shard}.parquet", numbers, "number")
    series = dataset.mount(*OPTIONS) / "datasets/t.parquet"
    numbers = [*ORDER[::45_000].tolist(), int(ORDER[-1])]
    assert [number_by_key(series, number) for number in numbers] == numbers
    assert not (series / "by-key" / key(COUNT)).exists()


def test_a_key_file_keeps_its_order_and_a_view_of_it_has_its_keys(dataset):
    write_keyed(dataset / "t.parquet", np.arange(COUNT), "number")
    (dataset.home / "k.txt").write_text("\n".join(map(key, ORDER)))
    mount = mount_views(dataset, 'datasets.v = { from = "t.parquet", keys = "k.txt" }', *OPTIONS)
    view, positions = mount / "datasets/v", [0, 1, 70_000, COUNT // 2, COUNT - 1]
    assert epochs.info(view)["samples"] == COUNT
    for position in positions:
        assert (view / f"by-index/{position}/id.txt").read_text() == key(ORDER[position])
        assert number_by_key(view, position) == position


def test_a_join_pairs_every_sample_with_its_row(dataset):
    write_keyed(dataset / "samples.parquet", np.arange(COUNT), "number")
    write_keyed(dataset / "rows.parquet", ORDER[ORDER % 1000 > 0], "again", 50_000)
    definitions = """
        datasets.v = { from = "samples.parquet", join = { table = "rows.parquet", on = "id" } }
    """
    view = mount_views(dataset, definitions, *OPTIONS) / "datasets/v"
    expected = np.flatnonzero(np.arange(COUNT) % 1000)
    assert epochs.info(view)["join"]["samples_without_row"] == COUNT // 1000
    assert np.array_equal(column_of(view, "number"), expected)
    assert np.array_equal(column_of(view, "again"), expected)


def test_records_give_their_keys_in_pieces(dataset):
    lines = (json.dumps({"id": key(number) * 20, "number": number}) for number in range(3000))
    dataset.put("t.jsonl", "\n".join(lines).encode())
    (dataset.home / "k.txt").write_text("\n".join(key(number) * 20 for number in [2999, 0, 1500]))
    mount = mount_views(dataset, 'datasets.v = { from = "t.jsonl", keys = "k.txt" }', *OPTIONS)
    samples = views.samples_in(mount / "datasets/v/by-index")
    assert [sample["row.json"]["number"] for sample in samples] == [2999, 0, 1500]


@pytest.mark.parametrize("suffix", [".txt", ".csv"])
@pytest.mark.parametrize(
    ("line_end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16"), ("\r", "utf-8-sig")]
)
def test_blank_lines_count_as_lines_and_as_nothing_else(dataset, suffix, line_end, encoding):
    write_keyed(dataset / "t.parquet", np.arange(10), "number")
    gap = line_end * 1_000_000
    texts = {
        "plain": f"{key(7)}\n{key(2)}",
        "spaced": f"{gap} {key(7)}{gap}{key(2)}\t{gap}",
        "wrong": f"{key(7)}{gap}{key(10)}{gap}",
    }
    definitions = ""
    for name, text in texts.items():
        (dataset.home / f"{name}{suffix}").write_bytes(text.encode(encoding))
        definitions += f'datasets.{name} = {{ from = "t.parquet", keys = "{name}{suffix}" }}\n'
    mount = mount_views(dataset, definitions, *OPTIONS)
    plain, spaced = mount / "datasets/plain", mount / "datasets/spaced"
    assert column_of(spaced, "number").tolist() == [7, 2]
    assert epochs.info(spaced)["fingerprint"] == epochs.info(plain)["fingerprint"]
    error = latest_error(mount, mount / "datasets/wrong/info.json")
    assert f"wrong{suffix}:1000001: no sample has the key {key(10)}" in error

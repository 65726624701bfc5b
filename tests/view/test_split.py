"""A split is the same on every mount, whatever its options, or else it fails."""

import json
import re

import numpy as np
import pytest

from harness.writers import write_file, write_table
from support import views
from support.views import latest_error, mount_views, place

ROWS = 300
KEYED, JOINED = ["--key-column", "id"], ["--series", "t.parquet=data/*.parquet"]


@pytest.fixture
def table(dataset):
    columns = {"n": range(ROWS), "id": [f"k{n}" for n in range(ROWS)], "x": [0.5] * ROWS}
    write_table(dataset / "data/t.parquet", columns | {"user": [n // 10 for n in range(ROWS)]})
    return dataset


def mount_split(dataset, options, more=""):
    source = "t.parquet" if options == JOINED else "data/t.parquet"
    definition = f"[datasets.v]\nfrom = '{source}'\nsplit = [0, 0.3]\n{more}"
    return mount_views(dataset, definition, *options)


def kept(mount):
    return np.load(mount / "datasets/v/columns/n/values.npy").tolist()


PLACES = {
    "id": lambda n: place(f"k{n}".encode(), None, None),
    "user": lambda n: place(str(n // 10).encode(), None, None),
    "__row__": lambda n: place(None, b"t.parquet", n),
    "__path__": lambda n: place(None, b"data/t.parquet", n),
}


@pytest.mark.parametrize("on", PLACES)
def test_no_option_moves_a_split(table, on):
    for options in [[], KEYED, JOINED]:
        mount = mount_split(table, options, f"split_on = '{on}'")
        assert kept(mount) == [n for n in range(ROWS) if PLACES[on](n) < 0.3], options


@pytest.mark.parametrize(("options", "on"), [(KEYED, "id"), (JOINED, "__path__")])
def test_a_split_that_an_option_would_decide_says_what_to_write(table, options, on):
    mount = mount_split(table, options)
    error = latest_error(mount, mount / "datasets/v/info.json")
    assert re.findall('add split_on = "(.*)"', error) == [on]


@pytest.mark.parametrize(
    ("on", "cause"), [("usr", "the nearest is user"), ("x", "a column of text or integers")]
)
def test_a_wrong_column_is_named(table, on, cause):
    mount = mount_split(table, [], f"split_on = '{on}'")
    assert cause in latest_error(mount, mount / "datasets/v/info.json")


def test_records_are_split_by_a_field_that_they_have(dataset):
    write_file(dataset / "t.jsonl", "".join(f'{{"id": {n}}}\n' for n in range(50)).encode())
    definition = "datasets.{0} = {{ from = 't.jsonl', split = [0, 0.5], split_on = '{0}' }}\n"
    mount = mount_views(dataset, definition.format("id") + definition.format("di"))
    rows = sorted(mount.path.glob("datasets/id/by-index/*/row.json"))
    expected = [n for n in range(50) if place(str(n).encode(), None, None) < 0.5]
    assert [json.loads(row.read_text())["id"] for row in rows] == expected
    assert "has no column di" in latest_error(mount, mount / "datasets/di/info.json")


def test_the_samples_of_archives_are_split_by_a_joined_column(delivery):
    definition = """[datasets.v]
        from = "shards/shard.tar"
        join = { table = "metadata/part.parquet", on = "sample_uid" }
        split = [0, 0.5]
        split_on = "caption"
    """
    found = np.load(mount_views(delivery, definition) / "datasets/v/columns/number/values.npy")
    joined = sorted(set(range(views.SAMPLES)) - views.WITHOUT_ROW)
    assert found.tolist() == [n for n in joined if place(f"photo {n}".encode(), None, None) < 0.5]

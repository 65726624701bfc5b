"""Views that share their sources. Three on each of 15 levels have 14 million paths to a series."""

import json

import numpy as np
import pytest

from harness import writers
from support import epochs, views
from support.views import mount_views, write_views

LEVELS, NAMES = 15, "abc"
TOP = f"a{LEVELS}"


def levels(kind, series, setting=""):
    """Each view mixes the three of the level below, and the first level mixes `series`."""
    lines, below = [f"[{kind}]"], series
    for level in range(1, LEVELS + 1):
        shares = ", ".join(f'"{name}" = 1' for name in below)
        below = [f"{name}{level}" for name in NAMES]
        lines += [f"{name} = {{ mix = {{ {shares} }}{setting} }}" for name in below]
    return "\n".join(lines) + "\n"


def write_tables(dataset):
    for name in NAMES:
        writers.write_table(dataset / f"{name}.parquet", {"id": [f"{name}0", f"{name}1"]})
    return [f"{name}.parquet" for name in NAMES]


def write_tokens(dataset):
    for first, name in enumerate(NAMES):
        views.write_token_table(dataset / f"{name}.parquet", [[first], [10 + first]], np.uint16)
    return [f"{name}.parquet" for name in NAMES]


@pytest.mark.parametrize("refresh", ["60s", "0s"])
def test_any_sample_of_the_top_view_can_be_read(dataset, refresh):
    definitions = levels("datasets", write_tables(dataset))
    mount = mount_views(dataset, definitions, "--key-column", "id", "--refresh", refresh)
    view, count = mount / "datasets" / TOP, 2 * 3**LEVELS
    assert (epochs.info(view)["samples"], epochs.info(view)["key_column"]) == (count, "id")
    for index in [0, 1, 2, 3, 4, 5, count // 2, count - 1]:
        row = json.loads((view / f"by-index/{index}/row.json").read_bytes())
        assert row == {"id": ["a0", "a1", "b0", "b1", "c0", "c1"][index % 6]}


def test_a_command_without_a_journal_reads_the_top_view(dataset):
    path = write_views(dataset, levels("datasets", write_tables(dataset)))
    outcome = dataset.run("cat", f"datasets/{TOP}/by-index/3/id.txt", "--views", path)
    assert (outcome.returncode, outcome.stdout) == (0, b"b1")


def test_every_order_and_step_works_on_top_of_mixes_with_a_size(dataset):
    # A third of each source is its first and its fourth sample.
    definitions = levels("datasets", write_tables(dataset), ", size = 6")
    definitions += f"""
        top = {{ from = "{TOP}", where = "id >= 'b'", split = [0, 1], split_on = "id" }}
    """
    mount = mount_views(dataset, definitions, "--key-column", "id")
    rows = [{"id": key} for key in ["a0", "b1"] * 3]
    views.assert_dataset(mount / "datasets" / TOP, list(map(views.row_files, rows)))
    views.assert_columns(mount / "datasets" / TOP, rows)
    assert (mount / f"datasets/{TOP}/by-key/b1/id.txt").read_text() == "b1"
    views.assert_dataset(mount / "datasets/top", [views.row_files({"id": "b1"})] * 3)


def test_any_token_of_the_top_view_can_be_read(dataset):
    view = mount_views(dataset, levels("tokens", write_tokens(dataset))) / "tokens" / TOP
    assert epochs.info(view)["tokens"] == epochs.info(view)["documents"] == 2 * 3**LEVELS
    tokens = np.load(view / "tokens.npy", "r")
    assert tokens[:6].tolist() == tokens[-6:].tolist() == [0, 10, 1, 11, 2, 12]


def test_every_order_works_on_top_of_token_mixes_with_a_size(dataset):
    definitions = levels("tokens", write_tokens(dataset), ", size = 96")
    mount = mount_views(dataset, definitions)
    documents = views.documents_of(mount / "tokens" / TOP)
    assert len(documents) == 96
    assert documents == views.documents_of(mount / f"tokens/b{LEVELS}")
    assert set(views.flat(documents)) <= set(views.flat(views.documents_of(mount / "tokens/a1")))
    views.assert_documents(mount / "tokens" / TOP, documents, np.uint16)


def test_a_mistake_at_the_bottom_reaches_the_top(dataset):
    mount = mount_views(dataset, levels("datasets", [*write_tables(dataset), "gone.parquet"]))
    error = views.latest_error(mount, mount / "datasets" / TOP / "info.json")
    assert "has no series or view gone.parquet" in error


def test_views_that_need_each_other_below_one_mix_form_a_circle(dataset):
    write_tables(dataset)
    definitions = """
        [datasets]
        top.mix = { left = 1, right = 1 }
        left.mix = { right = 1, "a.parquet" = 1 }
        right.mix = { left = 1, "b.parquet" = 1 }
    """
    mount = mount_views(dataset, definitions)
    assert "form a circle" in views.latest_error(mount, mount / "datasets/top/info.json")

"""A window caches a text cell once, and still gives its file byte for byte."""

import json

import pytest

import shardfs
from harness import writers
from support import noise
from support.epochs import MIB, shard_paths, tar_samples
from support.large_series import ONCE
from support.traffic import total

TEXTS = [
    "plain",
    "",
    None,
    'a "quote"\\\n\t\x00\x1f',
    "null",
    "é\u2028😀",
    "\\u0041",
    "x\n" * 200_000,
]


@pytest.mark.parametrize("view", ["t.parquet", "narrow"])
def test_every_order_has_the_same_text_files(dataset, source, view):
    columns = {"n": range(len(TEXTS)), "text": TEXTS, "a/b": TEXTS[::-1]}
    columns |= {"c.d": TEXTS, "c": TEXTS[::-1], "row": TEXTS}
    writers.write_table(dataset / "t.parquet", columns)
    views = dataset.home / "views.toml"
    views.write_text('[datasets.narrow]\nfrom = "t.parquet"\ncolumns = ["n", "a/b", "c"]')
    folder = dataset.mount("--views", views) / "datasets" / view
    kept = ["a/b", "c"] if view == "narrow" else list(columns)[1:]

    def assert_texts(samples):
        assert len(samples) == len(TEXTS)
        for files in samples:
            row = json.loads(files.pop("row.json"))["n"]
            cells = {f"{name.replace('/', '%2F')}.txt": columns[name][row] for name in kept}
            assert files == {
                name: text.encode() for name, text in cells.items() if text is not None
            }

    assert_texts([files for _, files in tar_samples(folder / "resharded/7/shard-000000.tar")])
    positions = list((folder / "streamed/7").iterdir())
    assert_texts([{file.name: file.read_bytes() for file in at.iterdir()} for at in positions])
    samples = shardfs.open(source(), views=views).dataset(view)
    assert_texts(list(samples))
    assert_texts(list(samples.epoch(7)))


def test_row_groups_of_twice_the_window_are_fetched_once_as_tars(dataset, server):
    texts = [f"{noise(10_000, row).hex()}\n" for row in range(4 * 375)]
    writers.write_table(dataset / "t.parquet", {"text": texts}, row_group_size=375)
    mount = dataset.mount("--cache-size", 16 * MIB)
    server.take_requests()
    paths = shard_paths(mount / "datasets/t.parquet/resharded/7-4M", ".tar")
    found = [files["text.txt"].decode() for path in paths for _, files in tar_samples(path)]
    assert sorted(found) == sorted(texts)
    assert total(server.take_gets()) <= ONCE * (dataset / "t.parquet").stat().st_size
    assert mount.stats()["last_warnings"] == []

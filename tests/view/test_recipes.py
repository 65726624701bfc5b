"""The examples of docs/views.md, against DuckDB, tarfile and NumPy."""

import re
from collections import Counter

import numpy as np
import pytest

from harness import PROJECT, writers
from support import epochs, names, noise, views
from support.views import assert_columns, assert_dataset, assert_documents, place, row_files, rows

RECIPES = "\n".join(re.findall(r"```toml\n(.*?)```", (PROJECT / "docs/views.md").read_text(), re.S))
CLEAN = "score >= 0.98 and license in ('CC-BY-4.0', 'MIT')"
CHOSEN = ["000200", "000007", "000007", "000081"]
WEB = [views.random_documents(shard, 700, first_token=1000 * shard) for shard in range(2)]
CODE = views.random_documents(2, 3000, first_token=10_000)
BOOKS = views.random_documents(3, 900, first_token=20_000)


@pytest.fixture
def mount(delivery):
    for number in range(20):
        for extension in ["jpg", "txt"]:
            path = delivery / f"photos/{number % 2}/{number}.{extension}"
            writers.write_file(path, noise(50, number) + extension.encode())
    for shard, documents in enumerate(WEB):
        path = delivery / f"fineweb/train-{shard}.parquet"
        views.write_token_table(path, documents, row_group_size=100)
    views.write_megatron(delivery / "code/train.bin", CODE)
    views.write_megatron(delivery / "books/train.bin", BOOKS)
    (delivery.home / "chosen.csv").write_text("\n".join(["key", *CHOSEN]))
    return views.mount_views(delivery, RECIPES)


def english(folder):
    kept = rows(folder, "language = 'en' and score >= 0.5")
    return [row_files({name: row[name] for name in ["sample_uid", "caption"]}) for row in kept]


def packed(folder):
    return [row_files(row) | {"video.mp4": views.video(row["number"])} for row in rows(folder)]


def web():
    shards = ((f"train-{shard}.parquet".encode(), own) for shard, own in enumerate(WEB))
    numbered = ((name, *document) for name, own in shards for document in enumerate(own))
    return [[*own, 50256] for name, number, own in numbered if place(None, name, number) < 0.99]


def test_views_are_listed_beside_the_source_with_all_that_a_series_has(mount):
    defined = re.findall(r"\[datasets\.(\w+)\]", RECIPES)
    assert set(defined) | {"shards", "metadata"} <= set(names(mount / "datasets"))
    assert {"web", "pretrain", "code"} <= set(names(mount / "tokens"))
    orders = ["by-index", "by-key", "columns", "info.json", "resharded", "shuffled", "streamed"]
    assert names(mount / "datasets/clean") == orders
    assert "clean" not in names(mount / "tokens") + names(mount / "datasets/shards")
    assert mount.stats()["warnings"] == 0


def test_a_filter_keeps_its_rows_and_columns(mount, delivery):
    expected = english(delivery.folder)
    assert_dataset(mount / "datasets/english", expected)
    assert_columns(mount / "datasets/english", [one["row.json"] for one in expected])


def test_keys_keep_their_order_and_repeats(mount, delivery):
    samples = views.tar_samples(delivery.folder)
    assert_dataset(mount / "datasets/chosen", [samples[key] for key in CHOSEN])
    by_key = views.samples_in(mount / "datasets/chosen/by-key")
    assert by_key == [samples[key] for key in sorted(set(CHOSEN))]


@pytest.mark.core
def test_a_join_gives_samples_their_rows(mount, delivery):
    view, expected = mount / "datasets/clean", views.joined(delivery.folder, CLEAN)
    assert_dataset(view, expected)
    assert_columns(view, [one["row.json"] for one in expected])
    assert views.samples_in(view / "by-key") == expected
    assert epochs.info(view)["join"] == {"on": "sample_uid", "samples_without_row": 2}


def test_loose_files_are_joined_by_their_paths(mount, delivery):
    by_key = {row["photo"]: row for row in rows(delivery.folder)}
    expected = []
    for path in sorted(map(str, delivery.folder.glob("photos/*/*.jpg"))):
        key = path.removeprefix(f"{delivery.folder}/").removesuffix(".jpg")
        files = {
            f"sample.{own}": (delivery / f"{key}.{own}").read_bytes() for own in ["jpg", "txt"]
        }
        if key in by_key:
            expected.append({"__key__": key.encode()} | files | row_files(by_key[key]))
    assert len(expected) == 19
    assert_dataset(mount / "datasets/captioned", expected)


def test_pointers_give_rows_their_bytes(mount, delivery):
    assert_dataset(mount / "datasets/packed", packed(delivery.folder))


def test_splits_share_nothing_and_leave_nothing_out(mount, delivery):
    clean = views.joined(delivery.folder, CLEAN)
    train = [one for one in clean if place(one["__key__"], None, None) < 0.9]
    assert_dataset(mount / "datasets/train", train)
    assert_dataset(mount / "datasets/validation", [one for one in clean if one not in train])


def test_a_token_split_has_whole_documents_with_separators(mount):
    assert len(web()) < sum(map(len, WEB))
    assert_documents(mount / "tokens/web", web(), np.int32)


def test_a_token_mix_has_its_shares_in_whole_documents(mount):
    view = mount / "tokens/pretrain"
    found = views.documents_of(view)
    assert_documents(view, found, np.int32)
    sources = {"books/train.bin": BOOKS, "code/train.bin": CODE, "web": web()}
    size = len(views.flat(web())) / 0.6
    described = epochs.info(view)["sources"]
    for (name, documents), share, own in zip(
        sources.items(), [0.1, 0.3, 0.6], described, strict=True
    ):
        taken = [document for document in found if document and document in documents]
        tokens = len(views.flat(taken))
        assert abs(tokens - share * size) <= max(map(len, documents)) + 1
        assert taken == [document for document in documents if document in taken]
        fractions = {"share": tokens / len(views.flat(found))}
        fractions["repeats"] = tokens / len(views.flat(documents))
        assert own == pytest.approx({"name": name, "tokens": tokens} | fractions)
        assert {8 * documents.index(one) // len(documents) for one in taken} == set(range(8))
    assert sum(own["tokens"] for own in described) == len(views.flat(found))


@pytest.mark.alone
def test_a_mix_with_a_size_repeats_its_sources_evenly(mount, delivery):
    expected = []
    for source in [english(delivery.folder), packed(delivery.folder)]:
        passes, rest = divmod(500, len(source))
        expected += source * passes + [source[n * len(source) // rest] for n in range(rest)]
    view = mount / "datasets/balanced"
    assert_dataset(view, expected, "7-256K")
    assert Counter(own["samples"] for own in epochs.info(view)["sources"]) == {500: 2}
    common = [
        {name: one["row.json"][name] for name in ["sample_uid", "caption"]} for one in expected
    ]
    assert_columns(view, common)
